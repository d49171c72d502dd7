//! Which subnets a load balancer belongs in, and how it gets there.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Occasion, Planner};
use crate::cluster::CLUSTER_TAG_PREFIX;
use crate::lb::annotations::SUBNETS;
use crate::lb::fault::Fault;
use crate::lb::seen::Subnet;
use crate::lb::spec::Spec;
use crate::lb::step::{ClassicStep, list, scheme};

/// One subnet for each zone.
pub(super) type Placement<'a> = BTreeMap<&'a str, &'a Subnet>;

impl<'a> Planner<'a> {
    pub(super) fn choose_subnets(&mut self, spec: &Spec) -> Placement<'a> {
        if spec.subnets.is_empty() { self.discover_subnets(spec.internal) } else { self.find_subnets(&spec.subnets) }
    }

    fn find_subnets(&mut self, items: &[String]) -> Placement<'a> {
        let (seen, vpc) = (self.seen, &self.policy.cluster.vpc);
        let mut placement = Placement::new();
        for item in items {
            let remedy = match seen.subnets.iter().filter(|it| it.is_meant_by(item)).collect::<Vec<_>>()[..] {
                [] => format!("{vpc} has no such subnet; give an ID or a Name tag"),
                [subnet] => match placement.insert(&subnet.zone, subnet).filter(|other| other.id != subnet.id) {
                    Some(other) => format!("it shares {} with {}; list one subnet for each zone", other.zone, other.id),
                    None => continue,
                },
                ref several => format!("{} have that name; give an ID", list(several.iter().map(|it| &it.id))),
            };
            self.plan.faults.push(Fault::value(&format!("an item of {}", SUBNETS.key), item, remedy));
        }
        placement
    }

    fn discover_subnets(&mut self, internal: bool) -> Placement<'a> {
        let (seen, cluster) = (self.seen, &self.policy.cluster);
        let is_free = |subnet: &Subnet| !subnet.tags.keys().any(|key| key.starts_with(CLUSTER_TAG_PREFIX));
        let mut candidates: Vec<_> =
            seen.subnets.iter().filter(|it| cluster.includes(&it.tags) || is_free(it)).collect();
        if candidates.is_empty() {
            candidates
                .extend(seen.subnets.iter().filter(|subnet| cluster.fallback_subnet.as_ref() == Some(&subnet.id)));
        }
        // To take such a subnet for private could detach it from a load balancer in use.
        if let Some(subnet) = candidates.iter().find(|subnet| !internal && subnet.public.is_none()) {
            self.refuse(format!("EC2 lists no route table for {}: associate one, or set {}", subnet.id, SUBNETS.key));
            return Placement::new();
        }
        let role = if internal { "kubernetes.io/role/internal-elb" } else { "kubernetes.io/role/elb" };
        // The best of a zone comes last, and so is the one that stays in the map.
        candidates.sort_by_key(|it| (it.tags.contains_key(role), cluster.includes(&it.tags), Reverse(&it.id)));
        let usable = candidates.iter().filter(|subnet| (internal || subnet.public == Some(true)) && !subnet.at_edge);
        let placement: Placement = usable.map(|subnet| (subnet.zone.as_str(), *subnet)).collect();
        if placement.is_empty() {
            let route = if internal { "" } else { " and route it to an internet gateway" };
            self.refuse(format!(
                "{} has no subnet for an {} load balancer: tag one in an availability zone with \
                 {CLUSTER_TAG_PREFIX}{}{route}, or set {}",
                cluster.vpc,
                scheme(internal),
                cluster.id,
                SUBNETS.key,
            ));
        }
        placement
    }

    /// AWS allows one subnet in a zone and insists that one remains. So new zones come first, then one swap at a time,
    /// and the zones to leave go last.
    pub(super) fn move_to_subnets(&mut self, attached: &BTreeSet<String>, wished: &Placement, occasion: Occasion) {
        if wished.is_empty() {
            return;
        }
        let mut to_attach: BTreeSet<_> = wished.values().map(|subnet| subnet.id.clone()).collect();
        let replaces_all = !attached.is_empty() && attached.is_disjoint(&to_attach);
        let journey = format!("from {} to {}", list(attached), list(&to_attach));
        let (mut swaps, mut to_detach) = (Vec::new(), BTreeSet::new());
        for old in attached {
            let zone = self.seen.subnets.iter().find(|subnet| subnet.id == *old).map(|subnet| subnet.zone.as_str());
            let successor = zone.and_then(|zone| wished.get(zone)).and_then(|new| to_attach.take(&new.id));
            match successor {
                Some(new) if new == *old => {}
                Some(new) => swaps.push((old.clone(), new)),
                None => drop(to_detach.insert(old.clone())),
            }
        }
        if !swaps.is_empty() && attached.len() + to_attach.len() == 1 {
            return self.refuse(format!(
                "AWS cannot move a load balancer with one subnet {journey} in the same zone: add a subnet of another \
                 zone to {} for the move",
                SUBNETS.key
            ));
        }
        if replaces_all && occasion == Occasion::Takeover {
            return self.refuse(format!(
                "the load balancer would move {journey}, which earlier controllers never did: change any annotation \
                 to go ahead, or list its present subnets in {}",
                SUBNETS.key
            ));
        }
        if !to_attach.is_empty() {
            self.on_classic(ClassicStep::AttachSubnets(to_attach));
        }
        for (old, new) in swaps {
            self.on_classic(ClassicStep::DetachSubnets([old].into()));
            self.on_classic(ClassicStep::AttachSubnets([new].into()));
        }
        if !to_detach.is_empty() {
            self.on_classic(ClassicStep::DetachSubnets(to_detach));
        }
    }
}
