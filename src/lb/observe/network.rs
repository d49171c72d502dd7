//! Reads a network load balancer's listeners, target groups and targets.

use std::collections::BTreeSet;

use super::Account;
use crate::aws::{AwsError, DESCRIBE_TARGET_GROUPS};
use crate::lb::names::Names;
use crate::lb::network::{State, TargetGroup};
use crate::lb::policy::Identity;
use crate::lb::seen::Seen;
use crate::lb::spec::NetworkSpec;

impl Account {
    /// Adds the listeners of `seen.network`, and the target groups behind them.
    pub(super) async fn add_layout(&self, seen: &mut Seen) -> Result<(), AwsError> {
        let Some(network) = seen.network.as_mut().filter(|it| it.state != State::OtherType) else { return Ok(()) };
        network.listeners = self.aws.listeners(&network.arn).await?;
        let arns: BTreeSet<_> = network.listeners.values().filter_map(|it| it.group.clone()).collect();
        for mut group in self.aws.target_groups(&Vec::from_iter(arns)).await? {
            group.check_is_fixed = self.fixed_checks.lock().contains(&group.arn);
            seen.target_groups.insert(group.name.clone(), group);
        }
        Ok(())
    }

    pub(super) async fn add_targets(&self, seen: &mut Seen) -> Result<(), AwsError> {
        for group in seen.target_groups.values_mut() {
            group.targets = self.aws.targets(group).await?;
        }
        Ok(())
    }

    /// All that [`NetworkSpec`] is compared with.
    pub(super) async fn add_network_details(
        &self,
        seen: &mut Seen,
        wished: &NetworkSpec,
        condemned: &BTreeSet<String>,
    ) -> Result<(), AwsError> {
        self.add_layout(seen).await?;
        if let Some(network) = &mut seen.network {
            network.attributes = self.aws.network_attributes(&network.arn).await?;
        }
        // An earlier attempt may have made the target group and not its listener.
        let unserved = wished
            .forwards
            .iter()
            .filter(|it| !seen.group_behind(it.listener.port).is_some_and(|group| it.can_use(group)));
        let names = unserved.map(|forward| &forward.group_name).chain(condemned).collect();
        self.add_named(seen, names).await?;
        self.add_targets(seen).await?;
        if wished.forwards.iter().any(|forward| !forward.attributes.is_empty()) {
            for group in seen.target_groups.values_mut() {
                group.attributes = self.aws.target_group_attributes(&group.arn).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn add_named(&self, seen: &mut Seen, names: BTreeSet<&String>) -> Result<(), AwsError> {
        for name in names {
            if !seen.target_groups.contains_key(name) {
                seen.target_groups.extend(self.aws.target_group_named(name).await?.map(|group| (name.clone(), group)));
            }
        }
        Ok(())
    }

    /// Adds the Service's target groups that no listener leads to any more.
    pub(super) async fn add_strays(&self, seen: &mut Seen, identity: &Identity) -> Result<(), AwsError> {
        let (prefix, vpc) = (Names::of(&identity.service).prefix(), &self.policy.cluster.vpc);
        let listing = self.if_allowed(DESCRIBE_TARGET_GROUPS, self.aws.target_groups_starting(&prefix, vpc)).await?;
        for group in listing.into_iter().flatten() {
            let is_stray = !seen.target_groups.contains_key(&group.name) && !group.serves_other_than(&identity.name);
            if is_stray && self.is_of_service(&group, identity).await? {
                seen.target_groups.insert(group.name.clone(), group);
            }
        }
        Ok(())
    }

    /// The in-tree provider tagged a target group with a second call, which may never have come.
    async fn is_of_service(&self, group: &TargetGroup, identity: &Identity) -> Result<bool, AwsError> {
        Ok(match self.tags(self.aws.network_tags(&group.arn)).await?.filter(|tags| !tags.is_empty()) {
            Some(tags) => self.policy.proves_ownership(identity, &tags),
            None => Names::of(&identity.service).include(&self.policy.cluster.id, group),
        })
    }
}
