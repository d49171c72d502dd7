//! Removing a load balancer and all that was made for it, whichever parts are still there.

use std::collections::BTreeSet;

use super::Planner;
use crate::cluster::Tags;
use crate::lb::group::GroupRef;
use crate::lb::network::State;
use crate::lb::ownership::OTHER_CONTROLLERS_TAG;
use crate::lb::step::{ClassicStep, NetworkStep};

const PROTECTION: &str = "deletion_protection.enabled";

impl Planner<'_> {
    /// A Service can have both kinds, if its type was edited under the in-tree provider.
    pub(super) fn delete(&mut self) {
        let (seen, identity) = (self.seen, self.identity);
        let is_foreign = |tags: &Option<Tags>| {
            identity.needs_tag_proof && tags.as_ref().is_some_and(|tags| !self.policy.proves_ownership(identity, tags))
        };
        let network = seen.network.as_ref().filter(|network| network.state != State::OtherType);
        if (seen.classic.is_some() && is_foreign(&seen.tags)) || network.is_some_and(|it| is_foreign(&it.tags)) {
            return self.warn(format!("load balancer {} stays, since its tags are not this Service's", identity.name));
        }
        if identity.is_located && network.is_some_and(|it| it.attributes.get(PROTECTION).is_some_and(|on| on == "true"))
        {
            return self.refuse(format!(
                "load balancer {} has deletion protection: set its attribute {PROTECTION} to false in AWS",
                identity.name
            ));
        }
        self.delete_classic();
        // Before its rules, which can be found without it, so that one under deletion protection goes on serving.
        if network.is_some() {
            self.on_network(NetworkStep::Delete);
        }
        self.close_nodes_to_clients();
        self.delete_target_groups(&BTreeSet::new());
        self.delete_own_group();

        self.own_group_name = &identity.network_group_name;
        let is_ours = |tags: &Tags| self.policy.cluster.includes(tags) && !tags.contains_key(OTHER_CONTROLLERS_TAG);
        if self.own_group().is_some_and(|own| is_ours(&own.tags)) {
            self.delete_own_group();
        }
    }

    /// The rules go first: once the load balancer has gone, nothing tells which groups it had.
    fn delete_classic(&mut self) {
        let (seen, identity) = (self.seen, self.identity);
        let mut sources = BTreeSet::new();
        let network_infix = format!(".elb.{}.", self.policy.cluster.region);
        let had_one = identity.published.as_ref().is_some_and(|hostname| !hostname.contains(&network_infix));
        if let Some(classic) = &seen.classic {
            let own = self.own_group().map(|own| &own.id);
            let is_leaving = |id: &&String| own == Some(id) || identity.named_groups().all(|named| named != *id);
            sources.extend(classic.groups.iter().filter(is_leaving).cloned().map(GroupRef::Id));
            sources.extend(self.attached_primary());
        } else if had_one && seen.network.is_none() && !identity.needs_tag_proof {
            // It was deleted by hand, so the annotations are the only witness.
            sources.extend(identity.given_groups.first().cloned().map(GroupRef::Id));
        }
        // Only what earlier controllers made reaches the Nodes by such rules.
        for source in sources.iter().filter(|_| identity.adopted) {
            self.close_nodes_to(source);
        }
        if seen.classic.is_some() {
            self.on_classic(ClassicStep::Delete);
        }
    }
}
