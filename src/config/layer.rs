//! One YAML file of settings, with errors that name its path, the line and the key.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use yaml_serde::{Mapping, Value};

use crate::files;

/// A plain value of one of these sections stands for that key in it.
pub const SHORT_FORMS: [(&str, &str); 2] = [("model", "default"), ("checkpoints", "enabled")];

pub struct Layer {
    pub path: PathBuf,
    text: String,
    pub root: Value,
    pub is_projects: bool,
}

impl Layer {
    pub fn open(path: &Path, is_projects: bool) -> anyhow::Result<Self> {
        let text =
            files::read_text(path).with_context(|| path.display().to_string())?.unwrap_or_default();
        Self::parse(path, text, is_projects)
    }

    pub fn parse(path: &Path, text: String, is_projects: bool) -> anyhow::Result<Self> {
        let invalid = |error: yaml_serde::Error| {
            let line = error.location().map_or(1, |at| at.line());
            if let Some((line, key)) = repeated(&text, line, &error.to_string()) {
                return anyhow!("{}:{line}: `{key}` is set twice", path.display());
            }
            // These are invisible, so the parser's own words would not be understood.
            let mut near = text.lines().skip(line.saturating_sub(2)).take(2);
            let cause = near.find_map(|line| match line {
                _ if line.trim_start_matches(' ').starts_with('\t') => {
                    Some("indent with spaces, not tabs: ")
                }
                _ if line.contains('\u{a0}') => {
                    Some("a no-break space stands here or in the line above: ")
                }
                _ => line.starts_with("```").then_some("remove the ``` lines: "),
            });
            anyhow!("{}:{line}: {}{error}", path.display(), cause.unwrap_or_default())
        };
        let mut root: Value = yaml_serde::from_str(&text).map_err(invalid)?;
        root.apply_merge().map_err(invalid)?;
        if !root.is_mapping() && !root.is_null() {
            bail!("{}:1: expected `key: value` settings", path.display());
        }
        for (key, value) in root.as_mapping_mut().into_iter().flatten() {
            let short = SHORT_FORMS
                .iter()
                .find(|(section, _)| is_named(key, section) && !value.is_mapping());
            if let Some(&(_, inner)) = short {
                *value = Mapping::from_iter([(inner.into(), std::mem::take(value))]).into();
            }
        }
        Ok(Self { path: path.to_owned(), text, root, is_projects })
    }

    pub fn of_project(path: &Path, settings: Mapping) -> Self {
        Self {
            path: path.to_owned(),
            text: String::new(),
            root: settings.into(),
            is_projects: true,
        }
    }

    /// Of the top level.
    pub fn remove(&mut self, keys: &[&str]) {
        if let Some(settings) = self.root.as_mapping_mut() {
            settings.retain(|key, _| !keys.iter().any(|name| is_named(key, name)));
        }
    }

    pub fn fault(&self, key: &str, message: impl fmt::Display) -> anyhow::Error {
        self.fault_at(&Vec::from_iter(key.split('.')), message)
    }

    /// For keys that may have dots in them.
    pub fn fault_at(&self, steps: &[&str], message: impl fmt::Display) -> anyhow::Error {
        let error = Locate(steps).deserialize(yaml_serde::Deserializer::from_str(&self.text));
        let line = error.err().and_then(|error| error.location()).map_or(1, |at| at.line());
        anyhow!("{}:{line}: {}: {message}", self.path.display(), steps.join("."))
    }

    /// A plain value as it was written, whatever type the parser took it for.
    pub fn spell(value: &Value) -> String {
        let written = || yaml_serde::to_string(value).unwrap_or_default().trim().to_owned();
        value.as_str().map_or_else(written, str::to_owned)
    }

    pub fn find(&self, key: &str) -> anyhow::Result<Option<&Value>> {
        let (parent, name) = match key.rsplit_once('.') {
            None => (&self.root, key),
            Some((section, name)) => match self.find(section)? {
                Some(parent) if parent.is_mapping() => (parent, name),
                Some(_) => return Err(self.fault(section, "expected a section of settings")),
                None => return Ok(None),
            },
        };
        let entries = parent.as_mapping().into_iter().flatten();
        let mut values = entries.filter(|(key, _)| is_named(key, name)).map(|(_, value)| value);
        match (values.next(), values.next()) {
            (Some(_), Some(_)) => Err(self.fault(key, "set twice, in different letter case")),
            (value, _) => Ok(value.filter(|value| !value.is_null())),
        }
    }
}

/// The parser names the line at which a repeated key's section starts. This finds the key's own.
fn repeated(text: &str, section: usize, error: &str) -> Option<(usize, String)> {
    let key = error.split_once("duplicate entry with key \"")?.1.split('"').next()?;
    let sets = |line: &str| {
        line.split(':').next().is_some_and(|name| name.trim_matches([' ', '"', '\'']) == key)
    };
    let (line, _) =
        (1..).zip(text.lines()).skip(section - 1).filter(|(_, line)| sets(line)).nth(1)?;
    Some((line, key.to_owned()))
}

fn is_named(key: &Value, name: &str) -> bool {
    key.as_str().is_some_and(|key| key.eq_ignore_ascii_case(name))
}

/// Walks down to a key and fails there, because only the parser's errors carry a position.
struct Locate<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Locate<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Locate<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a section")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (name, rest) = self.0.split_first().ok_or_else(|| de::Error::custom("here"))?;
        while let Some(key) = map.next_key::<Value>()? {
            // In a keymap, `G` is another key than `g`.
            if Layer::spell(&key) == *name || (name.len() > 1 && is_named(&key, name)) {
                return map.next_value_seed(Locate(rest));
            }
            map.next_value::<IgnoredAny>()?;
        }
        Err(de::Error::custom("merged in from elsewhere"))
    }
}
