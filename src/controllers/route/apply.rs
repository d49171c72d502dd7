//! Carries out a route plan, and tells each Node how it went.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;

use super::observe::Unseen;
use super::plan::{NodePlan, Plan, Step};
use crate::aws::{AwsError, ErrorKind};
use crate::controllers::Context;
use crate::k8s::client::Patch;
use crate::k8s::node::{NETWORK_UNAVAILABLE, Node};

/// EC2 allows five route writes a second after a burst, so more would only be throttled.
const CONCURRENT_NODES: usize = 8;

pub async fn apply(ctx: &Context, unseen: &Unseen, plan: Plan) {
    let pass = Pass { ctx, unseen, full: Mutex::default() };
    stream::iter(&plan.surplus).for_each_concurrent(CONCURRENT_NODES, |step| pass.delete_surplus(step)).await;
    stream::iter(plan.nodes).for_each_concurrent(CONCURRENT_NODES, |node| pass.route(node)).await;
}

struct Pass<'a> {
    ctx: &'a Context,
    unseen: &'a Unseen,
    /// The tables that hit their quota, for IPv6 or not. Asking again for each further Node would take minutes.
    full: Mutex<HashMap<(String, bool), AwsError>>,
}

impl Pass<'_> {
    async fn delete_surplus(&self, step: &Step) {
        if let Err(error) = self.step(step, false).await {
            tracing::warn!(%step, %error, "Could not delete a route");
        }
    }

    async fn route(&self, NodePlan { node, steps, mut faults, mut undecided }: NodePlan) {
        let mut freed = None;
        let mut steps = steps.iter().peekable();
        while let Some(step) = steps.next() {
            let place = place(step);
            match self.step(step, freed.is_some() && freed == place).await {
                Ok(()) => freed = place,
                // Our listing lagged, or an attempt whose reply was lost has landed. The next pass tells which.
                Err(error) if error.is("RouteAlreadyExists") => undecided = true,
                Err(error) => {
                    faults.push(format!("could not {step}: {error}"));
                    // A route is of no use with the check on, and cannot be made while its predecessor stands.
                    while steps.next_if(|next| place.is_none() || self::place(next) == place).is_some() {}
                }
            }
        }
        if !node.pod_cidrs.is_empty() {
            for fault in &faults {
                self.ctx.events.warning(node.subject(), "FailedToCreateRoute", format!("Node {}: {fault}", node.name));
            }
        }
        if !undecided || !faults.is_empty() {
            self.report(&node, &faults).await;
        }
    }

    /// `has_room` says that the step before freed this route's place in the quota.
    async fn step(&self, step: &Step, has_room: bool) -> Result<(), AwsError> {
        let aws = &self.ctx.aws;
        match step {
            Step::Delete { table, destination } => aws.delete_route(table, *destination).await?,
            Step::DisableSourceDestCheck(id) => aws.disable_source_dest_check(id).await?,
            Step::Create { table, destination, target } => {
                let quota = (table.clone(), matches!(destination, IpNet::V6(_)));
                if let Some(error) = self.full.lock().get(&quota).filter(|_| !has_room) {
                    return Err(error.clone());
                }
                aws.create_route(table, *destination, target).await.inspect_err(|error| {
                    if error.kind() == ErrorKind::Quota {
                        self.full.lock().insert(quota, error.clone());
                    }
                })?;
                self.unseen.created(table, *destination, target);
            }
        }
        tracing::info!(%step, "Changed the routes");
        Ok(())
    }

    async fn report(&self, planned_for: &Node, faults: &[String]) {
        let Some(node) = self.ctx.nodes.get(&planned_for.name).filter(|node| node.uid == planned_for.uid) else {
            return;
        };
        let (status, reason) = if faults.is_empty() { ("False", "RouteCreated") } else { ("True", "NoRouteCreated") };
        if node.condition(NETWORK_UNAVAILABLE).is_some_and(|now| &*now.status == status && &*now.reason == reason) {
            return;
        }
        let message = if faults.is_empty() { "The Node's pod CIDRs are routed".into() } else { faults.join("; ") };
        let now = Time(Timestamp::now());
        let condition = json!({
            "type": NETWORK_UNAVAILABLE,
            "status": status,
            "reason": reason,
            "message": message,
            "lastHeartbeatTime": now,
            "lastTransitionTime": now,
        });
        let patch = json!({"metadata": {"uid": node.uid}, "status": {"conditions": [condition]}});
        if let Err(error) = self.ctx.kube.patch(&node.status_path(), Patch::Strategic(patch)).await {
            tracing::warn!(node = &*node.name, %error, "Could not set the NetworkUnavailable condition");
        }
    }
}

/// The route that a step is about.
fn place(step: &Step) -> Option<(&str, IpNet)> {
    match step {
        Step::Delete { table, destination } | Step::Create { table, destination, .. } => Some((table, *destination)),
        Step::DisableSourceDestCheck(_) => None,
    }
}
