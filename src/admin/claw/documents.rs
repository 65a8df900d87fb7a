//! The persona, the instructions, and all that only goes into the archive.

use std::path::Path;

use serde_json::Value;

use super::planner::Planner;
use super::source::{self, Found};
use crate::config::Concealer;
use crate::os;

const WITHOUT_EQUIVALENT: [&str; 4] = ["IDENTITY.md", "TOOLS.md", "HEARTBEAT.md", "BOOTSTRAP.md"];
/// What OpenClaw notes for itself, and the variables, which are keys.
const UNREMARKABLE: [&str; 4] = ["$schema", "meta", "wizard", "env"];

impl Planner<'_> {
    pub fn persona(&mut self) -> anyhow::Result<()> {
        if let Some((from, text)) = self.document("SOUL.md")? {
            self.file(&from, self.config.home.path().join("SOUL.md"), &text)?;
        }
        if let Some((from, text)) = self.document("AGENTS.md")? {
            match &self.options.workspace_target {
                Some(folder) => self.file(&from, folder.join("AGENTS.md"), &text)?,
                None => {
                    self.archive(&from, "AGENTS.md", &text)?
                        .note("--workspace-target names a folder for it");
                }
            }
        }
        Ok(())
    }

    /// Comes last, since it names the settings that no step has taken.
    pub fn leftovers(&mut self) -> anyhow::Result<()> {
        let source = self.source;
        for name in WITHOUT_EQUIVALENT {
            if let Some((from, text)) = self.document(name)? {
                self.archive(&from, name, &text)?;
            }
        }
        for workspace in &source.other_workspaces {
            for page in
                [source::pages(workspace)?, source::pages(&workspace.join("memory"))?].concat()
            {
                self.other_agents(&page)?;
            }
        }
        if let Some(jobs) = source::read_json(&source.root.join("cron/jobs.json"))? {
            self.archive_json("cron/jobs.json", "cron-jobs.json", &jobs)?;
        }
        if let Some(approvals) = &source.approvals {
            self.archive_json(approvals.origin, "exec-approvals.json", &approvals.value)?;
        }
        if let Some(mut settings) = source.settings.as_object().cloned() {
            let left = self.untaken(&Found { key: String::new(), value: &source.settings });
            settings.retain(|name, _| !name.eq_ignore_ascii_case("env"));
            self.archive_json("the settings", "openclaw.json", &settings.into())?;
            if !left.is_empty() {
                self.skip(&left.join(", "), "only in the archive");
            }
        }
        Ok(())
    }

    /// Its name for the screen, and its text.
    pub fn document(&self, name: &str) -> anyhow::Result<Option<(String, String)>> {
        let Some(path) = self.source.in_workspace(name)? else { return Ok(None) };
        Ok(source::read(&path)?.map(|text| (self.source.name(&path), text)))
    }

    fn other_agents(&mut self, page: &Path) -> anyhow::Result<()> {
        if let Some(text) = source::read(page)? {
            let name = os::slashed(page.strip_prefix(&self.source.root)?);
            self.archive(&name, &name, &text)?.note("another agent's");
        }
        Ok(())
    }

    fn archive_json(&mut self, from: &str, name: &str, value: &Value) -> anyhow::Result<()> {
        let mut value = yaml_serde::to_value(value)?;
        Concealer::new(&self.secrets, |_| "[masked]".to_owned()).conceal("", &mut value);
        self.archive(from, name, &(serde_json::to_string_pretty(&value)? + "\n")).map(drop)
    }

    /// The widest keys below a section that no step comes from.
    fn untaken(&self, section: &Found) -> Vec<String> {
        let below = |(_, found): (&str, Found)| {
            let (key, start) = (&*found.key, format!("{}.", found.key));
            if UNREMARKABLE.contains(&key) || self.steps.iter().any(|step| step.from == key) {
                Vec::new()
            } else if self.steps.iter().any(|step| step.from.starts_with(&start)) {
                self.untaken(&found)
            } else {
                vec![found.key]
            }
        };
        section.entries().into_iter().flat_map(below).collect()
    }
}
