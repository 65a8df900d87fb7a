//! The fields of one entry in a section whose names are the user's own. An error names the field.

use yaml_serde::Value;

use super::reader::{Reader, Setting};

pub struct Fields<'a> {
    pub file: &'a Reader<'a>,
    pub entry: &'a Value,
}

impl<'a> Fields<'a> {
    /// In snake case or in camel case.
    pub fn find(&self, names: &[&str]) -> Option<&'a Value> {
        let bare = |name: &str| name.replace('_', "").to_lowercase();
        let fields = || self.entry.as_mapping().into_iter().flatten();
        let field = |name: &&str| {
            fields().find(|(key, _)| key.as_str().is_some_and(|key| bare(key) == bare(name)))
        };
        names
            .iter()
            .filter_map(field)
            .map(|(_, value)| value)
            .find(|value| !value.is_null() && *value != "")
    }

    pub fn get<T: Setting>(&self, names: &[&str]) -> Result<Option<T>, String> {
        let parse = |value| self.file.scalar(value).and_then(|text| T::from_text(&text));
        self.find(names)
            .map(|value| parse(value).ok_or(format!("{}: expected {}", names[0], T::expected())))
            .transpose()
    }

    pub fn section(&self, name: &str) -> Self {
        Self { entry: self.find(&[name]).unwrap_or(&Value::Null), ..*self }
    }

    /// A plain value is split.
    pub fn list(
        &self,
        name: &str,
        split: fn(&str) -> Option<Vec<String>>,
    ) -> Result<Option<Vec<String>>, String> {
        let Some(value) = self.find(&[name]) else { return Ok(None) };
        let items = match value.as_sequence() {
            Some(items) => items.iter().map(|item| self.file.scalar(item)).collect(),
            None => self.file.scalar(value).and_then(|text| split(&text)),
        };
        items.map(Some).ok_or(format!("{name}: expected a list of texts"))
    }

    pub fn pairs(&self, name: &str) -> Result<Vec<(String, String)>, String> {
        let Some(value) = self.find(&[name]) else { return Ok(Vec::new()) };
        let pair = |(name, value)| Some((self.file.scalar(name)?, self.file.scalar(value)?));
        let pairs = value.as_mapping().and_then(|pairs| {
            pairs.iter().filter(|(_, value)| !value.is_null()).map(pair).collect()
        });
        pairs.ok_or(format!("{name}: expected `NAME: value` lines"))
    }
}
