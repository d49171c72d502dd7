//! Reads parameters. Each can be read once, so whatever is left over is a parameter that the action does not know.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::str::FromStr;

use super::{Error, Result, ensure};
use crate::Api;

pub(crate) type Unread = RefCell<BTreeMap<String, String>>;

/// The parameters of a request, or those of one structure within it.
#[derive(Clone)]
pub(crate) struct Params<'a> {
    api: Api,
    unread: &'a Unread,
    path: String,
}

impl<'a> Params<'a> {
    pub fn new(api: Api, unread: &'a Unread) -> Self {
        Self { api, unread, path: String::new() }
    }

    pub fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let key = self.key(name);
        let text = self.unread.borrow_mut().remove(&key);
        text.map(|text| text.parse().map_err(|_| self.invalid(format!("Invalid value '{text}' for {key}")))).transpose()
    }

    pub fn required<T: FromStr>(&self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| self.missing(name))
    }

    pub fn text(&self, name: &str) -> Result<String> {
        let text: String = self.required(name)?;
        if text.is_empty() { Err(self.missing(name)) } else { Ok(text) }
    }

    pub fn optional_text(&self, name: &str) -> Option<String> {
        self.unread.borrow_mut().remove(&self.key(name))
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.optional(name)?.unwrap_or(false))
    }

    pub fn within<T: FromStr + PartialOrd + Debug>(&self, name: &str, range: RangeInclusive<T>) -> Result<Option<T>> {
        match self.optional(name)? {
            Some(value) if !range.contains(&value) => {
                Err(self.invalid(format!("Value {value:?} for {} is not within {range:?}", self.key(name))))
            }
            value => Ok(value),
        }
    }

    pub fn required_within<T: FromStr + PartialOrd + Debug>(&self, name: &str, range: RangeInclusive<T>) -> Result<T> {
        self.within(name, range)?.ok_or_else(|| self.missing(name))
    }

    pub fn port(&self, name: &str) -> Result<u16> {
        self.required_within(name, 1..=u16::MAX)
    }

    pub fn one_of(&self, name: &str, allowed: &[&str]) -> Result<Option<String>> {
        match self.optional_text(name) {
            Some(value) if !allowed.contains(&value.as_str()) => {
                Err(self.invalid(format!("Value '{value}' for {} is not one of {allowed:?}", self.key(name))))
            }
            value => Ok(value),
        }
    }

    /// The structure of this name, if any part of it was sent.
    pub fn structure(&self, name: &str) -> Option<Self> {
        let path = self.key(name);
        let prefix = format!("{path}.");
        let unread = self.unread.borrow();
        let nested = unread.range(prefix.clone()..).next().is_some_and(|(key, _)| key.starts_with(&prefix));
        (nested || unread.contains_key(&path)).then_some(Self { api: self.api, unread: self.unread, path })
    }

    /// The entries of a list; `None` if it was not sent. Only EC2 has no way to send an empty one.
    pub fn optional_list(&self, name: &str) -> Option<Vec<Self>> {
        let infix = if self.api == Api::Ec2 { "" } else { ".member" };
        let entries: Vec<_> = (1..).map_while(|n| self.structure(&format!("{name}{infix}.{n}"))).collect();
        let sent_empty =
            self.api != Api::Ec2 && self.unread.borrow().get(&self.key(name)).is_some_and(String::is_empty);
        if sent_empty {
            self.optional_text(name);
        }
        (sent_empty || !entries.is_empty()).then_some(entries)
    }

    pub fn list(&self, name: &str) -> Vec<Self> {
        self.optional_list(name).unwrap_or_default()
    }

    pub fn nonempty_list(&self, name: &str) -> Result<Vec<Self>> {
        self.optional_list(name).filter(|entries| !entries.is_empty()).ok_or_else(|| self.missing(name))
    }

    pub fn texts<C: FromIterator<String>>(&self, name: &str) -> Result<C> {
        self.list(name).iter().map(Self::value).collect()
    }

    pub fn nonempty_texts<C: FromIterator<String>>(&self, name: &str) -> Result<C> {
        self.nonempty_list(name)?.iter().map(Self::value).collect()
    }

    /// The value of a list's entry that is not a structure.
    pub fn value<T: FromStr>(&self) -> Result<T> {
        self.required("")
    }

    pub fn finish(&self) -> Result<()> {
        let unread = self.unread.borrow();
        let names: Vec<_> = unread.keys().collect();
        let code = if self.api == Api::Ec2 { "UnknownParameter" } else { "ValidationError" };
        ensure!(names.is_empty(), code, "The simulator does not know the parameters {names:?}");
        Ok(())
    }

    pub fn invalid(&self, message: String) -> Error {
        Error::new(if self.api == Api::Ec2 { "InvalidParameterValue" } else { "ValidationError" }, message)
    }

    pub fn missing(&self, name: &str) -> Error {
        let code = if self.api == Api::Ec2 { "MissingParameter" } else { "ValidationError" };
        Error::new(code, format!("The request must contain the parameter {}", self.key(name)))
    }

    fn key(&self, name: &str) -> String {
        let dot = if self.path.is_empty() || name.is_empty() { "" } else { "." };
        format!("{}{dot}{name}", self.path)
    }
}
