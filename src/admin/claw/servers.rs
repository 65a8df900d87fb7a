//! MCP servers. Their keys are taken out, and named by variables.

use anyhow::{Context, ensure};
use regex::Regex;
use serde_json::{Map, Value};

use super::planner::Planner;
use super::source::Found;
use super::step::Fate;
use crate::config::{edit, mcp};

/// OpenClaw's name of a field, and ours.
const FIELDS: [(&str, &str); 10] = [
    ("command", "command"),
    ("args", "args"),
    ("env", "env"),
    ("cwd", "cwd"),
    ("url", "url"),
    ("transport", "transport"),
    ("headers", "headers"),
    ("enabled", "enabled"),
    ("tools", "tools"),
    ("toolFilter", "tools"),
];

impl Planner<'_> {
    pub fn servers(&mut self) {
        for (name, server) in self.source.entries("mcp.servers") {
            if let Err(error) = self.server(name, &server) {
                self.skip(&server.key, &format!("{error:#}"));
            }
        }
    }

    fn server(&mut self, name: &str, server: &Found) -> anyhow::Result<()> {
        let fields =
            FIELDS.iter().filter_map(|&(theirs, ours)| Some((ours, server.get(theirs)?.value)));
        let mut entry =
            Map::from_iter(fields.map(|(name, value)| (name.to_owned(), value.clone())));
        ensure!(
            entry.contains_key("command") || entry.contains_key("url"),
            "it has no command and no url"
        );
        for section in ["env", "headers"] {
            let pairs = entry.get_mut(section).and_then(Value::as_object_mut).into_iter().flatten();
            for (name, value) in pairs.filter(|(_, value)| value.is_object()) {
                let variable = value["id"].as_str().filter(|_| value["source"] == "env");
                let variable =
                    variable.with_context(|| format!("the SecretRef of {name} is not followed"))?;
                *value = format!("${{{variable}}}").into();
            }
        }
        let (written, entry) = (serde_json::to_string(&entry)?, yaml_serde::to_value(entry)?);
        let (entry, keys) = edit::without_keys(&self.secrets, &self.dot_env, name, entry)?;
        let program = entry["command"].as_str().map(|command| self.mask(command));
        let step = self.setting(&server.key, &format!("{}.{name}", mcp::SECTION), entry);
        if let Some(program) = program {
            step.note(format!("it runs {program}"));
        }
        if step.fate == Fate::Skip {
            return Ok(());
        }
        for (variable, secret) in keys {
            self.key(&server.key, &variable, &secret.into());
        }
        for reference in Regex::new(r"\$\{(\w+)\}")?.captures_iter(&written) {
            if self.source.env.get(&reference[1]).is_some() {
                self.key(&server.key, &reference[1], &reference[0].into());
            }
        }
        Ok(())
    }
}
