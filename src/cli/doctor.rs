//! `hermes doctor`.

use std::process::ExitCode;

use super::console::{self, say};
use super::{Setting, runtime};
use crate::admin::doctor::{self, Check, Health};

pub fn run(setting: &Setting, is_fixing: bool, is_json: bool) -> anyhow::Result<ExitCode> {
    let (mut checks, mut printed) = (Vec::new(), Ok(()));
    let print = |Check { name, health, finding, remedy }: &Check| {
        let mark = match health {
            Health::Ok => "✓",
            Health::Fixed => "✓ fixed:",
            Health::Warning => "!",
            Health::Failed => "✗",
        };
        say(&format!("{mark} {name}: {finding}"))?;
        remedy.iter().try_for_each(|remedy| say(&format!("    {remedy}")))
    };
    runtime()?.block_on(doctor::examine(
        &setting.home,
        setting.load(),
        setting.project.clone(),
        is_fixing,
        |check| {
            if !is_json && printed.is_ok() {
                printed = print(&check);
            }
            checks.push(check);
        },
    ));
    printed?;
    is_json.then(|| console::json(&checks)).transpose()?;
    Ok(if checks.iter().any(|check| check.health == Health::Failed) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}
