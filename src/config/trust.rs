//! A project's `.hermes/config.yaml` and `.mcp.json` come with the repository, so most of them waits for trust.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use yaml_serde::{Mapping, Value};

use super::Home;
use crate::files;

/// The keys that can neither run a program, nor loosen policy, nor send a key elsewhere.
const HARMLESS: [&str; 11] = [
    "display",
    "agent.max_turns",
    "agent.api_max_retries",
    "approvals.deny",
    "context_file_max_chars",
    "file_read_max_chars",
    "model.context_length",
    "model.default",
    "model.model",
    "model.name",
    "terminal.timeout",
];

/// The settings of a project that need the user's trust.
#[derive(Debug, Clone, PartialEq)]
pub struct Gated {
    pub root: PathBuf,
    /// Their names, for the eye.
    pub files: String,
    /// As YAML. Trust is given to exactly this text.
    pub settings: String,
    pub is_trusted: bool,
}

/// Removes from a project's settings those that need trust, and returns them.
pub(super) fn split_off(settings: &mut Mapping, section: &str) -> Mapping {
    let mut gated = Mapping::new();
    for (key, mut value) in std::mem::take(settings) {
        let name = format!("{section}{}", key.as_str().unwrap_or_default().to_ascii_lowercase());
        // A variable could carry a key into a request.
        let is_plain = yaml_serde::to_string(&value).is_ok_and(|text| !text.contains("${"));
        match &mut value {
            _ if HARMLESS.contains(&&*name) && is_plain => _ = settings.insert(key, value),
            Value::Mapping(inner)
                if HARMLESS.iter().any(|harmless| harmless.starts_with(&format!("{name}."))) =>
            {
                let inner = split_off(inner, &format!("{name}."));
                gated.extend((!inner.is_empty()).then(|| (key.clone(), inner.into())));
                settings.insert(key, value);
            }
            _ => _ = gated.insert(key, value),
        }
    }
    gated
}

impl Gated {
    /// From each file's settings that need trust. `None` if there are none.
    pub(super) fn of(
        home: &Home,
        root: &Path,
        parts: [(&Path, &Mapping); 2],
    ) -> anyhow::Result<Option<Self>> {
        let (mut names, mut texts) = (Vec::new(), Vec::new());
        for (file, settings) in parts.into_iter().filter(|(_, settings)| !settings.is_empty()) {
            names.push(files::abbreviate(file));
            texts.push(yaml_serde::to_string(settings)?);
        }
        if names.is_empty() {
            return Ok(None);
        }
        let gated = Self {
            root: root.to_owned(),
            files: names.join(" and "),
            settings: texts.join("---\n"),
            is_trusted: false,
        };
        let (project, hash) = gated.record();
        Ok(Some(Self { is_trusted: load(home)?.get(&project) == Some(&hash), ..gated }))
    }

    /// For a front end that does not ask for trust itself.
    pub fn warning(&self) -> Option<String> {
        let files = (!self.is_trusted).then_some(&self.files)?;
        Some(format!("Some settings in {files} do nothing until you have run `hermes trust`."))
    }

    pub fn set_trust(&self, home: &Home, is_trusted: bool) -> anyhow::Result<()> {
        let (lock, _) = home.lock_file("trust")?;
        lock.lock()?;
        let ((project, hash), mut trusted) = (self.record(), load(home)?);
        if is_trusted {
            trusted.insert(project, hash)
        } else {
            trusted.remove(&project)
        };
        Ok(files::replace(&file(home), yaml_serde::to_string(&trusted)?.as_bytes(), 0o600)?)
    }

    fn record(&self) -> (String, String) {
        (self.root.display().to_string(), blake3::hash(self.settings.as_bytes()).to_string())
    }
}

fn file(home: &Home) -> PathBuf {
    home.state().join("trust.yaml")
}

fn load(home: &Home) -> anyhow::Result<BTreeMap<String, String>> {
    let load = || {
        anyhow::Ok(yaml_serde::from_str::<Option<_>>(
            &files::read_text(&file(home))?.unwrap_or_default(),
        )?)
    };
    Ok(load().with_context(|| file(home).display().to_string())?.unwrap_or_default())
}
