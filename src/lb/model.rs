//! What AWS holds after a list of steps. It panics on a step that AWS would refuse, or that would change nothing.

use std::collections::{BTreeSet, HashMap};

use super::classic::{Attributes, Classic};
use super::group::{Group, GroupRef, Source};
use super::seen::Seen;
use super::step::{ClassicStep, GroupStep, Step};

/// The ID that the model gives a Service's own group.
pub const OWN: &str = "sg-own";

impl Seen {
    pub fn after(&self, steps: &[Step]) -> Self {
        let (mut seen, mut created) = (self.clone(), HashMap::new());
        for step in steps {
            let before = seen.clone();
            match step.clone().with_ids(&created) {
                Step::Group(step) => seen.change_group(step, &mut created),
                Step::Classic { name, step } => seen.change_classic(&name, step),
            }
            assert_ne!(seen, before, "needless: {step}");
            seen.check(step);
        }
        seen
    }

    fn change_group(&mut self, step: GroupStep, created: &mut HashMap<String, String>) {
        match step {
            GroupStep::Create { name, tags, .. } => {
                created.insert(name.clone(), OWN.into());
                let group = Group { id: OWN.into(), name, tags, ..Group::default() };
                assert_eq!(self.groups.insert(OWN.into(), group), None);
            }
            GroupStep::Tag { id, tags } => self.groups.get_mut(&id).unwrap().tags.extend(tags),
            GroupStep::Authorize { group, rules } => {
                let group = self.groups.get_mut(group.id().unwrap()).unwrap();
                rules.into_iter().for_each(|(rule, text)| assert_eq!(group.rules.insert(rule, text), None));
            }
            GroupStep::Revoke { id, rules } => {
                let group = self.groups.get_mut(&id).unwrap();
                rules.keys().for_each(|rule| assert!(group.rules.remove(rule).is_some()));
            }
            GroupStep::Delete { id } => drop(self.groups.remove(&id)),
        }
    }

    fn change_classic(&mut self, name: &str, step: ClassicStep) {
        let ids = |groups: Vec<GroupRef>| groups.iter().map(|group| group.id().unwrap().to_owned()).collect();
        if let ClassicStep::Create { internal, subnets, groups, listeners, tags } = step {
            let hostname = format!("{name}.us-west-2.elb.amazonaws.com");
            let new = Classic { hostname, internal, subnets, groups: ids(groups), ..Classic::default() };
            assert_eq!(self.classic.replace(new), None);
            self.tags = Some(tags);
            return self.change_classic(name, ClassicStep::CreateListeners(listeners));
        }
        let classic = self.classic.as_mut().unwrap();
        match step {
            ClassicStep::Create { .. } => unreachable!(),
            ClassicStep::AttachSubnets(subnets) => classic.subnets.extend(subnets),
            ClassicStep::DetachSubnets(subnets) => classic.subnets = &classic.subnets - &subnets,
            ClassicStep::SetGroups(groups) => classic.groups = ids(groups),
            ClassicStep::CreateListeners(listeners) => {
                listeners.into_iter().for_each(|it| assert_eq!(classic.listeners.insert(it.port, it), None));
            }
            ClassicStep::DeleteListeners(ports) => {
                classic.listeners.retain(|port, _| !ports.contains(port));
                classic.listener_policies.retain(|port, _| !ports.contains(port));
            }
            ClassicStep::SetCertificate { port, certificate } => {
                assert!(classic.listeners.get_mut(&port).unwrap().certificate.replace(certificate).is_some());
            }
            ClassicStep::CreatePolicy(policy) => drop(classic.policies.insert(policy.name())),
            ClassicStep::SetListenerPolicy { port, policy } => {
                assert!(classic.policies.contains(&policy) && classic.listeners[&port].protocol.is_encrypted());
                classic.listener_policies.insert(port, vec![policy]);
            }
            ClassicStep::SetBackendPolicy { node_port, policy } => {
                assert!(policy.iter().all(|policy| classic.policies.contains(policy)));
                classic.backend_policies.insert(node_port, Vec::from_iter(policy));
            }
            ClassicStep::SetAttributes(attributes) => self.attributes = attributes,
            ClassicStep::SetHealthCheck(check) => classic.health_check = Some(check),
            ClassicStep::AddTags(tags) => self.tags.get_or_insert_default().extend(tags),
            ClassicStep::Register(instances) => classic.instances.extend(instances),
            ClassicStep::Deregister(instances) => classic.instances = &classic.instances - &instances,
            ClassicStep::Delete => (self.classic, self.tags, self.attributes) = (None, None, Attributes::default()),
        }
    }

    fn check(&self, step: &Step) {
        let sources = self.groups.values().flat_map(|group| group.rules.keys()).filter_map(|rule| match &rule.source {
            Source::Group(group) => Some(group.to_string()),
            _ => None,
        });
        for id in sources.chain(self.attached_groups()) {
            assert!(self.groups.contains_key(&id), "{id} is in use but does not exist after: {step}");
        }
        let Some(classic) = &self.classic else { return };
        let attached = self.subnets.iter().filter(|subnet| classic.subnets.contains(&subnet.id));
        let zones: BTreeSet<_> = attached.map(|subnet| &subnet.zone).collect();
        assert!(!zones.is_empty() && zones.len() == classic.subnets.len(), "bad subnets after: {step}");
        assert!((1..=5).contains(&classic.groups.len()), "bad security groups after: {step}");
    }
}
