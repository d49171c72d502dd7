//! Requests to the API server, each with a deadline.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use http::{Method, Request, header};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::config::KubeFlags;
use crate::rate::RateLimit;

const DEADLINE: Duration = Duration::from_secs(30);
/// Upstream's defaults, for when only one of the two flags is given.
const DEFAULT_QPS: f64 = 20.0;
const DEFAULT_BURST: u32 = 30;

const JSON: &str = "application/json";
/// Spares both sides a whole Node, image list and all, in the reply to each write.
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone)]
pub struct Kube {
    client: kube::Client,
    limit: Option<Arc<RateLimit>>,
}

pub enum Patch {
    /// Replaces lists whole, so give it a precondition in `metadata`.
    Merge(Value),
    /// Merges conditions by type, and finalizers by value.
    Strategic(Value),
}

#[derive(Debug, thiserror::Error)]
pub enum KubeError {
    #[error("{message}")]
    Refused { code: u16, message: String },
    /// A write may still have landed.
    #[error("no answer from the API server: {0}")]
    NoAnswer(String),
}

impl KubeError {
    pub fn is(&self, status: http::StatusCode) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status.as_u16())
    }

    pub fn is_not_found(&self) -> bool {
        self.is(http::StatusCode::NOT_FOUND)
    }

    /// The object changed since we read it.
    pub fn is_conflict(&self) -> bool {
        self.is(http::StatusCode::CONFLICT)
    }
}

impl From<kube::Error> for KubeError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused { code: status.code, message: status.message },
            other => Self::NoAnswer(crate::causes(&other)),
        }
    }
}

/// Where the API server is and who we are. `KUBECONFIG` and `~/.kube/config` play no part, as upstream.
pub async fn load_config(flags: &KubeFlags) -> anyhow::Result<kube::Config> {
    let master = flags.master.as_deref().map(parse_master).transpose()?;
    let mut config = match (&flags.kubeconfig, &master) {
        (Some(path), _) => {
            let load = async {
                kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &KubeConfigOptions::default()).await
            };
            load.await.with_context(|| format!("cannot use --kubeconfig={}", path.display()))?
        }
        (None, Some(url)) => kube::Config::new(url.clone()),
        (None, None) => kube::Config::incluster_env()
            .context("found no API server: run in a Pod that has a ServiceAccount token, or give --kubeconfig")?,
    };
    if let Some(url) = master {
        config.cluster_url = url;
    }
    Ok(config)
}

fn parse_master(text: &str) -> anyhow::Result<http::Uri> {
    let url = if text.contains("://") { text.parse() } else { format!("https://{text}").parse() };
    url.with_context(|| format!("--master={text:?} is no URL; give one such as https://10.0.0.1:6443"))
}

impl Kube {
    pub fn new(config: kube::Config) -> anyhow::Result<Self> {
        let client = kube::Client::try_from(config).context("cannot set up the Kubernetes client")?;
        Ok(Self { client, limit: None })
    }

    /// The same connections under a rate limit of its own, if the flags ask for one.
    pub fn limited(&self, flags: &KubeFlags) -> Self {
        let asked = flags.kube_api_qps.is_some() || flags.kube_api_burst.is_some();
        let (qps, burst) = (flags.kube_api_qps.unwrap_or(DEFAULT_QPS), flags.kube_api_burst.unwrap_or(DEFAULT_BURST));
        Self { client: self.client.clone(), limit: (asked && qps > 0.0).then(|| Arc::new(RateLimit::new(qps, burst))) }
    }

    pub(super) fn client(&self) -> kube::Client {
        self.client.clone()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, KubeError> {
        self.send(Method::GET, path, JSON, None).await
    }

    pub async fn create(&self, path: &str, object: &Value) -> Result<(), KubeError> {
        self.send::<Written>(Method::POST, path, METADATA_ONLY, Some((JSON, object))).await.map(drop)
    }

    /// Gives the object's new `resourceVersion`.
    pub async fn patch(&self, path: &str, patch: Patch) -> Result<String, KubeError> {
        let body = match &patch {
            Patch::Merge(body) => ("application/merge-patch+json", body),
            Patch::Strategic(body) => ("application/strategic-merge-patch+json", body),
        };
        let written: Written = self.send(Method::PATCH, path, METADATA_ONLY, Some(body)).await?;
        Ok(written.metadata.resource_version)
    }

    /// Never hits a successor of the same name.
    pub async fn delete(&self, path: &str, uid: &str) -> Result<(), KubeError> {
        let options = json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": uid}});
        self.send::<serde::de::IgnoredAny>(Method::DELETE, path, JSON, Some((JSON, &options))).await.map(drop)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        accept: &'static str,
        body: Option<(&'static str, &Value)>,
    ) -> Result<T, KubeError> {
        if let Some(limit) = &self.limit {
            limit.take().await;
        }
        let request = Request::builder().method(method).uri(path).header(header::ACCEPT, accept);
        let request = match body {
            Some((kind, body)) => request.header(header::CONTENT_TYPE, kind).body(body.to_string().into_bytes()),
            None => request.body(Vec::new()),
        };
        let request = request.map_err(kube::Error::HttpError)?;
        let answer = tokio::time::timeout(DEADLINE, Box::pin(self.client.request(request))).await;
        Ok(answer.map_err(|_| KubeError::NoAnswer(format!("timed out after {DEADLINE:?}")))??)
    }
}

#[derive(Deserialize)]
struct Written {
    metadata: WrittenMetadata,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WrittenMetadata {
    #[serde(default)]
    resource_version: String,
}
