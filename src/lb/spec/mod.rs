//! A Service as a checked wish for a load balancer.

mod attributes;
mod classic;
mod extended;
mod ignored;
mod network;
#[cfg(test)]
mod properties;
mod settle;
mod tags;
#[cfg(test)]
mod tests;
mod tls;

use std::collections::BTreeSet;

use ipnet::IpNet;

pub use self::attributes::{BALANCER_KEYS, GROUP_KEYS, LISTENER_KEYS, SECONDARY_ADDRESSES};
pub use self::classic::ClassicSpec;
pub use self::extended::{MOST_CERTIFICATES, needs_replacement};
pub use self::network::{Forward, NetworkSpec};
pub use self::tags::MOST_TAGS;
use super::annotations::{self, Kinds, Reader};
use super::fault::{Fault, Faults};
use super::group::Traffic;
use super::plan::Applied;
use super::policy::{Identity, Kind, Policy};
use crate::cluster::Tags;
use crate::k8s::service::{Service, Wish};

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
    /// No source is given.
    is_open_to_all: bool,
    /// IDs of prefix lists, as further sources.
    pub prefix_lists: BTreeSet<String>,
    pub dual_stack: bool,
    /// Whether the Nodes' security groups are opened to it.
    pub manages_node_rules: bool,
    /// The user's, less any that would override an ownership tag.
    pub tags: Tags,
    /// The optional settings and the tags that the Service names, as the load balancer is to record them.
    pub named: Applied,
    pub balancer: Balancer,
    pub warnings: Vec<Fault>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Balancer {
    Classic(ClassicSpec),
    Network(NetworkSpec),
}

impl Spec {
    pub fn parse(service: &Service, mut identity: Identity, policy: &Policy) -> Result<Self, Faults> {
        let (wish, applies_every_edit) = (&*service.wish, policy.provider.applies_every_edit);
        let (mut reader, mut named) = (Reader::new(&wish.annotations), Applied::default());
        let is_network = identity.kind == Kind::Network;
        let is_extended = is_network && applies_every_edit;
        reader.faults.extend(policy.objections(service, &identity));
        check_fields(wish, is_network, &mut reader);
        let has_groups = !is_network || applies_every_edit || policy.config.nlb_security_group_mode == "Managed";
        if is_extended {
            identity.extra_groups.clear();
        }
        if has_groups {
            check_group_ids(!is_extended, &mut reader);
        }
        // Read again for its warning alone.
        reader.pairs(annotations::NODE_LABELS);
        let given_groups =
            if is_network { reader.list(annotations::SECURITY_GROUPS) } else { identity.given_groups.clone() };
        let ranges_become_rules =
            (has_groups && given_groups.is_empty()) || (is_network && policy.config.manage_node_rules);
        let subnets = subnets(&mut reader);
        let prefix_lists = if is_extended { extended::prefix_lists(&mut reader) } else { BTreeSet::new() };
        let given_ranges = source_ranges(wish, ranges_become_rules && !applies_every_edit, &mut reader);
        let is_open_to_all = given_ranges.is_none() && prefix_lists.is_empty();
        let source_ranges = given_ranges.unwrap_or_else(|| is_open_to_all.then(IpNet::default).into_iter().collect());
        // An adopted NLB has them as rules on the Nodes.
        let heeds_sources = given_groups.is_empty() || (is_network && identity.adopted);
        if applies_every_edit && !is_open_to_all && !heeds_sources {
            reader.warnings.push(Fault::new(format!(
                "the source ranges and prefix lists keep nobody out, since the rules of {} decide: put them there, or \
                 let the load balancer have a security group of its own",
                given_groups.join(", ").escape_debug()
            )));
        }
        let tags = tags::read(policy, &identity, &mut reader);
        let trims = applies_every_edit && !identity.adopted;
        let (fronts, balancer) = if is_network {
            let mut network = NetworkSpec::parse(service, policy, trims, &mut reader);
            if is_extended {
                network.extend(wish, (&identity, policy), &mut named, &mut reader);
            }
            let listeners = network.forwards.iter().map(|forward| &forward.listener);
            (listeners.flat_map(|it| it.protocol.traffic(it.port)).collect(), Balancer::Network(network))
        } else {
            let classic = ClassicSpec::parse(wish, policy, trims, &mut reader);
            (wish.ports.iter().map(|port| Traffic::tcp(port.port)).collect(), Balancer::Classic(classic))
        };
        let by_default = identity.adopted || given_groups.is_empty();
        let opens_nodes = !is_extended || reader.optional_flag(annotations::NODE_RULES).unwrap_or(by_default);
        let internal = is_internal(policy, &mut reader);
        if applies_every_edit {
            reader.warn_of_unknown(if is_network { Kinds::Network } else { Kinds::Classic });
            settle::RECORDED.iter().filter(|it| reader.text(**it).is_some()).for_each(|it| named.note(it.key));
            tags.keys().for_each(|key| named.note(&Applied::tag(key)));
        }
        if !reader.faults.is_empty() {
            return Err(Faults(reader.faults));
        }
        Ok(Self {
            dual_stack: matches!(&balancer, Balancer::Network(network) if network.dual_stack),
            manages_node_rules: policy.config.manage_node_rules && opens_nodes,
            warnings: reader.warnings,
            identity,
            internal,
            subnets,
            given_groups,
            fronts,
            source_ranges,
            is_open_to_all,
            prefix_lists,
            tags,
            named,
            balancer,
        })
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

fn is_internal(policy: &Policy, reader: &mut Reader) -> bool {
    let knows_scheme = policy.provider.applies_every_edit;
    let scheme = knows_scheme.then(|| reader.choice(annotations::SCHEME, &["internal", "internet-facing"])).flatten();
    let internal = reader.text(annotations::INTERNAL).map(|value| value != "false");
    scheme.map(|scheme| scheme == "internal").or(internal).unwrap_or(policy.config.internal_by_default)
}

fn check_group_ids(takes_extra: bool, reader: &mut Reader) {
    let is_id = |id: &String| id.len() < 64 && id.strip_prefix("sg-").is_some_and(is_plain_name);
    let extra = takes_extra.then_some(annotations::EXTRA_SECURITY_GROUPS);
    for annotation in [annotations::SECURITY_GROUPS].into_iter().chain(extra) {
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

fn source_ranges(wish: &Wish, refuses_ipv6: bool, reader: &mut Reader) -> Option<BTreeSet<IpNet>> {
    let annotated = reader.raw(annotations::SOURCE_RANGES).filter(|value| !value.trim().is_empty());
    let (subject, items): (_, Vec<&str>) = match annotated {
        _ if !wish.source_ranges.is_empty() => {
            ("an item of spec.loadBalancerSourceRanges".into(), wish.source_ranges.iter().map(String::as_str).collect())
        }
        Some(value) => (format!("an item of {}", annotations::SOURCE_RANGES.key), value.split(',').collect()),
        None => return None,
    };
    let mut ranges = BTreeSet::new();
    for item in items {
        let remedy = match item.trim().parse::<IpNet>() {
            Err(_) => "use a CIDR, such as 192.0.2.0/24",
            Ok(IpNet::V6(_)) if refuses_ipv6 => "the load balancer has no IPv6; remove the range",
            Ok(range) => {
                ranges.insert(range.trunc());
                continue;
            }
        };
        reader.faults.push(Fault::value(&subject, item, remedy));
    }
    Some(ranges)
}
