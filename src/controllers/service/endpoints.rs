//! Which Nodes hold a Service's endpoints. That matters only where traffic stays on the Node and an NLB cannot take
//! every Node, so EndpointSlices are watched only while there is such a Service.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::de::IgnoredAny;
use tokio::sync::watch;

use super::Controller;
use crate::aws::AwsError;
use crate::k8s::client::KubeError;
use crate::k8s::endpoints::EndpointSlice;
use crate::k8s::service::Service;
use crate::k8s::watch::Store;
use crate::lb::backends::Backends;
use crate::lb::policy::{Identity, Kind};

const PROBE: &str = "/apis/discovery.k8s.io/v1/endpointslices?limit=1";
const PROBE_PAUSE: Duration = Duration::from_secs(30);
/// After this, a Service goes on without the first listing, and is looked at again when that comes.
const LISTING_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Endpoints {
    /// By key, the Services that need them, and whether each has been told that they cannot be read.
    readers: watch::Sender<HashMap<Arc<str>, bool>>,
    state: watch::Sender<State>,
}

#[derive(Clone, Default)]
enum State {
    #[default]
    Unread,
    Unreadable(KubeError),
    Listed(Store<EndpointSlice>),
}

impl Endpoints {
    pub fn release(&self, key: &str) {
        self.readers.send_if_modified(|readers| readers.remove(key).is_some());
    }
}

impl Controller {
    /// The Service's backends, with those that hold its endpoints marked if that matters.
    pub(super) async fn backends(&self, service: &Service, identity: &Identity) -> Result<Backends, AwsError> {
        let policy = &self.account.policy;
        let mut backends = self.account.backends(self.ctx.nodes.all(), &identity.node_labels).await?;
        // TCP and UDP on one port share a target group.
        let ports: BTreeSet<_> = service.wish.ports.iter().map(|port| port.port).collect();
        let is_crowded = (backends.running.len() + backends.dormant.len()) * ports.len() > policy.config.max_targets;
        let is_local = service.wish.local_health_port.is_some();
        if !(policy.provider.limits_targets && identity.kind == Kind::Network && is_local && is_crowded) {
            self.endpoints.release(&service.key);
        } else if let Some(slices) = self.slices_for(service).await {
            let slices = slices.all().into_iter().filter(|slice| slice.service == service.key).collect::<Vec<_>>();
            let nodes = slices.iter().flat_map(|slice| &slice.nodes).filter_map(|name| self.ctx.nodes.get(name));
            backends.with_endpoints = nodes.filter_map(|node| node.instance_id()).collect();
        }
        Ok(backends)
    }

    async fn slices_for(&self, service: &Service) -> Option<Store<EndpointSlice>> {
        let Endpoints { readers, state } = &self.endpoints;
        readers.send_modify(|readers| _ = readers.entry(service.key.clone()).or_default());
        let mut state = state.subscribe();
        let _ = tokio::time::timeout(LISTING_PATIENCE, state.wait_for(|it| !matches!(it, State::Unread))).await;
        let state = state.borrow().clone();
        match state {
            State::Listed(slices) => return Some(slices),
            State::Unread => {}
            State::Unreadable(error) => {
                if readers.send_if_modified(|readers| readers.insert(service.key.clone(), true) == Some(false)) {
                    let text = format!(
                        "the NLB cannot take every Node, and those with the Service's endpoints may be left out, since \
                         EndpointSlices cannot be read ({error}): let the controller list and watch \
                         endpointslices.discovery.k8s.io"
                    );
                    self.ctx.events.warning(service.subject(), "LoadBalancerWarning", text);
                }
            }
        }
        None
    }

    /// Runs for ever.
    pub(super) async fn follow_endpoints(&self) {
        let mut readers = self.endpoints.readers.subscribe();
        loop {
            let _ = readers.wait_for(|readers| !readers.is_empty()).await;
            let unread = async { drop(readers.wait_for(HashMap::is_empty).await) };
            tokio::select! {
                () = self.watch_slices() => {}
                () = unread => {}
            }
            self.endpoints.state.send_replace(State::Unread);
        }
    }

    async fn watch_slices(&self) {
        while let Err(error) = self.ctx.watcher.get::<IgnoredAny>(PROBE).await {
            self.endpoints.state.send_replace(State::Unreadable(error));
            tokio::time::sleep(PROBE_PAUSE).await;
        }
        let slices = Store::<EndpointSlice>::default();
        let publish = async {
            slices.filled().await;
            let (readers, queue) = (self.endpoints.readers.subscribe(), self.queue.clone());
            self.endpoints.state.send_replace(State::Listed(slices.clone()));
            slices.on_change(move |old, new| {
                let moved = old.map(|it| (&it.service, &it.nodes)) != new.map(|it| (&it.service, &it.nodes));
                for slice in old.into_iter().chain(new).filter(|it| moved && readers.borrow().contains_key(&it.service))
                {
                    queue.add(slice.service.clone());
                }
            });
        };
        tokio::join!(slices.clone().follow(self.ctx.watcher.clone()), publish);
    }
}
