//! Finds resources by ID, with EC2's errors for those that are malformed, unknown or not yet visible.

use std::collections::{BTreeMap, BTreeSet};

use crate::state::Account;
use crate::wire::{Error, Result, ensure};

pub(super) struct Kind {
    pub prefix: &'static str,
    noun: &'static str,
    malformed: &'static str,
    not_found: &'static str,
}

const fn kind(prefix: &'static str, noun: &'static str, malformed: &'static str, not_found: &'static str) -> Kind {
    Kind { prefix, noun, malformed, not_found }
}

pub(super) const INSTANCE: Kind = kind("i-", "instance", "InvalidInstanceID.Malformed", "InvalidInstanceID.NotFound");
pub(super) const GROUP: Kind = kind("sg-", "security group", "InvalidGroupId.Malformed", "InvalidGroup.NotFound");
pub(super) const SUBNET: Kind = kind("subnet-", "subnet", "InvalidSubnetID.Malformed", "InvalidSubnetID.NotFound");
pub(super) const VPC: Kind = kind("vpc-", "vpc", "InvalidVpcID.Malformed", "InvalidVpcID.NotFound");
pub(super) const TABLE: Kind =
    kind("rtb-", "routeTable", "InvalidRouteTableId.Malformed", "InvalidRouteTableID.NotFound");
pub(super) const INTERFACE: Kind =
    kind("eni-", "networkInterface", "InvalidNetworkInterfaceId.Malformed", "InvalidNetworkInterfaceID.NotFound");

impl Kind {
    pub fn get<'a, T>(&self, aws: &Account, all: &'a BTreeMap<String, T>, id: &str) -> Result<&'a T> {
        self.check_form(id)?;
        all.get(id).filter(|_| aws.timeline.shows(id)).ok_or_else(|| self.unknown(&[id]))
    }

    /// The resources with these IDs, or all if there are none. One bad ID fails the lot.
    pub fn select<'a, T>(
        &self,
        aws: &Account,
        all: &'a BTreeMap<String, T>,
        ids: &BTreeSet<String>,
    ) -> Result<Vec<(&'a String, &'a T)>> {
        if ids.is_empty() {
            return Ok(all.iter().filter(|(id, _)| aws.timeline.shows(id)).collect());
        }
        ids.iter().try_for_each(|id| self.check_form(id))?;
        let unknown: Vec<_> = ids.iter().map(String::as_str).filter(|id| self.get(aws, all, id).is_err()).collect();
        if !unknown.is_empty() {
            return Err(self.unknown(&unknown));
        }
        Ok(ids.iter().filter_map(|id| all.get_key_value(id)).collect())
    }

    pub fn check_form(&self, id: &str) -> Result<()> {
        let digits = id.strip_prefix(self.prefix).unwrap_or_default();
        let valid = matches!(digits.len(), 8 | 17) && digits.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        ensure!(valid, self.malformed, "Invalid id: \"{id}\"");
        Ok(())
    }

    pub fn unknown(&self, ids: &[&str]) -> Error {
        let (ending, verb) = if ids.len() == 1 { ("", "does") } else { ("s", "do") };
        Error::new(self.not_found, format!("The {} ID{ending} '{}' {verb} not exist", self.noun, ids.join(", ")))
    }
}
