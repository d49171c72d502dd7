//! What to write to a Node, given its instance.

use std::collections::BTreeMap;
use std::fmt;

use super::addresses::{self, NodeIpError};
use crate::cluster::Cluster;
use crate::config::NodeConfig;
use crate::controllers::resolve::Machine;
use crate::k8s::node::{Address, Node};
use crate::machine::canonical_provider_id;

pub const ZONE_ID_LABEL: &str = "topology.k8s.aws/zone-id";
const LAYER_LABEL_PREFIX: &str = "topology.k8s.aws/network-node-layer-";
pub const FIRST_LAYER_LABEL: &str = "topology.k8s.aws/network-node-layer-1";

/// A stable label and its beta twin.
type Twins = (&'static str, &'static str);
const INSTANCE_TYPE: Twins = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type");
const ZONE: Twins = ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone");
const REGION: Twins = ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region");

pub type LabelEdits = BTreeMap<String, String>;

/// What initialising needs beyond the instance. Both are empty when the Node already has the labels.
#[derive(Clone, Debug, Default)]
pub struct Placement {
    pub zone_id: Option<String>,
    pub network_nodes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// One write, which also removes the taint, so that no Pod is scheduled by missing labels.
    Initialise {
        provider_id: Option<String>,
        labels: LabelEdits,
    },
    SetLabels(LabelEdits),
    SetAddresses(Vec<Address>),
}

pub fn initialise(
    node: &Node,
    machine: &Machine,
    placement: &Placement,
    cluster: &Cluster,
    config: &NodeConfig,
) -> Result<Vec<Step>, NodeIpError> {
    let mut labels = LabelEdits::new();
    let instance_type = machine.instance().map_or("", |instance| &instance.instance_type);
    for ((stable, beta), value) in [(INSTANCE_TYPE, instance_type), (ZONE, machine.zone()), (REGION, &cluster.region)] {
        labels.extend([stable, beta].map(|key| (key.to_owned(), value.to_owned())));
    }
    let layers = placement.network_nodes.iter().zip(1..).map(|(name, n)| (format!("{LAYER_LABEL_PREFIX}{n}"), name));
    let zone_id = placement.zone_id.iter().map(|id| (ZONE_ID_LABEL.to_owned(), id));
    labels.extend(layers.chain(zone_id).filter(|(key, _)| !node.labels.contains(key)).map(|(k, v)| (k, v.clone())));
    labels.retain(|key, value| !value.is_empty() && node.labels.get(key) != Some(value));

    let lacking_id = machine.instance().filter(|_| node.provider_id.is_none());
    let provider_id = lacking_id.map(|instance| canonical_provider_id(&instance.zone, &instance.id));
    Ok([Step::Initialise { provider_id, labels }].into_iter().chain(refresh(node, machine, config)?).collect())
}

/// For an initialised Node.
pub fn refresh(node: &Node, machine: &Machine, config: &NodeConfig) -> Result<Option<Step>, NodeIpError> {
    let wanted = addresses::wanted(node, machine, &config.ip_families)?;
    Ok((*wanted != *node.addresses).then_some(Step::SetAddresses(wanted)))
}

/// On an initialised Node, a beta label leads and its stable twin follows.
pub fn copy_beta_labels(node: &Node) -> Option<Step> {
    let edits = LabelEdits::from_iter([INSTANCE_TYPE, ZONE, REGION].into_iter().filter_map(|(stable, beta)| {
        let value = node.labels.get(beta).filter(|value| node.labels.get(stable) != Some(value))?;
        Some((stable.to_owned(), value.to_owned()))
    }));
    (!edits.is_empty()).then_some(Step::SetLabels(edits))
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = |labels: &LabelEdits| Vec::from_iter(labels.iter().map(|(k, v)| format!("{k}={v}"))).join(", ");
        match self {
            Self::Initialise { provider_id, labels } => {
                f.write_str("remove the uninitialized taint")?;
                if let Some(id) = provider_id {
                    write!(f, "; set providerID {id}")?;
                }
                if !labels.is_empty() {
                    write!(f, "; set labels {}", pairs(labels))?;
                }
                Ok(())
            }
            Self::SetLabels(labels) => write!(f, "set labels {}", pairs(labels)),
            Self::SetAddresses(list) => {
                write!(f, "set addresses {}", Vec::from_iter(list.iter().map(Address::to_string)).join(", "))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::aws::Instance;
    use crate::config::CloudConfig;

    #[test]
    fn initialising_overwrites_the_zone_but_keeps_a_given_zone_id() {
        let node = Node::example(json!({"metadata": {"labels": {
            "topology.kubernetes.io/zone": "wrong",
            "topology.kubernetes.io/region": "us-west-2",
            ZONE_ID_LABEL: "kept",
        }}}));
        let instance = Instance {
            private_dns_name: Some("name".into()),
            instance_type: String::new(),
            ..Instance::example("i-1")
        };
        let placement =
            Placement { zone_id: Some("usw2-az1".into()), network_nodes: vec!["nn-a".into(), "nn-b".into()] };
        let config = CloudConfig::load(None).unwrap().nodes;
        let steps = initialise(&node, &instance.into(), &placement, &Cluster::example(), &config).unwrap();
        let text =
            Vec::from_iter(steps.iter().map(Step::to_string)).join("\n").replace(", ", "\n  ").replace("; ", "\n");
        insta::assert_snapshot!(text, @"
        remove the uninitialized taint
        set providerID aws:///us-west-2a/i-1
        set labels failure-domain.beta.kubernetes.io/region=us-west-2
          failure-domain.beta.kubernetes.io/zone=us-west-2a
          topology.k8s.aws/network-node-layer-1=nn-a
          topology.k8s.aws/network-node-layer-2=nn-b
          topology.kubernetes.io/zone=us-west-2a
        set addresses InternalDNS name
          Hostname name
        ");
    }

    #[test]
    fn labels_are_copied_from_beta_to_stable_only() {
        let node = Node::example(json!({"metadata": {"labels": {
            ZONE.1: "a", ZONE.0: "b", REGION.0: "stable-alone", INSTANCE_TYPE.0: "same", INSTANCE_TYPE.1: "same",
        }}}));
        assert_eq!(copy_beta_labels(&node).unwrap().to_string(), "set labels topology.kubernetes.io/zone=a");
    }
}
