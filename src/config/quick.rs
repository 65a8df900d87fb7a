//! The setting `quick_commands`.

use yaml_serde::Value;

use super::reader::Reader;

/// A slash command of the user's own.
#[derive(Debug, Clone, PartialEq)]
pub struct QuickCommand {
    pub name: String,
    /// What it stands for, as if typed: `!git status` or `/review`.
    pub line: String,
}

impl QuickCommand {
    pub(super) fn read_all(file: &Reader) -> anyhow::Result<Vec<Self>> {
        let mut commands = Vec::new();
        for (layer, value) in file.values("quick_commands")? {
            for (name, entry) in value
                .as_mapping()
                .ok_or_else(|| layer.fault("quick_commands", "expected a section of names"))?
            {
                let name = name.as_str().unwrap_or_default().trim_start_matches('/');
                let line = match (entry, entry["command"].as_str(), entry["target"].as_str()) {
                    (Value::String(command), ..) => format!("!{command}"),
                    (.., Some(target)) if entry["type"] != "exec" => {
                        format!("/{}", target.trim_start_matches('/'))
                    }
                    (_, Some(command), _) if entry["type"] != "alias" => format!("!{command}"),
                    _ => {
                        return Err(layer.fault(
                            &format!("quick_commands.{name}"),
                            "expected a command, or `type` with `command` or `target`",
                        ));
                    }
                };
                commands.push(Self { name: name.to_lowercase(), line });
            }
        }
        Ok(commands)
    }
}
