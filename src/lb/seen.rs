//! What AWS holds that bears on one Service.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::classic::{Attributes, Classic};
use super::group::Group;
use crate::cluster::Tags;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Seen {
    pub classic: Option<Classic>,
    pub attributes: Attributes,
    /// The load balancer's tags, unless they are not needed or IAM keeps us from reading them.
    pub tags: Option<Tags>,
    /// Whether an NLB has the Service's name. Only asked when no Classic load balancer has it.
    pub has_nlb: bool,
    /// By ID: the Service's own group, those attached or named, the backends', and those whose rules name ours.
    pub groups: BTreeMap<String, Group>,
    /// All of the VPC's.
    pub subnets: Arc<[Subnet]>,
    /// IAM has refused to replace a listener's certificate in place.
    pub certificate_is_fixed: bool,
}

impl Seen {
    pub fn group_named(&self, name: &str) -> Option<&Group> {
        self.groups.values().find(|group| group.name == name)
    }

    pub fn attached_groups(&self) -> BTreeSet<String> {
        self.classic.as_ref().map(|classic| classic.groups.clone()).unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subnet {
    pub id: String,
    pub zone: String,
    pub tags: Tags,
    /// Whether its route table leads to an internet gateway. `None` if EC2 lists no table for it.
    pub public: Option<bool>,
    /// It lies in a Local Zone, a Wavelength Zone or the like.
    pub at_edge: bool,
}
