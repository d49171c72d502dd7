//! From what is wished and what is seen to the steps between them. Plain functions, with no client and no clock.
//!
//! Steps are ordered so that the process may die after any one: whatever is left to do can be found again from AWS.

mod classic;
mod deletion;
mod node_rules;
mod own_group;
#[cfg(test)]
mod properties;
mod subnets;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;

use super::annotations;
use super::backends::Backends;
use super::fault::Fault;
use super::group::{GroupRef, Source};
use super::policy::{Identity, Policy};
use super::seen::Seen;
use super::spec::Spec;
use super::step::{ClassicStep, GroupStep, Step};

/// How the hostname of a Classic load balancer ends in the commercial regions.
const CLASSIC_SUFFIX: &str = ".elb.amazonaws.com";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// Why the wish cannot be met. The steps that remain are safe to take all the same.
    pub faults: Vec<Fault>,
    /// What is being ignored or left behind.
    pub warnings: Vec<Fault>,
}

impl Plan {
    /// Whether a step revokes a rule whose source is a group other than `own`, which other Services may share.
    pub fn releases_shared_rule(&self, own: Option<&str>) -> bool {
        let is_shared = |source: &Source| matches!(source, Source::Group(group) if group.id() != own);
        self.steps.iter().any(|step| {
            matches!(step, Step::Group(GroupStep::Revoke { rules, .. }) if rules.keys().any(|it| is_shared(&it.source)))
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

/// The security groups that the cluster's other load balancers rely on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peers {
    /// Those that node rules name for certain.
    pub primary: BTreeSet<String>,
    /// Those that node rules may name instead, if they bear the cluster's tag.
    pub secondary: BTreeSet<String>,
    pub attached: BTreeSet<String>,
}

impl Peers {
    pub fn add(&mut self, peer: &Identity) {
        self.attached.extend(peer.named_groups().cloned());
        if let Some(first) = peer.given_groups.first() {
            self.primary.insert(first.clone());
            self.secondary.extend(peer.named_groups().cloned());
        }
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
        let mut planner = Planner::new(self, &spec.identity);
        planner.plan.warnings.clone_from(&spec.warnings);
        planner.ensure(spec, occasion);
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
        if self.seen.classic.is_some() {
            match planner.attached_primary().filter(|_| !self.seen.groups.is_empty()) {
                Some(primary) => planner.route_to_backends(&primary),
                None => planner.register_backends(),
            }
        }
        planner.plan
    }

    /// Removes whatever is left of a load balancer. It needs no Service.
    pub fn delete(self, identity: &Identity) -> Plan {
        let mut planner = Planner::new(self, identity);
        planner.delete();
        planner.plan
    }
}

struct Planner<'a> {
    policy: &'a Policy,
    seen: &'a Seen,
    backends: &'a Backends,
    peers: &'a Peers,
    identity: &'a Identity,
    plan: Plan,
}

impl<'a> Planner<'a> {
    fn new(Situation { policy, seen, backends, peers }: Situation<'a>, identity: &'a Identity) -> Self {
        Self { policy, seen, backends, peers, identity, plan: Plan::default() }
    }

    fn ensure(&mut self, spec: &Spec, occasion: Occasion) {
        if self.seen.has_nlb {
            return self.refuse(format!(
                "the Service has an NLB, which cannot become a Classic load balancer: set {} to nlb, or make the \
                 Service anew",
                annotations::TYPE.key
            ));
        }
        let subnets = self.choose_subnets(spec);
        let groups = self.wished_groups(spec);
        let Some(primary) = self.primary(&groups) else { return };
        let attached = match &self.seen.classic {
            None => {
                self.create_classic(spec, &subnets, &groups);
                groups.clone()
            }
            Some(classic) => {
                self.move_to_subnets(&classic.subnets, &subnets, occasion);
                let attached = self.attach_groups(&groups);
                self.update_classic(spec, classic);
                attached
            }
        };
        self.configure_classic(spec, occasion);
        self.route_to_backends(&primary);
        self.detach_groups(&attached, &groups);
        if !spec.identity.given_groups.is_empty() {
            self.delete_own_group();
        }
        if occasion == Occasion::Takeover && !self.plan.steps.is_empty() {
            self.hold_if_status_is_foreign();
        }
    }

    fn hold_if_status_is_foreign(&mut self) {
        if let Some(hostname) = self.identity.published.as_ref().filter(|it| !it.ends_with(CLASSIC_SUFFIX)) {
            let remedy = "earlier controllers applied no edit under such a name; change any annotation to apply them";
            self.plan.faults.push(Fault::value("the hostname in the Service's status", hostname, remedy));
        }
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

    fn refuse(&mut self, text: String) {
        self.plan.faults.push(Fault::new(text));
    }

    fn warn(&mut self, text: String) {
        self.plan.warnings.push(Fault::new(text));
    }

    fn is_cluster_group(&self, id: &str) -> bool {
        self.seen.groups.get(id).is_some_and(|group| self.policy.cluster.includes(&group.tags))
    }
}
