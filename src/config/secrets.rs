//! The keys that we loaded: masked in text, and kept out of child environments.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};

use super::Env;
use super::env::first_reference;
use super::providers::PROVIDERS;

/// Shorter values are placeholders such as `none`, and masking them would garble ordinary text.
const MIN_LENGTH: usize = 8;
const SECRET_WORDS: [&str; 2] = ["PASS", "PAT"];
const SECRET_ENDINGS: [&str; 5] = ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD"];

#[derive(Clone)]
pub struct Secrets(Arc<Table>);

struct Table {
    finder: AhoCorasick,
    masks: Vec<String>,
}

impl Secrets {
    /// Takes `(name, value)` pairs. A value's first name is the one that its mask shows.
    pub fn new<'a>(keys: impl IntoIterator<Item = (&'a str, &'a str)>) -> anyhow::Result<Self> {
        // Output is handled in lines, so each line of a longer key is a secret of its own.
        let (masks, values): (Vec<_>, Vec<_>) = keys
            .into_iter()
            .flat_map(|(name, value)| value.lines().map(move |line| (name, line.trim())))
            .filter(|(_, value)| value.len() >= MIN_LENGTH)
            .map(|(name, value)| (format!("[masked:{name}]"), value))
            .unzip();
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(values)?;
        Ok(Self(Arc::new(Table { finder, masks })))
    }

    /// The keys in `.env`, the providers' keys in the environment, and the keys in `config.yaml`.
    pub(super) fn gather(env: &Env, configured: &[(String, String)]) -> anyhow::Result<Self> {
        let loaded = env.loaded.iter().filter(|(name, _)| names_a_secret(name));
        let loaded = loaded.map(|(name, value)| (name.as_str(), value.as_str()));
        let inherited = env.inherited.iter().filter_map(|(name, value)| {
            let (name, value) = (name.to_str()?, value.to_str()?);
            is_provider_key(name).then_some((name, value))
        });
        // `record_key` and the like name keys of the keyboard.
        let is_secret = |name: &str| {
            names_a_secret(name) && !name.ends_with("record_key") && !name.ends_with("_env")
        };
        let configured = configured
            .iter()
            .filter(|(name, value)| is_secret(name) && first_reference(value).is_none());
        Self::new(
            loaded.chain(inherited).chain(configured.map(|(name, value)| (&**name, &**value))),
        )
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        if self.0.finder.is_match(text) {
            Cow::Owned(self.0.finder.replace_all(text, &self.0.masks))
        } else {
            Cow::Borrowed(text)
        }
    }

    pub fn mask_in_place(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.mask(text) {
            *text = masked;
        }
    }

    /// How much of an unfinished line must be held back, lest a key be cut in two.
    pub fn longest(&self) -> usize {
        self.0.finder.max_pattern_len()
    }

    /// The masks that a model may have seen in place of real values.
    pub fn masks(&self) -> impl Iterator<Item = &str> {
        self.0.masks.iter().map(String::as_str)
    }

    /// What a child process gets: the inherited variables less our keys, plus `passthrough`.
    pub(super) fn child_env(
        &self,
        env: &Env,
        passthrough: &[String],
    ) -> BTreeMap<OsString, OsString> {
        let mut child = env.inherited.clone();
        child.retain(|name, value| {
            let name = name.to_string_lossy();
            let ours = env.loaded.contains_key(&*name) && names_a_secret(&name);
            !(ours || is_provider_key(&name) || self.is_secret(value.as_encoded_bytes()))
        });
        let passed =
            passthrough.iter().filter_map(|name| Some((name.into(), env.get(name)?.into())));
        child.extend(passed);
        child
    }

    fn is_secret(&self, value: &[u8]) -> bool {
        let value = value.trim_ascii();
        self.0.finder.find(value).is_some_and(|found| found.len() == value.len())
    }
}

fn is_provider_key(name: &str) -> bool {
    PROVIDERS.iter().any(|provider| provider.key_env == name) || name == "OPENAI_API_KEY"
}

fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let names_a_place = ["_PATH", "_FILE", "_DIR"].iter().any(|end| name.ends_with(end));
    let is_secret = |word: &str| {
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end))
    };
    !names_a_place && name.split('_').any(is_secret)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_values_of_secret_names_are_masked() {
        let mut env = Env::default();
        for (name, value) in [("A_TOKEN", "abcd-1234"), ("B_KEY", "none"), ("USERS", "1001,1002")] {
            env.loaded.insert(name.into(), value.into());
        }
        let secrets = Secrets::gather(&env, &[]).unwrap();
        let masked = secrets.mask("abcd-1234 none 1001,1002 api_key=api_key,");
        assert_eq!(masked, "[masked:A_TOKEN] none 1001,1002 api_key=api_key,");
    }
}
