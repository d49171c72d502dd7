//! The real binary, against real etcd and kube-apiserver and the AWS simulator. The tests are one program so that they
//! share a pool of control planes.

mod addresses;
mod classic;
mod classic_annotations;
mod classic_faults;
mod cluster_tags;
mod fargate;
mod in_tree;
mod lifecycle;
mod nodes;
mod process;
mod restart;
mod routes;
mod session;
mod tagging;
mod topology;

use testbed::Bed;

const BINARY: &str = env!("CARGO_BIN_EXE_aws-cloud-controller-manager");

async fn bed() -> Bed {
    Bed::new(BINARY).await
}
