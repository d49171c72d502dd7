//! Which target groups are a Service's.

use super::{Applied, Planner};
use crate::cluster::Tags;
use crate::lb::names::Names;
use crate::lb::network::TargetGroup;
use crate::lb::policy::{Identity, Policy, SERVICE_TAG, UID_TAG};
use crate::lb::seen::Seen;

impl Seen {
    pub fn balancer_tags(&self) -> Option<&Tags> {
        self.network.as_ref().map_or(self.tags.as_ref(), |network| network.tags.as_ref())
    }

    pub fn applied(&self) -> Applied {
        self.balancer_tags().map(Applied::from_tags).unwrap_or_default()
    }

    /// A predecessor's UID counts only on what came with its retained load balancer. The in-tree provider tagged a
    /// group with a second call, which may never have come, so the hash in the name speaks for one with no tags at all.
    pub fn tags_prove(&self, group: &TargetGroup, identity: &Identity, policy: &Policy) -> bool {
        let Some(tags) = &group.tags else { return false };
        if tags.is_empty() {
            return Names::of(&identity.service).include(&policy.cluster.id, group);
        }
        let is_inherited = || {
            let mut listeners = self.network.iter().flat_map(|network| network.listeners.values());
            listeners.any(|it| it.group.as_ref() == Some(&group.arn))
                || self.applied().target_groups.contains(&group.name)
        };
        policy.cluster.includes(tags)
            && tags.get(SERVICE_TAG) == Some(&identity.service)
            && (tags.get(UID_TAG).is_none_or(|uid| *uid == identity.uid) || is_inherited())
    }
}

impl<'a> Planner<'a> {
    /// Whether the group may be used, changed and deleted.
    pub(super) fn owns(&self, group: &TargetGroup) -> bool {
        !self.policy.provider.owned_by_tags || self.seen.tags_prove(group, self.identity, self.policy)
    }

    pub(super) fn own_target_groups(&self) -> impl Iterator<Item = &'a TargetGroup> + use<'a, '_> {
        self.seen.target_groups.values().filter(|it| self.owns(it) && !it.serves_other_than(&self.identity.name))
    }
}
