//! Removing a load balancer and all that was made for it, whichever parts are still there.

use super::Planner;
use crate::lb::group::GroupRef;
use crate::lb::step::ClassicStep;

impl Planner<'_> {
    pub(super) fn delete(&mut self) {
        let (seen, identity) = (self.seen, self.identity);
        let is_foreign = |tags| !self.policy.proves_ownership(identity, tags);
        if identity.needs_tag_proof && seen.classic.is_some() && seen.tags.as_ref().is_some_and(is_foreign) {
            return self.warn(format!("load balancer {} stays, since its tags are not this Service's", identity.name));
        }
        if seen.has_nlb {
            return self.refuse(format!(
                "this version cannot delete the NLB {}: delete it with its target groups and node rules by hand",
                identity.name
            ));
        }
        // The rules go first: once the load balancer has gone, nothing tells which groups it had.
        let mut sources = Vec::from_iter(self.attached_primary());
        let own = self.own_group().map(|own| GroupRef::Id(own.id.clone()));
        if seen.classic.is_some() {
            let attached = seen.attached_groups();
            let is_leaving = |id: &&String| identity.named_groups().all(|named| named != *id);
            let groups = attached.iter().filter(is_leaving).cloned().map(GroupRef::Id);
            sources.extend(groups.chain(own.filter(|own| own.id().is_some_and(|id| attached.contains(id)))));
        } else if identity.published.is_some() && !identity.needs_tag_proof {
            // It was deleted by hand, so the annotations are the only witness.
            sources.extend(identity.given_groups.first().cloned().map(GroupRef::Id));
        }
        sources.sort();
        sources.dedup();
        for source in &sources {
            self.close_nodes_to(source);
        }
        if seen.classic.is_some() {
            self.on_classic(ClassicStep::Delete);
        }
        self.delete_own_group();
    }
}
