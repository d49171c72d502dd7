//! The Node conditions that we write.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: Box<str>,
    pub status: Box<str>,
    pub reason: Box<str>,
    pub message: Box<str>,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        &*self.status == "True"
    }

    pub fn is_false(&self) -> bool {
        &*self.status == "False"
    }

    /// The one copy of this value. Nearly all Nodes have the same conditions, so each pays only for a pointer.
    pub fn shared(self) -> Arc<Self> {
        static ALL: LazyLock<Mutex<HashSet<Arc<Condition>>>> = LazyLock::new(Mutex::default);
        let mut all = ALL.lock();
        if let Some(known) = all.get(&self) {
            return known.clone();
        }
        if all.len() == all.capacity() {
            all.retain(|condition| Arc::strong_count(condition) > 1);
            let in_use = all.len();
            all.reserve(in_use);
        }
        let new = Arc::new(self);
        all.insert(new.clone());
        new
    }
}

/// The conditions that tell what EC2 knows. For each, `True` means trouble.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Problem {
    System,
    Instance,
    Ebs,
    Maintenance,
    Spot,
}

impl Problem {
    pub const ALL: [Self; 5] = [Self::System, Self::Instance, Self::Ebs, Self::Maintenance, Self::Spot];

    /// The condition's type.
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "EC2SystemImpaired",
            Self::Instance => "EC2InstanceImpaired",
            Self::Ebs => "EC2EBSImpaired",
            Self::Maintenance => "EC2MaintenanceScheduled",
            Self::Spot => "EC2SpotInterruption",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|problem| problem.name() == name)
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_conditions_are_held_once_and_unused_ones_are_let_go() {
        let numbered = |n: u32| Condition { message: n.to_string().into(), ..Default::default() }.shared();
        let (kept, dropped) = (numbered(0), Arc::downgrade(&numbered(1)));
        (2..10_000).for_each(|n| drop(numbered(n)));
        assert!(Arc::ptr_eq(&kept, &numbered(0)));
        assert_eq!(dropped.upgrade(), None);
    }
}
