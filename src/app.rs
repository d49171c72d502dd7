//! Wires the process together and runs the controllers.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::bail;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::aws::session::{self, Session};
use crate::config::{CloudConfig, Controller, Flags};
use crate::controllers::{self, Context};
use crate::k8s::client::{self, Kube};
use crate::k8s::events::Recorder;
use crate::k8s::watch::Store;

/// Runs until something fatal happens.
pub async fn run(flags: Flags) -> anyhow::Result<()> {
    let config = Arc::new(CloudConfig::load(flags.cloud_config.as_deref())?);
    let kube = Kube::new(client::load_config(&flags.kube).await?)?;
    let Session { aws, cluster } = session::connect(&config).await?;
    let (flags, cluster) = (Arc::new(flags), Arc::new(cluster));

    let (mut tasks, nodes) = (JoinSet::new(), Store::default());
    tasks.spawn(nodes.clone().follow(kube.clone()));
    let start = async {
        nodes.filled().await;
        let mut controllers = JoinSet::new();
        let mut starting = Vec::new();
        for controller in Controller::ALL.into_iter().filter(|controller| flags.enabled(*controller)) {
            let own = kube.limited(&flags.kube);
            let (events, sink) = Recorder::new(own.clone(), controller.event_source());
            let started = Arc::new(Notify::new());
            starting.push(started.clone());
            controllers.spawn(sink);
            controllers.spawn(control_loop(
                controller,
                Context {
                    flags: flags.clone(),
                    config: config.clone(),
                    cluster: cluster.clone(),
                    aws: aws.clone(),
                    kube: own,
                    watcher: kube.clone(),
                    nodes: nodes.clone(),
                    events,
                    started,
                },
            ));
        }
        let announce = async {
            for started in starting {
                started.notified().await;
            }
            tracing::info!("Controllers started");
            std::future::pending().await
        };
        tokio::select! {
            ended = supervise(&mut controllers) => ended,
            never = announce => never,
        }
    };
    let Err(error) = tokio::select! {
        ended = supervise(&mut tasks) => ended,
        ended = start => ended,
    };
    Err(error)
}

fn control_loop(controller: Controller, context: Context) -> BoxFuture<'static, ()> {
    match controller {
        Controller::Node => controllers::node::run(context).boxed(),
        Controller::Lifecycle => controllers::lifecycle::run(context).boxed(),
        Controller::Route => controllers::route::run(context).boxed(),
        Controller::Service => controllers::service::run(context).boxed(),
    }
}

/// Every task runs for ever. If one ends, the process must too: half a controller would look healthy and do nothing.
async fn supervise(tasks: &mut JoinSet<()>) -> anyhow::Result<Infallible> {
    match tasks.join_next().await {
        Some(Err(error)) => bail!("a controller failed: {error}"),
        Some(Ok(())) => bail!("a controller stopped"),
        None => std::future::pending().await,
    }
}
