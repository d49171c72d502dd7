//! The security groups of a load balancer: the one that is made for it, and those that the user names.

use super::Planner;
use crate::cluster::Tags;
use crate::lb::group::{Group, GroupRef, Rule, Rules, Source, Traffic};
use crate::lb::spec::{Balancer, Spec};
use crate::lb::step::{ClassicStep, GroupStep};

/// What AWS lets one load balancer have.
const MOST_GROUPS: usize = 5;

impl<'a> Planner<'a> {
    /// Its name holds the Service's UID, which proves that it was made for this Service.
    pub(super) fn own_group(&self) -> Option<&'a Group> {
        self.seen.group_named(self.own_group_name)
    }

    /// The groups to attach, in order of rank, with the steps that make the own group ready.
    pub(super) fn wished_groups(&mut self, spec: &Spec) -> Vec<GroupRef> {
        let mut groups = Vec::new();
        if spec.given_groups.is_empty() {
            groups.push(self.open_own_group(spec));
        }
        let attached = self.seen.attached_groups();
        for id in spec.given_groups.iter().chain(&spec.identity.extra_groups) {
            let group = GroupRef::Id(id.clone());
            if groups.contains(&group) {
                continue;
            }
            if !self.seen.groups.contains_key(id) && !attached.contains(id) {
                self.refuse(format!(
                    "security group {id:?} does not exist: correct the Service's annotations, or ElbSecurityGroup in \
                     the cloud config"
                ));
            }
            groups.push(group);
        }
        if groups.len() > MOST_GROUPS {
            self.refuse(format!(
                "the load balancer would have {} security groups: keep to {MOST_GROUPS}",
                groups.len()
            ));
        }
        groups
    }

    fn open_own_group(&mut self, spec: &Spec) -> GroupRef {
        let mut rules = client_rules(spec);
        let group = match self.own_group() {
            Some(own) => {
                self.claim(own);
                rules.retain(|rule, _| !own.rules.contains_key(rule));
                GroupRef::Id(own.id.clone())
            }
            None => {
                let name = self.own_group_name.to_owned();
                let description = match spec.balancer {
                    Balancer::Classic(_) => {
                        format!("Security group for Kubernetes ELB {} ({})", self.identity.name, self.identity.service)
                    }
                    Balancer::Network(_) => "[k8s] Managed SecurityGroup for LoadBalancer".into(),
                };
                let tags = spec.tags.clone().into_iter().chain(self.policy.cluster.tags()).collect();
                self.on_group(GroupStep::Create { name: name.clone(), description, tags });
                GroupRef::New { name }
            }
        };
        self.authorize(&group, rules);
        self.revoke_unwished_sources(spec);
        group
    }

    /// The in-tree provider tagged a group with a second call, which may never have come.
    fn claim(&mut self, own: &Group) {
        let mut tags = Tags::new();
        for (key, ours) in self.policy.cluster.tags() {
            match own.tags.get(&key).filter(|value| !value.is_empty()) {
                None => drop(tags.insert(key, ours)),
                Some(value) if *value == ours => {}
                Some(value) => {
                    self.refuse(format!("the tag {key} of security group {} is {value:?}: set it to {ours}", own.id));
                }
            }
        }
        if !tags.is_empty() {
            self.on_group(GroupStep::Tag { id: own.id.clone(), tags });
        }
    }

    /// IPv6 ranges and prefix lists on a wished port stay, since upstream keeps them and users rely on that.
    fn revoke_unwished_sources(&mut self, spec: &Spec) {
        let Some(own) = self.own_group() else { return };
        let wished = client_rules(spec);
        let is_tolerated = |rule: &Rule| {
            matches!(rule.source, Source::Range(ipnet::IpNet::V6(_)) | Source::PrefixList(_))
                && wished.keys().any(|it| it.traffic == rule.traffic)
        };
        self.revoke(own, |rule, _| !wished.contains_key(rule) && !is_tolerated(rule));
    }

    pub(super) fn authorize(&mut self, group: &GroupRef, rules: Rules) {
        if !rules.is_empty() {
            self.on_group(GroupStep::Authorize { group: group.clone(), rules });
        }
    }

    pub(super) fn revoke(&mut self, group: &Group, is_unwanted: impl Fn(&Rule, &Option<String>) -> bool) {
        let mut rules = group.rules.clone();
        rules.retain(|rule, description| is_unwanted(rule, description));
        if !rules.is_empty() {
            self.on_group(GroupStep::Revoke { id: group.id.clone(), rules });
        }
    }

    /// Attaches the wished groups beside the old ones, if there is room, so that traffic flows throughout. Gives the
    /// groups that are attached then.
    pub(super) fn attach_groups(&mut self, wished: &[GroupRef]) -> Vec<GroupRef> {
        let attached: Vec<_> = self.seen.attached_groups().into_iter().map(GroupRef::Id).collect();
        let both: Vec<_> = wished.iter().chain(attached.iter().filter(|it| !wished.contains(it))).cloned().collect();
        if both.len() == attached.len() || both.len() > MOST_GROUPS {
            return attached;
        }
        self.on_classic(ClassicStep::SetGroups(both.clone()));
        both
    }

    /// A group stays attached until its node rules are gone: nothing else would lead a restarted process to them.
    pub(super) fn detach_groups(&mut self, attached: &[GroupRef], wished: &[GroupRef]) {
        let dropped: Vec<_> = attached.iter().filter(|group| !wished.contains(group)).collect();
        for group in &dropped {
            self.close_nodes_to(group);
        }
        if !dropped.is_empty() {
            self.on_classic(ClassicStep::SetGroups(wished.to_vec()));
        }
    }

    pub(super) fn delete_own_group(&mut self) {
        let Some(own) = self.own_group() else { return };
        if self.identity.named_groups().any(|id| *id == own.id) {
            return;
        }
        if self.peers.attached.contains(&own.id) {
            return self.warn(format!("security group {} stays, since another Service uses it", own.id));
        }
        // EC2 deletes no group that a rule names. The rules of a Classic load balancer's group have been dealt with already.
        let source = GroupRef::Id(own.id.clone());
        if !self.seen.classic.as_ref().is_some_and(|classic| classic.groups.contains(&own.id)) {
            self.close_nodes_to(&source);
        }
        let node_rule = Rule::everything_from(&source);
        for holder in self.seen.groups.values().filter(|holder| holder.id != own.id) {
            let manages = self.may_change_rules_of(holder);
            let is_other = |rule: &Rule| rule.comes_from(&source) && !(manages && *rule == node_rule);
            if manages && self.is_cluster_group(&holder.id) {
                self.revoke(holder, |rule, _| is_other(rule));
            } else if holder.rules.keys().any(is_other) {
                self.warn(format!(
                    "a rule of {} keeps security group {} from being deleted: revoke it",
                    holder.id, own.id
                ));
            }
        }
        self.on_group(GroupStep::Delete { id: own.id.clone() });
    }
}

fn client_rules(spec: &Spec) -> Rules {
    Rule::for_each(spec.fronts.iter().cloned().chain([Traffic::path_mtu()]), &spec.source_ranges, None)
}
