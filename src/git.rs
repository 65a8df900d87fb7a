//! Our own calls of git, which run none of a repository's hooks or monitors.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

use crate::config::Config;

const SETTINGS: [&str; 4] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.splitIndex=false",
    "core.quotePath=false",
];

pub fn command(config: &Config, folder: &Path) -> Command {
    let mut git = Command::new("git");
    git.arg("--no-optional-locks").args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
    git.current_dir(folder).env_clear().envs(&config.terminal.env).stdin(Stdio::null());
    git
}

/// What it printed. Blocks.
pub fn run(git: &mut Command) -> anyhow::Result<Vec<u8>> {
    let output = git.output().context("cannot run git")?;
    ensure!(output.status.success(), "git: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}

/// The items of a listing that was made with `-z`.
pub fn items(listing: &[u8]) -> impl Iterator<Item = &[u8]> {
    listing.split(|&byte| byte == 0).filter(|item| !item.is_empty())
}
