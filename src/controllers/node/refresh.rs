//! Brings the addresses of initialised Nodes up to date, at start and then periodically.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::sync::Notify;
use tokio::time::sleep;

use super::apply::apply;
use super::{CONCURRENT_WRITES, plan};
use crate::aws::INSTANCES_PER_CALL;
use crate::controllers::Context;
use crate::controllers::resolve::{Resolved, Unresolved, resolve};
use crate::k8s::node::Node;

/// A Node without addresses is of no use, so a failure is not left for a whole period. Doubles while failures last.
const FIRST_RETRY: Duration = Duration::from_secs(5);

pub async fn run(ctx: &Context, soon: &Notify) {
    let period = ctx.flags.nodes.node_status_update_frequency;
    let mut retry = FIRST_RETRY;
    loop {
        let complete = pass(ctx).await;
        tracing::debug!("Address refresh done");
        let pause = if complete { period } else { retry.min(period) };
        retry = if complete { FIRST_RETRY } else { retry.saturating_mul(2) };
        tokio::select! {
            () = sleep(pause) => {}
            () = async { soon.notified().await; sleep(FIRST_RETRY).await } => {}
        }
    }
}

/// Whether every call went through.
async fn pass(ctx: &Context) -> bool {
    let flags = &ctx.flags.nodes;
    let given = flags.concurrent_node_status_updates.filter(|count| *count > 0).or(flags.concurrent_node_syncs);
    let names = Vec::from_iter(ctx.nodes.all().iter().filter(|n| !n.needs_initialising()).map(|n| n.name.clone()));
    let mut complete = true;
    for batch in names.chunks(INSTANCES_PER_CALL) {
        let nodes = Vec::from_iter(batch.iter().filter_map(|name| ctx.nodes.get(name)));
        let resolved = resolve(&ctx.aws, &ctx.cluster, &nodes).await;
        if let Some(Err(error)) = resolved.iter().find(|answer| matches!(answer, Err(Unresolved::Aws(_)))) {
            tracing::warn!(%error, "Could not refresh the addresses of some Nodes");
            complete = false;
        }
        let writes = stream::iter(nodes.into_iter().zip(resolved)).map(|(node, found)| refresh(ctx, node, found));
        let outcomes: Vec<bool> = writes.buffer_unordered(given.unwrap_or(CONCURRENT_WRITES).max(1)).collect().await;
        complete &= !outcomes.contains(&false);
    }
    complete
}

/// False if a write failed.
async fn refresh(ctx: &Context, node: Arc<Node>, resolved: Resolved) -> bool {
    let planned = match resolved {
        Ok(machine) => plan::refresh(&node, &machine, &ctx.config.nodes).map_err(|error| error.to_string()),
        // An unready one is the lifecycle controller's business.
        Err(error @ Unresolved::UnknownId { .. }) if node.ready && !node.is_outside(&ctx.cluster.region) => {
            Err(error.to_string())
        }
        // Clusters do have Nodes that are not ours.
        Err(error) => {
            tracing::debug!(node = &*node.name, %error, "Leaving the addresses as they are");
            Ok(None)
        }
    };
    match planned {
        Ok(None) => {}
        Ok(Some(step)) => {
            if let Err(error) = apply(&ctx.kube, &node, &step).await {
                tracing::warn!(node = &*node.name, %error, "Could not set the addresses");
                return error.is_not_found();
            }
        }
        Err(cause) => {
            let message = format!("The addresses of Node {} are not updated: {cause}", node.name);
            ctx.events.warning(node.subject(), "NodeAddressesNotUpdated", message);
        }
    }
    true
}
