//! An administrator's client that speaks plain JSON, so that a test can make and read any object.

use std::time::Duration;

use http::Method;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use serde_json::Value;

/// A path is either whole (`/apis/apps/v1/daemonsets`) or relative to `/api/v1` (`nodes/a`). Methods that return no
/// `Result` panic when the server refuses.
#[derive(Clone)]
pub struct Kube(kube::Client);

impl Kube {
    pub(super) fn connect(url: &str, certificate: &[u8], token: Option<&str>) -> anyhow::Result<Self> {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let mut config = kube::Config::new(url.parse()?);
        config.root_cert = Some(vec![certificate.to_vec()]);
        match token {
            Some(token) => {
                config.headers.push((AUTHORIZATION, format!("Bearer {token}").parse()?));
                config.read_timeout = Some(Duration::from_secs(120));
            }
            // It carries another client's requests, which brings its own token, patience and retries.
            None => (config.read_timeout, config.default_retry) = (None, false),
        }
        Ok(Self(config.try_into()?))
    }

    /// The client underneath, for watches and typed access.
    pub fn client(&self) -> kube::Client {
        self.0.clone()
    }

    /// Any request. A `PATCH` is a JSON merge patch, and an answer that is not JSON comes back as a string.
    pub async fn try_send(&self, method: Method, path: &str, body: Option<&Value>) -> kube::Result<Value> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        self.try_send_as(content_type, method, path, body).await
    }

    /// The same with any content type, for the other kinds of patch.
    pub async fn try_send_as(
        &self,
        content_type: &str,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> kube::Result<Value> {
        let request = http::Request::builder()
            .method(method)
            .uri(if path.starts_with('/') { path.to_owned() } else { format!("/api/v1/{path}") })
            .header(CONTENT_TYPE, content_type)
            .body(body.map(Value::to_string).unwrap_or_default().into_bytes())
            .map_err(kube::Error::HttpError)?;
        let text = self.0.request_text(request).await?;
        Ok(serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    /// `None` stands for "not found".
    pub(super) async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Option<Value> {
        match self.try_send(method.clone(), path, body).await {
            Ok(value) => Some(value),
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            Err(kube::Error::Api(status)) => panic!("{method} {path}: {}", status.message),
            Err(error) => panic!("{method} {path}: {error}"),
        }
    }

    async fn send_to_existing(&self, method: Method, path: &str, body: Option<&Value>) -> Value {
        self.send(method.clone(), path, body).await.unwrap_or_else(|| panic!("{method} {path}: not found"))
    }

    pub async fn get(&self, path: &str) -> Option<Value> {
        self.send(Method::GET, path, None).await
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        items(&self.send_to_existing(Method::GET, path, None).await["items"]).to_vec()
    }

    pub async fn create(&self, collection: &str, object: Value) -> Value {
        self.send_to_existing(Method::POST, collection, Some(&object)).await
    }

    pub async fn replace(&self, path: &str, object: Value) -> Value {
        self.send_to_existing(Method::PUT, path, Some(&object)).await
    }

    /// Applies a JSON merge patch: lists are replaced, and `null` removes a key.
    pub async fn patch(&self, path: &str, patch: Value) -> Value {
        self.send_to_existing(Method::PATCH, path, Some(&patch)).await
    }

    /// Asks for deletion. An object with finalizers stays until they are removed.
    pub async fn delete(&self, path: &str) {
        self.send_to_existing(Method::DELETE, path, None).await;
    }
}

/// The items of a JSON list; none if it is absent.
pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a JSON string; empty if it is absent.
pub(super) fn text(string: &Value) -> &str {
    string.as_str().unwrap_or_default()
}

/// The entry of `status.conditions` with this type.
pub(super) fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == kind)
}
