//! All that the choice is made from. AWS is read first, so whatever it lists is older than our view of the cluster.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{bail, ensure};

use super::choice::Lot;
use crate::aws::{Aws, AwsError, Instance, RouteTable};
use crate::cluster::{CLUSTER_TAG_PREFIX, Cluster, LEGACY_CLUSTER_TAG, Tags};
use crate::commands::setup;
use crate::k8s::client::Kube;
use crate::k8s::node::Node;
use crate::k8s::service::Service;
use crate::lb::group::Group;
use crate::lb::network::TargetGroup;
use crate::lb::ownership::{Found, retains};
use crate::lb::policy::Kind;
use crate::machine::InstanceId;

#[derive(Clone, Debug)]
pub struct Balancer {
    pub found: Found,
    pub groups: Vec<String>,
}

impl Balancer {
    pub fn tag(&self, key: &str) -> Option<&String> {
        self.found.tags.as_ref()?.get(key)
    }
}

/// What the VPC holds, whoever made it.
#[derive(Default)]
pub struct Inventory {
    pub balancers: Vec<Balancer>,
    /// With their tags.
    pub target_groups: Vec<TargetGroup>,
    pub groups: BTreeMap<String, Group>,
    /// Of the groups, by ID.
    pub descriptions: HashMap<String, String>,
    pub tables: Vec<RouteTable>,
    /// Those that are not terminated.
    pub instances: HashMap<InstanceId, Instance>,
}

impl Inventory {
    pub async fn read(aws: &Aws, vpc: &str, with_routes: bool) -> Result<Self, AwsError> {
        let mut inventory = Self::default();
        for (group, description) in aws.described_groups_of_vpc(vpc).await? {
            inventory.descriptions.insert(group.id.clone(), description);
            inventory.groups.insert(group.id.clone(), group);
        }
        inventory.target_groups = aws.target_groups_starting("k8s-", vpc).await?;
        let arns = Vec::from_iter(inventory.target_groups.iter().map(|it| it.arn.clone()));
        let mut tags = aws.network_tags_by_arn(&arns).await?;
        inventory.target_groups.iter_mut().for_each(|it| it.tags = tags.remove(&it.arn));
        // After their parts, so that no part seems to have lost a load balancer that is merely new.
        for kind in [Kind::Classic, Kind::Network, Kind::External] {
            let listed = aws.balancers_of_vpc(vpc, kind).await?;
            let tagged = aws.with_tags(&listed).await?.into_iter().zip(listed);
            inventory.balancers.extend(tagged.map(|(found, it)| Balancer { found, groups: it.groups }));
        }
        if with_routes {
            inventory.tables = aws.route_tables_of_vpc(vpc).await?;
        }
        inventory.instances = aws.instances_of_vpc(vpc).await?.into_iter().map(|it| (it.id.clone(), it)).collect();
        Ok(inventory)
    }

    fn instance_of(&self, node: &Node) -> Option<&Instance> {
        self.instances.get(&node.instance_id().or_else(|| node.id_in_name())?)
    }
}

/// What keeps things in AWS alive. Empty under `--all`.
#[derive(Default)]
pub struct Living {
    pub services: Vec<Arc<Service>>,
    pub nodes: Vec<Arc<Node>>,
}

impl Living {
    /// Fails unless the API server provably is the cluster's: to any other, everything would seem orphaned.
    pub async fn read(kube: &Kube, server: &str, cluster: &Cluster, inventory: &Inventory) -> anyhow::Result<Self> {
        let nodes = setup::list::<Node>(kube).await?.all();
        if let Err(cause) = prove_cluster(&nodes, cluster, inventory) {
            bail!(
                "nothing was deleted: the API server at {server} is not provably that of cluster {}, as {cause}; check \
                 --kubeconfig and --context",
                cluster.id
            );
        }
        let mut services = setup::list::<Service>(kube).await?.all();
        // The controller has yet to mark a load balancer that is to be retained.
        services.retain(|it| it.wish.is_load_balancer || (it.has_finalizer && retains(&it.wish) != Ok(false)));
        Ok(Self { services, nodes })
    }

    /// Two clusters in one VPC may have been given the same ID. Then the other's load balancers lead to no Node here.
    pub async fn rule_out_twin(&self, aws: &Aws, inventory: &Inventory, lots: &[Lot]) -> anyhow::Result<()> {
        for (lot, balancer) in lots.iter().filter_map(|lot| Some((lot, lot.balancer.as_ref()?))) {
            let mut backends = BTreeSet::new();
            if balancer.found.kind == Kind::Classic {
                backends.extend(aws.classic(&lot.name).await?.into_iter().flat_map(|it| it.instances));
            }
            for group in &lot.target_groups {
                backends.extend(aws.targets(group).await?.into_iter().map(|target| target.instance));
            }
            backends.retain(|id| inventory.instances.contains_key(id));
            if let Some(stranger) = backends.first().filter(|_| !backends.iter().any(|id| self.has_node_on(id))) {
                bail!(
                    "no backend of load balancer {}, such as {stranger}, is a Node here, so it may serve another \
                     cluster with the same ID; check --kubeconfig and --context, or else deregister its backends",
                    lot.name
                );
            }
        }
        Ok(())
    }

    pub fn has_node_on(&self, instance: &InstanceId) -> bool {
        self.nodes.iter().any(|node| node.instance_id().or_else(|| node.id_in_name()).as_ref() == Some(instance))
    }
}

fn prove_cluster(nodes: &[Arc<Node>], cluster: &Cluster, inventory: &Inventory) -> anyhow::Result<()> {
    let mut is_proven = false;
    for (node, instance) in nodes.iter().filter_map(|node| Some((node, inventory.instance_of(node)?))) {
        if names_other_cluster(cluster, &instance.tags) && !cluster.includes(&instance.tags) {
            bail!("its Node {} runs on {}, which is tagged for another cluster", node.name, instance.id);
        }
        is_proven |= is_only_of(cluster, &instance.tags);
    }
    ensure!(is_proven, "none of its Nodes runs on an instance in {} with the tag {}", cluster.vpc, cluster.tag_key());
    Ok(())
}

pub fn is_only_of(cluster: &Cluster, tags: &Tags) -> bool {
    cluster.includes(tags) && !names_other_cluster(cluster, tags)
}

pub fn names_other_cluster(cluster: &Cluster, tags: &Tags) -> bool {
    let ids = tags.keys().filter_map(|key| key.strip_prefix(CLUSTER_TAG_PREFIX));
    ids.chain(tags.get(LEGACY_CLUSTER_TAG).map(String::as_str)).any(|id| id != cluster.id)
}
