//! The command line: flags, and the choice of a front end.

mod args;
mod changes;
mod console;
mod one_shot;
mod printer;
mod resume;
mod safety;
mod sessions;
mod worktree;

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
use args::{Args, Command, PolicyCommand, Upkeep};
use worktree::Worktree;

/// Two are enough: the work is waiting, and whatever blocks has threads of its own.
const WORKER_THREADS: usize = 2;

pub fn main() -> ExitCode {
    run(&Args::parse()).unwrap_or_else(|error| {
        // The reader has had enough, as `head` does.
        if error
            .downcast_ref::<io::Error>()
            .is_none_or(|error| error.kind() != io::ErrorKind::BrokenPipe)
        {
            tell(&format!("error: {error:#}"));
        }
        ExitCode::FAILURE
    })
}

fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let project =
        Project::around(&std::env::current_dir().context("cannot use the current folder")?)?;
    let config =
        Config::load(Home::find()?, Env::new(std::env::vars_os()), args.flags(), &project.root)?;
    logging::start(&config)?;
    let start = Start {
        store: Store::sessions(config.home.clone()),
        config: Arc::new(config),
        project,
        source: args.source.clone().unwrap_or("cli".to_owned()),
        open: Open::New,
        is_attended: args.query.is_none(),
    };
    match &args.command {
        None
        | Some(Command::Chat | Command::Sessions { command: Some(sessions::Command::Browse) }) => {
            chat(args, start)
        }
        Some(Command::Sessions { command }) => sessions::run(&start, command.as_ref(), args),
        Some(Command::Insights { days }) => sessions::insights(&start, *days, args.json),
        Some(Command::Import { from, yes }) => {
            sessions::import(&start, from.as_deref(), *yes, args.json)
        }
        Some(Command::Diff { turns, stat, choice }) => {
            changes::diff(&start, choice, *turns, *stat, args.json)
        }
        Some(Command::Rollback { words, choice, confirm }) => {
            changes::rollback(&start, choice, words, confirm, args.json)
        }
        Some(Command::Policy(PolicyCommand::Check { command })) => {
            safety::check(start, command, args.json)
        }
        Some(Command::Trust { yes, revoke }) => safety::trust(&start.config, *yes, *revoke),
        Some(Command::Redo { choice, confirm }) => changes::redo(&start, choice, confirm),
        Some(Command::Checkpoints { upkeep }) => {
            changes::upkeep(&start, upkeep.unwrap_or(Upkeep::Status), args.json)
        }
    }
}

fn chat(args: &Args, mut start: Start) -> anyhow::Result<ExitCode> {
    let has_screen = io::stdin().is_terminal() && io::stdout().is_terminal();
    let message = match &args.query {
        Some(query) => Some(one_shot::message(query)?),
        None if args.json => Args::reject("--json needs -q TEXT"),
        None if has_screen => None,
        None => {
            Args::reject("the workbench needs a terminal; without one, use `hermes chat -q TEXT`")
        }
    };
    let opening = resume::choose(args, &mut start)?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(WORKER_THREADS)
        .enable_all()
        .build()?;
    let config = start.config.clone();
    let worktree = args.worktree.then(|| Worktree::create(&config, &start.project)).transpose()?;
    worktree.iter().for_each(|worktree| start.project = worktree.project.clone());
    let code = match message {
        Some(message) => runtime.block_on(one_shot::run(start, message, args.style())),
        None => runtime.block_on(tui::run(start, opening)),
    };
    // The session has closed. What may still block, such as a walk for completions, can be left.
    runtime.shutdown_timeout(Duration::from_millis(100));
    worktree.and_then(|worktree| worktree.leave(&config)).inspect(|news| tell(news));
    code
}

fn tell(news: &str) {
    // After a hang-up there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{}", text::inert(news));
}
