//! Keeps a VPC route from each Node's pod CIDRs to its instance.

mod apply;
mod observe;
mod plan;
#[cfg(test)]
mod plan_tests;
mod recent;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::Context;
use crate::k8s::node::Node;
use crate::metrics;

/// Nodes that join in a rush share passes.
const SHORTEST_PERIOD: Duration = Duration::from_millis(500);
/// Checking that routed instances still forward traffic costs a look-up of them all, so it is done less often.
const PERIODS_PER_AUDIT: u32 = 6;

pub async fn run(ctx: Context) {
    let changed = Arc::new(Notify::new());
    let wake = changed.clone();
    ctx.nodes.on_change(move |old, new| {
        if old.and_then(routing) != new.and_then(routing) {
            wake.notify_one();
        }
    });
    ctx.started();

    let period = ctx.flags.routes.route_reconciliation_period;
    let recent = recent::RecentWrites::default();
    let mut audited: Option<Instant> = None;
    loop {
        let is_due = audited.is_none_or(|at| at.elapsed() >= period.saturating_mul(PERIODS_PER_AUDIT));
        let audit = is_due && ctx.policy().routes.by_interface;
        if audit {
            audited = Some(Instant::now());
        }
        let (earliest, latest) = (sleep(SHORTEST_PERIOD.min(period)), sleep(period));
        let timer = metrics::QUEUE_WORK.with_label_values(&["Routes"]).start_timer();
        match observe::observe_and_plan(&ctx, &recent, audit).await {
            Ok(plan) => apply::apply(&ctx, &recent, plan).await,
            Err(error) => tracing::error!(%error, "Cannot reconcile the routes"),
        }
        timer.observe_duration();
        metrics::count(&metrics::ROUTE_SYNCS);
        tracing::debug!("Route pass done");
        earliest.await;
        tokio::select! {
            () = latest => {}
            () = changed.notified() => {}
        }
    }
}

/// All of a Node that its routes depend on.
fn routing(node: &Node) -> Option<impl PartialEq> {
    (!node.pod_cidrs.is_empty()).then_some((&node.uid, &node.provider_id, &node.pod_cidrs, node.ready))
}
