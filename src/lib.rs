//! The AWS cloud provider for Kubernetes on EC2. The binary is the product; this library is its inside.

pub mod app;
pub mod aws;
pub mod cluster;
pub mod commands;
pub mod config;
pub mod controllers;
pub mod election;
pub mod health;
pub mod k8s;
pub mod lb;
pub mod logging;
pub mod machine;
pub mod metrics;
pub mod provider;
pub mod rate;
#[cfg(test)]
mod reference;
pub mod server;
pub mod spelling;

/// An error with its causes on one line, leaving out those that it already quotes.
pub(crate) fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
