//! Taints the Nodes of stopped instances, and deletes those whose instances are gone.

mod absence;
mod plan;

use std::sync::Arc;

use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use self::absence::Absences;
use self::plan::{Rules, SHUTDOWN_TAINT, Step};
use super::Context;
use super::preview::Preview;
use super::resolve::Unresolved;
use crate::k8s::client::{KubeError, Patch};
use crate::k8s::node::{Node, Taint};

const CONCURRENT_WRITES: usize = 8;

pub async fn run(ctx: Context) {
    ctx.started();
    let mut absences = Absences::default();
    loop {
        let steps = observe_and_plan(&ctx, &mut absences).await;
        stream::iter(steps).for_each_concurrent(CONCURRENT_WRITES, |(node, step)| carry_out(&ctx, node, step)).await;
        tracing::debug!("Lifecycle pass done");
        tokio::time::sleep(ctx.flags.nodes.node_monitor_period).await;
    }
}

pub async fn preview(ctx: &Context) -> Vec<Preview> {
    // It takes two passes to believe that an instance is gone.
    let mut absences = Absences::default();
    observe_and_plan(ctx, &mut absences).await;
    let preview = |(node, step): (Arc<Node>, Step)| {
        let deletes = matches!(step, Step::DeleteTerminated(_) | Step::DeleteAbsent(_));
        if deletes && node.deleting {
            return None;
        } else if deletes {
            ctx.nodes.assume(node.name.clone(), None);
        }
        Some(Preview::of_node(&node).step(step, false))
    };
    observe_and_plan(ctx, &mut absences).await.into_iter().filter_map(preview).collect()
}

async fn observe_and_plan(ctx: &Context, absences: &mut Absences) -> Vec<(Arc<Node>, Step)> {
    let (ready, unready): (Vec<_>, Vec<_>) = ctx.nodes.all().into_iter().partition(|n| n.ready);
    let mut steps = Vec::from_iter(ready.into_iter().filter_map(|node| plan::for_ready(&node).map(|s| (node, s))));

    let seen = ctx.resolve(&unready).await;
    if let Some(Err(error)) = seen.iter().find(|answer| matches!(answer, Err(Unresolved::Aws(_)))) {
        tracing::warn!(%error, "Could not look up the instances of some unready Nodes");
    }
    let rules =
        Rules { region: &ctx.cluster.region, grace: ctx.flags.nodes.node_not_found_grace, policy: &ctx.policy().nodes };
    let mut suspects = Vec::new();
    for (node, seen) in unready.into_iter().zip(seen) {
        match plan::for_unready(&node, &seen, &rules, Timestamp::now()) {
            Some(Step::DeleteAbsent(id)) => suspects.push((node, id)),
            Some(step) => steps.push((node, step)),
            None => {}
        }
    }
    steps.extend(absences.confirm(ctx, suspects).await.into_iter().map(|(node, id)| (node, Step::DeleteAbsent(id))));
    steps
}

async fn carry_out(ctx: &Context, planned_for: Arc<Node>, step: Step) {
    // EC2 may have been slow to answer.
    let unchanged = |node: &Arc<Node>| node.uid == planned_for.uid && node.ready == planned_for.ready;
    let Some(node) = ctx.nodes.get(&planned_for.name).filter(unchanged) else { return };
    let result = match &step {
        Step::Taint => set_shutdown_taint(ctx, &node, true).await,
        Step::Untaint => set_shutdown_taint(ctx, &node, false).await,
        // It waits for someone's finalizer.
        Step::DeleteTerminated(_) | Step::DeleteAbsent(_) if node.deleting => return,
        Step::DeleteTerminated(_) | Step::DeleteAbsent(_) => {
            let message = format!("Deleting node {} because it does not exist in the cloud provider", node.name);
            ctx.events.normal(node.subject(), "DeletingNode", message);
            ctx.kube.delete(&node.path(), &node.uid).await
        }
    };
    match result {
        Ok(()) => tracing::info!(node = &*node.name, %step, "Changed the Node"),
        // The next pass sees the Node as it now is.
        Err(error) if error.is_conflict() || error.is_not_found() => {}
        Err(error) if matches!(step, Step::Taint | Step::Untaint) => {
            tracing::warn!(node = &*node.name, %step, %error, "Could not change the Node");
        }
        Err(error) => {
            ctx.events.warning(
                node.subject(),
                "DeletingNodeFailed",
                format!("Failed deleting node {}: {error}", node.name),
            );
        }
    }
}

async fn set_shutdown_taint(ctx: &Context, node: &Node, present: bool) -> Result<(), KubeError> {
    let mut taints = node.taints_without(SHUTDOWN_TAINT);
    if present {
        taints.push(Taint { key: SHUTDOWN_TAINT.into(), effect: "NoSchedule".into(), rest: Default::default() });
    }
    let patch = json!({"metadata": {"resourceVersion": node.resource_version}, "spec": {"taints": taints}});
    ctx.kube.patch(&node.path(), Patch::Merge(patch)).await.map(drop)
}
