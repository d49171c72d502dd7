//! The plot that the tests share, and one disturbed run of it.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures::FutureExt;
use testbed::{Controller, Launch, Outcome, Pass, Passing};
use tokio::sync::OnceCell;

use crate::trial::{Act, Ending, Kind, Provider, Stage, Wish};

pub const PLAIN: Wish = Wish { second_port: false, private: true, cross_zone: false, moved_node_port: false };
pub const EDITED: Wish = Wish { second_port: true, private: true, cross_zone: true, moved_node_port: true };

/// Each has work for Nodes, routes, health and both kinds of load balancer.
pub const SCENES: [&[Act]; 3] = {
    use Act::*;
    [
        &[Join(0), Join(1), Join(2), Create(0, Kind::Classic, PLAIN), Create(1, Kind::Network, PLAIN)],
        &[Join(3), Impair(1, true), Die(0), Edit(0, EDITED), Edit(1, EDITED)],
        &[Stop(2), Leave(3), Impair(1, false), Delete(0), Delete(1)],
    ]
};

/// Well beyond the longest of the controller's timers that no flag shortens.
const LONG_PATIENCE: Duration = Duration::from_secs(150);

/// Runs both at once, as they spend most of their time waiting.
pub async fn for_each_provider(test: impl AsyncFn(Provider)) {
    let passes = async |provider| AssertUnwindSafe(Box::pin(test(provider))).catch_unwind().await.is_ok();
    let (v1, v2) = tokio::join!(passes(Provider::V1), passes(Provider::V2));
    assert!(v1 && v2, "passed under aws: {v1}; under aws/v2: {v2}");
}

/// How each scene ends when nothing disturbs it.
async fn calm_endings(provider: Provider) -> &'static [Ending] {
    static ENDINGS: [OnceCell<Vec<Ending>>; 2] = [const { OnceCell::const_new() }; 2];
    let play = async || {
        let (mut stage, mut endings) = (Stage::new(provider).await, Vec::new());
        let controller = stage.launch().start().await;
        for scene in SCENES {
            stage.play(scene).await;
            endings.push(stage.settle(&controller).await);
        }
        endings
    };
    ENDINGS[provider as usize].get_or_init(play).await
}

pub struct Run {
    pub stage: Stage,
    pub controller: Controller,
    calm: &'static [Ending],
    played: usize,
}

impl Run {
    pub async fn start(provider: Provider) -> Self {
        Self::start_with(provider, async |stage| stage.launch()).await
    }

    pub async fn start_with(provider: Provider, launch: impl AsyncFnOnce(&Stage) -> Launch) -> Self {
        let calm = calm_endings(provider).await;
        let stage = Stage::new(provider).await;
        let controller = launch(&stage).await.start().await;
        Self { stage, controller, calm, played: 0 }
    }

    pub fn goes_on(&self) -> bool {
        self.played < SCENES.len()
    }

    /// Plays the next scene, and does not wait for the controller.
    pub async fn play(&mut self) {
        self.stage.play(SCENES[self.played]).await;
        self.played += 1;
    }

    pub async fn ends_as_calm(&mut self) {
        let calm = &self.calm[self.played - 1];
        if self.goes_on() {
            let is_alike = async || self.stage.settle(&self.controller).await.equals(calm);
            self.stage.bed.eventually(&format!("scene {} ends as in the calm run", self.played), is_alike).await;
        } else {
            self.stage.ends_as(&self.controller, calm).await;
        }
    }

    pub async fn until<O: Outcome>(&self, description: &str, check: impl Fn() -> O) {
        self.stage.bed.eventually(&format!("in scene {} {description}", self.played), async || check()).await;
    }

    /// For what takes longer than a test's usual patience.
    pub async fn until_at_length(&self, description: &str, check: impl AsyncFn() -> bool) {
        let started = Instant::now();
        while !check().await {
            assert!(started.elapsed() < LONG_PATIENCE, "waiting until {description}\n{}", self.stage.bed.report());
            self.controller.passes(Pass::Lifecycle, 10).await;
        }
    }

    /// A test of whether the controller has logged `text` once more.
    pub fn logs_anew(&self, text: &str) -> impl Fn(&Self) -> bool + use<> {
        let (before, text) = (self.controller.log().len(), text.to_owned());
        move |run| run.controller.log()[before..].contains(&text)
    }
}

/// The lists and watches of `resource` so far.
pub fn reads_of(stage: &Stage, resource: &str) -> Vec<Passing> {
    let start = format!("/api/v1/{resource}?");
    stage.proxy.requests().into_iter().filter(|request| request.path.starts_with(&start)).collect()
}

/// Holds the watches once they are open. One that opened later would follow a listing that shows everything.
pub async fn hold_watches(stage: &Stage) {
    let is_watched = |resource| reads_of(stage, resource).last().is_some_and(Passing::is_watch);
    stage.bed.eventually("the watches are open", async || is_watched("nodes") && is_watched("services")).await;
    stage.proxy.hold_watches();
}
