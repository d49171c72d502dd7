//! Events, reduced to what a user reads.

use serde_json::Value;

use super::Kube;
use super::client::text;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// `Normal` or `Warning`.
    pub kind: String,
    pub reason: String,
    pub message: String,
    /// The component that reported it.
    pub source: String,
    pub namespace: String,
    pub count: u64,
}

impl Event {
    pub fn is_warning(&self) -> bool {
        self.kind == "Warning"
    }
}

impl Kube {
    /// The events of the object with this kind (`Node`, `Service`, `Lease`) and name, the latest change last.
    pub async fn events(&self, kind: &str, name: &str) -> Vec<Event> {
        let mut events =
            self.list(&format!("events?fieldSelector=involvedObject.kind={kind},involvedObject.name={name}")).await;
        // The API server's periodic repair of its allocations warns of a Service that it meets half made.
        events.retain(|event| !["ClusterIPNotAllocated", "PortNotAllocated"].contains(&text(&event["reason"])));
        events.sort_by_key(|event| text(&event["metadata"]["resourceVersion"]).parse::<u64>().ok());
        let reduce = |event: &Value| Event {
            kind: text(&event["type"]).into(),
            reason: text(&event["reason"]).into(),
            message: text(&event["message"]).into(),
            source: text(&event["source"]["component"]).into(),
            namespace: text(&event["metadata"]["namespace"]).into(),
            count: event["count"].as_u64().unwrap_or(1),
        };
        events.iter().map(reduce).collect()
    }
}
