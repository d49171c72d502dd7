//! The flags of leader election.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use super::Switch;
use super::value::{boolean, duration, path};

#[derive(Clone, Debug, Args)]
pub struct ElectionFlags {
    /// Act only while holding the Lease, so that several replicas may run
    #[arg(long, default_value = "true", value_parser = boolean)]
    pub leader_elect: Switch,

    /// How long a standby waits for a Lease that is not renewed before it takes over
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration)]
    pub leader_elect_lease_duration: Duration,

    /// How long the leader tries to renew the Lease before it exits
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    pub leader_elect_renew_deadline: Duration,

    /// The time between attempts to take or renew the Lease
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration)]
    pub leader_elect_retry_period: Duration,

    /// The name of the Lease
    #[arg(long, value_name = "NAME", default_value = "cloud-controller-manager")]
    pub leader_elect_resource_name: String,

    /// The namespace of the Lease
    #[arg(long, value_name = "NAMESPACE", default_value = "kube-system")]
    pub leader_elect_resource_namespace: String,

    /// The kind of lock. It must be leases
    #[arg(long, value_name = "KIND", default_value = "leases", hide_short_help = true)]
    leader_elect_resource_lock: String,

    /// Also hold the Lease by which kube-controller-manager hands over its cloud controllers
    #[arg(long, default_value = "false", value_parser = boolean)]
    pub enable_leader_migration: Switch,

    /// A LeaderMigrationConfiguration that names that Lease and its controllers
    #[arg(long, value_name = "FILE", value_parser = path)]
    pub leader_migration_config: Option<PathBuf>,
}

impl ElectionFlags {
    /// A name that the API server refuses would leave us standing by for ever.
    pub fn is_name(name: &str) -> bool {
        let is_label = |label: &str| {
            let allowed = label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
            allowed && !label.is_empty() && label.trim_matches('-') == label
        };
        name.len() <= 253 && name.split('.').all(is_label)
    }

    pub(super) fn check(&mut self, faults: &mut Vec<String>) {
        self.leader_migration_config.take_if(|path| path.as_os_str().is_empty());
        if !self.leader_elect {
            return;
        }
        let (lease, deadline, retry) =
            (self.leader_elect_lease_duration, self.leader_elect_renew_deadline, self.leader_elect_retry_period);
        if lease <= deadline {
            faults.push(format!(
                "--leader-elect-lease-duration ({lease:?}) must be longer than --leader-elect-renew-deadline ({deadline:?})"
            ));
        }
        if retry.is_zero() {
            faults.push("--leader-elect-retry-period must be longer than zero".into());
        } else if deadline * 5 <= retry * 6 {
            faults.push(format!(
                "--leader-elect-renew-deadline ({deadline:?}) must be more than 1.2 times --leader-elect-retry-period ({retry:?})"
            ));
        }
        if self.leader_elect_resource_lock != "leases" {
            faults.push(format!("--leader-elect-resource-lock: {:?} must be leases", self.leader_elect_resource_lock));
        }
        for (flag, name) in [
            ("--leader-elect-resource-name", &self.leader_elect_resource_name),
            ("--leader-elect-resource-namespace", &self.leader_elect_resource_namespace),
        ] {
            if !Self::is_name(name) {
                faults.push(format!("{flag}: {name:?} must be a name of lower-case letters, digits, dashes and dots"));
            }
        }
    }
}
