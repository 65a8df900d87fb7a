//! The flags. All are global, so they work before or after the subcommand.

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
    _command: Option<Command>,

    /// Run one turn without the screen; piped input is appended
    #[arg(short, long, global = true, value_name = "TEXT", allow_hyphen_values = true)]
    pub query: Option<String>,

    /// With -q, print the final answer alone
    #[arg(short = 'Q', long, global = true)]
    quiet: bool,

    /// With -q, print every event as a line of JSON
    #[arg(long, global = true)]
    json: bool,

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

    /// Run commands and write files without asking
    #[arg(long, global = true)]
    yolo: bool,

    /// Tag the session; -c continues only sessions with the same tag
    #[arg(long, global = true, value_name = "TAG", default_value = "cli")]
    pub source: String,
}

#[derive(Subcommand)]
enum Command {
    /// Talk to the agent (the default)
    Chat,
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
