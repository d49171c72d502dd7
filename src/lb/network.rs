//! A network load balancer and its parts, both as wished and as seen.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::classic;
use super::group::Traffic;
use crate::cluster::Tags;
use crate::machine::InstanceId;

pub type Attributes = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    pub arn: String,
    pub hostname: String,
    pub state: State,
    pub internal: bool,
    pub dual_stack: bool,
    /// Without it, a dual-stack load balancer carries no UDP.
    pub source_nat: bool,
    pub subnets: Vec<Mapping>,
    pub zones: BTreeSet<String>,
    pub groups: BTreeSet<String>,
    /// By front port.
    pub listeners: BTreeMap<u16, Attached>,
    pub attributes: Attributes,
    /// Only read where the name does not prove whose it is.
    pub tags: Option<Tags>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// Active, or on its way there.
    #[default]
    Sound,
    Impaired,
    Failed,
    /// The name is that of an application or gateway load balancer.
    OtherType,
}

/// A subnet, with the fixed address that the load balancer has in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub subnet: String,
    pub allocation: Option<String>,
    pub private_address: Option<String>,
}

impl fmt::Display for Mapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.subnet)?;
        self.allocation.iter().chain(&self.private_address).try_for_each(|address| write!(f, " at {address:?}"))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Tcp,
    Udp,
    TcpUdp,
    Tls,
    /// One that someone has set up by hand.
    Other,
}

impl Protocol {
    pub fn parse(text: &str) -> Self {
        [Self::Tcp, Self::Udp, Self::TcpUdp, Self::Tls].into_iter().find(|it| it.name() == text).unwrap_or(Self::Other)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::TcpUdp => "TCP_UDP",
            Self::Tls => "TLS",
            Self::Other => "another protocol",
        }
    }

    pub fn has_udp(self) -> bool {
        matches!(self, Self::Udp | Self::TcpUdp)
    }

    pub fn has_plain_tcp(self) -> bool {
        matches!(self, Self::Tcp | Self::TcpUdp)
    }

    /// What a security group has to let through for it.
    pub fn traffic(self, port: u16) -> Vec<Traffic> {
        match self {
            Self::Tcp | Self::Tls => vec![Traffic::tcp(port)],
            Self::Udp => vec![Traffic::udp(port)],
            Self::TcpUdp => vec![Traffic::tcp(port), Traffic::udp(port)],
            Self::Other => Vec::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub port: u16,
    pub protocol: Protocol,
    pub certificate: Option<String>,
    /// In a wish, `None` leaves this and the next to AWS.
    pub tls_policy: Option<String>,
    pub alpn: Option<String>,
}

impl Listener {
    pub fn is_met_by(&self, seen: &Self) -> bool {
        (self.protocol, &self.certificate) == (seen.protocol, &seen.certificate)
            && (self.tls_policy.is_none() || self.tls_policy == seen.tls_policy)
            && self.alpn.as_ref().is_none_or(|alpn| alpn == seen.alpn.as_deref().unwrap_or("None"))
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.protocol.name(), self.port)?;
        self.certificate.iter().try_for_each(|arn| write!(f, " with {arn:?}"))?;
        self.tls_policy.iter().try_for_each(|policy| write!(f, " under {policy:?}"))?;
        self.alpn.iter().try_for_each(|alpn| write!(f, " and ALPN {alpn}"))
    }
}

/// A listener that exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attached {
    pub arn: String,
    pub listener: Listener,
    /// The ARN of the one target group that it forwards to.
    pub group: Option<String>,
    /// These three are only read where they are ours to keep.
    pub more_certificates: BTreeSet<String>,
    pub attributes: Attributes,
    pub tags: Tags,
}

impl Attached {
    pub fn new(arn: String, listener: Listener, group: Option<String>) -> Self {
        Self {
            arn,
            listener,
            group,
            more_certificates: BTreeSet::new(),
            attributes: Attributes::new(),
            tags: Tags::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TargetGroup {
    pub name: String,
    pub arn: String,
    pub protocol: Protocol,
    pub port: u16,
    pub ipv6: bool,
    /// Only read where they prove whose it is.
    pub tags: Option<Tags>,
    /// `None` unless its targets are instances, with a check that we can read.
    pub check: Option<Check>,
    /// AWS has refused to change the check in place.
    pub check_is_fixed: bool,
    /// The names of the load balancers that use it.
    pub balancers: BTreeSet<String>,
    /// Only read if the wish names any.
    pub attributes: Attributes,
    /// Those that are draining are not among them.
    pub targets: BTreeSet<Target>,
}

impl TargetGroup {
    pub fn serves_other_than(&self, balancer: &str) -> bool {
        self.balancers.iter().any(|name| name != balancer)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub instance: InstanceId,
    pub port: u16,
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.instance, self.port)
    }
}

/// The health check of a target group. In a wish, a path, timeout or success codes of `None` is left to AWS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub protocol: classic::Protocol,
    /// `None` is the port that takes the traffic.
    pub port: Option<u16>,
    pub path: Option<String>,
    pub interval: u16,
    pub timeout: Option<u16>,
    pub healthy: u16,
    pub unhealthy: u16,
    pub success_codes: Option<String>,
}

impl Check {
    /// What a target group's name is made from, and what AWS once could not change.
    pub fn rhythm(&self) -> (classic::Protocol, u16) {
        (self.protocol, self.interval)
    }

    pub fn is_met_by(&self, seen: &Self) -> bool {
        let numbers = |it: &Self| (it.rhythm(), it.port, it.healthy, it.unhealthy);
        numbers(self) == numbers(seen)
            && (self.path.is_none() || self.path == seen.path)
            && (self.timeout.is_none() || self.timeout == seen.timeout)
            && (self.success_codes.is_none() || self.success_codes == seen.success_codes)
    }

    /// AWS's, or less where the interval is shorter.
    pub fn default_timeout(&self) -> u16 {
        let timeout = if self.protocol == classic::Protocol::Http { 6 } else { 10 };
        if timeout > self.interval { self.interval.saturating_sub(1) } else { timeout }
    }

    /// AWS refuses a timeout above the interval, even one that it chose itself.
    pub fn replacing(mut self, timeout: Option<u16>) -> Self {
        const LONGEST_DEFAULT: u16 = 10;
        if self.timeout.or(timeout).unwrap_or(LONGEST_DEFAULT) > self.interval {
            self.timeout = Some(self.interval.saturating_sub(1));
        }
        self
    }
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.protocol.name())?;
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))?;
        self.path.iter().try_for_each(|path| write!(f, " {path:?}"))?;
        self.success_codes.iter().try_for_each(|codes| write!(f, " for {codes}"))?;
        write!(f, " every {}s", self.interval)?;
        self.timeout.iter().try_for_each(|timeout| write!(f, ", timeout {timeout}s"))?;
        write!(f, ", healthy after {}, unhealthy after {}", self.healthy, self.unhealthy)
    }
}
