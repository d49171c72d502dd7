//! No credential or token reaches a log, whether calls succeed or fail.

use aws_sim::{Api, Fault};
use testbed::{NewService, REGION};

use crate::session::{ROLE, initialise_a_node, on_an_instance, without_keys};

/// Ours, then the simulator's, then the start of every JSON Web Token and of every signature.
const SECRETS: [&str; 8] = [
    "static-secret",
    "static-token",
    "web-token",
    "simulated-secret-key",
    "simulated-session-token",
    "metadata-token-",
    "eyJhbGci",
    "Signature=",
];

#[tokio::test]
async fn none_is_logged_at_the_highest_verbosity() {
    let bed = crate::bed().await;
    let launch = on_an_instance(&bed).flags(["--v=10", "--use-service-account-credentials"]);
    let keys = launch.clone().env("AWS_SECRET_ACCESS_KEY", SECRETS[0]).env("AWS_SESSION_TOKEN", SECRETS[1]);
    let web = without_keys(launch.clone()).env("AWS_ROLE_ARN", ROLE).env("AWS_ENDPOINT_URL_STS", bed.aws.url());
    let web = web.env("AWS_WEB_IDENTITY_TOKEN_FILE", bed.write_file("token", SECRETS[2]).display());
    let sts = format!("[ServiceOverride \"1\"]\nService=sts\nRegion={REGION}\nSigningRegion={REGION}\nURL=");
    let sources = [
        (None, keys.clone()),
        (Some("AssumeRole"), keys.config(format!("[Global]\nRoleARN={ROLE}")).flag("--logging-format=json")),
        (Some("/latest/meta-data/iam/security-credentials/node"), without_keys(launch)),
        (Some("AssumeRoleWithWebIdentity"), web.clone()),
        (Some("AssumeRoleWithWebIdentity"), web.config(format!("{sts}{}", bed.aws.url()))),
    ];
    for (n, (renewal, launch)) in sources.into_iter().enumerate() {
        let controller = launch.start().await;
        initialise_a_node(&bed).await;

        // The credentials are rejected, and so is the request for new ones.
        bed.aws.inject(Fault::error("ExpiredToken").when(|call| matches!(call.api, Api::Elb | Api::ElbV2)));
        let refusal = renewal.map(|action| bed.aws.inject(Fault::error("AccessDenied").on(action)));
        let name = format!("web-{n}");
        bed.kube.add_service(NewService::named(&name)).await;
        bed.event("Service", &name, "SyncLoadBalancerFailed").await;
        bed.eventually("a renewal is refused", async || refusal.as_ref().is_none_or(|it| it.hits() > 0)).await;
        controller.stop().await;
        bed.aws.clear_faults();
        bed.kube.edit_service(&name, testbed::ServiceEdit::new().metadata("finalizers", serde_json::json!([]))).await;
        bed.kube.delete_service(&name).await;

        let told = format!("{}{:?}", controller.log(), bed.kube.events("Service", &name).await);
        assert!(told.contains("AWS answered"), "the log is not at its most verbose:\n{told}");
        for secret in SECRETS.into_iter().chain([&*bed.controller_identity().token]) {
            assert!(!told.contains(secret), "{secret} is in:\n{told}");
        }
    }
}
