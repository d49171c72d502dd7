//! What EC2 knows of an instance's health. Values are text, so that a test can give ones that AWS has yet to invent.
//! Times are in seconds since the Unix epoch.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub system: Check,
    pub instance: Check,
    pub ebs: Check,
    pub events: Vec<ScheduledEvent>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Check {
    #[default]
    Ok,
    ImpairedSince(i64),
    /// Such as `initializing`.
    Other(String),
    Absent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduledEvent {
    pub id: String,
    /// Such as `instance-retirement`.
    pub code: String,
    /// Starts with `[Completed]` or `[Canceled]` once the event is over.
    pub description: String,
    pub not_before: Option<i64>,
    pub not_after: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpotRequest {
    /// The status code, such as `fulfilled` or `marked-for-stop`.
    pub code: String,
    pub updated: i64,
    /// `terminate`, `stop` or `hibernate`.
    pub behaviour: String,
}

impl SpotRequest {
    pub fn new(code: &str, updated: i64) -> Self {
        Self { code: code.into(), updated, behaviour: "terminate".into() }
    }
}
