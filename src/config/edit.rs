//! Changes to `config.yaml` and `.env` that keep comments, unknown keys and line endings.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, anyhow, ensure};
use yaml_edit::YamlFile;
use yaml_serde::{Mapping, Value};

use super::{Endpoint, Home, env};
use crate::files;

const PRIVATE: u32 = 0o600;

/// Makes this the default model. The key goes to `.env`, and the rest to `config.yaml`.
pub fn save_model(home: &Home, name: &str, endpoint: &Endpoint) -> anyhow::Result<()> {
    let provider = endpoint.provider;
    let is_custom = provider.base_url.is_none();
    let reference = format!("${{{}}}", provider.key_env);
    let settings = [
        ("default", Some(name)),
        ("provider", Some(provider.id.as_str())),
        ("base_url", Some(endpoint.base_url.as_str())),
        ("api_key", (is_custom && endpoint.key.is_some()).then_some(reference.as_str())),
    ];
    if let Some(key) = &endpoint.key {
        let path = home.env_file();
        rewrite(&path, |text| with_variable(&path, text, &provider.key_env, key))?;
        fs::set_permissions(&path, fs::Permissions::from_mode(PRIVATE))?;
    }
    rewrite(&home.config_file(), |text| with_section(text, "model", &settings))
}

/// Removes an item from a top-level list of `config.yaml`.
pub fn remove_item(home: &Home, list: &str, item: &str) -> anyhow::Result<()> {
    rewrite(&home.config_file(), |text| {
        let mut expected: Value = yaml_serde::from_str(text)?;
        let items = expected.get_mut(list).and_then(Value::as_sequence_mut);
        let found =
            items.and_then(|items| Some((items.iter().position(|other| other == item)?, items)));
        let (index, items) = found.with_context(|| format!("its `{list}` does not have that"))?;
        items.remove(index);

        let file: YamlFile = text.parse()?;
        file.document()
            .and_then(|document| document.get_sequence(list))
            .and_then(|items| items.remove(index));
        let (edited, is_emptied) = (file.to_string(), items.is_empty());
        let mut found: Value = yaml_serde::from_str(&edited)?;
        if is_emptied && found[list].is_null() {
            found[list] = Value::Sequence(Vec::new());
        }
        ensure!(
            found == expected,
            "its layout cannot be edited safely; remove that from `{list}` yourself"
        );
        Ok(edited)
    })
}

/// Gives `edit` the text with LF endings and no BOM, and saves the result as the file was saved.
fn rewrite(path: &Path, edit: impl FnOnce(&str) -> anyhow::Result<String>) -> anyhow::Result<()> {
    let apply = || {
        let text = String::from_utf8(files::read(path, 8 << 20)?.unwrap_or_default())
            .map_err(|_| anyhow!("save it as UTF-8 first"))?;
        let (bom, text) = text.strip_prefix('\u{feff}').map_or(("", &*text), |t| ("\u{feff}", t));
        let ending = if text.contains("\r\n") { "\r\n" } else { "\n" };
        let edited = edit(&text.replace("\r\n", "\n"))?.replace('\n', ending);
        anyhow::Ok(files::replace(path, format!("{bom}{edited}").as_bytes(), PRIVATE)?)
    };
    apply().with_context(|| format!("cannot change {}", path.display()))
}

fn with_variable(path: &Path, text: &str, name: &str, value: &str) -> anyhow::Result<String> {
    let is_plain = value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/+=".contains(c));
    let line = match is_plain {
        true => format!("{name}={value}"),
        false => format!("{name}='{}'", value.replace('\\', "\\\\").replace('\'', "\\'")),
    };
    let mut lines: Vec<_> = text.lines().collect();
    let existing = env::parse(path, text)?.into_iter().rfind(|found| found.name == name);
    lines.splice(existing.map_or(lines.len()..lines.len(), |found| found.lines), [line.as_str()]);
    Ok(lines.join("\n") + "\n")
}

/// Sets, or with `None` removes, keys of one top-level section.
fn with_section(text: &str, name: &str, keys: &[(&str, Option<&str>)]) -> anyhow::Result<String> {
    let mut expected = yaml_serde::from_str::<Option<Mapping>>(text)?.unwrap_or_default();
    let mut section = expected.get(name).and_then(Value::as_mapping).cloned().unwrap_or_default();
    for &(key, value) in keys {
        match value {
            Some(value) => section.insert(key.into(), value.into()),
            None => section.shift_remove(key),
        };
    }
    let block =
        yaml_serde::to_string(&Mapping::from_iter([(name.into(), section.clone().into())]))?;
    expected.insert(name.into(), section.into());

    let file: YamlFile = text.parse()?;
    let edited = match file.document().and_then(|document| document.get_mapping(name)) {
        Some(section) => {
            for &(key, value) in keys {
                match value {
                    Some(value) => section.set(key, value),
                    None => _ = section.remove(key),
                }
            }
            file.to_string()
        }
        None => {
            let mut lines: Vec<_> = text.lines().collect();
            let plain = lines.iter().position(|line| line.split(':').next() == Some(name));
            let comment = plain.and_then(|at| Some(&lines[at][lines[at].find(" #")? + 1..]));
            let place = plain.map_or(lines.len()..lines.len(), |at| at..at + 1);
            lines.splice(place, comment.into_iter().chain(block.lines()));
            lines.join("\n") + "\n"
        }
    };
    let is_faithful = yaml_serde::from_str::<Mapping>(&edited).is_ok_and(|found| found == expected);
    ensure!(is_faithful, "its layout cannot be edited safely; add this yourself:\n{block}");
    Ok(edited)
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: [(&str, Option<&str>); 3] =
        [("default", Some("a/b:free")), ("provider", Some("custom")), ("api_key", None)];

    #[test]
    fn a_section_is_set_whatever_stood_there() {
        let section = "model:\n  default: a/b:free\n  provider: custom\n";
        for before in ["", "model: ''\n", "model: old\n", "model:\n"] {
            assert_eq!(with_section(before, "model", &KEYS).unwrap(), section, "{before:?}");
        }
        let after = with_section("# mine\nfuture: 1 # why", "model", &KEYS).unwrap();
        assert_eq!(after, format!("# mine\nfuture: 1 # why\n{section}"));
    }

    #[test]
    fn comments_and_unknown_keys_survive() {
        let before = "# top\nmodel:\n  default: old # why\n  api_key: x\n  mode: 1\nother: [1]\n";
        let after = with_section(before, "model", &KEYS).unwrap();
        for kept in ["# top\n", "# why\n", "  mode: 1\n", "other: [1]\n"] {
            assert!(after.contains(kept), "{after}");
        }
        assert!(!after.contains("api_key"), "{after}");
    }

    #[test]
    fn a_variable_is_replaced_in_place_and_reads_back() {
        let path = Path::new(".env");
        let after = with_variable(path, "# a\nK=\"x\ny\"\nB=2", "K", "it's #\\").unwrap();
        assert_eq!(after, "# a\nK='it\\'s #\\\\'\nB=2\n");
        assert_eq!(env::parse(path, &after).unwrap()[0].value, "it's #\\");
    }
}
