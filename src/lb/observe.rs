//! Reads what a plan needs, and no more. It writes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::backends::Backends;
use super::fleet::Fleet;
use super::group::Group;
use super::policy::{Identity, Policy};
use super::rights::Rights;
use super::seen::{Seen, Subnet};
use super::spec::Spec;
use crate::aws::{Aws, AwsError, DESCRIBE_TAGS, SET_CERTIFICATE};
use crate::cluster::Tags;
use crate::k8s::node::Node;

/// The AWS account as the load balancers see it. What it remembers is only a cache.
pub struct Account {
    pub policy: Policy,
    pub(super) aws: Aws,
    pub(super) fleet: Fleet,
    pub(super) rights: Rights,
    /// With the time at which the reading began.
    subnets: Mutex<Option<(Instant, Arc<[Subnet]>)>>,
}

impl Account {
    pub fn new(aws: Aws, policy: Policy) -> Self {
        Self { aws, policy, fleet: Fleet::default(), rights: Rights::default(), subnets: Mutex::default() }
    }

    pub async fn backends(
        &self,
        nodes: Vec<Arc<Node>>,
        labels: &BTreeMap<String, String>,
    ) -> Result<Backends, AwsError> {
        self.fleet.backends(&self.aws, &self.policy.cluster, nodes, labels).await
    }

    /// For [`super::plan::Situation::ensure`]. Nothing in it was read before `since`.
    pub async fn observe(&self, spec: &Spec, backends: &Backends, since: Instant) -> Result<Seen, AwsError> {
        let identity = &spec.identity;
        let (mut seen, subnets) = tokio::try_join!(self.find(identity), self.subnets(since))?;
        seen.subnets = subnets;
        seen.certificate_is_fixed = self.rights.lacks(SET_CERTIFICATE);
        seen.groups = self.groups(identity, &seen, backends).await?;
        if seen.classic.is_some() {
            seen.attributes = self.aws.classic_attributes(&identity.name).await?;
            if !spec.tags.is_empty() {
                seen.tags = self.tags(identity).await?;
            }
        }
        Ok(seen)
    }

    /// For [`super::plan::Situation::follow_nodes`]: one call, unless node rules need a look too.
    pub async fn observe_backends(
        &self,
        identity: &Identity,
        backends: &Backends,
        with_groups: bool,
    ) -> Result<Seen, AwsError> {
        let mut seen = Seen { classic: self.aws.classic(&identity.name).await?, ..Seen::default() };
        if with_groups && seen.classic.is_some() && self.policy.config.manage_node_rules {
            seen.groups = self.groups(identity, &seen, backends).await?;
        }
        Ok(seen)
    }

    /// For [`super::plan::Situation::delete`].
    pub async fn observe_remains(&self, identity: &Identity) -> Result<Seen, AwsError> {
        let mut seen = self.find(identity).await?;
        seen.groups = self.groups(identity, &seen, &Backends::default()).await?;
        if identity.needs_tag_proof && seen.classic.is_some() {
            seen.tags = self.tags(identity).await?;
        }
        Ok(seen)
    }

    /// Looks in both APIs, since the annotation that picks the kind may have been edited.
    async fn find(&self, identity: &Identity) -> Result<Seen, AwsError> {
        let classic = self.aws.classic(&identity.name).await?;
        let has_nlb = classic.is_none() && self.aws.has_nlb(&identity.name).await?;
        Ok(Seen { classic, has_nlb, ..Seen::default() })
    }

    async fn tags(&self, identity: &Identity) -> Result<Option<Tags>, AwsError> {
        if self.rights.lacks(DESCRIBE_TAGS) {
            return Ok(None);
        }
        match self.aws.classic_tags(&identity.name).await {
            Err(error) if self.rights.excuses(&error) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Services that asked before a reading began share it.
    async fn subnets(&self, since: Instant) -> Result<Arc<[Subnet]>, AwsError> {
        let mut cached = self.subnets.lock().await;
        if let Some((_, subnets)) = cached.as_ref().filter(|(began, _)| *began >= since) {
            return Ok(subnets.clone());
        }
        let began = Instant::now();
        let subnets: Arc<[_]> = self.aws.subnets(&self.policy.cluster.vpc).await?.into();
        *cached = Some((began, subnets.clone()));
        Ok(subnets)
    }

    async fn groups(
        &self,
        identity: &Identity,
        seen: &Seen,
        backends: &Backends,
    ) -> Result<BTreeMap<String, Group>, AwsError> {
        let mut sources = seen.attached_groups();
        sources.extend(identity.named_groups().cloned());
        let of_nodes = backends.group_ids().filter(|_| self.policy.config.manage_node_rules);
        let ids: BTreeSet<_> = sources.iter().chain(of_nodes).map(String::as_str).collect();
        let mut groups = self.aws.groups_by_id(&Vec::from_iter(ids)).await?;

        if !groups.iter().any(|group| group.name == identity.own_group_name) {
            let own = self.aws.group_by_name(&self.policy.cluster.vpc, &identity.own_group_name).await?;
            sources.extend(own.iter().map(|own| own.id.clone()));
            groups.extend(own);
        }
        let sources = Vec::from_iter(sources.iter().map(String::as_str));
        groups.extend(self.aws.groups_admitting(&sources).await?);
        Ok(groups.into_iter().map(|group| (group.id.clone(), group)).collect())
    }
}
