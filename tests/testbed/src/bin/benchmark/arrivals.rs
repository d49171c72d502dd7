//! When each object reached its goal, learnt from a watch, since polling lists would load the API server.

use std::collections::HashMap;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use futures::StreamExt;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::AbortHandle;

pub struct Arrivals {
    times: watch::Receiver<HashMap<String, Instant>>,
    follower: AbortHandle,
}

impl Arrivals {
    /// An object has arrived once it matches the label selector and passes `test`.
    pub fn follow<K>(api: Api<K>, selector: &str, test: fn(&K) -> bool) -> Self
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let (sender, times) = watch::channel(HashMap::new());
        let objects = watcher(api, watcher::Config::default().labels(selector)).default_backoff().applied_objects();
        let follow = objects.for_each(move |object| {
            if let Some(object) = object.ok().filter(test) {
                sender.send_modify(|times| _ = times.entry(object.name_any()).or_insert_with(Instant::now));
            }
            std::future::ready(())
        });
        Self { times, follower: tokio::spawn(follow).abort_handle() }
    }

    pub fn count(&self) -> usize {
        self.times.borrow().len()
    }

    /// How long after `start` the latest arrived.
    pub fn latest_since(&self, start: Instant) -> Duration {
        self.times.borrow().values().max().map_or(Duration::ZERO, |latest| *latest - start)
    }
}

impl Drop for Arrivals {
    fn drop(&mut self) {
        self.follower.abort();
    }
}
