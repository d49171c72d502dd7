//! Annotations that look like ours and have no effect.

use std::fmt;

use super::{ALL, Kinds, PREFIX, Reader};
use crate::k8s::service::DELETION_POLICY;
use crate::lb::fault::{Fault, Reason};
use crate::lb::ownership::TAG_PREFIX;
use crate::spelling;

impl Reader<'_> {
    /// Warns of each annotation that `aws/v2` does not know, or that is for the other kind.
    pub fn warn_of_unknown(&mut self, kind: Kinds) {
        for key in self.keys().filter(|key| key.starts_with(TAG_PREFIX) && *key != DELETION_POLICY) {
            self.ignore(key, format_args!("it is unknown (the nearest is {DELETION_POLICY})"));
        }
        for (key, name) in self.keys().filter_map(|key| Some((key, key.strip_prefix(PREFIX)?))) {
            match ALL.iter().find(|it| it.covers(key)).map(|it| it.in_v2) {
                Some(kinds) if kinds == Kinds::Both || kinds == kind => {}
                Some(Kinds::Classic) => self.ignore(key, "it is for a Classic load balancer"),
                Some(_) => self.ignore(key, "it is for an NLB"),
                None => match spelling::nearest(name, ALL.iter().filter_map(|it| it.key.strip_prefix(PREFIX))) {
                    Some(nearest) => self.ignore(key, format_args!("it is unknown (the nearest is {PREFIX}{nearest})")),
                    None => self.ignore(key, "it is unknown"),
                },
            }
        }
    }

    pub fn ignore(&mut self, key: &str, cause: impl fmt::Display) {
        let text = format!("the annotation {} has no effect, since {cause}: correct or remove it", key.escape_debug());
        self.warnings.push(Fault::new(text).because(Reason::UnknownAnnotation));
    }
}
