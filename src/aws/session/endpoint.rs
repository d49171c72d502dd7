//! The cloud config's endpoint overrides, which beat the SDK's own rules and variables.

use aws_smithy_runtime_api::client::endpoint::{
    EndpointFuture, EndpointResolverParams, ResolveEndpoint, SharedEndpointResolver,
};
use aws_smithy_types::endpoint::{Endpoint, EndpointAuthScheme};

use crate::config::EndpointOverride;

/// The overrides that apply, in their order. The others get a warning.
pub fn in_region<'a>(overrides: &'a [EndpointOverride], region: &str) -> Vec<&'a EndpointOverride> {
    let applies = |entry: &&EndpointOverride| match &entry.region {
        Some(other) if other != region => {
            tracing::warn!("The override of {:?} for {other} is ignored: our region is {region}", entry.service);
            false
        }
        _ => true,
    };
    overrides.iter().filter(applies).collect()
}

pub fn resolver(entry: &EndpointOverride) -> SharedEndpointResolver {
    let mut signing = EndpointAuthScheme::with_capacity("sigv4", 2);
    for (property, value) in [("signingRegion", &entry.signing_region), ("signingName", &entry.signing_name)] {
        if let Some(value) = value {
            signing = signing.put(property, value.clone());
        }
    }
    SharedEndpointResolver::new(Fixed(Endpoint::builder().url(entry.url.clone()).auth_scheme(signing).build()))
}

#[derive(Debug)]
struct Fixed(Endpoint);

impl ResolveEndpoint for Fixed {
    fn resolve_endpoint<'a>(&'a self, _: &'a EndpointResolverParams) -> EndpointFuture<'a> {
        EndpointFuture::ready(Ok(self.0.clone()))
    }
}
