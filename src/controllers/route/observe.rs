//! Reads the route tables, and the instances of the Nodes whose routes are not yet right.

use anyhow::bail;

use super::plan::{self, Plan, Seen, Table};
use super::recent::RecentWrites;
use crate::aws::RouteTable;
use crate::controllers::Context;
use crate::controllers::resolve::resolve;

pub async fn observe_and_plan(ctx: &Context, recent: &RecentWrites) -> anyhow::Result<Plan> {
    let mut tables = tables(ctx).await?;
    recent.correct(&mut tables);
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
