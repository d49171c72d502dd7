//! Turns "EC2 did not list it" into "it is gone", or refuses to.
//!
//! EC2 gives the same answer for an instance that it is slow to show, and for every instance when asked with the
//! credentials of another account.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, stream};

use crate::aws::AwsError;
use crate::controllers::Context;
use crate::k8s::node::Node;
use crate::machine::MachineId;
use crate::metrics;

/// Of this many Ready Nodes, not all can have lost their instances a moment ago.
const WITNESSES: usize = 50;
/// Each takes a call, and a mass disappearance must not use up those that joining Nodes need.
const CONFIRMED_PER_PASS: usize = 40;
const CONCURRENT_LOOKUPS: usize = 4;

type Suspect = (Arc<Node>, MachineId);

#[derive(Default)]
pub struct Absences {
    /// The UIDs of the Nodes whose instance the last pass missed. A restart forgets them, which only costs a pass.
    missed: HashSet<Box<str>>,
    /// The last reason given for deleting nothing.
    doubt: Option<String>,
}

#[derive(Debug, thiserror::Error)]
enum Doubt {
    #[error("EC2 knows no instance of any Ready Node; check that the credentials and region are the cluster's")]
    NoWitness,
    #[error("no Node is Ready and EC2 lists no subnet of {0}; check that the credentials and region are the cluster's")]
    NoVpc(String),
    #[error(transparent)]
    Aws(#[from] AwsError),
}

impl Doubt {
    const REASONS: [&str; 3] = ["no_ready_instance", "no_subnets", "aws_error"];

    fn reason(&self) -> &'static str {
        match self {
            Self::NoWitness => Self::REASONS[0],
            Self::NoVpc(_) => Self::REASONS[1],
            Self::Aws(_) => Self::REASONS[2],
        }
    }
}

impl Absences {
    /// Call once a pass, with the Nodes whose instance it missed. Gives those that are gone for sure.
    pub async fn confirm(&mut self, ctx: &Context, mut suspects: Vec<Suspect>) -> Vec<Suspect> {
        let before = std::mem::replace(&mut self.missed, suspects.iter().map(|(node, _)| node.uid.clone()).collect());
        suspects.retain(|(node, _)| before.contains(&node.uid));
        let doubt = if suspects.is_empty() { None } else { prove_account(ctx).await.err() };
        for reason in Doubt::REASONS {
            let withheld =
                if doubt.as_ref().is_some_and(|doubt| doubt.reason() == reason) { suspects.len() } else { 0 };
            metrics::DELETIONS_WITHHELD.with_label_values(&[reason]).set(withheld as i64);
        }
        let doubt = doubt.map(|doubt| doubt.to_string());
        if let Some(reason) = doubt.as_ref().filter(|_| doubt != self.doubt) {
            tracing::warn!(nodes = suspects.len(), reason, "Not deleting Nodes whose instances EC2 does not list");
        }
        self.doubt = doubt;
        if self.doubt.is_some() {
            return Vec::new();
        }
        fastrand::shuffle(&mut suspects);
        suspects.truncate(CONFIRMED_PER_PASS);
        let lookups = stream::iter(suspects).map(|suspect| confirm_directly(ctx, suspect));
        lookups.buffer_unordered(CONCURRENT_LOOKUPS).filter_map(std::future::ready).collect().await
    }
}

/// A filtered listing can hide an instance that is returned when named.
async fn confirm_directly(ctx: &Context, (node, id): Suspect) -> Option<Suspect> {
    let exists = match &id {
        MachineId::Instance(id) => ctx.aws.instance(id).await.map(|found| found.is_some()),
        MachineId::Fargate(address) => {
            ctx.aws.fargate_interfaces(&ctx.cluster.vpc, &[address]).await.map(|found| !found.is_empty())
        }
    };
    match exists {
        Ok(exists) => (!exists).then_some((node, id)),
        Err(error) => {
            tracing::warn!(node = &*node.name, %error, "Could not tell whether the instance is gone");
            None
        }
    }
}

async fn prove_account(ctx: &Context) -> Result<(), Doubt> {
    let by_name = |node: &Node| node.id_in_name().filter(|_| node.provider_id.is_none());
    let mut witnesses = Vec::from_iter(
        ctx.nodes.all().iter().filter(|n| n.ready).filter_map(|n| n.instance_id().or_else(|| by_name(n))),
    );
    witnesses.sort();
    witnesses.dedup();
    fastrand::shuffle(&mut witnesses);
    witnesses.truncate(WITNESSES);
    if witnesses.is_empty() {
        let known = ctx.aws.vpc_has_subnets(&ctx.cluster.vpc).await?;
        known.then_some(()).ok_or_else(|| Doubt::NoVpc(ctx.cluster.vpc.clone()))
    } else {
        let known = !ctx.aws.instances(&witnesses).await?.is_empty();
        known.then_some(()).ok_or(Doubt::NoWitness)
    }
}
