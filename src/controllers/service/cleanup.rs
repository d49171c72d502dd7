//! A Service that has gone, is going, or no longer wants a load balancer.

use std::time::Duration;

use tokio::time::Instant;

use super::memory::{Memory, Schedule};
use super::{Controller, Halt};
use crate::k8s::service::Wish;
use crate::lb::fault::Faults;
use crate::lb::names;
use crate::lb::ownership::retains;
use crate::lb::policy::{Identity, Kind};
use crate::lb::seen::Seen;
use crate::lb::step::{ClassicStep, GroupStep, Step};

const NEXT_PASS: Duration = Duration::from_secs(1);

impl Controller {
    /// Tells whether all is done.
    pub(super) async fn clean_up(&self, memory: &mut Memory) -> bool {
        if !memory.main.is_due() {
            return false;
        }
        self.delete(memory).await.unwrap_or_else(|halt| {
            tracing::debug!(service = &*memory.service.key, %halt, "The load balancer has not gone yet");
            match (memory.main.postpone(&halt), memory.exists) {
                (false, _) => {}
                (true, true) => {
                    self.warning(memory, "SyncLoadBalancerFailed", format!("Error syncing load balancer: {halt}"))
                }
                (true, false) => {
                    self.warning(memory, "DeleteLoadBalancerFailed", format!("Error deleting load balancer: {halt}"))
                }
            }
            false
        })
    }

    async fn delete(&self, memory: &mut Memory) -> Result<bool, Halt> {
        let service = memory.service.clone();
        let (policy, doubtful_until) = (&self.account.policy, memory.absence_is_doubtful_until());
        let mut identities = self.account.locate_remains(&service, &memory.clues).await?;
        let must_retain = retains(&service.wish) == Ok(true);
        let is_done = |it: &Identity| must_retain && it.found.as_ref().is_some_and(|found| found.is_retained());
        identities.sort_by_key(is_done);
        let identity = identities.remove(0);
        if let Some(found) = &identity.found {
            memory.clues.last = Some((found.name.clone(), found.kind));
        }
        memory.clues.are_complete |= identity.found.is_some() || doubtful_until.is_none();
        // Clients may still use it while they move to the other controller's.
        if memory.exists && identity.found.is_some() && policy.is_handed_over(&service) {
            self.withdraw_report(memory).await?;
            memory.main = Schedule::at(self.next_resync());
            return Ok(false);
        }
        let is_silent = policy.provider.nlb_by_default && policy.is_others(&service) && identity.found.is_none();
        // A successor may have taken over what a vanished Service retained.
        if !memory.exists && identity.found.is_none() && memory.clues.last.is_some() && must_retain {
            return Ok(true);
        }
        let nodes = || self.ctx.nodes.all();
        let (seen, backends) = self.account.observe_end(&service, &identity, &memory.condemned, nodes).await?;
        let cleared =
            self.plan(&service, &identity, (&seen, &backends), |it| it.give_up(&identity, &service.wish)).await;
        let is_retained = identity.found.is_some() && must_retain;
        let plan = &cleared.plan;
        self.tell(memory, &plan.warnings);
        if !plan.faults.is_empty() {
            return Err(Faults(plan.faults.clone()).into());
        }
        if !plan.steps.is_empty() && !is_silent && !is_retained && !std::mem::replace(&mut memory.announced, true) {
            self.normal(memory, "DeletingLoadBalancer", "Deleting load balancer");
        }
        // Not counted as a write that reads may lag behind: such a read shows too much, never too little.
        memory.condemned = plan.condemned();
        cleared.apply().await?;
        // A load balancer that replaced an adopted one leaves that one's node rules for a pass of their own.
        let first_name = names::opaque(&identity.origin);
        let has_older_rules = identity.name != first_name && seen.groups.values().any(|it| it.has_rule_of(&first_name));
        if !identities.iter().all(is_done) || (has_older_rules && identity.found.is_some() && !must_retain) {
            memory.main = Schedule::at(Some(Instant::now() + NEXT_PASS));
            return Ok(false);
        }
        if doubtful_until.is_some() && !leave_no_doubt(&plan.steps, &seen, &service.wish, &identity) {
            memory.main = Schedule::at(doubtful_until);
            return Ok(false);
        }
        drop(cleared);

        if memory.exists {
            let keeps_hostname = match policy.provider.nlb_by_default {
                true => policy.is_others(&service),
                false => service.wish.class.is_some(),
            };
            let released = async {
                // A Service that is deleted takes its condition with it.
                if !service.deleting {
                    self.withdraw_report(memory).await?;
                }
                service.release(&self.ctx.kube, keeps_hostname).await
            };
            match released.await {
                Err(error) if !error.is_not_found() => return Err(error.into()),
                _ if is_silent => {}
                _ if is_retained => {
                    self.normal(memory, "RetainedLoadBalancer", &format!("Retained load balancer {}", identity.name))
                }
                _ => self.normal(memory, "DeletedLoadBalancer", "Deleted load balancer"),
            }
        }
        Ok(true)
    }
}

/// Whether steps that succeeded prove that nothing is hidden by lag. EC2 deletes no group that a load balancer or a
/// rule still uses; and a node rule is the last thing that any other load balancer gets.
fn leave_no_doubt(steps: &[Step], seen: &Seen, wish: &Wish, identity: &Identity) -> bool {
    let any = |is_it: fn(&Step) -> bool| steps.iter().any(is_it);
    let deletes_group = any(|step| matches!(step, Step::Group(GroupStep::Delete { .. })));
    if identity.kind == Kind::Network || seen.network.is_some() {
        let has_group = |port: u16| seen.target_groups.values().any(|group| group.port == port);
        let is_whole = seen.network.is_some() && wish.ports.iter().filter_map(|port| port.node_port).all(has_group);
        return is_whole && (!identity.adopted || any(|step| step.client_rule_group().is_some()));
    }
    deletes_group
        || (any(|step| matches!(step, Step::Group(GroupStep::Revoke { .. })))
            && any(|step| matches!(step, Step::Classic { step: ClassicStep::Delete, .. })))
}
