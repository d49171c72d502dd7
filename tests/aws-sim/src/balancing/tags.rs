//! Tags of load balancers, listeners and target groups.

use crate::request::Request;
use crate::state::{Account, Tags};
use crate::wire::{Params, Result, Xml, ensure};

/// How one of the two APIs names and finds what can be tagged.
pub(crate) struct Taggable {
    pub list_parameter: &'static str,
    pub reply_field: &'static str,
    pub find: for<'a> fn(&'a mut Account, &str) -> Result<&'a mut Tags>,
}

impl Taggable {
    pub fn describe(&self, params: &Params, request: Request) -> Result<Xml> {
        let names: Vec<_> = params.nonempty_texts(self.list_parameter)?;
        ensure!(names.len() <= 20, "ValidationError", "A call takes at most 20 resources");
        let aws = request.admit()?;
        let describe =
            |name: &String| Ok(Xml::new().text(self.reply_field, name).members("Tags", write((self.find)(aws, name)?)));
        Ok(Xml::new().members("TagDescriptions", names.iter().map(describe).collect::<Result<Vec<_>>>()?))
    }

    pub fn add(&self, params: &Params, request: Request) -> Result<Xml> {
        let (name, added) = (self.read_sole_name(params)?, read(params)?);
        ensure!(!added.is_empty(), "ValidationError", "The request must contain the parameter Tags");
        let tags = (self.find)(request.on(&name).tagging(&added).admit()?, &name)?;
        check_count(tags.len() + added.keys().filter(|key| !tags.contains_key(*key)).count())?;
        tags.extend(added);
        Ok(Xml::new())
    }

    pub fn remove(&self, params: &Params, request: Request, keys: Vec<String>) -> Result<Xml> {
        let name = self.read_sole_name(params)?;
        let removed = keys.into_iter().map(|key| (key, String::new())).collect();
        (self.find)(request.on(&name).tagging(&removed).admit()?, &name)?.retain(|key, _| !removed.contains_key(key));
        Ok(Xml::new())
    }

    /// The parameter is a list, but AWS takes one entry only.
    fn read_sole_name(&self, params: &Params) -> Result<String> {
        let mut names: Vec<_> = params.nonempty_texts(self.list_parameter)?;
        ensure!(names.len() == 1, "ValidationError", "Only one resource can be tagged at a time");
        Ok(names.remove(0))
    }
}

pub(crate) fn read(params: &Params) -> Result<Tags> {
    let mut tags = Tags::new();
    let Some(list) = params.optional_list("Tags") else { return Ok(tags) };
    ensure!(!list.is_empty(), "ValidationError", "Tags must have at least one member");
    for tag in list {
        let (key, value) = (tag.text("Key")?, tag.optional_text("Value").unwrap_or_default());
        let valid = is_valid(&key, 128) && is_valid(&value, 256) && !key.starts_with("aws:");
        ensure!(
            valid,
            "ValidationError",
            "The tag '{key}' is too long, is reserved or has a character that is not allowed"
        );
        ensure!(!tags.contains_key(&key), "DuplicateTagKeys", "The tag key '{key}' is given twice");
        tags.insert(key, value);
    }
    check_count(tags.len())?;
    Ok(tags)
}

fn is_valid(text: &str, longest: usize) -> bool {
    text.chars().count() <= longest && text.chars().all(|it| it.is_alphanumeric() || " _.:/=+-@".contains(it))
}

fn check_count(count: usize) -> Result<()> {
    ensure!(count <= 50, "TooManyTags", "A resource takes at most 50 tags");
    Ok(())
}

/// Attributes are written in the same way.
pub(crate) fn write(pairs: &Tags) -> impl Iterator<Item = Xml> {
    pairs.iter().map(|(key, value)| Xml::new().text("Key", key).text("Value", value))
}
