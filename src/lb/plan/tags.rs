//! The tags of a load balancer and its parts, where every edit is applied.

use std::collections::BTreeSet;

use super::{Applied, Planner};
use crate::cluster::Tags;
use crate::lb::annotations::TAGS;
use crate::lb::ownership::RETAINED_TAG;
use crate::lb::spec::{MOST_TAGS, Spec};
use crate::lb::step::{ClassicStep, GroupStep, ListenerStep, NetworkStep, Step, TargetStep};

/// How the tags of one resource have to change.
struct Change {
    add: Tags,
    remove: Tags,
}

impl Change {
    fn between(seen: &Tags, wished: &Tags, is_ours: impl Fn(&str) -> bool) -> Self {
        let (mut add, mut remove) = (wished.clone(), seen.clone());
        add.retain(|key, value| seen.get(key) != Some(value));
        remove.retain(|key, _| !wished.contains_key(key) && is_ours(key));
        Self { add, remove }
    }

    fn steps<S>(self, add: impl FnOnce(Tags) -> S, remove: impl FnOnce(Tags) -> S) -> Vec<S> {
        let adding = (!self.add.is_empty()).then(|| add(self.add));
        adding.into_iter().chain((!self.remove.is_empty()).then(|| remove(self.remove))).collect()
    }
}

impl Planner<'_> {
    /// Wraps the steps planned so far. What they set is recorded before them, and what they undo is forgotten after.
    pub(super) fn keep_tags(&mut self, spec: &Spec) {
        let mut steps = std::mem::take(&mut self.plan.steps);
        let (recorded, wished) = (self.seen.applied(), self.tags_for_new(spec));
        let (during, after) = self.records(spec, &recorded, &steps);
        let with = |record: &Applied| Tags::from_iter(wished.clone().into_iter().chain(record.tags()));
        let is_ours = |key: &str| recorded.has(&Applied::tag(key));

        let is_spent = |key: &str| is_ours(key) || Applied::is_kept_in(key) || key == RETAINED_TAG;
        let mut tags = self.seen.balancer_tags().cloned().unwrap_or_default();
        let change = Change::between(&tags, &with(&during), is_spent);
        tags.extend(change.add.clone());
        self.check_room(&tags, &change);
        tags.retain(|key, _| !change.remove.contains_key(key));
        match steps.iter_mut().find_map(Step::tags_of_new_balancer) {
            Some(of_new) => of_new.extend(during.tags()),
            None => self.retag_balancer(change),
        }
        self.retag_parts(&wished, is_ours);
        self.plan.steps.append(&mut steps);
        self.retag_balancer(Change::between(&tags, &with(&after), Applied::is_kept_in));
    }

    /// The record while the steps are being taken, and once they have been.
    fn records(&self, spec: &Spec, recorded: &Applied, steps: &[Step]) -> (Applied, Applied) {
        let mut after = spec.named.clone();
        after.target_groups = self.own_target_groups().map(|group| group.name.clone()).collect();
        let mut deleted = BTreeSet::new();
        for step in steps {
            match step {
                Step::Targets { group, step: TargetStep::Create { .. } } => {
                    after.target_groups.insert(group.name.clone())
                }
                Step::Targets { group, step: TargetStep::Delete } => deleted.insert(&group.name),
                _ => continue,
            };
        }
        let during = after.clone().and(recorded);
        after.target_groups.retain(|name| !deleted.contains(name));
        (during, after)
    }

    fn check_room(&mut self, tags: &Tags, change: &Change) {
        let count = tags.keys().filter(|key| !key.starts_with("aws:")).count();
        if count > MOST_TAGS && !change.add.is_empty() {
            self.refuse(format!(
                "the load balancer would have {count} tags, with those that record what is ours, and AWS allows \
                 {MOST_TAGS}: remove some from {} or in AWS",
                TAGS.key
            ));
        }
    }

    fn retag_balancer(&mut self, change: Change) {
        if self.seen.classic.is_some() {
            change.steps(ClassicStep::AddTags, ClassicStep::RemoveTags).into_iter().for_each(|it| self.on_classic(it));
        } else if self.seen.network.is_some() {
            change.steps(NetworkStep::AddTags, NetworkStep::RemoveTags).into_iter().for_each(|it| self.on_network(it));
        }
    }

    fn retag_parts(&mut self, wished: &Tags, is_ours: impl Fn(&str) -> bool) {
        let change = |seen: &Tags| Change::between(seen, wished, &is_ours);
        for group in Vec::from_iter(self.own_target_groups()) {
            let steps = group.tags.iter().flat_map(|it| change(it).steps(TargetStep::AddTags, TargetStep::RemoveTags));
            steps.for_each(|step| self.on_targets(&group.into(), step));
        }
        for (port, seen) in self.seen.network.iter().flat_map(|network| &network.listeners) {
            let steps = change(&seen.tags).steps(ListenerStep::AddTags, ListenerStep::RemoveTags);
            steps.into_iter().for_each(|step| self.on_listener(*port, Some(seen), step));
        }
        if let Some(own) = self.own_group() {
            let mut change = change(&own.tags);
            // The planning of the group itself sees to these.
            change.add.retain(|key, _| !self.policy.cluster.tags().contains_key(key));
            let id = || own.id.clone();
            let steps =
                change.steps(|tags| GroupStep::Tag { id: id(), tags }, |tags| GroupStep::Untag { id: id(), tags });
            steps.into_iter().for_each(|step| self.on_group(step));
        }
    }
}
