//! The command line: flags, and the choice of a front end.

mod args;
mod one_shot;
mod printer;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use clap::Parser;

use crate::agent::{Open, Start};
use crate::config::{Config, Env, Home};
use crate::project::Project;
use crate::store::Store;
use crate::{logging, text, tui};
use args::Args;
use printer::Style;

/// Two are enough: the work is waiting, and whatever blocks has threads of its own.
const WORKER_THREADS: usize = 2;

pub fn main() -> ExitCode {
    let args = Args::parse();
    let has_screen = io::stdin().is_terminal() && io::stdout().is_terminal();
    if args.query.is_none() && args.style() == Style::Json {
        Args::reject("--json needs -q TEXT");
    }
    if args.query.is_none() && !has_screen {
        Args::reject("the workbench needs a terminal; without one, use `hermes chat -q TEXT`");
    }
    run(args).unwrap_or_else(|error| {
        // After a hang-up there is nobody left to tell.
        let _ = writeln!(io::stderr(), "error: {}", text::inert(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

fn run(args: Args) -> anyhow::Result<ExitCode> {
    let config = Config::load(Home::find()?, Env::new(std::env::vars_os()), args.flags())?;
    logging::start(&config)?;
    let folder = std::env::current_dir().context("cannot use the current folder")?;
    let start = Start {
        store: Store::new(config.home.clone()),
        config: Arc::new(config),
        project: Project::around(&folder)?,
        source: args.source.clone(),
        open: if args.resume_latest { Open::Latest } else { Open::New },
        is_attended: args.query.is_none(),
    };
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(WORKER_THREADS)
        .enable_all()
        .build()?;
    let code = match &args.query {
        Some(query) => runtime.block_on(one_shot::run(start, query, args.style())),
        None => runtime.block_on(tui::run(start)),
    };
    // The session has closed. What may still block, such as a walk for completions, can be left.
    runtime.shutdown_timeout(Duration::from_millis(100));
    code
}
