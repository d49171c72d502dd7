//! An object is deleted and made again under its name, and the controller sees neither.

use http::Method;
use serde_json::json;
use testbed::{Controller, ServiceEdit};

use super::run::{EDITED, SCENES, for_each_provider, hold_watches};
use crate::trial::{Act, Kind, Provider, Stage};

/// `disturb` brings about the same as `sequel`, which follows the first scene in the calm run.
async fn ends_as_if_seen(provider: Provider, sequel: &[Act], disturb: impl AsyncFnOnce(&mut Stage, &Controller)) {
    let calm = Stage::calm_ending(provider, &[SCENES[0], sequel].concat()).await;
    let mut stage = Stage::new(provider).await;
    let controller = stage.launch().start().await;
    stage.play(SCENES[0]).await;
    stage.settle(&controller).await;
    disturb(&mut stage, &controller).await;
    stage.proxy.expire_watches();
    stage.ends_as(&controller, &calm).await;
}

#[tokio::test]
async fn nodes_are_replaced_unseen() {
    const SEQUEL: [Act; 5] = [Act::Join(3), Act::Leave(1), Act::Join(1), Act::Leave(2), Act::Join(2)];
    let disturb = async |stage: &mut Stage, _: &Controller| {
        let bed = stage.bed.clone();
        let doomed = bed.routes()["100.96.1.0/24"].clone();
        bed.kube.set_ready("node-1", false).await;
        // A later event of the same watch shows that this one has arrived.
        stage.play(&SEQUEL[..1]).await;
        bed.initialised("node-3").await;

        hold_watches(stage).await;
        stage.play(&SEQUEL[1..]).await;
        let mark = bed.mark();
        bed.aws.terminate_instance(&doomed);
        let deletion = async || bed.kube_writes_since(mark).into_iter().find(|it| it.verb == "delete");
        let deletion = bed.eventually("it tries to delete the Node that it knows", deletion).await;
        assert_eq!((&*deletion.name, deletion.code), ("node-1", 409));
        stage.assert_no_harm().await;
    };
    for_each_provider(async |provider| ends_as_if_seen(provider, &SEQUEL, disturb).await).await;
}

#[tokio::test]
async fn services_lose_their_finalizers_and_are_replaced_unseen() {
    const SEQUEL: [Act; 4] =
        [Act::Delete(0), Act::Delete(1), Act::Create(0, Kind::Classic, EDITED), Act::Create(1, Kind::Network, EDITED)];
    let disturb = async |stage: &mut Stage, controller: &Controller| {
        hold_watches(stage).await;
        let (mark, before) = (stage.proxy.requests().len(), stage.bed.aws.snapshot());
        for name in ["s0", "s1"] {
            stage.bed.kube.edit_service(name, ServiceEdit::new().metadata("finalizers", json!([]))).await;
        }
        stage.play(&SEQUEL).await;
        controller.passes(testbed::Pass::Lifecycle, 1).await;
        let requests = stage.proxy.requests();
        assert!(requests[mark..].iter().all(|it| it.method == Method::GET || !it.path.contains("/services/")));
        assert_eq!(stage.bed.aws.snapshot(), before, "the controller saw the deletions");
    };
    for_each_provider(async |provider| ends_as_if_seen(provider, &SEQUEL, disturb).await).await;
}
