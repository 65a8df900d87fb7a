//! The keys that we loaded: masked in text, and kept out of child environments.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use aho_corasick::{AhoCorasick, MatchKind};

use super::Env;
use super::confidential::holds_a_secret;
use super::env::first_reference;
use super::providers::PROVIDERS;
use super::{gateway, shapes, voice, web};

/// Shorter values are placeholders such as `none`, and masking them would garble ordinary text.
const MIN_LENGTH: usize = 8;
const LONGEST_SHAPE: usize = 2000;
const SECRET_WORDS: [&str; 2] = ["PASS", "PAT"];
const SECRET_ENDINGS: [&str; 5] = ["KEY", "TOKEN", "SECRET", "PASSWORD", "PASSWD"];

/// The starts and ends of names of files in which every value counts as a secret.
const SECRET_FILES: [&str; 12] = [
    ".env",
    ".pem",
    ".key",
    ".netrc",
    ".npmrc",
    ".pypirc",
    ".pgpass",
    "id_rsa",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "credentials.json",
];
/// In these, and in a file with no extension, a value is never code.
const SETTINGS_FILES: [&str; 10] =
    ["yaml", "yml", "toml", "json", "ini", "cfg", "conf", "properties", "sh", "local"];

#[derive(Clone)]
pub struct Secrets {
    known: Arc<Table>,
    is_redacting: bool,
}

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
        Ok(Self { known: Arc::new(Table { finder, masks }), is_redacting: true })
    }

    /// The keys in `.env`, the providers' keys in the environment, and the keys in `config.yaml`.
    pub(super) fn gather(env: &Env, configured: &[(String, String)]) -> anyhow::Result<Self> {
        let loaded = env.loaded.iter().filter(|(name, _)| names_a_secret(name));
        let loaded = loaded.map(|(name, value)| (name.as_str(), value.as_str()));
        let inherited = env.inherited.iter().filter_map(|(name, value)| {
            let (name, value) = (name.to_str()?, value.to_str()?);
            let is_named = configured
                .iter()
                .any(|(key, variable)| key.ends_with("key_env") && variable == name);
            (is_named || is_provider_key(name)).then_some((name, value))
        });
        let configured = configured
            .iter()
            .filter(|(name, value)| holds_a_secret(name) && first_reference(value).is_none());
        Self::new(
            loaded.chain(inherited).chain(configured.map(|(name, value)| (&**name, &**value))),
        )
    }

    pub fn redacting(&self, is_redacting: bool) -> Self {
        Self { is_redacting, ..self.clone() }
    }

    /// Masks the keys that we loaded, and whatever is shaped like one.
    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.mask_known(text) {
            text if !self.is_redacting => text,
            Cow::Borrowed(text) => shapes::mask(text),
            Cow::Owned(text) => Cow::Owned(shapes::mask(&text).into_owned()),
        }
    }

    /// For the user's own words, where another key is there on purpose.
    pub fn mask_known<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.is_redacting && self.known.finder.is_match(text) {
            true => Cow::Owned(self.known.finder.replace_all(text, &self.known.masks)),
            false => Cow::Borrowed(text),
        }
    }

    pub fn mask_in_place(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.mask(text) {
            *text = masked;
        }
    }

    /// For a line of a file that may hold secrets which we never loaded, such as a project's `.env`.
    pub fn mask_line(&self, file: &Path, line: &str) -> String {
        let is_secret_file = is_secret_file(file);
        let assignment = line.find(['=', ':']).map(|at| line.split_at(at + 1));
        let is_quoted_key = |(name, value): (&str, &str)| {
            let name = name
                .trim_end_matches(|c: char| !c.is_alphanumeric())
                .rsplit([' ', '"', '\'', '.'])
                .next();
            let value = value.trim().trim_end_matches([',', ';']);
            let is_literal =
                value.starts_with(['"', '\'']) || !value.contains(['.', '(', '[', '<', ' ', '$']);
            let is_random =
                value.len() >= MIN_LENGTH && value.contains(|c: char| c.is_ascii_digit());
            let is_setting =
                file.extension().is_none_or(|end| SETTINGS_FILES.iter().any(|known| end == *known));
            ((is_literal && is_random) || (is_setting && !value.is_empty()))
                && name.is_some_and(|name| names_a_secret(&name.replace('-', "_")))
        };
        match assignment {
            _ if line.trim().is_empty() => line.to_owned(),
            // A line of base 64 can end in `=` too, but has nothing after it.
            Some((name, value))
                if is_secret_file && name.len() < 64 && !value.trim_matches('=').is_empty() =>
            {
                format!("{name}[masked]")
            }
            _ if is_secret_file => "[masked]".to_owned(),
            Some(parts @ (name, _)) if is_quoted_key(parts) => format!("{name} [masked]"),
            _ => self.mask(line).into_owned(),
        }
    }

    /// How much of an unfinished line must be held back, lest a key be cut in two.
    pub fn longest(&self) -> usize {
        self.known.finder.max_pattern_len().max(LONGEST_SHAPE)
    }

    /// The masks that a model may have seen in place of real values.
    pub fn masks(&self) -> impl Iterator<Item = &str> {
        self.known.masks.iter().map(String::as_str).chain([shapes::MASK])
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
        self.known.finder.find(value).is_some_and(|found| found.len() == value.len())
    }
}

pub fn is_secret_file(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
    SECRET_FILES.iter().any(|sign| name.starts_with(sign) || name.ends_with(sign))
}

fn is_provider_key(name: &str) -> bool {
    PROVIDERS.iter().any(|provider| provider.keys.iter().any(|key| key == name))
        || voice::KEYS.contains(&name)
        || gateway::KEYS.contains(&name)
        || web::is_key(name)
}

pub fn names_a_secret(name: &str) -> bool {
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
    fn a_diffs_lines_lose_their_secrets_and_keep_their_code() {
        let mask = |file: &str, line| Secrets::new([]).unwrap().mask_line(Path::new(file), line);
        assert_eq!(mask("app/.env.local", "DB=postgres://me:pw@host"), "DB=[masked]");
        assert_eq!(mask("tls.pem", "MIIEvQIBADANBg=="), "[masked]");
        assert_eq!(mask("local.json", r#"  "apiKey": "abcd1234efgh","#), r#"  "apiKey": [masked]"#);
        assert_eq!(mask("local.yml", "password: correct-horse"), "password: [masked]");
        for code in
            ["api_key=api_key,", "let key = hash.sha256(text);", "token: Option<Base64Text>,"]
        {
            assert_eq!(mask("main.rs", code), code);
        }
    }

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
