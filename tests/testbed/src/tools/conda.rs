//! Packages of conda-forge, through whichever client the machine has.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use super::{on_path, run};

pub fn install(prefix: &Path, packages: &[&str]) -> Result<()> {
    let client = ["micromamba", "mamba", "conda"].into_iter().find_map(on_path);
    let mut command = Command::new(client.context("neither micromamba nor conda is on PATH")?);
    command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    command.arg(prefix).args(packages);
    run(command)
}
