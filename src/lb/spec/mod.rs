//! A Service as a checked wish for a load balancer.

mod classic;
mod ignored;
mod network;
#[cfg(test)]
mod tests;
mod tls;

use std::collections::BTreeSet;

use ipnet::IpNet;

pub use self::classic::ClassicSpec;
pub use self::network::{Forward, NetworkSpec};
use super::annotations::{self, Reader};
use super::fault::{Fault, Faults};
use super::group::Traffic;
use super::policy::{Identity, Kind, Policy};
use crate::cluster::Tags;
use crate::k8s::service::{Service, Wish};

const MOST_TAGS: usize = 50;
const LONGEST_TAG_KEY: usize = 128;
const LONGEST_TAG_VALUE: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub identity: Identity,
    pub internal: bool,
    /// IDs or `Name` tags. Empty asks for discovery.
    pub subnets: Vec<String>,
    /// Groups of the user's that stand in for a group of its own.
    pub given_groups: Vec<String>,
    /// What a group of its own lets in.
    pub fronts: BTreeSet<Traffic>,
    pub source_ranges: BTreeSet<IpNet>,
    /// IDs of prefix lists, as further sources.
    pub prefix_lists: BTreeSet<String>,
    pub dual_stack: bool,
    /// Whether the Nodes' security groups are opened to it.
    pub manages_node_rules: bool,
    /// The user's, less any that would override an ownership tag.
    pub tags: Tags,
    pub balancer: Balancer,
    pub warnings: Vec<Fault>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Balancer {
    Classic(ClassicSpec),
    Network(NetworkSpec),
}

impl Spec {
    pub fn parse(service: &Service, identity: Identity, policy: &Policy) -> Result<Self, Faults> {
        let wish = &*service.wish;
        let mut reader = Reader::new(&wish.annotations);
        let is_network = identity.kind == Kind::Network;
        reader.faults.extend(policy.objections(service, &identity));
        check_fields(wish, is_network, &mut reader);
        let has_groups = !is_network || policy.config.nlb_security_group_mode == "Managed";
        if has_groups {
            check_group_ids(&mut reader);
        }
        // Read again for its warning alone.
        reader.pairs(annotations::NODE_LABELS);
        let given_groups =
            if is_network { reader.list(annotations::SECURITY_GROUPS) } else { identity.given_groups.clone() };
        let ranges_become_rules =
            (has_groups && given_groups.is_empty()) || (is_network && policy.config.manage_node_rules);
        let subnets = subnets(&mut reader);
        let source_ranges = source_ranges(wish, ranges_become_rules, &mut reader);
        let tags = tags(&policy.ownership_tags(&identity), &mut reader);
        let (fronts, balancer) = if is_network {
            let network = NetworkSpec::parse(service, policy, &mut reader);
            let listeners = network.forwards.iter().map(|forward| &forward.listener);
            (listeners.flat_map(|it| it.protocol.traffic(it.port)).collect(), Balancer::Network(network))
        } else {
            let classic = ClassicSpec::parse(wish, &policy.config, &mut reader);
            (wish.ports.iter().map(|port| Traffic::tcp(port.port)).collect(), Balancer::Classic(classic))
        };
        let internal = reader.text(annotations::INTERNAL).is_some_and(|value| value != "false");
        let warnings = reader.warnings;
        let spec = Self { identity, internal, subnets, given_groups, fronts, source_ranges, tags, balancer, warnings, prefix_lists: BTreeSet::new(), dual_stack: false, manages_node_rules: policy.config.manage_node_rules };
        if reader.faults.is_empty() { Ok(spec) } else { Err(Faults(reader.faults)) }
    }

    pub fn kind(&self) -> Kind {
        match self.balancer {
            Balancer::Classic(_) => Kind::Classic,
            Balancer::Network(_) => Kind::Network,
        }
    }
}

fn check_fields(wish: &Wish, is_network: bool, Reader { faults, warnings, .. }: &mut Reader) {
    if let Some(affinity) = wish.session_affinity.as_deref().filter(|affinity| *affinity != "None") {
        faults.push(Fault::value("spec.sessionAffinity", affinity, "AWS load balancers cannot keep it; use None"));
    }
    if let Some(address) = &wish.load_balancer_ip {
        faults.push(Fault::value("spec.loadBalancerIP", address, "AWS chooses the addresses; remove the field"));
    }
    if wish.ports.iter().all(|port| port.node_port.is_none()) {
        // AWS makes an NLB without listeners, but no Classic load balancer.
        if is_network { warnings } else { faults }
            .push(Fault::new("no port has a nodePort to forward to: set spec.allocateLoadBalancerNodePorts to true"));
    }
}

fn check_group_ids(reader: &mut Reader) {
    let is_id = |id: &String| id.len() < 64 && id.strip_prefix("sg-").is_some_and(is_plain_name);
    for annotation in [annotations::SECURITY_GROUPS, annotations::EXTRA_SECURITY_GROUPS] {
        if !reader.list(annotation).iter().all(is_id) {
            reader.refuse(annotation, "list security group IDs, such as sg-0123456789abcdef0");
        }
    }
}

fn logs_are_on(reader: &mut Reader) -> bool {
    let are_on = reader.flag(annotations::LOG_ENABLED);
    if are_on && reader.text(annotations::LOG_BUCKET).is_none() {
        reader.refuse(annotations::LOG_ENABLED, format_args!("name a bucket in {}", annotations::LOG_BUCKET.key));
    }
    are_on
}

fn check_health_path(reader: &mut Reader) {
    let path = reader.text(annotations::HEALTH_PATH);
    if path.is_some_and(|path| !path.starts_with('/') || path.contains(char::is_whitespace)) {
        reader.refuse(annotations::HEALTH_PATH, "start the path with / and use no spaces");
    }
}

fn is_plain_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

fn subnets(reader: &mut Reader) -> Vec<String> {
    let subnets = reader.list(annotations::SUBNETS);
    if subnets.is_empty() && reader.raw(annotations::SUBNETS).is_some() {
        reader.refuse(annotations::SUBNETS, "list subnet IDs or names, or remove the annotation");
    }
    subnets
}

fn source_ranges(wish: &Wish, become_rules: bool, reader: &mut Reader) -> BTreeSet<IpNet> {
    let annotated = reader.raw(annotations::SOURCE_RANGES).filter(|value| !value.trim().is_empty());
    let (subject, items): (_, Vec<&str>) = match annotated {
        _ if !wish.source_ranges.is_empty() => {
            ("an item of spec.loadBalancerSourceRanges".into(), wish.source_ranges.iter().map(String::as_str).collect())
        }
        Some(value) => (format!("an item of {}", annotations::SOURCE_RANGES.key), value.split(',').collect()),
        None => return BTreeSet::from([IpNet::default()]),
    };
    let mut ranges = BTreeSet::new();
    for item in items {
        let remedy = match item.trim().parse::<IpNet>() {
            Err(_) => "use a CIDR, such as 192.0.2.0/24",
            Ok(IpNet::V6(_)) if become_rules => "the load balancer has no IPv6; remove the range",
            Ok(range) => {
                ranges.insert(range.trunc());
                continue;
            }
        };
        reader.faults.push(Fault::value(&subject, item, remedy));
    }
    ranges
}

fn tags(ownership: &Tags, reader: &mut Reader) -> Tags {
    let mut tags = reader.pairs(annotations::TAGS);
    if tags.iter().any(|(key, value)| ownership.get(key).is_some_and(|ours| ours != value)) {
        reader.warn(annotations::TAGS, "the cluster and Service tags prove ownership and stay; remove them here");
    }
    tags.retain(|key, _| !ownership.contains_key(key));

    let fits = |text: &str, longest| {
        text.chars().count() <= longest && text.chars().all(|c| c.is_alphanumeric() || " _.:/=+-@".contains(c))
    };
    let is_valid = |(key, value): (&String, &String)| {
        fits(key, LONGEST_TAG_KEY) && fits(value, LONGEST_TAG_VALUE) && !key.starts_with("aws:")
    };
    if !tags.iter().all(is_valid) {
        reader.refuse(
            annotations::TAGS,
            format_args!(
                "use letters, digits, spaces and _.:/+-@, at most {LONGEST_TAG_KEY} for a key and \
                 {LONGEST_TAG_VALUE} for a value, and start no key with aws:"
            ),
        );
    }
    if tags.len() + ownership.len() > MOST_TAGS {
        reader.refuse(annotations::TAGS, format_args!("give at most {} tags", MOST_TAGS - ownership.len()));
    }
    tags
}
