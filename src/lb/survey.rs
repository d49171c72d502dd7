//! What the controller would do for one Service now, from nothing but the cluster's objects and readings of AWS.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;

use super::backends::Backends;
use super::observe::{Account, Clues};
use super::plan::{Occasion, Peers, Plan, Situation};
use super::policy::{Identity, Kind};
use super::seen::Seen;
use super::spec::Spec;
use crate::aws::AwsError;
use crate::k8s::node::Node;
use crate::k8s::service::Service;

impl Account {
    /// Locates, observes and plans, and writes nothing. `peers` tells what the other Services rely on. Endpoints are
    /// not read, so a subset of the Nodes is chosen without regard to them.
    pub async fn survey(&self, service: &Service, nodes: &[Arc<Node>], peers: &Peers) -> Result<Plan, AwsError> {
        if self.policy.must_clean_up(service) {
            return self.survey_remains(service, nodes, peers).await;
        }
        if !self.policy.serves(service) || self.policy.kind(&service.wish) == Kind::External {
            return Ok(Plan::default());
        }
        let identity = self.policy.in_effect(service, self.locate(service, &Clues::of(service)).await?);
        let backends = self.backends(nodes.to_vec(), &identity.node_labels).await?;
        let mut held = Plan { warnings: Vec::from_iter(self.policy.beyond_us(&identity)), ..Plan::default() };
        if held.warnings.is_empty() {
            match Spec::parse(service, identity.clone(), &self.policy) {
                Err(faults) => held.faults = faults.0,
                Ok(spec) => {
                    let seen = self.observe(&spec, &backends, &BTreeSet::new(), Instant::now()).await?;
                    held = self.decide(seen, &backends, peers, |it| it.ensure(&spec, Occasion::of(service))).await?;
                }
            }
            if held.faults.is_empty() {
                return Ok(held);
            }
        }
        if !identity.is_located || identity.owned().is_some() {
            let with_groups = !held.faults.is_empty();
            let seen = self.observe_backends((&identity, identity.kind), None, &backends, with_groups).await?;
            held.steps = self.decide(seen, &backends, peers, |it| it.follow_nodes(&identity)).await?.steps;
        }
        Ok(held)
    }

    /// As [`Situation::node_groups`].
    pub async fn survey_node_groups(&self, nodes: &[Arc<Node>]) -> Result<(Vec<String>, Plan), AwsError> {
        let backends = self.backends(nodes.to_vec(), &BTreeMap::new()).await?;
        let ids = backends.group_ids().chain(&self.policy.config.node_security_groups).map(String::as_str);
        let groups = self.aws.groups_by_id(&Vec::from_iter(BTreeSet::from_iter(ids))).await?;
        let seen = Seen { groups: groups.into_iter().map(|it| (it.id.clone(), it)).collect(), ..Seen::default() };
        Ok(Situation { policy: &self.policy, seen: &seen, backends: &backends, peers: &Peers::default() }.node_groups())
    }

    async fn survey_remains(&self, service: &Service, nodes: &[Arc<Node>], peers: &Peers) -> Result<Plan, AwsError> {
        let mut whole = Plan::default();
        for identity in self.locate_remains(service, &Clues::of(service)).await? {
            if identity.found.is_some() && self.policy.is_handed_over(service) {
                break;
            }
            let (seen, backends) = self.observe_end(service, &identity, &BTreeSet::new(), || nodes.to_vec()).await?;
            let plan = self.decide(seen, &backends, peers, |it| it.give_up(&identity, &service.wish)).await?;
            whole.steps.extend(plan.steps);
            whole.faults.extend(plan.faults);
            whole.warnings.extend(plan.warnings);
        }
        Ok(whole)
    }

    /// For [`Situation::give_up`].
    pub async fn observe_end(
        &self,
        service: &Service,
        identity: &Identity,
        condemned: &BTreeSet<String>,
        nodes: impl FnOnce() -> Vec<Arc<Node>>,
    ) -> Result<(Seen, Backends), AwsError> {
        let mut seen = self.observe_remains(identity, condemned).await?;
        if super::ownership::retains(&service.wish) == Ok(true) {
            self.add_targets(&mut seen).await?;
        }
        // Only a group of the user's can be one that the Nodes have too.
        let own = seen.group_named(&identity.classic_group_name).map(|own| &own.id);
        let mut groups = seen.classic.iter().flat_map(|it| &it.groups).chain(&identity.given_groups);
        let backends = match groups.any(|id| Some(id) != own) {
            true => self.backends(nodes(), &BTreeMap::new()).await?,
            false => Backends::default(),
        };
        Ok((seen, backends))
    }

    async fn decide(
        &self,
        mut seen: Seen,
        backends: &Backends,
        peers: &Peers,
        how: impl Fn(Situation) -> Plan,
    ) -> Result<Plan, AwsError> {
        let plan = |seen: &Seen| how(Situation { policy: &self.policy, seen, backends, peers });
        if plan(&seen).claim.is_some_and(|claim| claim.may_be_last) {
            self.add_backend_users(&mut seen).await?;
        }
        Ok(plan(&seen))
    }
}
