//! Credentials: the standard chain, and on top of it the role of the cloud config.

use std::time::SystemTime;

use aws_config::SdkConfig;
use aws_config::ecs::EcsCredentialsProvider;
use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use aws_sdk_sts::config::IdentityCache;

use super::metadata::Metadata;
use crate::aws::AwsError;
use crate::aws::metering::CountFailedResponses;
use crate::config::AssumedRole;

/// The shortest that STS allows, and so within every role's limit.
const SESSION_SECONDS: i32 = 900;

/// Nothing is fetched until the first request needs it.
pub fn attach(sdk: SdkConfig, providers: ProviderConfig, metadata: &Metadata, role: Option<&AssumedRole>) -> SdkConfig {
    let providers = providers.with_use_fips(sdk.use_fips()).with_use_dual_stack(sdk.use_dual_stack());
    let chain = chain(&providers.with_region(sdk.region().cloned()), metadata);
    let sdk = sdk.into_builder().credentials_provider(SharedCredentialsProvider::new(chain)).build();
    let Some(role) = role else { return sdk };

    // The role's credentials are cached, so those that obtain them need not be.
    let sts = aws_sdk_sts::config::Builder::from(&sdk).identity_cache(IdentityCache::no_cache());
    let sts = sts.interceptor(CountFailedResponses).build();
    let provider = RoleProvider { sts: aws_sdk_sts::Client::from_conf(sts), role: role.clone() };
    sdk.into_builder().credentials_provider(SharedCredentialsProvider::new(provider)).build()
}

/// In the order of the SDK for Go, so that a pod keeps its identity. The SDK for Rust has the files before web identity.
fn chain(providers: &ProviderConfig, metadata: &Metadata) -> CredentialsProviderChain {
    let instance = ImdsCredentialsProvider::builder().configure(providers).imds_client(metadata.client());
    CredentialsProviderChain::first_try("Environment", EnvironmentVariableCredentialsProvider::new())
        .or_else("WebIdentityToken", WebIdentityTokenCredentialsProvider::builder().configure(providers).build())
        .or_else("Profile", ProfileFileCredentialsProvider::builder().configure(providers).build())
        .or_else("EcsContainer", EcsCredentialsProvider::builder().configure(providers).build())
        .or_else("Ec2InstanceMetadata", instance.build())
}

/// The SDK's own provider cannot add the headers that a trust policy's `aws:SourceAccount` and `aws:SourceArn` read.
#[derive(Debug)]
struct RoleProvider {
    sts: aws_sdk_sts::Client,
    role: AssumedRole,
}

impl RoleProvider {
    async fn assume(&self) -> Result<Credentials, AwsError> {
        const ACTION: &str = "AssumeRole";
        let AssumedRole { arn, account, source_arn } = self.role.clone();
        let request = self.sts.assume_role().role_arn(arn).duration_seconds(SESSION_SECONDS);
        let request = request.role_session_name(format!("{}-{:08x}", env!("CARGO_PKG_NAME"), fastrand::u32(..)));
        let request = request.customize().mutate_request(move |request| {
            request.headers_mut().insert("x-amz-source-account", account.clone());
            if let Some(source_arn) = &source_arn {
                request.headers_mut().insert("x-amz-source-arn", source_arn.clone());
            }
        });
        let answer = request.send().await.map_err(|error| AwsError::from_sdk(ACTION, &error))?;

        let credentials = answer.credentials.and_then(|given| {
            let expiry = SystemTime::try_from(given.expiration).ok()?;
            let token = Some(given.session_token);
            Some(Credentials::new(given.access_key_id, given.secret_access_key, token, Some(expiry), ACTION))
        });
        credentials.ok_or_else(|| AwsError::incomplete(ACTION, "the answer holds no usable credentials"))
    }
}

impl ProvideCredentials for RoleProvider {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let explain = |error| format!("cannot assume the role {}: {error}", self.role.arn);
            self.assume().await.map_err(|error| CredentialsError::provider_error(explain(error)))
        })
    }
}
