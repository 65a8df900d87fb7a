//! The table of slash commands. Completion, the palette, help and the docs derive from it.

use std::num::NonZeroUsize;

use crate::config::{QuickCommand, ToolProgress};
use crate::review::Scope;

/// What a command asks of the front end that it was typed in.
#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    NewSession,
    /// A new session on an empty screen.
    Clear,
    /// With `None`, the next level.
    Verbose(Option<ToolProgress>),
    /// With `None`, the scope that the pane had last.
    Review(Option<Scope>),
    Timeline,
    /// To before the Nth latest turn that changed files, perhaps for one file alone.
    Rollback(usize, Option<String>),
    Undo(usize),
    Retry,
    Redo,
    Yolo,
    /// Turns planning on or off, or with a task turns it on and sends that.
    Plan(Option<String>),
    Permissions,
    Trust,
    SidePane,
    Setup,
    Help,
    Quit,
}

pub struct Command {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    pub help: &'static str,
    /// The words that can follow the name.
    pub completions: &'static [&'static str],
    handler: Handler,
}

enum Handler {
    Plain(Request),
    /// What can follow the name, in words, and the reading of it.
    WithArgument(&'static str, fn(&str) -> Option<Request>),
}

pub static COMMANDS: &[Command] = &[
    Command {
        name: "new",
        aliases: &["reset"],
        help: "Start a new session",
        completions: &[],
        handler: Handler::Plain(Request::NewSession),
    },
    Command {
        name: "clear",
        aliases: &[],
        help: "Clear the screen and start a new session",
        completions: &[],
        handler: Handler::Plain(Request::Clear),
    },
    Command {
        name: "review",
        aliases: &["diff"],
        help: "Review the changes",
        completions: &["session", "last", "git"],
        handler: Handler::WithArgument("session, last or git", |scope| {
            Some(Request::Review(match scope {
                "" => None,
                "session" => Some(Scope::Session),
                "last" => Some(Scope::LastTurn),
                "git" => Some(Scope::Uncommitted),
                _ => return None,
            }))
        }),
    },
    Command {
        name: "rollback",
        aliases: &[],
        help: "Go back to before a turn or a step",
        completions: &["diff"],
        handler: Handler::WithArgument("N, N FILE or diff N", |words| {
            Some(match words.split_once(' ').map(|(first, rest)| (first, rest.trim())) {
                _ if words.is_empty() => Request::Timeline,
                Some(("diff", turns)) => Request::Review(Some(Scope::Since(count(turns)?))),
                Some((turns, file)) => Request::Rollback(
                    count(turns)?,
                    Some(file.trim_start_matches('@').trim_matches('"').to_owned()),
                ),
                None => Request::Rollback(count(words)?, None),
            })
        }),
    },
    Command {
        name: "undo",
        aliases: &[],
        help: "Take back the last exchange and its changes",
        completions: &[],
        handler: Handler::WithArgument("a number of exchanges", |word| {
            Some(Request::Undo(if word.is_empty() { 1 } else { count(word)? }))
        }),
    },
    Command {
        name: "retry",
        aliases: &[],
        help: "Take back the last exchange, and send it again",
        completions: &[],
        handler: Handler::Plain(Request::Retry),
    },
    Command {
        name: "redo",
        aliases: &[],
        help: "Reverse the last rollback, undo or revert",
        completions: &[],
        handler: Handler::Plain(Request::Redo),
    },
    Command {
        name: "plan",
        aliases: &[],
        help: "Stay read-only until you accept a plan",
        completions: &[],
        handler: Handler::WithArgument("a task", |task| {
            Some(Request::Plan((!task.is_empty()).then(|| task.to_owned())))
        }),
    },
    Command {
        name: "permissions",
        aliases: &[],
        help: "List and remove what you have allowed",
        completions: &[],
        handler: Handler::Plain(Request::Permissions),
    },
    Command {
        name: "yolo",
        aliases: &[],
        help: "Turn approvals and the sandbox off, or on again",
        completions: &[],
        handler: Handler::Plain(Request::Yolo),
    },
    Command {
        name: "trust",
        aliases: &[],
        help: "See this project's settings, and trust them or not",
        completions: &[],
        handler: Handler::Plain(Request::Trust),
    },
    Command {
        name: "verbose",
        aliases: &[],
        help: "Show less or more of the tools' work",
        completions: &["off", "new", "all", "verbose"],
        handler: Handler::WithArgument("off, new, all or verbose", |level| match level {
            "" => Some(Request::Verbose(None)),
            level => Some(Request::Verbose(Some(level.parse().ok()?))),
        }),
    },
    Command {
        name: "activity",
        aliases: &[],
        help: "Show or hide the side pane: tools, plan, changes",
        completions: &[],
        handler: Handler::Plain(Request::SidePane),
    },
    Command {
        name: "setup",
        aliases: &[],
        help: "Choose a provider, a key and a model",
        completions: &[],
        handler: Handler::Plain(Request::Setup),
    },
    Command {
        name: "help",
        aliases: &[],
        help: "Show the commands and the keys",
        completions: &[],
        handler: Handler::Plain(Request::Help),
    },
    Command {
        name: "quit",
        aliases: &["exit", "q"],
        help: "Leave the workbench",
        completions: &[],
        handler: Handler::Plain(Request::Quit),
    },
];

fn count(word: &str) -> Option<usize> {
    word.parse().ok().map(NonZeroUsize::get)
}

impl Command {
    pub fn named(name: &str) -> Option<&'static Self> {
        COMMANDS.iter().find(|command| command.names().any(|own| own.eq_ignore_ascii_case(name)))
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }

    /// The error is for the user.
    pub fn run(&self, argument: &str) -> Result<Request, String> {
        match &self.handler {
            Handler::Plain(request) if argument.is_empty() => Ok(request.clone()),
            Handler::Plain(_) => Err(format!("/{} takes nothing after it.", self.name)),
            Handler::WithArgument(usage, handler) => {
                handler(argument).ok_or_else(|| format!("/{} takes {usage}.", self.name))
            }
        }
    }
}

/// What a line stands for, if it starts with one of the user's own commands. Ours come first.
pub fn expand(mut line: String, quick: &[QuickCommand]) -> String {
    // Each can be passed once, so aliases that name each other come to an end.
    for _ in quick {
        let Some(command) = line.strip_prefix('/') else { break };
        let (name, rest) =
            command.split_at(command.find(char::is_whitespace).unwrap_or(command.len()));
        match quick
            .iter()
            .find(|quick| quick.name.eq_ignore_ascii_case(name))
            .filter(|_| Command::named(name).is_none())
        {
            Some(quick) => line = format!("{}{rest}", quick.line),
            None => break,
        }
    }
    line
}

/// Runs a line if it is a command. One that starts with a path, such as `/etc/hosts`, is not.
pub fn run(line: &str) -> Option<Result<Request, String>> {
    let line = line.trim_end().strip_prefix('/')?;
    let (name, argument) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    if !name.chars().all(|c| c.is_alphanumeric() || c == '-' || c == '_') {
        return None;
    }
    let unknown = || {
        format!("There is no /{name}. /help lists the commands; a leading space sends it as text.")
    };
    Some(Command::named(name).ok_or_else(unknown).and_then(|command| command.run(argument.trim())))
}
