//! Shows one lot to the controller's deletion planner, in such a way that it can reach nothing else.

use std::collections::BTreeSet;

use anyhow::{bail, ensure};

use super::choice::Lot;
use super::inventory::Balancer;
use super::proof;
use super::sweep::Sweep;
use crate::lb::backends::Backends;
use crate::lb::plan::{Peers, Situation};
use crate::lb::policy::{Identity, Kind, UID_TAG};
use crate::lb::seen::Seen;
use crate::lb::step::{GroupStep, Step};

impl Sweep<'_> {
    /// An error says why the lot has to stay.
    pub(super) async fn steps(&mut self, lot: &Lot) -> anyhow::Result<Vec<Step>> {
        if let Some(hostname) = lot.after.iter().find(|it| !self.gone.contains(*it)) {
            bail!("load balancer {hostname} uses it");
        }
        let mut seen = Seen::default();
        for mut group in lot.target_groups.iter().cloned() {
            // They are proven already, and those of a retained load balancer may bear an earlier Service's UID.
            group.tags.iter_mut().for_each(|tags| drop(tags.remove(UID_TAG)));
            seen.target_groups.insert(group.name.clone(), group);
        }
        if let Some(balancer) = &lot.balancer {
            self.read_balancer(balancer, &mut seen).await?;
        }
        if lot.is_backend_group {
            self.refuse_if_backend_group_is_carried().await?;
            seen.backend_users = Some(BTreeSet::new());
        }
        let steps = self.plan(lot, &mut seen)?;
        if !self.deletes {
            return Ok(steps);
        }
        // A new NLB may have come to share the path MTU rules since they were listed.
        let holders = steps.iter().filter_map(|step| match step {
            Step::Group(GroupStep::Revoke { id, .. }) => Some(id.as_str()),
            _ => None,
        });
        let fresh = self.aws.groups_by_id(&Vec::from_iter(BTreeSet::from_iter(holders))).await?;
        self.groups.extend(fresh.into_iter().map(|group| (group.id.clone(), group)));
        self.taken.clone().iter().for_each(|step| self.forget_rules(step));
        self.plan(lot, &mut seen)
    }

    fn plan(&mut self, lot: &Lot, seen: &mut Seen) -> anyhow::Result<Vec<Step>> {
        seen.groups = self.groups.clone();
        for group in seen.groups.values_mut() {
            group.tags.remove(UID_TAG);
            for (rule, text) in &mut group.rules {
                if proof::of_rule(text) == Some(&lot.name) && self.traffic_in_use.contains(&rule.traffic) {
                    self.report.note(format!("The rule for {rule} stays in {}: another Service uses it.", group.id));
                    // No longer the lot's, but still a reason for the path MTU rule.
                    text.iter_mut().for_each(|text| text.push('+'));
                }
            }
        }
        let own = lot.group.as_ref();
        let identity = Identity {
            service: lot.service.clone().unwrap_or_default(),
            name: lot.name.clone(),
            classic_group_name: own.map(|it| it.name.clone()).unwrap_or_default(),
            adopted: true,
            is_located: true,
            ..Identity::default()
        };
        // With the annotations gone, nothing tells whether a rule from any other group is the user's.
        let primary = seen.attached_groups().into_iter().filter(|id| own.is_none_or(|own| own.id != *id)).collect();
        let peers = Peers { primary, has_unknown_needs: true, ..Peers::default() };
        let situation = Situation { policy: &self.account.policy, seen, backends: &Backends::default(), peers: &peers };
        let plan = situation.delete(&identity);
        if let Some(fault) = plan.faults.first() {
            bail!("{fault}");
        }
        for warning in &plan.warnings {
            self.report.note(format!("Note: {warning}."));
        }
        if lot.is_backend_group && !matches!(plan.steps.last(), Some(Step::Group(GroupStep::Delete { .. }))) {
            self.report.note("The backend group stays, since rules that the controller does not manage name it.");
        }
        Ok(plan.steps)
    }

    /// Leaves `seen` without it if it has gone by itself.
    async fn read_balancer(&mut self, Balancer { found, .. }: &Balancer, seen: &mut Seen) -> anyhow::Result<()> {
        let Some(now) = self.aws.balancer_named(&found.name, found.kind).await? else {
            self.gone.insert(found.hostname.clone());
            return Ok(());
        };
        let now = self.aws.with_tags(&[now]).await?;
        let is_same = now.iter().any(|now| now.hostname == found.hostname && now.tags == found.tags);
        ensure!(is_same, "it has changed since it was listed; run cleanup again");
        if found.kind == Kind::Classic {
            seen.classic = self.aws.classic(&found.name).await?;
        } else if let Some(mut network) = self.aws.network(&found.name).await? {
            network.attributes = self.aws.network_attributes(&network.arn).await?;
            seen.network = Some(network);
        }
        Ok(())
    }

    async fn refuse_if_backend_group_is_carried(&self) -> anyhow::Result<()> {
        let policy = &self.account.policy;
        let is_backend = |id: &String| self.groups.get(id).is_some_and(|group| policy.is_backend_group(group));
        for kind in [Kind::Classic, Kind::Network] {
            for it in self.aws.balancers_of_vpc(&policy.cluster.vpc, kind).await? {
                let is_carrier = it.groups.iter().any(is_backend) && !self.gone.contains(&it.found.hostname);
                ensure!(!is_carrier, "load balancer {} uses it", it.found.hostname);
            }
        }
        Ok(())
    }
}
