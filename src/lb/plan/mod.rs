//! From what is wished and what is seen to the steps between them. Plain functions, with no client and no clock.
//!
//! Steps are ordered so that the process may die after any one: whatever is left to do can be found again from AWS.

mod applied;
mod backend_group;
#[cfg(test)]
mod backend_group_tests;
mod classic;
mod client_rules;
mod deletion;
#[cfg(test)]
mod drift_properties;
mod fixed;
mod forwards;
mod listeners;
mod network;
#[cfg(test)]
mod network_tests;
mod node_rules;
mod own_group;
mod peers;
#[cfg(test)]
mod placement_tests;
#[cfg(test)]
mod properties;
mod quota;
mod retention;
#[cfg(test)]
mod settings_tests;
mod subnets;
mod tags;
mod target_proof;
#[cfg(test)]
mod tests;
mod zones;

use std::collections::BTreeSet;
use std::fmt;

pub use self::applied::Applied;
pub use self::peers::{Peers, Reliance};
use super::annotations;
use super::backend_group::{Claim, is_backend_rule};
use super::backends::Backends;
use super::fault::Fault;
use super::group::{GroupRef, Source};
use super::policy::{Identity, Policy};
use super::seen::Seen;
use super::spec::{Balancer, Spec, needs_replacement};
use super::step::{ClassicStep, GroupStep, Handle, NetworkStep, Step, TargetStep, scheme};
use crate::cluster::Tags;
use crate::k8s::service::Service;
use crate::machine::InstanceId;

/// How the hostname of a Classic load balancer ends in the commercial regions.
const CLASSIC_SUFFIX: &str = ".elb.amazonaws.com";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Why the wish cannot be met. The steps that remain are safe to take all the same.
    pub faults: Vec<Fault>,
    /// What is being ignored or left behind.
    pub warnings: Vec<Fault>,
    pub relies_on: Reliance,
    /// `None` if the plan has not looked at the backend group.
    pub claim: Option<Claim>,
}

impl Plan {
    /// The names of the target groups that it deletes.
    pub fn condemned(&self) -> BTreeSet<String> {
        let name = |step: &Step| match step {
            Step::Targets { group, step: TargetStep::Delete } => Some(group.name.clone()),
            _ => None,
        };
        self.steps.iter().filter_map(name).collect()
    }

    /// Whether a step revokes a rule whose source is a group other than `own`, which other Services may share.
    pub fn releases_shared_rule(&self, own: Option<&str>) -> bool {
        let is_shared = |source: &Source| matches!(source, Source::Group(group) if group.id() != own);
        self.steps.iter().any(|step| {
            matches!(step, Step::Group(GroupStep::Revoke { rules, .. }) if rules.iter().any(|(it, text)| is_shared(&it.source) && !is_backend_rule(text)))
        })
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.faults.iter().try_for_each(|fault| writeln!(f, "refused: {fault}"))?;
        self.warnings.iter().try_for_each(|warning| writeln!(f, "warning: {warning}"))?;
        self.steps.iter().try_for_each(|step| writeln!(f, "{step}"))
    }
}

/// Why a Service is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    /// It is as this process found it. Upstream gets stuck on some edits, which may lie forgotten for years; those are
    /// held back, so that swapping the controller moves nothing.
    Takeover,
    /// It has just been edited.
    Edit,
    /// This process saw it made, or has applied an edit of it.
    Routine,
}

impl Occasion {
    /// For the first look at a Service.
    pub fn of(service: &Service) -> Self {
        if service.has_finalizer || service.hostname.is_some() { Self::Takeover } else { Self::Routine }
    }
}

/// What every plan starts from.
#[derive(Clone, Copy)]
pub struct Situation<'a> {
    pub policy: &'a Policy,
    pub seen: &'a Seen,
    pub backends: &'a Backends,
    pub peers: &'a Peers,
}

impl Situation<'_> {
    /// Makes AWS match the wish, or refuses it whole.
    pub fn ensure(self, spec: &Spec, occasion: Occasion) -> Plan {
        let settled = self.policy.provider.applies_every_edit.then(|| spec.settled(self.seen, self.policy));
        // Then nothing is held back, and the load balancer's record tells what an edit has removed.
        let (spec, occasion) = settled.as_ref().map_or((spec, occasion), |spec| (spec, Occasion::Routine));
        let mut planner = Planner::new(self, &spec.identity);
        planner.plan.warnings.clone_from(&spec.warnings);
        planner.ensure(spec, occasion);
        if settled.is_some() {
            planner.keep_tags(spec);
        }
        planner.make_room_first();
        planner.tidy_backend_group();
        let mut plan = planner.plan;
        if !plan.faults.is_empty() {
            plan.steps.clear();
        }
        plan
    }

    /// Makes an existing load balancer follow the Nodes, and changes nothing else. If `seen` holds no groups, node
    /// rules are left alone.
    pub fn follow_nodes(self, identity: &Identity) -> Plan {
        let mut planner = Planner::new(self, identity);
        planner.spread_backend_rules();
        if self.seen.classic.is_some() {
            match planner.attached_primary().filter(|_| !self.seen.groups.is_empty()) {
                Some(primary) => planner.route_to_backends(&primary),
                None => planner.register_backends(),
            }
        } else if self.seen.network.is_some() {
            planner.choose_targets(self.seen.target_groups.len());
            planner.register_all_targets();
            planner.make_room_first();
            if !self.seen.groups.is_empty() {
                planner.spread_client_rules();
            }
        }
        planner.plan
    }

    /// Removes whatever is left of a load balancer. It needs no Service.
    pub fn delete(self, identity: &Identity) -> Plan {
        let mut planner = Planner::new(self, identity);
        planner.delete();
        planner.tidy_backend_group();
        planner.plan
    }
}

struct Planner<'a> {
    policy: &'a Policy,
    seen: &'a Seen,
    backends: &'a Backends,
    peers: &'a Peers,
    identity: &'a Identity,
    /// That of the kind of load balancer in hand.
    own_group_name: &'a str,
    /// Those that the load balancer is in once the plan has been applied.
    zones: BTreeSet<String>,
    /// The instances that an NLB gets, if not all fit.
    subset: Option<BTreeSet<InstanceId>>,
    plan: Plan,
}

impl<'a> Planner<'a> {
    fn new(Situation { policy, seen, backends, peers }: Situation<'a>, identity: &'a Identity) -> Self {
        Self {
            policy,
            seen,
            backends,
            peers,
            identity,
            own_group_name: &identity.classic_group_name,
            zones: seen.network.as_ref().map(|network| network.zones.clone()).unwrap_or_default(),
            subset: None,
            plan: Plan::default(),
        }
    }

    fn ensure(&mut self, spec: &Spec, occasion: Occasion) {
        let key = annotations::TYPE.key;
        match &spec.balancer {
            Balancer::Classic(_) if self.seen.network.is_some() => self.refuse(format!(
                "the Service has an NLB, which cannot become a Classic load balancer: set {key} to nlb, or make the \
                 Service anew"
            )),
            Balancer::Network(_) if self.seen.classic.is_some() => self.refuse(format!(
                "the Service has a Classic load balancer, which cannot become an NLB: remove {key}, or make the \
                 Service anew"
            )),
            Balancer::Classic(wished) => self.ensure_classic(spec, wished, occasion),
            Balancer::Network(wished) => {
                self.own_group_name = &self.identity.network_group_name;
                self.ensure_network(spec, wished, occasion);
            }
        }
        if occasion == Occasion::Takeover && !self.plan.steps.is_empty() {
            self.hold_if_status_is_foreign(matches!(spec.balancer, Balancer::Classic(_)));
        }
    }

    fn hold_if_status_is_foreign(&mut self, is_classic: bool) {
        if let Some(hostname) = self.identity.published.as_ref().filter(|it| it.ends_with(CLASSIC_SUFFIX) != is_classic)
        {
            let remedy = "earlier controllers applied no edit under such a name; change any annotation to apply them";
            self.plan.faults.push(Fault::value("the hostname in the Service's status", hostname, remedy));
        }
    }

    fn tell_if_scheme_differs(&mut self, spec: &Spec, internal: bool) {
        if internal != spec.internal && self.policy.provider.applies_every_edit {
            self.plan.faults.push(needs_replacement(format!(
                "the Service asks for an {} load balancer, but AWS cannot change the scheme: set {} to {}, or make the \
                 Service anew",
                scheme(spec.internal),
                annotations::SCHEME.key,
                scheme(internal),
            )));
        } else if internal != spec.internal {
            self.warn(format!(
                "the load balancer stays {}, since AWS cannot change that: restore {}, or make the Service anew",
                scheme(internal),
                annotations::INTERNAL.key
            ));
        }
    }

    fn tags_for_new(&self, spec: &Spec) -> Tags {
        spec.tags.clone().into_iter().chain(self.policy.ownership_tags(self.identity)).collect()
    }

    /// A Node is reachable before it is registered, and until it has been deregistered.
    fn route_to_backends(&mut self, primary: &GroupRef) {
        let in_use = self.open_nodes_to(primary);
        self.register_backends();
        self.close_idle_groups(primary, in_use);
    }

    fn on_group(&mut self, step: GroupStep) {
        self.plan.steps.push(Step::Group(step));
    }

    fn on_classic(&mut self, step: ClassicStep) {
        self.plan.steps.push(Step::Classic { name: self.identity.name.clone(), step });
    }

    fn on_network(&mut self, step: NetworkStep) {
        let arn = self.seen.network.as_ref().map(|network| network.arn.clone());
        self.plan.steps.push(Step::Network { balancer: Handle { name: self.identity.name.clone(), arn }, step });
    }

    fn refuse(&mut self, text: String) {
        self.plan.faults.push(Fault::new(text));
    }

    fn warn(&mut self, text: String) {
        let warning = Fault::new(text);
        if !self.plan.warnings.contains(&warning) {
            self.plan.warnings.push(warning);
        }
    }

    fn is_cluster_group(&self, id: &str) -> bool {
        self.seen.groups.get(id).is_some_and(|group| self.policy.cluster.includes(&group.tags))
    }
}
