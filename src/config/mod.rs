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
    AccessFlags, ElectionFlags, Flags, HealthFlags, HealthTaints, HttpsFlags, KubeFlags, List, LogFormat, NodeFlags, RouteFlags, ServiceFlags,
    TaggingFlags,
};
