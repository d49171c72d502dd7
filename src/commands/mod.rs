//! `check`, `plan` and `cleanup`: one run each, for a person at a terminal.

mod plan;
mod setup;
mod terminal;

use std::process::ExitCode;
use std::sync::Arc;

use crate::config::{Command, Flags};

/// An error means status 1.
pub async fn run(command: Command, flags: Flags) -> anyhow::Result<ExitCode> {
    let (flags, output) = (Arc::new(flags), command.report().output);
    let outcome = match &command {
        Command::Check(_) => Err(anyhow::anyhow!("check is not in this version")),
        Command::Plan(report) => plan::run(flags, report).await,
        Command::Cleanup(_) => Err(anyhow::anyhow!("cleanup is not in this version")),
    };
    outcome.inspect_err(|error| {
        if output == crate::config::Output::Json {
            terminal::print_json(&serde_json::json!({"error": format!("{error:#}")}));
        }
    })
}
