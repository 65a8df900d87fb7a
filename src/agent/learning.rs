//! What a session is told of memories, skills and its voice, and what the user does about them.

use anyhow::Context as _;
use tokio::task::block_in_place;

use super::Agent;
use crate::config::edit;
use crate::learning::lessons::Journal;
use crate::learning::memory::{self, Action, Notebook, Operation};
use crate::learning::skills::{Shelf, Skill};
use crate::protocol::{
    Attachment, Entry, Event, Learned, LearningOrder, Level, Note, Sign, ToolSpec, Topic,
};
use crate::session::Window;
use crate::{files, text};

const SKILLS: &str =
    "Skills are procedures. When one fits the task, load it with skill_view first:";
const MEMORIES: &str = "What you saved in earlier sessions. It may be out of date, and the user's words stand above it:";
const NO_PERSONALITY: [&str; 3] = ["none", "default", "neutral"];

impl Agent {
    /// The part of the system prompt that comes from earlier sessions and from the user's files. Blocks.
    pub(super) fn upbringing(&self, tools: &[ToolSpec]) -> String {
        let (config, mut prompt) = (&self.workspace.config, String::new());
        let or_warn = |text: anyhow::Result<String>| {
            text.inspect_err(|error| {
                self.events.notice(Level::Warning, format!("Not loaded: {error:#}."))
            })
            .unwrap_or_default()
        };
        let soul = or_warn(
            files::read_text(&config.home.path().join("SOUL.md"))
                .map(Option::unwrap_or_default)
                .context("SOUL.md"),
        );
        let personality =
            config.persona.chosen.as_ref().and_then(|name| config.persona.all.get(name));
        for voice in [soul.trim()]
            .into_iter()
            .chain(personality.map(String::as_str))
            .filter(|voice| !voice.is_empty())
        {
            prompt += &format!(
                "\n<voice>\n{}\n</voice>\n",
                config.secrets.mask(&text::abridge(voice, config.context_file_max_chars))
            );
        }
        let memories = or_warn(memory::snapshot(config, &self.workspace.project));
        prompt.extend((!memories.is_empty()).then(|| format!("\n{MEMORIES}{memories}")));
        if tools.iter().any(|tool| tool.name == "skill_view") {
            let index = self.checked_shelf().index(config);
            prompt.extend((!index.is_empty()).then(|| format!("\n{SKILLS}\n{index}")));
        }
        prompt
    }

    /// The one that a message calls on as `/NAME` or `/skill NAME`, and those of `-s` that the model no longer has. Blocks.
    pub(super) fn skills_for(&self, message: &str) -> anyhow::Result<Vec<Attachment>> {
        let (config, label) = (&self.workspace.config, |name: &str| format!("skill {name}"));
        let mut words = message.strip_prefix('/').into_iter().flat_map(str::split_whitespace);
        let (called, is_certain) = match words.next() {
            Some("skill") => (words.next(), true),
            word => (word.filter(|word| !word.contains('/')), false),
        };
        if called.is_none() && config.flags.skills.is_empty() {
            return Ok(Vec::new());
        }
        let (shelf, visible) =
            (self.workspace.shelf(), Window::of(self.session.entries()).visible());
        let called = called
            .map(|name| shelf.get(name))
            .filter(|skill| is_certain || skill.is_ok())
            .transpose()?;
        let is_loaded = |name: &str| {
            visible.iter().any(|entry| matches!(&**entry, Entry::Prompt(prompt) if prompt.attachments.iter().any(|it| it.label == label(name))))
        };
        let mut skills = config
            .flags
            .skills
            .iter()
            .map(|name| shelf.get(name))
            .collect::<anyhow::Result<Vec<_>>>()?;
        skills.retain(|skill| {
            !is_loaded(skill.name()) && called.is_none_or(|called| called.name() != skill.name())
        });
        let attach = |skill: &Skill| {
            let text = format!(
                "The user has called on this skill. Follow it.\n\n{}",
                skill.load(config, self.session.id())?
            );
            Ok(Attachment {
                label: label(skill.name()),
                summary: text::clip(&config.secrets.mask(&skill.header.description), 80)
                    .into_owned(),
                text,
                stamp: None,
            })
        };
        skills.into_iter().chain(called).map(attach).collect()
    }

    pub(super) async fn obey(&mut self, order: LearningOrder) -> anyhow::Result<()> {
        let config = self.workspace.config.clone();
        let note = match order {
            LearningOrder::Undo { id } => by_the_user(block_in_place(|| self.journal().undo(id))?),
            LearningOrder::EditMemory { handle, text } => {
                by_the_user(block_in_place(|| self.edit_memory(&handle, text))?)
            }
            LearningOrder::ReloadSkills => Note {
                topic: Topic::Skills,
                text: format!(
                    "The skills are now:\n{}",
                    block_in_place(|| self.checked_shelf().index(&config))
                ),
            },
            LearningOrder::Personality { name } => {
                let name = Some(name.to_lowercase()).filter(|name| {
                    config.persona.all.contains_key(name) || !NO_PERSONALITY.contains(&&**name)
                });
                let note = self.personality_note(name.clone())?;
                block_in_place(|| {
                    edit::set(
                        &config.home,
                        &config.env,
                        "display.personality",
                        &name.unwrap_or_default(),
                        false,
                    )
                })?;
                note
            }
        };
        self.record(Entry::Note(note)).await.map(drop)
    }

    /// A change of personality is a note, so that the prefix stays. One that a compaction has taken is made again.
    pub(super) async fn recall_personality(&mut self) -> anyhow::Result<()> {
        let chosen = |entry: &std::sync::Arc<Entry>| match &**entry {
            Entry::Note(note @ Note { topic: Topic::Personality { .. }, .. }) => Some(note.clone()),
            _ => None,
        };
        let entries = self.session.entries();
        match entries.iter().rev().find_map(chosen) {
            Some(note) if Window::of(entries).visible().iter().find_map(chosen).is_none() => {
                self.record(Entry::Note(note)).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn show_unseen_lessons(&self) {
        if self.workspace.has_onlooker() {
            match block_in_place(|| self.journal().take_unseen()) {
                Ok(unseen) => unseen
                    .into_iter()
                    .for_each(|learned| self.events.send(Event::Learned { learned })),
                Err(error) => self.events.notice(
                    Level::Warning,
                    format!("What was last learned cannot be shown: {error:#}."),
                ),
            }
        }
    }

    fn personality_note(&self, name: Option<String>) -> anyhow::Result<Note> {
        let all = &self.workspace.config.persona.all;
        let unknown = |name| {
            format!(
                "there is no personality {name}; there are {}, and none",
                Vec::from_iter(all.keys().cloned()).join(", ")
            )
        };
        let text = match &name {
            Some(name) => format!(
                "From now on, in place of any earlier personality:\n{}",
                all.get(name).with_context(|| unknown(name))?
            ),
            None => "The user has turned your personality off.".to_owned(),
        };
        Ok(Note { topic: Topic::Personality { name }, text })
    }

    fn edit_memory(&self, handle: &str, text: String) -> anyhow::Result<Learned> {
        let config = &self.workspace.config;
        for notebook in Notebook::all(config, &self.workspace.project) {
            if let Some(entry) = notebook
                .entries()?
                .into_iter()
                .find(|entry| memory::handle(notebook.target, entry) == handle)
            {
                let action = if text.is_empty() { Action::Remove } else { Action::Replace };
                let edit = notebook.write(&[Operation {
                    action,
                    content: Some(text),
                    old_text: Some(entry),
                }])?;
                return self
                    .journal()
                    .record(notebook.title(), vec![edit.context("it says that already")?]);
            }
        }
        anyhow::bail!("there is no entry {handle}; /memory lists them")
    }

    fn journal(&self) -> Journal<'_> {
        Journal::of(&self.workspace.config, &self.workspace.project)
    }

    fn checked_shelf(&self) -> Shelf {
        let shelf = self.workspace.shelf();
        shelf.faults.iter().for_each(|fault| self.events.notice(Level::Warning, fault));
        shelf
    }
}

/// The system prompt still has the old text, so the model is told of the change.
fn by_the_user(learned: Learned) -> Note {
    let lines = learned
        .diffs
        .iter()
        .flat_map(|diff| &diff.hunks)
        .flat_map(|hunk| &hunk.lines)
        .filter(|line| line.0 != Sign::Kept);
    let lines: String = lines.map(|line| format!("\n{}{}", line.0.mark(), line.1)).collect();
    let text = format!(
        "The user has changed what you learned; leave it so. {}{}",
        learned.label,
        text::abridge(&lines, 2000)
    );
    Note { topic: Topic::Learned(learned), text }
}
