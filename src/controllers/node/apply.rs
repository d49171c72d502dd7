//! Writes a planned step to a Node.

use serde_json::json;

use super::plan::Step;
use crate::k8s::client::{Kube, KubeError, Patch};
use crate::k8s::node::{Node, UNINITIALIZED_TAINT};

pub async fn apply(kube: &Kube, node: &Node, step: &Step) -> Result<(), KubeError> {
    let (path, patch) = match step {
        Step::Initialise { provider_id, labels } => {
            let mut patch = json!({
                "metadata": {"resourceVersion": node.resource_version, "labels": labels},
                "spec": {"taints": node.taints_without(UNINITIALIZED_TAINT)},
            });
            if let Some(id) = provider_id {
                patch["spec"]["providerID"] = json!(id);
            }
            (node.path(), patch)
        }
        Step::SetLabels(labels) => {
            (node.path(), json!({"metadata": {"resourceVersion": node.resource_version, "labels": labels}}))
        }
        // A strategic patch would merge the entries by type. The list is ours alone, so the UID is guard enough.
        Step::SetAddresses(addresses) => {
            (node.status_path(), json!({"metadata": {"uid": node.uid}, "status": {"addresses": addresses}}))
        }
    };
    kube.patch(&path, Patch::Merge(patch)).await?;
    tracing::debug!(node = &*node.name, %step, "Patched the Node");
    Ok(())
}
