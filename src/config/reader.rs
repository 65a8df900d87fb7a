//! Typed access to `config.yaml` by dotted key, with errors that name the file, line and key.

use std::fmt;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use yaml_serde::Value;

use super::Env;
use crate::files;

/// A type that a setting can have. Each is read from text, so `${VAR}` works for all of them.
pub trait Setting: Sized {
    fn expected() -> String;

    fn from_text(text: &str) -> Option<Self>;

    fn from_list(_items: Vec<String>) -> Option<Self> {
        None
    }
}

pub struct Reader<'a> {
    path: PathBuf,
    text: String,
    root: Value,
    env: &'a Env,
}

impl<'a> Reader<'a> {
    pub fn open(path: &Path, env: &'a Env) -> anyhow::Result<Self> {
        let text = files::read_text(path).with_context(|| path.display().to_string())?;
        Self::parse(path, text.unwrap_or_default(), env)
    }

    pub fn parse(path: &Path, text: String, env: &'a Env) -> anyhow::Result<Self> {
        let invalid = |error: yaml_serde::Error| {
            let line = error.location().map_or(1, |at| at.line());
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
        Ok(Self { path: path.to_owned(), text, root, env })
    }

    /// A setting's value. One that is absent, null or empty is unset.
    pub fn get<T: Setting>(&self, key: &str) -> anyhow::Result<Option<T>> {
        let Some(value) = self.find(key)? else { return Ok(None) };
        let (parsed, found) = match (self.scalar(value), value) {
            (Some(text), _) if text.is_empty() => return Ok(None),
            (Some(text), _) => (T::from_text(&text), format!("`{text}`")),
            (None, Value::Sequence(items)) => {
                let items: Option<Vec<_>> = items.iter().map(|item| self.scalar(item)).collect();
                (items.and_then(T::from_list), "a list".to_owned())
            }
            (None, _) => (None, "a section".to_owned()),
        };
        let expected = || self.fault(key, format!("expected {}, found {found}", T::expected()));
        parsed.ok_or_else(expected).map(Some)
    }

    /// The first of a setting's spellings that is set.
    pub fn first<T: Setting>(&self, keys: &[&str]) -> anyhow::Result<Option<T>> {
        keys.iter().find_map(|key| self.get(key).transpose()).transpose()
    }

    /// A setting that an environment variable overrides.
    pub fn overridden<T: Setting>(&self, key: &str, variable: &str) -> anyhow::Result<Option<T>> {
        let configured = self.get(key)?;
        Ok(self.variable(variable)?.or(configured))
    }

    pub fn variable<T: Setting>(&self, name: &str) -> anyhow::Result<Option<T>> {
        let Some(text) = self.env.get(name) else { return Ok(None) };
        let expected = || anyhow!("{name}: expected {}, found `{text}`", T::expected());
        T::from_text(text).ok_or_else(expected).map(Some)
    }

    pub fn is_section(&self, key: &str) -> anyhow::Result<bool> {
        Ok(self.find(key)?.is_some_and(Value::is_mapping))
    }

    /// Whether a key holds anything, of whatever shape.
    pub fn is_set(&self, key: &str) -> anyhow::Result<bool> {
        Ok(self.find(key)?.is_some_and(|value| match value {
            Value::Sequence(items) => !items.is_empty(),
            Value::Mapping(entries) => !entries.is_empty(),
            other => self.scalar(other).is_none_or(|text| !text.is_empty()),
        }))
    }

    /// Every text in the file, whether or not it has an effect here, with its own key's name.
    pub fn texts(&self) -> Vec<(String, String)> {
        let (mut texts, mut open) = (Vec::new(), vec![("", &self.root)]);
        while let Some((name, value)) = open.pop() {
            match value {
                Value::String(_) => {
                    texts.extend(self.scalar(value).map(|text| (name.to_owned(), text)))
                }
                Value::Sequence(items) => open.extend(items.iter().map(|item| ("", item))),
                Value::Mapping(entries) => open
                    .extend(entries.iter().filter_map(|(key, value)| Some((key.as_str()?, value)))),
                _ => {}
            }
        }
        texts
    }

    pub fn fault(&self, key: &str, message: impl fmt::Display) -> anyhow::Error {
        let steps: Vec<_> = key.split('.').collect();
        let error = Locate(&steps).deserialize(yaml_serde::Deserializer::from_str(&self.text));
        let line = error.err().and_then(|error| error.location()).map_or(1, |at| at.line());
        anyhow!("{}:{line}: {key}: {message}", self.path.display())
    }

    fn find(&self, key: &str) -> anyhow::Result<Option<&Value>> {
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

    fn scalar(&self, value: &Value) -> Option<String> {
        match value {
            Value::String(text) => Some(self.env.expand(text).trim().to_owned()),
            Value::Number(number) => Some(number.to_string()),
            Value::Bool(flag) => Some(flag.to_string()),
            _ => None,
        }
    }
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
            if is_named(&key, name) {
                return map.next_value_seed(Locate(rest));
            }
            map.next_value::<IgnoredAny>()?;
        }
        Err(de::Error::custom("merged in from elsewhere"))
    }
}

impl Setting for String {
    fn expected() -> String {
        "text".to_owned()
    }

    fn from_text(text: &str) -> Option<Self> {
        Some(text.to_owned())
    }
}

impl Setting for bool {
    fn expected() -> String {
        "true or false".to_owned()
    }

    fn from_text(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        }
    }
}

impl Setting for u32 {
    fn expected() -> String {
        "a whole number".to_owned()
    }

    /// Hermes reads YAML 1.1, where `128_000` is a number.
    fn from_text(text: &str) -> Option<Self> {
        text.replace('_', "").parse().ok()
    }
}

impl Setting for NonZeroU32 {
    fn expected() -> String {
        "a whole number above 0".to_owned()
    }

    fn from_text(text: &str) -> Option<Self> {
        Self::new(u32::from_text(text)?)
    }
}

impl Setting for Vec<String> {
    fn expected() -> String {
        "a list of names".to_owned()
    }

    fn from_text(text: &str) -> Option<Self> {
        Some(text.split(',').map(|name| name.trim().to_owned()).collect())
    }

    fn from_list(items: Vec<String>) -> Option<Self> {
        Some(items)
    }
}

/// A setting that is one of a few words.
pub trait Choice: std::str::FromStr + strum::VariantArray + fmt::Display {}

impl<T: Choice> Setting for T {
    fn expected() -> String {
        let names: Vec<_> = T::VARIANTS.iter().map(T::to_string).collect();
        format!("one of {}", names.join(", "))
    }

    fn from_text(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}
