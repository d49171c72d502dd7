//! Keeps an NLB within its quota of targets, at the end of a plan and after each of its steps.

use std::collections::BTreeSet;

use super::Planner;
use crate::lb::network::{Target, TargetGroup};
use crate::lb::step::{NetworkStep, Step, TargetStep};
use crate::lb::subset::Subset;
use crate::machine::InstanceId;

impl<'a> Planner<'a> {
    /// Chooses the instances for each of `groups` target groups, if not all of them fit.
    pub(super) fn choose_targets(&mut self, groups: usize) {
        let (backends, room) = (self.backends, self.target_quota() / groups.max(1));
        if self.policy.provider.limits_targets && backends.running.len() + backends.dormant.len() > room {
            let targets = self.seen.target_groups.values().flat_map(|group| &group.targets);
            let registered = targets.map(|target| &target.instance).collect();
            let subset = Subset { backends, registered: &registered, zones: &self.zones, seed: &self.identity.uid };
            self.subset = Some(subset.choose(room.max(1)).into_iter().cloned().collect());
        }
    }

    /// Whether the instance may be or stay a target.
    pub(super) fn is_chosen(&self, instance: &InstanceId) -> bool {
        self.subset.as_ref().is_none_or(|subset| subset.contains(instance))
    }

    /// Where old and new targets might not fit side by side, those that leave go before any arrives. That takes in
    /// the ports that close, and the surplus of a target group that is about to be replaced.
    pub(super) fn make_room_first(&mut self) {
        let arrivals = self.plan.steps.iter().map(|step| match step {
            Step::Targets { step: TargetStep::Register(targets), .. } => targets.len(),
            _ => 0,
        });
        let present = self.seen.target_groups.values().map(|group| group.targets.len());
        let is_tight =
            self.policy.provider.limits_targets && arrivals.chain(present).sum::<usize>() > self.target_quota();
        let first = self.plan.steps.iter().position(|step| is_arrival(step) || is_departure(step));
        let Some(first) = first.filter(|_| is_tight) else { return };
        let (departures, rest): (Vec<_>, Vec<_>) = self.plan.steps.drain(first..).partition(is_departure);
        let trims: Vec<_> = rest.iter().filter_map(|step| self.trim_before(step, &departures)).collect();
        self.plan.steps.extend(departures.into_iter().chain(trims).chain(rest));
    }

    fn trim_before(&self, step: &Step, departures: &[Step]) -> Option<Step> {
        let Step::Network { step: NetworkStep::ModifyListener { listener, .. }, .. } = step else { return None };
        let old = self.seen.group_behind(listener.port).filter(|group| group.check.is_some())?;
        let is_trimmed =
            departures.iter().any(|it| matches!(it, Step::Targets { group, .. } if group.name == old.name));
        let surplus: BTreeSet<Target> =
            old.targets.iter().filter(|it| !self.is_chosen(&it.instance)).cloned().collect();
        // To empty it would leave the port without a target.
        (!is_trimmed && !surplus.is_empty() && surplus.len() < old.targets.len())
            .then(|| Step::Targets { group: old.into(), step: TargetStep::Deregister(surplus) })
    }

    /// An adopted NLB that has more targets than the limit shows that AWS allows them, and keeps that many.
    fn target_quota(&self) -> usize {
        let ports = self.seen.network.iter().flat_map(|network| network.listeners.keys());
        let size = |group: &TargetGroup| group.targets.len();
        let present = ports.filter_map(|port| self.seen.group_behind(*port)).map(size).sum();
        self.policy.config.max_targets.max(if self.identity.adopted { present } else { 0 })
    }
}

fn is_departure(step: &Step) -> bool {
    matches!(
        step,
        Step::Targets { step: TargetStep::Deregister(_), .. }
            | Step::Network { step: NetworkStep::DeleteListener { .. }, .. }
    )
}

fn is_arrival(step: &Step) -> bool {
    matches!(
        step,
        Step::Targets { step: TargetStep::Register(_), .. }
            | Step::Network { step: NetworkStep::CreateListener { .. } | NetworkStep::ModifyListener { .. }, .. }
    )
}
