//! Classic load balancers.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Tags;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassicBalancer {
    pub name: String,
    pub dns_name: String,
    /// `internet-facing` or `internal`.
    pub scheme: String,
    pub vpc_id: String,
    pub subnets: BTreeSet<String>,
    pub security_groups: BTreeSet<String>,
    /// By front port.
    pub listeners: BTreeMap<u16, ClassicListener>,
    pub instances: BTreeSet<String>,
    pub health_check: ClassicHealthCheck,
    pub attributes: ClassicAttributes,
    /// By name.
    pub policies: BTreeMap<String, ClassicPolicy>,
    /// Policy names by instance port.
    pub backend_policies: BTreeMap<u16, BTreeSet<String>>,
    pub tags: Tags,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassicListener {
    /// In upper case, as is `instance_protocol`.
    pub protocol: String,
    pub instance_protocol: String,
    pub instance_port: u16,
    pub certificate: Option<String>,
    pub policies: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassicHealthCheck {
    /// Such as `TCP:30080` or `HTTP:10256/healthz`.
    pub target: String,
    pub interval: u32,
    pub timeout: u32,
    pub healthy_threshold: u32,
    pub unhealthy_threshold: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassicAttributes {
    pub cross_zone: bool,
    pub idle_timeout: u32,
    pub draining: bool,
    pub draining_timeout: u32,
    pub access_log: AccessLog,
    pub desync_mitigation_mode: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AccessLog {
    pub enabled: bool,
    pub bucket: Option<String>,
    pub prefix: Option<String>,
    /// In minutes.
    pub interval: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassicPolicy {
    /// Such as `ProxyProtocolPolicyType`.
    pub kind: String,
    pub attributes: BTreeMap<String, String>,
}

impl Default for ClassicAttributes {
    fn default() -> Self {
        Self {
            cross_zone: false,
            idle_timeout: 60,
            draining: false,
            draining_timeout: 300,
            access_log: AccessLog::default(),
            desync_mitigation_mode: "defensive".into(),
        }
    }
}
