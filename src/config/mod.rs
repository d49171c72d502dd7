//! What the operator tells us: flags and the cloud config, parsed once into checked types.

mod cloud;
mod controller;
mod flags;

pub use cloud::{
    AssumedRole, CloudConfig, ConfigError, EndpointOverride, Format, IdentityConfig, IpFamily, LoadBalancerConfig,
    Network, NodeConfig, RouteConfig, Service, json_schema,
};
pub use controller::Controller;
pub use flags::{
    AccessFlags, CleanupFlags, Command, ElectionFlags, Flags, HealthFlags, HealthTaints, HttpsFlags, KubeFlags, List,
    LogFormat, NodeFlags, Output, ReportFlags, RouteFlags, ServiceFlags, TaggingFlags,
};
