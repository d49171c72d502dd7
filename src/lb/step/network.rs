//! The writes to a network load balancer and to its target groups.

use std::collections::BTreeSet;
use std::fmt;

use super::{abridged, list, scheme};
use crate::cluster::Tags;
use crate::lb::group::GroupRef;
use crate::lb::network::{Attributes, Check, Listener, Mapping, Protocol, Target, TargetGroup};

/// A load balancer or target group as a step names it. One that the same plan creates has no ARN yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handle {
    pub name: String,
    pub arn: Option<String>,
}

impl From<&TargetGroup> for Handle {
    fn from(group: &TargetGroup) -> Self {
        Self { name: group.name.clone(), arn: Some(group.arn.clone()) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NetworkStep {
    Create { internal: bool, dual_stack: bool, subnets: Vec<Mapping>, groups: Vec<GroupRef>, tags: Tags },
    SetGroups(Vec<GroupRef>),
    /// All that it is to have. `removes` tells whether that cuts a zone off.
    SetSubnets { subnets: Vec<Mapping>, removes: bool },
    SetAttributes(Attributes),
    CreateListener { listener: Listener, group: Handle, tags: Tags },
    ModifyListener { arn: String, listener: Listener, group: Handle, changes_protocol: bool },
    DeleteListener { arn: String, port: u16 },
    Delete,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TargetStep {
    Create { protocol: Protocol, port: u16, check: Check, tags: Tags },
    SetCheck(Check),
    SetAttributes(Attributes),
    Register(BTreeSet<Target>),
    Deregister(BTreeSet<Target>),
    Delete,
}

impl fmt::Display for NetworkStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create { internal, dual_stack, subnets, groups, tags } => {
                let stack = if *dual_stack { ", dual-stack" } else { "" };
                let groups = if groups.is_empty() { "none".into() } else { list(groups) };
                let (scheme, subnets) = (scheme(*internal), list(subnets));
                write!(f, "create, {scheme}{stack}; subnets {subnets}; security groups {groups}; tags {tags:?}")
            }
            Self::SetGroups(groups) => write!(f, "set security groups to {}", list(groups)),
            Self::SetSubnets { subnets, .. } => write!(f, "set subnets to {}", list(subnets)),
            Self::SetAttributes(attributes) => write!(f, "set {attributes:?}"),
            Self::CreateListener { listener, group, .. } => write!(f, "listen on {listener} for {}", group.name),
            Self::ModifyListener { listener, group, .. } => {
                write!(f, "change a listener to {listener} for {}", group.name)
            }
            Self::DeleteListener { port, .. } => write!(f, "stop listening on {port}"),
            Self::Delete => write!(f, "delete"),
        }
    }
}

impl fmt::Display for TargetStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Create { protocol, port, check, .. } => {
                write!(f, "create for {}:{port}; check {check}", protocol.name())
            }
            Self::SetCheck(check) => write!(f, "check {check}"),
            Self::SetAttributes(attributes) => write!(f, "set {attributes:?}"),
            Self::Register(targets) => write!(f, "register {}", abridged(targets)),
            Self::Deregister(targets) => write!(f, "deregister {}", abridged(targets)),
            Self::Delete => write!(f, "delete"),
        }
    }
}
