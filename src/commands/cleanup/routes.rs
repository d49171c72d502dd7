//! The routes whose Node has gone.

use ipnet::IpNet;

use super::inventory::{Inventory, Living};
use crate::aws::Route;
use crate::cluster::Cluster;
use crate::controllers::route;

/// Each with the ID of its table. `named` are the tables of the cloud config. `None` if the cluster has no table.
pub fn orphaned(
    cluster: &Cluster,
    (named, cluster_cidrs): (&[String], &[IpNet]),
    inventory: &Inventory,
    living: &Living,
) -> Option<Vec<(String, Route)>> {
    let mut tables = inventory.tables.clone();
    tables.retain(|table| if named.is_empty() { cluster.includes(&table.tags) } else { named.contains(&table.id) });
    for route in tables.iter_mut().flat_map(|table| &mut table.routes).filter(|route| route.instance.is_none()) {
        let has = |id: &String| inventory.instances.values().find(|it| it.interfaces.iter().any(|it| it.id == *id));
        route.instance = route.interface.as_ref().and_then(has).map(|it| it.id.clone());
    }
    let wanted = living.nodes.iter().flat_map(|node| &node.pod_cidrs).copied().collect();
    let mut routes = route::surplus(&tables, cluster_cidrs, wanted);
    // Another cluster may share the table, and use the same range for its Pods.
    routes.retain(|(_, route)| match route.instance.as_ref().and_then(|id| inventory.instances.get(id)) {
        Some(instance) => cluster.includes(&instance.tags) && !living.has_node_on(&instance.id),
        None => route.blackhole && (route.instance.is_some() || route.interface.is_some()),
    });
    (!tables.is_empty()).then_some(routes)
}
