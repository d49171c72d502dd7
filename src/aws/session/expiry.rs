//! Credentials that AWS finds expired before our clock does.

use aws_smithy_runtime::client::orchestrator::InvalidateResolvedIdentity;
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::interceptors::Intercept;
use aws_smithy_runtime_api::client::interceptors::context::AfterDeserializationInterceptorContextRef;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::config_bag::ConfigBag;

const EXPIRED: [&str; 2] = ["<Code>RequestExpired</Code>", "<Code>ExpiredToken</Code>"];

/// Makes the next call fetch new credentials. The SDK does not know EC2's code for this, and its Classic ELB client
/// looks for none.
#[derive(Debug)]
pub struct RenewWhenExpired;

impl Intercept for RenewWhenExpired {
    fn name(&self) -> &'static str {
        "RenewWhenExpired"
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        bag: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        // Each action has an error type of its own, so the code is read from the answer.
        let response = context.response();
        let refusal = response.body().bytes().filter(|_| response.status().is_client_error());
        if refusal.map(String::from_utf8_lossy).is_some_and(|body| EXPIRED.iter().any(|code| body.contains(code))) {
            bag.interceptor_state().store_put(InvalidateResolvedIdentity);
        }
        Ok(())
    }
}
