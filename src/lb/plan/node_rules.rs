//! Which of the Nodes' security groups take rules, and the rules of a Classic load balancer without the backend group.

use std::collections::BTreeSet;

use super::{Plan, Planner, Situation};
use crate::lb::backend_group::is_backend_rule;
use crate::lb::group::{Group, GroupRef, Rule};
use crate::lb::names;
use crate::lb::policy::Identity;
use crate::lb::step::{GroupStep, list};

impl Situation<'_> {
    /// The IDs of the groups that would take a new load balancer's rules, and what there is to say of the choice.
    pub fn node_groups(self) -> (Vec<String>, Plan) {
        let identity = Identity::default();
        let mut planner = Planner::new(self, &identity);
        let groups = planner.node_groups().0.into_iter().map(|group| group.id.clone()).collect();
        (groups, planner.plan)
    }
}

impl<'a> Planner<'a> {
    /// The group that node rules name, among `groups` in order of rank: the first. Where that lacks the cluster's tag,
    /// upstream may have chosen a later one that has it, and that choice is kept.
    pub(super) fn primary(&self, groups: &[GroupRef]) -> Option<GroupRef> {
        let first = groups.first()?;
        let is_tagged = |group: &GroupRef| group.id().is_none_or(|id| self.is_cluster_group(id));
        let is_in_use = |group: &GroupRef| {
            let rule = Rule::everything_from(group);
            !self.is_node_group(group) && self.seen.groups.values().any(|holder| holder.rules.contains_key(&rule))
        };
        let attached = self.seen.attached_groups();
        let is_attached = |group: &GroupRef| group.id().is_some_and(|id| attached.contains(id));
        if is_tagged(first) || is_in_use(first) || !is_attached(first) {
            return Some(first.clone());
        }
        Some(groups.iter().find(|it| is_tagged(it) && is_attached(it) && is_in_use(it)).unwrap_or(first).clone())
    }

    /// The primary group of the load balancer as it stands, which a refused edit may have left unlike the annotations.
    pub(super) fn attached_primary(&self) -> Option<GroupRef> {
        let mut groups = Vec::from_iter(self.seen.classic.as_ref()?.groups.clone());
        let own = self.own_group().map(|own| &own.id);
        let position = |ids: &[String], id: &String| ids.iter().position(|it| it == id);
        groups.sort_by_key(|id| {
            let given = position(&self.identity.given_groups, id);
            (given.is_none(), given, position(&self.identity.extra_groups, id), own != Some(id))
        });
        self.primary(&groups.into_iter().map(GroupRef::Id).collect::<Vec<_>>())
    }

    /// Opens the backends' groups to `source`. Gives those groups, if they are known for every backend.
    pub(super) fn open_nodes_to(&mut self, source: &GroupRef) -> Option<Vec<&'a Group>> {
        if !self.policy.config.manage_node_rules || self.shares_node_rules() {
            return None;
        }
        let (node_groups, complete) = self.node_groups();
        for group in &node_groups {
            if !group.admits(source) && self.may_change_rules_of(group) {
                let rules = [(Rule::everything_from(source), None)].into();
                self.on_group(GroupStep::Authorize { group: GroupRef::Id(group.id.clone()), rules });
            }
        }
        complete.then_some(node_groups)
    }

    /// Closes to `source` the cluster's groups that hold no backend any more.
    pub(super) fn close_idle_groups(&mut self, source: &GroupRef, in_use: Option<Vec<&Group>>) {
        let Some(in_use) = in_use else { return };
        self.release(source, |planner, holder| {
            planner.is_cluster_group(&holder.id) && in_use.iter().all(|group| group.id != holder.id)
        });
    }

    /// Closes the Nodes to a group that the load balancer is giving up.
    pub(super) fn close_nodes_to(&mut self, source: &GroupRef) {
        let is_own = self.is_own_group(source);
        self.release(source, |planner, holder| is_own || planner.is_cluster_group(&holder.id));
    }

    /// Revokes the node rule for `source` from the chosen groups, unless something else relies on it.
    fn release(&mut self, source: &GroupRef, is_chosen: impl Fn(&Self, &Group) -> bool) {
        let Some(id) = source.id().filter(|_| self.policy.config.manage_node_rules) else { return };
        let peer_needs_it =
            self.peers.primary.contains(id) || (self.peers.secondary.contains(id) && self.is_cluster_group(id));
        // A rule from a group of the Nodes also carries the traffic between them.
        let is_users = self.shares_node_rules() && !self.is_own_group(source);
        if peer_needs_it || is_users || self.is_node_group(source) {
            return;
        }
        let (ours, is_own) = (Rule::everything_from(source), self.is_own_group(source));
        for holder in self.seen.groups.values().filter(|holder| holder.id != id) {
            if is_chosen(self, holder) && self.may_change_rules_of(holder) {
                // We describe no rule, so a described one from a group of the user's is the user's.
                self.revoke(holder, |rule, description| *rule == ours && (is_own || description.is_none()));
            }
        }
    }

    /// The group of each backend that takes the rule, and whether that is known for every backend.
    pub(super) fn node_groups(&mut self) -> (Vec<&'a Group>, bool) {
        let (seen, backends) = (self.seen, self.backends);
        let configured = &self.policy.config.node_security_groups;
        if self.shares_node_rules() && !configured.is_empty() {
            return self.configured_groups(configured);
        }
        let mut complete = !backends.groups_are_partial;
        let mut chosen = BTreeSet::new();
        for (groups, instance) in &backends.group_sets {
            let tagged: Vec<_> = groups.iter().filter(|id| self.is_cluster_group(id)).collect();
            let can_choose = self.policy.provider.shares_backend_group
                && (!tagged.is_empty() || groups.iter().any(|id| configured.contains(id)));
            let candidates = if tagged.is_empty() { groups.iter().collect() } else { tagged };
            complete &= groups.iter().all(|id| seen.groups.contains_key(id));
            match candidates[..] {
                [] => {}
                [id] => drop(chosen.insert(id)),
                _ if can_choose => chosen.extend(self.choose_among(&candidates)),
                _ => {
                    complete = false;
                    self.refuse(format!(
                        "instance {instance} has the security groups {}: tag exactly one with kubernetes.io/cluster/{} \
                         to take the load balancers' rules",
                        list(candidates),
                        self.policy.cluster.id
                    ));
                }
            }
        }
        (chosen.into_iter().filter_map(|id| seen.groups.get(id)).collect(), complete)
    }

    fn configured_groups(&mut self, ids: &[String]) -> (Vec<&'a Group>, bool) {
        let (seen, ids) = (self.seen, BTreeSet::from_iter(ids));
        let (found, missing): (Vec<_>, Vec<_>) = ids.into_iter().partition(|id| seen.groups.contains_key(*id));
        for id in &missing {
            self.refuse(format!(
                "security group {id:?} does not exist: correct nodeSecurityGroups in the cloud config"
            ));
        }
        (found.into_iter().filter_map(|id| seen.groups.get(id)).collect(), missing.is_empty())
    }

    /// One that has load balancers' rules keeps taking them, so that tagging another group moves nothing.
    fn choose_among<'g>(&mut self, candidates: &[&'g String]) -> Option<&'g String> {
        let attached = self.seen.attached_groups();
        let is_ours = |(rule, text): (&Rule, &Option<String>)| match self.shares_node_rules() {
            true => is_backend_rule(text),
            false => {
                names::is_rule_of(&self.identity.name, text)
                    || attached.iter().any(|id| *rule == Rule::everything_from(&GroupRef::Id(id.clone())))
            }
        };
        let has_rules = |id: &String| self.seen.groups.get(id).is_some_and(|group| group.rules.iter().any(is_ours));
        let configured = &self.policy.config.node_security_groups;
        let choice = *candidates.iter().min_by_key(|id| (!has_rules(id), !configured.contains(id), **id))?;
        if !configured.contains(choice) {
            self.warn(format!(
                "Nodes have the security groups {}, all tagged for the cluster, and {choice} takes the load \
                 balancers' rules: tag only one, or set nodeSecurityGroups in the cloud config",
                list(candidates)
            ));
        }
        Some(choice)
    }

    /// The rules of `ElbSecurityGroup` are the operator's, even where Nodes have that group too.
    pub(super) fn may_change_rules_of(&self, group: &Group) -> bool {
        self.policy.config.manage_node_rules && self.policy.config.elb_security_group.as_ref() != Some(&group.id)
    }

    fn is_own_group(&self, group: &GroupRef) -> bool {
        self.own_group().is_some_and(|own| group.id() == Some(&own.id))
    }

    fn is_node_group(&self, group: &GroupRef) -> bool {
        self.backends.group_ids().any(|id| group.id() == Some(id))
    }
}
