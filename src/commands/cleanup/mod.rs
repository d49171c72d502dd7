//! `cleanup`: finds what was made for Services and Nodes that no longer exist, and deletes it with `--yes`.
//!
//! No progress is recorded: whatever a run leaves undone, the next finds in AWS again.

mod choice;
mod inventory;
mod proof;
mod report;
mod routes;
mod steps;
mod sweep;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context as _;

use self::inventory::{Inventory, Living};
use self::report::Report;
use self::sweep::Sweep;
use super::setup;
use super::terminal::Progress;
use crate::aws::session::Session;
use crate::config::{CleanupFlags, Flags};
use crate::lb::observe::Account;
use crate::lb::policy::Policy;
use crate::provider::Provider;

pub async fn run(flags: Arc<Flags>, wish: &CleanupFlags) -> anyhow::Result<ExitCode> {
    let progress = Progress::new("Connecting");
    let config = setup::load_config(&flags)?;
    let aws = async {
        let session = setup::connect_aws(&flags, &config).await?;
        setup::prove_vpc(&session).await.map(|()| session)
    };
    let kube = async { if wish.all { Ok(None) } else { setup::connect_kube(&flags, &wish.report).await.map(Some) } };
    let (Session { aws, cluster }, kube) = tokio::try_join!(aws, kube)?;

    progress.show("Listing what the VPC holds");
    let cidrs = flags.cluster_cidrs();
    let with_routes = !cidrs.is_empty() && !wish.is_narrowed();
    let inventory = Inventory::read(&aws, &cluster.vpc, with_routes).await;
    let inventory = inventory.context("nothing was deleted, as the VPC could not be listed")?;
    let living = match &kube {
        Some((kube, server)) => Living::read(kube, server, &cluster, &inventory).await?,
        None => Living::default(),
    };
    // It knows what either provider makes.
    let provider = &Provider::V2.policy().balancers;
    let (balancers, cluster_name) = (config.load_balancers.clone(), flags.cluster_name.clone());
    let policy = Policy { provider, cluster: cluster.clone(), config: balancers, cluster_name };
    let choice = choice::choose(&policy, wish, &inventory, &living);
    if kube.is_some() {
        living.rule_out_twin(&aws, &inventory, &choice.lots).await.context("nothing was deleted")?;
    }
    let routes = routes::orphaned(&cluster, (&config.routes.tables, cidrs), &inventory, &living);

    let place = format!("cluster {} ({}, {}", cluster.id, cluster.region, cluster.vpc);
    let title = match &kube {
        Some((_, server)) => format!("Left behind by Services and Nodes of {place}, {server})"),
        None => format!("Made for Services and Nodes, living or not, of {place})"),
    };
    let mut report = Report::new(wish.report.output, progress, &title);
    choice.notes.iter().for_each(|note| report.note(note));
    match &routes {
        Some(_) => {}
        None if wish.is_narrowed() => report.note("Routes were not looked at, as they belong to no Service."),
        None if cidrs.is_empty() => {
            report.note("Routes were not looked at: give --cluster-cidr, and leave routes enabled.")
        }
        None => {
            report.note("Routes were not looked at: no table is tagged for the cluster or named in the cloud config.")
        }
    }
    let sweep = Sweep {
        aws: &aws,
        account: &Account::new(aws.clone(), policy),
        traffic_in_use: &choice.traffic_in_use,
        deletes: wish.yes,
        report: &mut report,
        groups: inventory.groups.clone(),
        taken: Vec::new(),
        gone: Default::default(),
    };
    sweep.run(&routes.unwrap_or_default(), &choice.lots, wish.timeout).await;
    Ok(report.finish(&cluster))
}
