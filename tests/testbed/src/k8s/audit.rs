//! What controllers asked of the API server, read from its audit log.

use std::fmt;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::path::Path;

use serde_json::{Value, json};

use super::client::text;

/// Records everyone but the test itself and the server's own loops.
pub(super) fn policy(admin: &str) -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "None", "users": [admin, "system:apiserver"]},
            {"level": "Metadata", "verbs": ["watch"], "omitStages": ["ResponseComplete"]},
            {"level": "Request"},
        ],
    })
}

/// One request, whether it was granted or refused.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub user: String,
    /// As RBAC has it: `get`, `list`, `watch`, `create`, `update`, `patch` or `delete`.
    pub verb: String,
    /// As RBAC has it, such as `nodes` or `nodes/status`; for anything else the path, such as `/healthz`.
    pub resource: String,
    pub name: String,
    /// The HTTP status of the answer.
    pub code: u16,
    /// The object, patch or options that were sent.
    pub body: Value,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }

    fn parse(line: &[u8]) -> Self {
        let mut entry: Value = serde_json::from_slice(line).expect("the audit log holds JSON");
        let body = entry["requestObject"].take();
        let object = &entry["objectRef"];
        Self {
            user: text(&entry["user"]["username"]).into(),
            verb: text(&entry["verb"]).into(),
            resource: match (object["resource"].as_str(), object["subresource"].as_str()) {
                (Some(resource), Some(part)) => format!("{resource}/{part}"),
                (Some(resource), None) => resource.into(),
                (None, _) => text(&entry["requestURI"]).into(),
            },
            name: text(&object["name"]).into(),
            code: entry["responseStatus"]["code"].as_u64().unwrap_or_default() as u16,
            body,
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {} by {}: {}", self.verb, self.resource, self.name, self.user, self.code)
    }
}

pub(super) struct AuditLog {
    file: BufReader<File>,
    line: Vec<u8>,
    requests: Vec<Request>,
}

impl AuditLog {
    pub fn from_now(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self { file: BufReader::new(file), line: Vec::new(), requests: Vec::new() })
    }

    pub fn requests(&mut self) -> Vec<Request> {
        // A line that is still being written stays in `self.line` for the next call.
        while self.file.read_until(b'\n', &mut self.line).is_ok() && self.line.ends_with(b"\n") {
            self.requests.push(Request::parse(&self.line));
            self.line.clear();
        }
        self.requests.clone()
    }
}
