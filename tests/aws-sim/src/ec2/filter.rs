//! The filters of `Describe` calls.

use std::collections::BTreeSet;

use crate::glob::Glob;
use crate::state::Tags;
use crate::wire::{Params, Result, ensure};

/// Gives a resource's values for one filter.
pub(super) type Field<T> = fn(&T) -> Vec<String>;

pub(super) trait Filtered {
    /// `None` if there is no such filter. Those on tags are implied.
    fn field(name: &str) -> Option<Field<Self>>;

    /// `None` if this kind cannot be filtered by tag.
    const TAGS: Option<fn(&Self) -> &Tags>;
}

pub(super) fn one(value: impl ToString) -> Vec<String> {
    vec![value.to_string()]
}

pub(super) fn each(values: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    values.into_iter().map(|value| value.to_string()).collect()
}

type Reader<T> = Box<dyn Fn(&T) -> Vec<String>>;

struct Filter<T> {
    name: String,
    read: Reader<T>,
    literals: BTreeSet<String>,
    patterns: Vec<Glob>,
}

pub(super) struct Filters<T>(Vec<Filter<T>>);

impl<T: Filtered + 'static> Filters<T> {
    pub fn read(params: &Params) -> Result<Self> {
        let (mut filters, mut count) = (Vec::new(), 0);
        for filter in params.list("Filter") {
            let (name, values) = (filter.text("Name")?, filter.texts::<Vec<_>>("Value")?);
            ensure!(!values.is_empty(), "InvalidParameterValue", "The filter '{name}' has no value");
            count += values.len();
            ensure!(count <= 200, "FilterLimitExceeded", "A call takes at most 200 filter values");
            let short = values.iter().all(|value| value.chars().count() <= 255);
            ensure!(short, "FilterLimitExceeded", "A filter value has at most 255 characters");
            let read = Self::reader(&name).ok_or_else(|| params.invalid(format!("The filter '{name}' is invalid")))?;
            let mut patterns: Vec<_> = values.iter().map(|value| Glob::filter(value)).collect();
            let literals = patterns.iter().filter_map(Glob::literal).collect();
            patterns.retain(|pattern| pattern.literal().is_none());
            filters.push(Filter { name, read, literals, patterns });
        }
        Ok(Self(filters))
    }

    fn reader(name: &str) -> Option<Reader<T>> {
        if let Some(key) = name.strip_prefix("tag:") {
            let (tags, key) = (T::TAGS?, key.to_owned());
            return Some(Box::new(move |it| each(tags(it).get(&key))));
        }
        if name == "tag-key" {
            let tags = T::TAGS?;
            return Some(Box::new(move |it| each(tags(it).keys())));
        }
        Some(Box::new(T::field(name)?))
    }

    pub fn pass(&self, resource: &T) -> bool {
        self.0.iter().all(|filter| {
            let wanted =
                |value: &String| filter.literals.contains(value) || filter.patterns.iter().any(|it| it.matches(value));
            (filter.read)(resource).iter().any(wanted)
        })
    }

    pub fn apply<'a>(&self, resources: Vec<(&'a String, &'a T)>) -> impl Iterator<Item = (&'a String, &'a T)> {
        resources.into_iter().filter(|(_, resource)| self.pass(resource))
    }

    /// The only values that this filter lets through, if it is given and has no wildcard.
    pub fn literals(&self, name: &str) -> Option<&BTreeSet<String>> {
        self.0.iter().find(|filter| filter.name == name && filter.patterns.is_empty()).map(|filter| &filter.literals)
    }
}
