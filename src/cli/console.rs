//! Lines for the subcommands: results on stdout, and all else on stderr.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::{bail, ensure};
use serde::Serialize;

use crate::text;

/// An error, unless a person says yes.
pub fn confirm() -> anyhow::Result<()> {
    ensure!(io::stdin().is_terminal(), "nothing was changed; --yes goes ahead");
    write!(io::stderr(), "Go ahead? [y/N] ")?;
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    if !["y", "yes"].contains(&&*answer.trim().to_lowercase()) {
        bail!("nothing was changed");
    }
    Ok(())
}

pub fn json(listing: &[impl Serialize]) -> anyhow::Result<ExitCode> {
    writeln!(io::stdout(), "{}", serde_json::to_string(listing)?)?;
    Ok(ExitCode::SUCCESS)
}

/// One line, even if a file's name has a line feed in it.
pub fn say(line: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", text::inert(line).replace('\n', "↵"))
}

pub fn remark(line: &str) -> io::Result<()> {
    writeln!(io::stderr(), "{}", text::inert(line).replace('\n', "↵"))
}
