//! Tags of EC2 resources.

use super::done;
use super::lookup::{GROUP, INSTANCE, INTERFACE, SUBNET, TABLE, VPC};
use crate::request::Request;
use crate::state::{Account, Tags};
use crate::wire::{Error, Params, Result, Xml, ensure};

/// Starts the keys that AWS keeps for itself, which count towards no limit.
const RESERVED: &str = "aws:";

pub(super) fn create(params: &Params, request: Request) -> Result<Xml> {
    let (ids, tags) = (params.nonempty_texts::<Vec<_>>("ResourceId")?, read(params)?);
    let aws = request.on_all(&ids).tagging(&tags).admit()?;
    for id in &ids {
        let mut merged = find(aws, id)?.clone();
        merged.extend(tags.clone());
        check_count(&merged)?;
    }
    ids.iter().try_for_each(|id| find(aws, id).map(|found| found.extend(tags.clone())))?;
    Ok(done())
}

pub(super) fn delete(params: &Params, request: Request) -> Result<Xml> {
    let ids: Vec<_> = params.nonempty_texts("ResourceId")?;
    let named: Vec<_> =
        params.list("Tag").iter().map(|tag| Ok((read_key(tag)?, tag.optional_text("Value")))).collect::<Result<_>>()?;
    let in_request = named.iter().map(|(key, value)| (key.clone(), value.clone().unwrap_or_default())).collect();
    let aws = request.on_all(&ids).tagging(&in_request).admit()?;
    ids.iter().try_for_each(|id| find(aws, id).map(drop))?;
    let goes = |key: &String, value: &String| {
        let is_named = named.iter().any(|named| named.0 == *key && named.1.as_ref().is_none_or(|named| named == value));
        is_named || (named.is_empty() && !key.starts_with(RESERVED))
    };
    ids.iter().try_for_each(|id| find(aws, id).map(|found| found.retain(|key, value| !goes(key, value))))?;
    Ok(done())
}

fn find<'a>(aws: &'a mut Account, id: &str) -> Result<&'a mut Tags> {
    let kind = [INSTANCE, GROUP, SUBNET, VPC, TABLE, INTERFACE].into_iter().find(|kind| id.starts_with(kind.prefix));
    let kind = kind.filter(|kind| kind.check_form(id).is_ok());
    let kind = kind.ok_or_else(|| Error::new("InvalidID", format!("The ID '{id}' is not valid")))?;
    let visible = aws.timeline.shows(id);
    aws.tags_mut(id).filter(|_| visible).ok_or_else(|| kind.unknown(&[id]))
}

pub(super) fn read_specification(params: &Params, resource_type: &str) -> Result<Tags> {
    let Some(specification) = params.structure("TagSpecification.1") else { return Ok(Tags::new()) };
    specification.one_of("ResourceType", &[resource_type])?.ok_or_else(|| specification.missing("ResourceType"))?;
    read(&specification)
}

fn read(params: &Params) -> Result<Tags> {
    let mut tags = Tags::new();
    for tag in params.nonempty_list("Tag")? {
        let (key, value) = (read_key(&tag)?, tag.optional_text("Value").unwrap_or_default());
        ensure!(value.chars().count() <= 256, "InvalidParameterValue", "The value of the tag '{key}' is too long");
        ensure!(!tags.contains_key(&key), "InvalidParameterValue", "Duplicate tag key '{key}' specified.");
        tags.insert(key, value);
    }
    check_count(&tags)?;
    Ok(tags)
}

fn read_key(tag: &Params) -> Result<String> {
    let key = tag.text("Key")?;
    let valid = key.chars().count() <= 127 && !key.to_lowercase().starts_with(RESERVED);
    ensure!(valid, "InvalidParameterValue", "The tag key '{key}' is too long or reserved");
    Ok(key)
}

fn check_count(tags: &Tags) -> Result<()> {
    let count = tags.keys().filter(|key| !key.starts_with(RESERVED)).count();
    ensure!(count <= 50, "TagLimitExceeded", "The maximum number of tags for a resource has been reached.");
    Ok(())
}

pub(super) fn write(tags: &Tags) -> Xml {
    Xml::new().items("tagSet", tags.iter().map(|(key, value)| Xml::new().text("key", key).text("value", value)))
}
