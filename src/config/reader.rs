//! Typed access to the layers of `config.yaml`, by dotted key.

use std::fmt;
use std::num::NonZeroU32;
use std::path::Path;

use anyhow::anyhow;
use yaml_serde::Value;

use super::layer::Layer;
use super::{Env, Gated, Home, trust};

/// A type that a setting can have. Each is read from text, so `${VAR}` works for all of them.
pub trait Setting: Sized {
    fn expected() -> String;

    fn from_text(text: &str) -> Option<Self>;

    fn from_list(_items: Vec<String>) -> Option<Self> {
        None
    }
}

pub struct Reader<'a> {
    user: Layer,
    /// Without what needs trust, unless it has that.
    project: Option<Layer>,
    env: &'a Env,
}

impl<'a> Reader<'a> {
    pub fn open(home: &Home, root: &Path, env: &'a Env) -> anyhow::Result<(Self, Option<Gated>)> {
        let (path, user) =
            (root.join(".hermes/config.yaml"), Layer::open(&home.config_file(), false)?);
        let is_users_own =
            [Some(home.path().to_owned()), std::env::home_dir().map(|user| user.join(".hermes"))]
                .into_iter()
                .flatten()
                .any(|own| own.join("config.yaml").canonicalize().ok() == path.canonicalize().ok());
        let mut project =
            (path.exists() && !is_users_own).then(|| Layer::open(&path, true)).transpose()?;
        let mut gated = None;
        if let Some(settings) = project.as_mut().and_then(|layer| layer.root.as_mapping_mut()) {
            let mut harmless = settings.clone();
            let rest = trust::split_off(&mut harmless, "");
            gated = (!rest.is_empty()).then(|| Gated::new(home, root, &path, &rest)).transpose()?;
            if gated.as_ref().is_some_and(|gated| !gated.is_trusted) {
                *settings = harmless;
            }
        }
        Ok((Self { user, project, env }, gated))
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

    /// Every text in the file, whether or not it has an effect here, with its own key's name.
    pub fn texts(&self) -> Vec<(String, String)> {
        let (mut texts, mut open) =
            (Vec::new(), Vec::from_iter(self.layers().map(|layer| ("", &layer.root))));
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

    /// An error at the key, in the layer that sets it.
    pub fn fault(&self, key: &str, message: impl fmt::Display) -> anyhow::Error {
        let sets_it = |layer: &&Layer| matches!(layer.find(key), Ok(Some(_)));
        self.layers().find(sets_it).unwrap_or(&self.user).fault(key, message)
    }

    pub fn expand(&self, text: &str) -> String {
        self.env.expand(text)
    }

    /// A key's value in each layer that sets it, the project's first.
    pub fn values(&self, key: &str) -> anyhow::Result<Vec<(&Layer, &Value)>> {
        self.layers()
            .filter_map(|layer| layer.find(key).map(|value| Some((layer, value?))).transpose())
            .collect()
    }

    /// A list that the layers add to. A plain value is one item, commas and all.
    pub fn all(&self, key: &str) -> anyhow::Result<Vec<String>> {
        let mut all = Vec::new();
        for (layer, value) in self.values(key)? {
            for item in value.as_sequence().map_or(std::slice::from_ref(value), Vec::as_slice) {
                let text = self.scalar(item).ok_or_else(|| {
                    layer.fault(key, "expected a list of texts; put quotes around each")
                })?;
                all.extend((!text.is_empty()).then_some(text));
            }
        }
        Ok(all)
    }

    fn layers(&self) -> impl Iterator<Item = &Layer> {
        self.project.iter().chain([&self.user])
    }

    fn find(&self, key: &str) -> anyhow::Result<Option<&Value>> {
        Ok(self.values(key)?.first().map(|&(_, value)| value))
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
