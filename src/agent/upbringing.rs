//! What a session is told of memories, skills and its voice.

use anyhow::Context as _;

use super::Agent;
use crate::learning::memory;
use crate::learning::skills::{Shelf, Skill};
use crate::protocol::{Attachment, Entry, Level, ToolSpec};
use crate::session::Window;
use crate::{files, text};

const SKILLS: &str =
    "Skills are procedures. When one fits the task, load it with skill_view first:";
const MEMORIES: &str = "What you saved in earlier sessions. It may be out of date, and the user's words stand above it:";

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

    pub(super) fn checked_shelf(&self) -> Shelf {
        let shelf = self.workspace.shelf();
        shelf.faults.iter().for_each(|fault| self.events.notice(Level::Warning, fault));
        shelf
    }
}
