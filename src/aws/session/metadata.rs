//! The instance metadata service, which is asked only for what the cloud config leaves out.

use anyhow::{Context, anyhow, bail};
use aws_config::imds;
use aws_config::imds::client::error::ImdsError;
use aws_config::provider_config::ProviderConfig;

use crate::config::{EndpointOverride, Service};
use crate::machine::InstanceId;

const DISABLED: &str = "AWS_EC2_METADATA_DISABLED";

pub struct Metadata(imds::Client);

impl Metadata {
    pub fn new(providers: &ProviderConfig, overrides: &[EndpointOverride]) -> anyhow::Result<Self> {
        let mut builder = imds::Client::builder().configure(providers);
        if let Some(entry) = overrides.iter().find(|entry| entry.service == Service::Metadata) {
            builder = builder.endpoint(&entry.url).map_err(|error| anyhow!("bad URL {:?}: {error}", entry.url))?;
        }
        Ok(Self(builder.build()))
    }

    pub fn client(&self) -> imds::Client {
        self.0.clone()
    }

    pub async fn region(&self) -> anyhow::Result<String> {
        #[derive(serde::Deserialize)]
        struct IdentityDocument {
            region: String,
        }
        let text = self.get("/latest/dynamic/instance-identity/document", "the region").await?;
        let document: IdentityDocument = serde_json::from_str(&text)
            .context("the metadata service gave no region; set Region in the cloud config")?;
        Ok(document.region)
    }

    pub async fn instance_id(&self) -> anyhow::Result<InstanceId> {
        let text = self.get("/latest/meta-data/instance-id", "our own instance").await?;
        InstanceId::parse(text.trim())
            .with_context(|| format!("the metadata service gave {:?} as our instance's ID", format!("{text:.40}")))
    }

    async fn get(&self, path: &str, what: &str) -> anyhow::Result<String> {
        const AVOID: &str = "To do without it, set Region, VPC, SubnetID and KubernetesClusterID in the cloud config.";
        // The SDK's providers heed this variable, but its bare client does not.
        if std::env::var(DISABLED).is_ok_and(|value| value.eq_ignore_ascii_case("true")) {
            bail!("cannot learn {what}: {DISABLED} turns the instance metadata service off\n  {AVOID}");
        }
        self.0.get(path).await.map(String::from).map_err(|error| {
            let why = match &error {
                // Its own text is a dump of the whole response.
                ImdsError::ErrorResponse(error) => format!("HTTP {}", error.response().status()),
                _ => crate::causes(&error),
            };
            anyhow!(
                "cannot learn {what} from the instance metadata service: {why}\n  \
                 To reach it, a pod needs the host network, or a metadata hop limit of at least 2 on its instance.\n  \
                 {AVOID}"
            )
        })
    }
}
