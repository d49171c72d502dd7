//! YAML, and so JSON, as a tree whose scalars are text as it was written. This knows the syntax, and nothing of the keys.
//!
//! Serde would stop at the first fault, and would turn `1.10` into a number before we could say that it is text.

use std::collections::HashMap;
use std::rc::Rc;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use super::Findings;

pub const MAX_DEPTH: usize = 16;
/// An alias counts for all that it stands for.
pub const MAX_VALUES: usize = 10_000;
pub const MAX_SCALAR_BYTES: usize = 2048;

#[derive(Debug)]
pub struct Node {
    pub line: usize,
    pub value: Value,
}

#[derive(Debug)]
pub enum Value {
    Scalar {
        text: String,
        quoted: bool,
    },
    List(Vec<Rc<Node>>),
    /// Each key is followed by its value.
    Map(Vec<Rc<Node>>),
}

impl Node {
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar { text, quoted: false } if ["", "~", "null", "Null", "NULL"].contains(&&**text))
    }
}

/// The one document that is not empty. Broken syntax ends the reading, as nothing after it can be trusted.
pub fn parse(text: &str, findings: &mut Findings) -> Option<Rc<Node>> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let outcome = match event {
            Ok((event, span)) => builder.take(event, span.start.line()).map_err(|fault| (span.start.line(), fault)),
            Err(error) => {
                let (at, what) = (error.marker(), error.info().replace(char::is_control, " "));
                let cause = likely_cause(text).map(|cause| format!("; {cause}")).unwrap_or_default();
                Err((at.line(), format!("this is not YAML or JSON, at column {}: {what:.200}{cause}", at.col() + 1)))
            }
        };
        if let Err((line, fault)) = outcome {
            findings.fault(line, fault);
            return None;
        }
    }
    let mut documents = builder.documents.into_iter().filter(|document| !document.is_null());
    let first = documents.next();
    if let Some(second) = documents.next() {
        findings.fault(second.line, "a second document starts here; merge the two, as the file must hold only one");
    }
    first
}

/// Slips that the parser only trips over some lines later.
fn likely_cause(text: &str) -> Option<String> {
    (1..).zip(text.lines()).find_map(|(number, line)| match line.trim_start() {
        start if start.starts_with("//") || start.starts_with(';') => {
            Some(format!("start the comment on line {number} with #"))
        }
        _ => line.contains('\u{a0}').then(|| format!("line {number} has a no-break space")),
    })
}

#[derive(Default)]
struct Builder {
    documents: Vec<Rc<Node>>,
    open: Vec<Open>,
    /// Each with the number of values in it.
    anchors: HashMap<usize, (Rc<Node>, usize)>,
    values: usize,
}

/// A list or map whose end has not come yet.
struct Open {
    line: usize,
    anchor: usize,
    values_before: usize,
    children: Vec<Rc<Node>>,
}

impl Builder {
    fn take(&mut self, event: Event, line: usize) -> Result<(), String> {
        let is_text =
            matches!(event, Event::Scalar(..)) && event.tag().is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
        if let Some(tag) = event.tag().filter(|_| !is_text) {
            return Err(format!("the YAML tag {:?} is not supported; if it is text, put it in quotes", tag.original()));
        }
        match event {
            Event::Scalar(text, ..) if text.len() > MAX_SCALAR_BYTES => {
                return Err(format!("a value is longer than {MAX_SCALAR_BYTES} bytes; look for a quote left open"));
            }
            // YAML would take the comment and the next line's key for one key.
            Event::Scalar(text, ScalarStyle::Plain, ..) if text.starts_with("//") || text.starts_with("/*") => {
                return Err(format!("start the comment on line {line} with #; if it is text, put it in quotes"));
            }
            Event::Scalar(text, style, anchor, _) => {
                let value = Value::Scalar { text: text.into_owned(), quoted: is_text || style != ScalarStyle::Plain };
                self.values += 1;
                self.add(Rc::new(Node { line, value }), anchor, 1);
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                self.open.push(Open { line, anchor, values_before: self.values, children: Vec::new() });
                self.values += 1;
            }
            Event::SequenceEnd => self.close(Value::List),
            Event::MappingEnd => self.close(Value::Map),
            Event::Alias(anchor) => {
                let (node, size) = self.anchors.get(&anchor).cloned().ok_or("an alias is inside its own anchor")?;
                self.values += size;
                self.add(node, 0, size);
            }
            _ => {}
        }
        if self.open.len() > MAX_DEPTH {
            return Err(format!("lists and maps are nested more than {MAX_DEPTH} deep"));
        }
        if self.values > MAX_VALUES {
            return Err(format!("the file has more than {MAX_VALUES} values, counting all that its aliases stand for"));
        }
        Ok(())
    }

    fn close(&mut self, make: fn(Vec<Rc<Node>>) -> Value) {
        if let Some(Open { line, anchor, values_before, children }) = self.open.pop() {
            self.add(Rc::new(Node { line, value: make(children) }), anchor, self.values - values_before);
        }
    }

    /// The parser gives anchor 0 for none.
    fn add(&mut self, node: Rc<Node>, anchor: usize, size: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), size));
        }
        self.open.last_mut().map_or(&mut self.documents, |open| &mut open.children).push(node);
    }
}
