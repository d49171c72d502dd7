//! Whether a Node is who it says it is.

use super::plan::Rules;
use crate::controllers::resolve::{Machine, Unresolved};
use crate::k8s::node::Node;
use crate::machine::InstanceId;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdentityError {
    #[error(
        "its name says instance {named} but its providerID says {given}; correct the kubelet's --hostname-override or \
         --provider-id, then delete the Node so that it registers again"
    )]
    Contradiction { named: InstanceId, given: InstanceId },
    #[error("{}, or set config.nodes.instanceIDNames to Warn", advice(.0))]
    NameNotInstanceId(InstanceId),
    #[error(transparent)]
    Outsider(Unresolved),
}

pub fn check(node: &Node, machine: &Machine, rules: Rules) -> Result<(), IdentityError> {
    let Some(instance) = machine.instance().filter(|_| rules.policy.checks_identity) else { return Ok(()) };
    let id = instance.id.clone();
    match node.id_in_name() {
        Some(named) if named != id => Err(IdentityError::Contradiction { named, given: id }),
        _ if !rules.cluster.includes(&instance.tags) => {
            Err(IdentityError::Outsider(Unresolved::Untagged { id, tag: rules.cluster.tag_key() }))
        }
        None if rules.config.enforce_instance_id_names => Err(IdentityError::NameNotInstanceId(id)),
        _ => Ok(()),
    }
}

/// What to tell a Node that should be named by its instance ID and is not.
pub fn naming_advice(node: &Node, machine: &Machine, rules: Rules) -> Option<String> {
    let instance = machine.instance().filter(|_| rules.policy.named_by_instance_id && node.id_in_name().is_none())?;
    Some(format!("Node {}: {}", node.name, advice(&instance.id)))
}

fn advice(id: &InstanceId) -> String {
    format!("its name is not its instance ID; start the kubelet with --hostname-override={id}")
}
