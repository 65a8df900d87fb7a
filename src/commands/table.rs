//! One record for each slash command.

use std::num::NonZeroUsize;

use super::{
    Command, Handler, HomeRequest, Request, SessionRequest, SettingRequest, SnapshotRequest,
};
use crate::protocol::{GoalOrder, Op, Timing};
use crate::review::Scope;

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
        name: "sessions",
        aliases: &[],
        help: "Browse and search the sessions",
        completions: &[],
        handler: Handler::WithArgument("a search", |query| {
            Some(SessionRequest::Browse(query.to_owned()).into())
        }),
    },
    Command {
        name: "resume",
        aliases: &[],
        help: "Resume a session, by its id or title",
        completions: &[],
        handler: Handler::WithArgument("an id or a title", |name| {
            Some(
                given(name)
                    .map_or(SessionRequest::Browse(String::new()), SessionRequest::Resume)
                    .into(),
            )
        }),
    },
    Command {
        name: "title",
        aliases: &[],
        help: "Name this session",
        completions: &[],
        handler: Handler::WithArgument("a title", |title| {
            Some(
                given(title)
                    .map_or(SessionRequest::ShowTitle.into(), |title| Op::Rename { title }.into()),
            )
        }),
    },
    Command {
        name: "branch",
        aliases: &["fork"],
        help: "Go on in a copy, from now or from an earlier message",
        completions: &[],
        handler: Handler::WithArgument("a title", |title| {
            Some(SessionRequest::Branch(given(title)).into())
        }),
    },
    Command {
        name: "history",
        aliases: &[],
        help: "List your messages, and go to one",
        completions: &[],
        handler: Handler::Plain(Request::Sessions(SessionRequest::History)),
    },
    Command {
        name: "save",
        aliases: &[],
        help: "Save the conversation as a file",
        completions: &[],
        handler: Handler::WithArgument("a file", |file| {
            Some(SessionRequest::Save(given(file)).into())
        }),
    },
    Command {
        name: "steer",
        aliases: &[],
        help: "Send a message that the agent reads at its next step",
        completions: &[],
        handler: Handler::WithArgument("a message", |text| {
            Some(Op::say(given(text)?, Timing::NextStep).into())
        }),
    },
    Command {
        name: "queue",
        aliases: &[],
        help: "Queue a message for the next turn, or edit the queue",
        completions: &[],
        handler: Handler::WithArgument("a message", |text| {
            Some(given(text).map_or(SessionRequest::Waiting.into(), |text| {
                Op::say(text, Timing::NextTurn).into()
            }))
        }),
    },
    Command {
        name: "busy",
        aliases: &[],
        help: "Choose what Enter does while the agent works",
        completions: &["steer", "queue", "interrupt", "status"],
        handler: Handler::WithArgument("steer, queue or interrupt", |mode| match mode {
            "" | "status" => Some(SessionRequest::Busy(None).into()),
            mode => Some(SessionRequest::Busy(Some(mode.parse().ok()?)).into()),
        }),
    },
    Command {
        name: "background",
        aliases: &["bg"],
        help: "Run a prompt in a session of its own",
        completions: &[],
        handler: Handler::WithArgument("a prompt", |prompt| {
            Some(SessionRequest::Background(given(prompt)?).into())
        }),
    },
    Command {
        name: "agents",
        aliases: &["tasks"],
        help: "See the open sessions, and switch",
        completions: &[],
        handler: Handler::Plain(Request::Sessions(SessionRequest::Agents)),
    },
    Command {
        name: "stop",
        aliases: &[],
        help: "End the background commands",
        completions: &[],
        handler: Handler::Plain(Request::Send(Op::StopJobs)),
    },
    Command {
        name: "goal",
        aliases: &[],
        help: "Keep working until a goal is met",
        completions: &["status", "pause", "resume", "clear"],
        handler: Handler::WithArgument("a goal", |words| {
            let order = match &*words.to_lowercase() {
                "" | "status" => return Some(SessionRequest::ShowGoal.into()),
                "pause" => GoalOrder::Pause,
                "resume" => GoalOrder::Resume,
                "clear" => GoalOrder::Clear,
                _ => GoalOrder::Set(words.to_owned()),
            };
            Some(Op::Goal { order }.into())
        }),
    },
    Command {
        name: "compress",
        aliases: &["compact"],
        help: "Summarise older turns to free the context",
        completions: &["undo"],
        handler: Handler::WithArgument("what to keep, or undo", |focus| {
            Some(match focus {
                "undo" => Op::Restore.into(),
                focus => Op::Compact { focus: focus.to_owned() }.into(),
            })
        }),
    },
    Command {
        name: "status",
        aliases: &[],
        help: "Show this session's id, model and state",
        completions: &[],
        handler: Handler::Plain(Request::Sessions(SessionRequest::Status)),
    },
    Command {
        name: "usage",
        aliases: &[],
        help: "Show what fills the context, and the cost",
        completions: &[],
        handler: Handler::Plain(Request::Sessions(SessionRequest::Usage)),
    },
    Command {
        name: "insights",
        aliases: &[],
        help: "Chart the use by day, model, project and tool",
        completions: &[],
        handler: Handler::WithArgument("a number of days", |days| {
            Some(
                SessionRequest::Insights(given(days).as_deref().unwrap_or("30").parse().ok()?)
                    .into(),
            )
        }),
    },
    Command {
        name: "import",
        aliases: &[],
        help: "Import Hermes Agent's sessions",
        completions: &[],
        handler: Handler::Plain(Request::Sessions(SessionRequest::Import)),
    },
    Command {
        name: "plan",
        aliases: &[],
        help: "Stay read-only until you accept a plan",
        completions: &[],
        handler: Handler::WithArgument("a task", |task| Some(Request::Plan(given(task)))),
    },
    Command {
        name: "permissions",
        aliases: &[],
        help: "List and remove what you have allowed",
        completions: &[],
        handler: Handler::Plain(Request::Send(Op::ListRules)),
    },
    Command {
        name: "yolo",
        aliases: &[],
        help: "Turn approvals and the sandbox off, or on again",
        completions: &[],
        handler: Handler::Plain(Request::Send(Op::ToggleApprovals)),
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
        name: "model",
        aliases: &["provider"],
        help: "Switch this session's model",
        completions: &[],
        handler: Handler::WithArgument("NAME or PROVIDER:NAME", |spec| {
            Some(
                given(spec).map_or(SettingRequest::ChooseModel.into(), |spec| {
                    Op::SwitchModel { spec }.into()
                }),
            )
        }),
    },
    Command {
        name: "reasoning",
        aliases: &[],
        help: "Set how hard the model thinks, or show its thoughts",
        completions: &[
            "none", "minimal", "low", "medium", "high", "xhigh", "max", "default", "show", "hide",
        ],
        handler: Handler::WithArgument("a level from none to max, default, show or hide", |word| {
            Some(match word {
                "" => SettingRequest::ShowReasoning(None).into(),
                "show" | "hide" => SettingRequest::ShowReasoning(Some(word == "show")).into(),
                "default" => Op::SetEffort { effort: None }.into(),
                level => Op::SetEffort { effort: Some(level.parse().ok()?) }.into(),
            })
        }),
    },
    Command {
        name: "fast",
        aliases: &[],
        help: "Ask for priority processing, or stop that",
        completions: &["on", "off"],
        handler: Handler::WithArgument("on or off", |word| match word {
            "" => Some(SettingRequest::Fast(None).into()),
            "on" | "fast" => Some(SettingRequest::Fast(Some(true)).into()),
            "off" | "normal" => Some(SettingRequest::Fast(Some(false)).into()),
            _ => None,
        }),
    },
    Command {
        name: "config",
        aliases: &[],
        help: "Show the settings, or change one",
        completions: &[],
        handler: Handler::WithArgument("KEY VALUE", |words| {
            Some(match first_word(words) {
                (query, "") => SettingRequest::Browse(query.to_owned()).into(),
                (key, value) => {
                    HomeRequest::Set { key: key.to_owned(), value: value.to_owned() }.into()
                }
            })
        }),
    },
    Command {
        name: "tools",
        aliases: &["toolsets"],
        help: "List the toolsets, and turn them on or off",
        completions: &["list", "enable", "disable"],
        handler: Handler::WithArgument(
            "enable or disable, and toolsets",
            |words| match first_word(words) {
                ("" | "list", "") => Some(SettingRequest::Toolsets.into()),
                (verb @ ("enable" | "disable"), names) => {
                    let names = given(names)?.split_whitespace().map(str::to_owned).collect();
                    Some(HomeRequest::Toolsets { names, is_on: verb == "enable" }.into())
                }
                _ => None,
            },
        ),
    },
    Command {
        name: "reload",
        aliases: &[],
        help: "Read the settings and .env again",
        completions: &[],
        handler: Handler::Plain(Request::Settings(SettingRequest::Home(HomeRequest::Reload))),
    },
    Command {
        name: "profile",
        aliases: &[],
        help: "Show the profile and its set-up",
        completions: &[],
        handler: Handler::Plain(Request::Settings(SettingRequest::Home(HomeRequest::Profile))),
    },
    Command {
        name: "snapshot",
        aliases: &["snap"],
        help: "Save or restore the settings, keys and memories",
        completions: &["list", "create", "restore", "prune"],
        handler: Handler::WithArgument("list, create LABEL, restore N or prune N", |words| {
            let request = match first_word(words) {
                ("" | "list", "") => SnapshotRequest::List,
                ("create", label) => SnapshotRequest::Create(label.to_owned()),
                ("restore", which) => SnapshotRequest::Restore(given(which)?),
                ("prune", kept) => SnapshotRequest::Prune(kept.parse().ok()?),
                _ => return None,
            };
            Some(HomeRequest::Snapshot(request).into())
        }),
    },
    Command {
        name: "debug",
        aliases: &[],
        help: "Write a report for a bug, with secrets masked",
        completions: &[],
        handler: Handler::Plain(Request::Settings(SettingRequest::Home(HomeRequest::Debug))),
    },
    Command {
        name: "setup",
        aliases: &[],
        help: "Choose a provider, a key and a model",
        completions: &[],
        handler: Handler::Plain(Request::Settings(SettingRequest::Setup)),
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

fn given(words: &str) -> Option<String> {
    (!words.is_empty()).then(|| words.to_owned())
}

fn first_word(words: &str) -> (&str, &str) {
    words.split_once(' ').map_or((words, ""), |(first, rest)| (first, rest.trim()))
}
