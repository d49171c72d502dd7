//! Reads the route tables, and the instances of the Nodes whose routes are not yet right.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::bail;
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::plan::{self, Plan, Seen, Table};
use crate::aws::{Route, RouteTable};
use crate::controllers::Context;
use crate::controllers::resolve::resolve;
use crate::machine::InstanceId;

/// How long a route that we made outweighs a listing that shows its predecessor.
const LAG_ALLOWANCE: Duration = Duration::from_secs(30);

/// Routes that we made and have yet to see. Acting on a listing that lags would delete them again.
#[derive(Default)]
pub struct Unseen(Mutex<HashMap<(String, IpNet), Written>>);

struct Written {
    target: InstanceId,
    at: Instant,
}

impl Unseen {
    pub fn created(&self, table: &str, destination: IpNet, target: &InstanceId) {
        self.0.lock().insert((table.to_owned(), destination), Written { target: target.clone(), at: Instant::now() });
    }

    fn correct(&self, tables: &mut [RouteTable]) {
        self.0.lock().retain(|(table, destination), written| {
            let mut routes = tables.iter_mut().filter(|seen| seen.id == *table).flat_map(|seen| &mut seen.routes);
            let fresh = written.at.elapsed() < LAG_ALLOWANCE;
            match routes.find(|route| route.destination == *destination) {
                Some(route) if fresh && route.instance.as_ref() != Some(&written.target) => {
                    *route =
                        Route { destination: *destination, instance: Some(written.target.clone()), blackhole: false };
                    true
                }
                // It replaced nothing that could show again, and creating it twice is harmless.
                None => fresh,
                Some(_) => false,
            }
        });
    }
}

pub async fn observe_and_plan(ctx: &Context, unseen: &Unseen) -> anyhow::Result<Plan> {
    let mut tables = tables(ctx).await?;
    unseen.correct(&mut tables);
    let tables = Vec::from_iter(tables.iter().map(Table::new));
    // Read after the tables, so that no route is newer than our view of the Nodes.
    let (routed, unrouted): (Vec<_>, Vec<_>) = ctx.nodes.all().into_iter().partition(|n| plan::is_routed(n, &tables));
    let instances = resolve(&ctx.aws, &ctx.cluster, &unrouted).await.into_iter().map(Some);
    let nodes = unrouted.into_iter().zip(instances).chain(routed.into_iter().map(|node| (node, None)));
    let nodes = Vec::from_iter(nodes.map(|(node, instance)| Seen { node, instance }));
    Ok(plan::plan(&tables, &nodes, ctx.flags.cluster_cidrs()))
}

async fn tables(ctx: &Context) -> anyhow::Result<Vec<RouteTable>> {
    let named = &ctx.config.routes.tables;
    if !named.is_empty() {
        let tables = ctx.aws.route_tables_by_id(named).await?;
        if let Some(missing) = named.iter().find(|id| tables.iter().all(|table| table.id != **id)) {
            bail!("EC2 does not list route table {missing:?}; correct it in the cloud config");
        }
        return Ok(tables);
    }
    let tables = ctx.aws.route_tables_of_cluster(&ctx.cluster).await?;
    let tag = ctx.cluster.tag_key();
    match tables.len() {
        0 => bail!("no route table has the tag {tag}; tag one, or name it as RouteTableID in the cloud config"),
        1 => Ok(tables),
        _ => {
            let ids = Vec::from_iter(tables.iter().map(|table| table.id.as_str())).join(", ");
            bail!("several route tables have the tag {tag} ({ids}); name one as RouteTableID in the cloud config")
        }
    }
}
