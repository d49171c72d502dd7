//! A Service that wants a load balancer: the full sync, and the light pass that only follows the Nodes.

use tokio::time::Instant;

use super::memory::{Digest, Memory, Recheck, Schedule};
use super::{Controller, Halt};
use crate::lb::apply::Applied;
use crate::lb::backends::Backends;
use crate::lb::fault::Faults;
use crate::lb::plan::Occasion;
use crate::lb::policy::Kind;
use crate::lb::spec::Spec;
use crate::metrics;

impl Controller {
    pub(super) async fn sync(&self, memory: &mut Memory, asked: Instant) {
        self.look_if_active(memory).await;
        if memory.main.is_due() {
            // Each path that needs another visit for the Nodes' sake asks for it anew.
            memory.nodes.cancel();
            memory.activation = None;
            let Err(halt) = self.ensure(memory, asked).await else { return };
            tracing::debug!(service = &*memory.service.key, %halt, "The load balancer is not in step yet");
            if !memory.main.postpone(&halt) {
                return;
            }
            self.report_failure(memory, &halt).await;
        }
        // Whatever is wrong with an edit, the load balancer that exists keeps following the Nodes.
        let may_exist = memory.service.hostname.is_some() || memory.has_written() || memory.clues.last.is_some();
        let is_ours = self.account.policy.kind(&memory.service.wish) != Kind::External;
        if !(may_exist && is_ours) {
            return memory.nodes.cancel();
        }
        if let Err(halt) = self.follow_nodes(memory, asked).await
            && memory.nodes.postpone(&halt)
        {
            metrics::count(&metrics::NODE_SYNC_ERRORS);
            self.warning(
                memory,
                "UpdateLoadBalancerFailed",
                format!("Error updating load balancer with new hosts: {halt}"),
            );
            // The full sync tells the condition, and makes anew a load balancer that has gone.
            if self.whereabouts.found(&memory.service).is_some() && !memory.main.has_failed() {
                memory.main.hasten();
            }
        }
    }

    async fn ensure(&self, memory: &mut Memory, asked: Instant) -> Result<(), Halt> {
        let (service, policy) = (memory.service.clone(), &self.account.policy);
        let kind = policy.kind(&service.wish);
        if !service.has_finalizer {
            self.announce(memory);
            service.add_finalizer(&self.ctx.kube).await?;
            memory.claimed = true;
        }
        if kind == Kind::External {
            memory.main = Schedule::default();
            return Ok(());
        }

        let identity = self.locate(memory).await?;
        let published = identity.owned().map(|found| found.hostname.clone()).or(service.hostname.clone());
        if let Some(warning) = policy.beyond_us(&identity) {
            self.tell(memory, &[warning]);
            memory.main = Schedule::default();
            memory.nodes.hasten();
            return Ok(());
        }

        let mut spec = Spec::parse(&service, identity, policy)?;
        if !policy.provider.applies_every_edit {
            spec.warn_of_ignored_edits(memory.fulfilled.as_deref(), &service.wish);
        }
        let backends = self.backends(&service, &spec.identity).await?;
        let (hostname, lagged) = self.converge(memory, &spec, &backends, asked).await?;
        hostname.iter().for_each(|hostname| self.note_ownership(&service, &spec.identity, hostname));
        if let Some(hostname) = hostname.filter(|hostname| published.as_ref() != Some(hostname)) {
            self.announce(memory);
            service.publish(&self.ctx.kube, &hostname).await?;
        }
        self.report_success(memory).await?;
        if std::mem::take(&mut memory.announced) {
            self.warn_if_empty(memory, &backends);
            self.normal(memory, "EnsuredLoadBalancer", "Ensured load balancer");
        }

        self.sharing.unpin(&service);
        memory.zones.extend(backends.zones.values().cloned());
        memory.fulfilled = Some(service.wish.clone());
        if memory.occasion == Occasion::Edit {
            memory.occasion = Occasion::Routine;
        }
        (memory.applied, memory.recheck) = (Some(Digest::of(&backends)), None);
        memory.main = Schedule::at(memory.settles().filter(|_| lagged).or_else(|| self.next_resync()));
        memory.rest_with(&backends);
        Ok(())
    }

    /// Gives the hostname, and whether what was seen may have lagged behind an earlier write.
    async fn converge(
        &self,
        memory: &mut Memory,
        spec: &Spec,
        backends: &Backends,
        asked: Instant,
    ) -> Result<(Option<String>, bool), Halt> {
        let service = memory.service.clone();
        memory.layout = None;
        loop {
            self.sharing.pass_gate(&spec.identity).await;
            let (lagged, occasion) = (memory.reads_may_lag(), memory.occasion);
            let seen = self.account.observe(spec, backends, &memory.condemned, asked).await?;
            let cleared = self.plan(&service, &spec.identity, (&seen, backends), |it| it.ensure(spec, occasion)).await;
            let plan = &cleared.plan;
            // A refusal's condition has no room for warnings, so they wait until it is mended.
            if plan.faults.is_empty() || !self.account.policy.provider.reports_condition {
                self.tell(memory, &plan.warnings);
            }
            if !plan.faults.is_empty() {
                return Err(Faults(plan.faults.clone()).into());
            }
            self.reserve_name(memory, &spec.identity)?;
            if !plan.steps.is_empty() && (occasion == Occasion::Edit || spec.identity.owned().is_none()) {
                self.report_start(memory, &spec.identity).await?;
            }
            // A look that finds all in order is silent, unless someone is waiting to hear so.
            if !plan.steps.is_empty() || occasion == Occasion::Edit || memory.main.has_failed() {
                self.announce(memory);
            }
            self.node_rules.note(&service, plan);
            memory.condemned = plan.condemned();
            let applied = cleared.apply().await;
            memory.note_writes(plan);
            if let Applied::All(created) = applied? {
                memory.condemned.clear();
                memory.layout = seen.layout().filter(|_| plan.steps.is_empty() && !lagged).map(Box::new);
                return Ok((created.or(seen.hostname().cloned()), lagged));
            }
            // The steps so far may have made the load balancer or tagged it, which only locating it again would show.
            if spec.identity.is_located {
                return Err(Halt::Outdated);
            }
        }
    }

    async fn follow_nodes(&self, memory: &mut Memory, asked: Instant) -> Result<(), Halt> {
        let service = memory.service.clone();
        let identity = self.locate_unless_known(memory).await?;
        if identity.is_located && identity.owned().is_none() {
            memory.nodes.cancel();
            return Ok(());
        }
        let backends = self.backends(&service, &identity).await?;
        let digest = Digest::of(&backends);
        if memory.applied == Some(digest) && memory.recheck.is_none_or(|recheck| Instant::now() < recheck.at) {
            memory.rest_with(&backends);
            return Ok(());
        }

        metrics::count(&metrics::SERVICE_SYNCS);
        let groups_moved = memory.applied.take().is_none_or(|applied| applied.groups != digest.groups);
        let (groups_moved, kind) = (groups_moved && self.account.policy.beyond_us(&identity).is_none(), identity.kind);
        // An NLB's node rules come from the wish, so it takes a full sync to give them to other groups.
        // So it does to find a subnet in a new zone.
        let has_new_zone = backends.zones.values().any(|zone| !memory.zones.contains(zone));
        if (has_new_zone || (groups_moved && kind == Kind::Network)) && !memory.main.has_failed() {
            memory.main.hasten();
            return Ok(());
        }
        let _timer = metrics::HOST_UPDATE_LATENCY.with_label_values(metrics::UNLABELLED).start_timer();
        let with_groups = groups_moved || memory.recheck.is_some_and(|recheck| recheck.with_groups);
        if with_groups {
            self.sharing.pass_gate(&identity).await;
        }
        let lagged = memory.reads_may_lag();
        let layout = memory.layout.take().map(|layout| *layout);
        let is_sure = layout.is_some() || !lagged;
        let seen = self.account.observe_backends((&identity, kind), layout, &backends, with_groups).await?;
        if memory.main.has_failed() {
            self.sharing.pin(&service, seen.attached_groups());
        }
        let cleared = self.plan(&service, &identity, (&seen, &backends), |it| it.follow_nodes(&identity)).await;
        let plan = &cleared.plan;
        let applied = cleared.apply().await;
        memory.note_writes(plan);
        applied?;
        memory.layout = seen.layout().filter(|_| is_sure).map(Box::new);
        if !plan.faults.is_empty() {
            return Err(Faults(plan.faults.clone()).into());
        }
        if !plan.steps.is_empty() && !self.warn_if_empty(memory, &backends) {
            self.normal(memory, "UpdatedLoadBalancer", "Updated load balancer with new hosts");
        }

        metrics::observe(&metrics::NODE_SYNC_LATENCY, asked.elapsed());
        memory.applied = Some(digest);
        memory.recheck = memory.settles().filter(|_| lagged).map(|at| Recheck { at, with_groups });
        memory.rest_with(&backends);
        Ok(())
    }

    fn announce(&self, memory: &mut Memory) {
        if !std::mem::replace(&mut memory.announced, true) {
            self.normal(memory, "EnsuringLoadBalancer", "Ensuring load balancer");
        }
    }

    fn warn_if_empty(&self, memory: &Memory, backends: &Backends) -> bool {
        if backends.is_empty() {
            self.warning(memory, "UnAvailableLoadBalancer", "There are no available nodes for LoadBalancer");
        }
        backends.is_empty()
    }

    /// Up to a fifth early, so that Services that started together drift apart.
    pub(super) fn next_resync(&self) -> Option<Instant> {
        let period = self.ctx.flags.services.service_resync_period.or(self.account.policy.provider.resync_period);
        let period = period.filter(|period| !period.is_zero())?;
        Instant::now().checked_add(period.mul_f64(1.0 - fastrand::f64() / 5.0))
    }
}
