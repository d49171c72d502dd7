//! What every end-to-end test takes for granted.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use serde_json::json;
use testbed::{Bed, Mark, NewService, upstream_rules};

async fn failure(check: impl Future) -> String {
    let panic = AssertUnwindSafe(check).catch_unwind().await.err().expect("it should have failed");
    *panic.downcast().expect("a formatted message")
}

/// One test, because a second could take the control plane that this one means to get back.
#[tokio::test]
async fn a_bed_notices_writes_and_deaths_and_leaves_nothing_for_the_next() {
    let kubectl = testbed::tools::kubernetes().unwrap().kubectl.expect("kubectl in KUBEBUILDER_ASSETS");
    let furnish = async |bed: &Bed| {
        bed.add_nodes(1).await;
        let service = NewService::named("shop/web").ports(&["80:30080"]).metadata("finalizers", json!(["a.test/b"]));
        bed.kube.add_service(service).await;
        bed.kube.identity_with("someone", upstream_rules()).await;
    };
    let bed = Bed::new(&kubectl).await;
    let server = bed.api_server_url().to_owned();
    furnish(&bed).await;
    bed.assert_no_writes_since(Mark::default());

    let kubeconfig = format!("--kubeconfig={}", bed.kubeconfig(bed.controller_identity()).display());
    let as_controller =
        |arguments: &str| bed.controller().without_default_flags().flag(&kubeconfig).flags(arguments.split(' '));
    let (status, log) = as_controller("get service kubernetes").run_to_end().await;
    assert!(!status.success() && log.contains("forbidden"), "{log}");
    assert!(as_controller("label nodes --all a=b").run_to_end().await.0.success());
    bed.eventually("the write is on record", async || !bed.kube_writes_since(Mark::default()).is_empty()).await;
    assert!(failure(async { bed.assert_no_writes_since(Mark::default()) }).await.contains("patch nodes"));

    let message = failure(as_controller("--no-such-flag").start()).await;
    assert!(message.contains("the controller died") && message.contains("--no-such-flag"), "{message}");
    drop(bed);

    let bed = Bed::new(&kubectl).await;
    assert_eq!(bed.api_server_url(), server);
    assert_eq!((bed.kube.nodes().await, bed.kube_requests()), (vec![], vec![]));
    assert_eq!(bed.kube.get("namespaces/shop").await, None);
    // Every name and node port is free again.
    furnish(&bed).await;
}
