//! Writes replies.

use std::fmt::{Display, Write};

/// A run of sibling elements, or the text inside one.
#[derive(Default)]
pub(crate) struct Xml(String);

impl Xml {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn of(text: impl Display) -> Self {
        let mut xml = Self::new();
        xml.push_text(text);
        xml
    }

    pub fn text(mut self, name: &str, text: impl Display) -> Self {
        self.push_tag("<", name);
        self.push_text(text);
        self.push_tag("</", name);
        self
    }

    pub fn optional(self, name: &str, text: Option<impl Display>) -> Self {
        match text {
            Some(text) => self.text(name, text),
            None => self,
        }
    }

    pub fn child(mut self, name: &str, content: Xml) -> Self {
        self.push_child(name, &content);
        self
    }

    pub fn and(mut self, siblings: impl Into<Option<Xml>>) -> Self {
        self.0 += &siblings.into().unwrap_or_default().0;
        self
    }

    /// A list as EC2 writes it.
    pub fn items(self, name: &str, items: impl IntoIterator<Item = Xml>) -> Self {
        self.list(name, "item", items)
    }

    /// A list as the other APIs write it.
    pub fn members(self, name: &str, members: impl IntoIterator<Item = Xml>) -> Self {
        self.list(name, "member", members)
    }

    pub fn strings(self, name: &str, members: impl IntoIterator<Item = impl Display>) -> Self {
        self.members(name, members.into_iter().map(Self::of))
    }

    pub fn into_document(self, root: &str) -> String {
        Self(r#"<?xml version="1.0" encoding="UTF-8"?>"#.into()).child(root, self).0
    }

    fn list(mut self, name: &str, entry_name: &str, entries: impl IntoIterator<Item = Xml>) -> Self {
        self.push_tag("<", name);
        entries.into_iter().for_each(|entry| self.push_child(entry_name, &entry));
        self.push_tag("</", name);
        self
    }

    fn push_child(&mut self, name: &str, content: &Xml) {
        self.push_tag("<", name);
        self.0 += &content.0;
        self.push_tag("</", name);
    }

    fn push_tag(&mut self, opening: &str, name: &str) {
        self.0 += opening;
        self.0 += name;
        self.0 += ">";
    }

    fn push_text(&mut self, text: impl Display) {
        let start = self.0.len();
        write!(self.0, "{text}").expect("a String takes any text");
        if self.0.as_bytes()[start..].iter().any(|byte| matches!(byte, b'&' | b'<' | b'>')) {
            let raw = self.0.split_off(start);
            self.0 += &raw.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        }
    }
}
