//! The flags. All are global, so they work before or after the subcommand.

use std::num::NonZeroUsize;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

use super::printer::Style;
use crate::config::Flags;
use crate::tools;

/// A terminal workbench around a coding agent. Without -q, it opens full-screen.
#[derive(Parser)]
#[command(name = "hermes", version, max_term_width = 100)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// Run one turn without the screen; piped input is appended
    #[arg(short, long, global = true, value_name = "TEXT", allow_hyphen_values = true)]
    pub query: Option<String>,

    /// With -q, print the final answer alone
    #[arg(short = 'Q', long, global = true)]
    quiet: bool,

    /// Print a listing as JSON; with -q, print every event as a line of JSON
    #[arg(long, global = true)]
    pub json: bool,

    /// Continue this project's latest session
    #[arg(short = 'c', long = "continue", global = true)]
    pub resume_latest: bool,

    /// Use this model
    #[arg(short, long, global = true)]
    model: Option<String>,

    /// Use this provider: openrouter or custom
    #[arg(long, global = true)]
    provider: Option<String>,

    /// Offer only these toolsets: terminal, file, todo, clarify
    #[arg(short, long, global = true, value_name = "LIST", value_delimiter = ',', value_parser = toolset)]
    toolsets: Option<Vec<String>>,

    /// Show the tools' arguments and whole output
    #[arg(short, long, global = true)]
    verbose: bool,

    /// Run the hooks in the configuration without asking for consent
    #[arg(long, global = true)]
    accept_hooks: bool,

    /// Ask nothing, and use no sandbox
    #[arg(long, global = true)]
    yolo: bool,

    /// Work in a fresh git worktree, on a branch of its own
    #[arg(short, long, global = true, conflicts_with = "resume_latest")]
    pub worktree: bool,

    /// Take checkpoints even if the configuration turns them off
    #[arg(long, global = true)]
    checkpoints: bool,

    /// Tag the session; -c continues only sessions with the same tag
    #[arg(long, global = true, value_name = "TAG", default_value = "cli")]
    pub source: String,
}

#[derive(Subcommand)]
pub enum Command {
    /// Talk to the agent (the default)
    Chat,
    /// Print the agent's changes as a patch
    Diff {
        /// Only the last N turns that changed files
        #[arg(value_name = "N")]
        turns: Option<NonZeroUsize>,
        /// List the files with their counts instead
        #[arg(long)]
        stat: bool,
        #[command(flatten)]
        choice: Choice,
    },
    /// List the turns that changed files, or put the files back to before one
    Rollback {
        /// The turn, from 1 for the latest, and perhaps one file or folder
        #[arg(value_name = "N [FILE]", num_args = 0..=2)]
        words: Vec<String>,
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Reverse the last rollback
    Redo {
        #[command(flatten)]
        choice: Choice,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Show or free the space that checkpoints take
    Checkpoints {
        #[command(subcommand)]
        upkeep: Option<Upkeep>,
    },
    /// Ask the policy about a command
    #[command(subcommand)]
    Policy(PolicyCommand),
    /// Show the settings in this project's .hermes/config.yaml that need your trust, and give it
    Trust {
        /// Go ahead without asking
        #[arg(short, long)]
        yes: bool,
        /// Take the trust back
        #[arg(long)]
        revoke: bool,
    },
}

#[derive(Subcommand)]
pub enum PolicyCommand {
    /// Print allow, ask or deny, with the reason. Nothing is run
    Check {
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct Choice {
    /// Use this session, and not this project's latest
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
}

#[derive(clap::Args)]
pub struct Confirm {
    /// Go ahead without asking
    #[arg(short, long)]
    pub yes: bool,
    /// Also where that loses later edits, or the change may be your own
    #[arg(long)]
    pub force: bool,
}

#[derive(Clone, Copy, Subcommand)]
pub enum Upkeep {
    /// Show the size of the store, and each project's part (the default)
    Status,
    /// Apply the limits now, and free what nothing needs
    Prune {
        /// Accepted for scripts; pruning asks nothing
        #[arg(short, long, hide = true)]
        yes: bool,
    },
}

impl Args {
    /// Exits as for any other mistake of usage.
    pub fn reject(message: &str) -> ! {
        Self::command().error(ErrorKind::MissingRequiredArgument, message).exit()
    }

    pub fn flags(&self) -> Flags {
        Flags {
            model: self.model.clone(),
            provider: self.provider.clone(),
            toolsets: self.toolsets.clone(),
            yolo: self.yolo,
            accept_hooks: self.accept_hooks,
            checkpoints: self.checkpoints,
            verbose: self.verbose,
        }
    }

    pub fn style(&self) -> Style {
        match (self.json, self.quiet) {
            (true, _) => Style::Json,
            (_, true) => Style::Quiet,
            _ => Style::Progress,
        }
    }
}

fn toolset(name: &str) -> Result<String, String> {
    let (name, known) = (name.trim().to_ascii_lowercase(), tools::toolset_names());
    if known.contains(&&*name) {
        Ok(name)
    } else {
        Err(format!("the toolsets are {}", known.join(", ")))
    }
}
