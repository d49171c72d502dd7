//! Security groups, with their rules flattened to one source each.

use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Tags;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SecurityGroup {
    pub id: String,
    pub vpc_id: String,
    pub name: String,
    pub description: String,
    pub ingress: std::collections::BTreeSet<Rule>,
    pub tags: Tags,
}

/// Prints as `tcp 80 from 0.0.0.0/0`, `icmp 3-4 from 10.0.0.0/8` or `all from sg-0123`, then any `(description)`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rule {
    /// `tcp`, `udp`, `icmp`, `icmpv6`, a protocol number, or `-1` for all.
    pub protocol: String,
    /// From and to; for ICMP, type and code.
    pub ports: Option<(i32, i32)>,
    pub source: Source,
    pub description: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Source {
    Cidr(IpNet),
    Group(String),
    PrefixList(String),
}

impl Rule {
    /// `source` is a CIDR, or the ID of a group or prefix list.
    pub fn new(protocol: &str, from: i32, to: i32, source: &str) -> Self {
        Self { protocol: protocol.into(), ports: Some((from, to)), ..Self::all_traffic(source) }
    }

    pub fn tcp(port: u16, source: &str) -> Self {
        Self::new("tcp", port.into(), port.into(), source)
    }

    pub fn all_traffic(source: &str) -> Self {
        let source = match source.parse::<IpNet>() {
            Ok(cidr) => Source::Cidr(cidr.trunc()),
            Err(_) if source.starts_with("pl-") => Source::PrefixList(source.into()),
            Err(_) => Source::Group(source.into()),
        };
        Self { protocol: "-1".into(), ports: None, source, description: None }
    }

    pub fn described(self, description: &str) -> Self {
        Self { description: Some(description.into()), ..self }
    }

    /// Whether EC2 takes the two for one rule, which it does whatever their descriptions.
    pub fn same_as(&self, other: &Self) -> bool {
        (&self.protocol, self.ports, &self.source) == (&other.protocol, other.ports, &other.source)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.protocol == "-1" { "all" } else { &self.protocol })?;
        match self.ports {
            Some((from, to)) if from == to => write!(f, " {from}")?,
            Some((from, to)) => write!(f, " {from}-{to}")?,
            None => {}
        }
        match &self.source {
            Source::Cidr(cidr) => write!(f, " from {cidr}")?,
            Source::Group(id) | Source::PrefixList(id) => write!(f, " from {id}")?,
        }
        self.description.iter().try_for_each(|description| write!(f, " ({description})"))
    }
}
