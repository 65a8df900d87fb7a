//! Decides whether a tool call runs, asks first, or is refused.

mod asker;

use std::path::{Path, PathBuf};

use crate::config::{ApprovalMode, Config};
use crate::files;
use crate::project::Project;
pub use asker::Asker;

/// What a call would do, as its tool declares before it runs.
#[derive(Debug, PartialEq)]
pub enum Effect {
    /// It touches only the conversation, or processes that the model started.
    None,
    Reads(PathBuf),
    Writes(Vec<PathBuf>),
    Runs {
        command: String,
        folder: PathBuf,
    },
    /// Input for a running command, which can do whatever a command can.
    Types {
        text: String,
        command: String,
    },
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Allow,
    /// With the reason, as a clause: "it runs a shell command".
    Ask(String),
    Deny(String),
}

pub fn judge(effect: &Effect, config: &Config, project: &Project) -> Verdict {
    let concern = match effect {
        Effect::None | Effect::Reads(_) => None,
        Effect::Writes(paths) => paths.iter().find_map(|path| write_concern(path, config, project)),
        Effect::Runs { .. } | Effect::Types { .. } => {
            if let Some(key) = config.unhonoured.first() {
                return Verdict::Deny(format!(
                    "shell commands are off, because `{key}` is set and this program cannot \
                     honour it. Remove that setting to run commands on this machine"
                ));
            }
            Some("it runs a shell command".to_owned())
        }
    };
    match concern {
        Some(reason) if config.approvals == ApprovalMode::Manual => Verdict::Ask(reason),
        _ => Verdict::Allow,
    }
}

/// Judges both a link and its target: an edit changes the one, and a deletion the other.
fn write_concern(path: &Path, config: &Config, project: &Project) -> Option<String> {
    [files::resolve(path), files::resolve_folder(path)].into_iter().find_map(|place| {
        let place = match place {
            Ok(place) => place,
            Err(error) => return Some(format!("{}: {error}", path.display())),
        };
        let in_git = |inside: &Path| inside.iter().any(|name| name.eq_ignore_ascii_case(".git"));
        let concern = match place.strip_prefix(&project.root) {
            Err(_) => "is outside the project",
            Ok(_) if project.is_too_wide() => "is not in a project folder",
            Ok(inside) if in_git(inside) => "belongs to git",
            Ok(_) if place.starts_with(config.home.path()) => "is part of the agent's own set-up",
            Ok(_) => return None,
        };
        Some(format!("{} {concern}", project.name(&place)))
    })
}
