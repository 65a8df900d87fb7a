//! `AGENTS.md` and its kin: the home's, the project's from its root down, and subfolders' on demand.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};

use crate::config::Config;
use crate::files;
use crate::project::Project;
use crate::protocol::{Entry, Events, Level, Note, Topic};

/// In each folder, the first of these that says anything is used. Cursor's rules come last.
const NAMES: [&str; 4] = ["AGENTS.md", "HERMES.md", ".hermes.md", "CLAUDE.md"];

pub struct Instructions {
    project: Project,
    visited: HashSet<PathBuf>,
}

impl Instructions {
    pub fn new(project: &Project, history: &[Arc<Entry>]) -> Self {
        let noted = history.iter().filter_map(|entry| match &**entry {
            Entry::Note(Note { topic: Topic::Instructions { path }, .. }) => {
                Some(project.root.join(path))
            }
            _ => None,
        });
        let visited = project.folder.ancestors().map(Path::to_owned).chain(noted).collect();
        Self { project: project.clone(), visited }
    }

    /// The part of the system prompt that the user wrote.
    pub fn at_start(&self, config: &Config, events: &Events) -> String {
        let own = named(&entries(config.home.path()), "AGENTS.md").into_iter().collect();
        let own = self.read(own, None, config, events);
        let folders = self.down_to(&self.project.folder);
        let sections =
            own.into_iter().chain(folders.filter_map(|folder| self.of(folder, config, events)));
        sections.map(|section| format!("\n{section}\n")).collect()
    }

    /// The instructions of the folders that tools have now reached for the first time.
    pub fn discover(&mut self, paths: &[PathBuf], config: &Config, events: &Events) -> Vec<Note> {
        let mut notes = Vec::new();
        for path in paths.iter().filter_map(|path| files::resolve(path).ok()) {
            for folder in self.down_to(&path).filter(|folder| folder.is_dir()).collect::<Vec<_>>() {
                if self.visited.insert(folder.to_owned())
                    && let Some(text) = self.of(folder, config, events)
                {
                    let topic = Topic::Instructions { path: self.project.name(folder) };
                    notes.push(Note { topic, text });
                }
            }
        }
        notes
    }

    fn down_to<'a>(&self, path: &'a Path) -> impl Iterator<Item = &'a Path> + use<'a> {
        let inside = path.ancestors().take_while(|folder| folder.starts_with(&self.project.root));
        inside.collect::<Vec<_>>().into_iter().rev()
    }

    fn of(&self, folder: &Path, config: &Config, events: &Events) -> Option<String> {
        let present = entries(folder);
        let mut cursor_rules = entries(&folder.join(".cursor/rules"));
        cursor_rules
            .retain(|path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("mdc")));
        cursor_rules.splice(..0, named(&present, ".cursorrules"));
        let choices = NAMES.iter().map(|name| named(&present, name).into_iter().collect());
        let mut choices = choices.chain([cursor_rules]);
        choices.find_map(|paths| self.read(paths, Some(&self.project.root), config, events))
    }

    /// The files as sections of a prompt. One that cannot be read is named, and the rest still load.
    fn read(
        &self,
        paths: Vec<PathBuf>,
        within: Option<&Path>,
        config: &Config,
        events: &Events,
    ) -> Option<String> {
        if config.flags.host.as_ref().is_some_and(|host| host.skips_context_files) {
            return None;
        }
        let section = |path: &PathBuf| {
            let name = self.project.name(path);
            let text = load(path, within).with_context(|| format!("{name} was not loaded"));
            let text = text
                .inspect_err(|error| events.notice(Level::Warning, format!("{error:#}")))
                .ok()?;
            let text = config.secrets.mask(text.trim());
            let limit = config.context_file_max_chars;
            let text = abridge(&text, limit).map_or(text.into(), |short| {
                let warning =
                    format!("{name} was cut to {limit} characters (context_file_max_chars).");
                events.notice(Level::Warning, warning);
                short
            });
            (!text.is_empty())
                .then(|| format!("<instructions from={name:?}>\n{text}\n</instructions>"))
        };
        let sections: Vec<_> = paths.iter().filter_map(section).collect();
        (!sections.is_empty()).then(|| sections.join("\n"))
    }
}

fn load(path: &Path, within: Option<&Path>) -> anyhow::Result<String> {
    // A cloned repository could otherwise link to a private file, and have it sent unasked.
    let target = files::resolve(path)?;
    ensure!(within.is_none_or(|root| target.starts_with(root)), "it links to outside the project");
    Ok(files::read_text(&target)?.unwrap_or_default())
}

/// A folder's entries in order. One that cannot be listed has no instructions for us.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        folder.read_dir().into_iter().flatten().flatten().map(|e| e.path()).collect();
    paths.sort();
    paths
}

fn named(paths: &[PathBuf], name: &str) -> Option<PathBuf> {
    let is_named =
        |path: &&PathBuf| path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name));
    paths.iter().find(is_named).cloned()
}

/// The start and the end of a text that is over the limit.
fn abridge(text: &str, limit: usize) -> Option<String> {
    let length = Some(text.chars().count()).filter(|&length| length > limit)?;
    let head: String = text.chars().take(limit / 4 * 3).collect();
    let tail: String = text.chars().skip(length - limit / 4).collect();
    Some(format!("{head}\n[… the middle is left out; read the file for it]\n{tail}"))
}
