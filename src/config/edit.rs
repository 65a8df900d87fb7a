//! Changes to `config.yaml` and `.env` that keep comments, unknown keys and line endings.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use yaml_edit::YamlFile;
use yaml_serde::Value;

use super::layer::{Layer, SHORT_FORMS};
use super::{Config, Env, Flags, Home, Inventory, Model, Provider, Quirk, env, yaml};
use crate::files;

const PRIVATE: u32 = 0o600;

/// Makes this the default model. A key that is new goes to `.env`, and the rest to `config.yaml`.
pub fn save_model(config: &Config, Model { name, endpoint, .. }: &Model) -> anyhow::Result<()> {
    let (home, usual) = (&config.home, config.directory.endpoint(&endpoint.id).ok());
    let usual = usual.filter(|usual| usual.base_url == endpoint.base_url);
    let mut reference = None;
    if let Some(key) = endpoint
        .key
        .as_ref()
        .filter(|&key| usual.as_ref().and_then(|usual| usual.key.as_ref()) != Some(key))
    {
        let own = endpoint
            .provider
            .keys
            .first()
            .filter(|_| usual.is_some() && endpoint.id == endpoint.provider.id);
        let variable = own.map_or("CUSTOM_API_KEY", String::as_str);
        set_variable(home, variable, &key.secret)?;
        reference = own.is_none().then(|| format!("${{{variable}}}"));
    }
    let current =
        config.model.as_ref().ok().filter(|current| current.endpoint.base_url == endpoint.base_url);
    let mut settings = vec![
        ("default", Some(name.clone())),
        ("provider", Some(endpoint.id.clone())),
        (
            "base_url",
            (usual.is_none() || endpoint.id == "custom").then(|| endpoint.base_url.to_string()),
        ),
        ("api_key", reference),
    ];
    // What was true of the last model need not be of this one.
    settings.extend(current.is_none().then_some(("api_mode", None)));
    if current.is_none_or(|current| current.name != *name) {
        settings.extend([("context_length", None), ("max_tokens", None)]);
    }
    let file = file_for_provider(home, &endpoint.id)?;
    rewrite(&file, |text| {
        let set = |text: String, (key, value): (_, Option<String>)| {
            with_setting(&text, &format!("model.{key}"), value.map(Value::from).as_ref())
        };
        settings.into_iter().try_fold(text.to_owned(), set)
    })?;
    leave_own_model(home, &file)
}

/// `NAME` in capitals is a variable of `.env`. Any other key is checked, and so is the value.
pub fn set(
    home: &Home,
    env: &Env,
    key: &str,
    text: &str,
    is_forced: bool,
) -> anyhow::Result<PathBuf> {
    if is_variable(key) {
        return set_variable(home, key, text).map(|()| home.env_file());
    }
    let load =
        |draft| Config::load_with(home.clone(), env.clone(), Flags::default(), home.path(), draft);
    // The user's own file may be broken, and this may be what mends it.
    let inventory = Config::load_with(
        Home::at("/nonexistent".into()),
        Env::default(),
        Flags::default(),
        Path::new("/nonexistent"),
        None,
    )?
    .inventory;
    let short = SHORT_FORMS.iter().find(|(section, _)| key.eq_ignore_ascii_case(section));
    let key = short.map_or(key.to_owned(), |(section, inner)| format!("{section}.{inner}"));
    let key = match inventory.find(&key) {
        Some(known) if !known.is_open => known.key.clone(),
        None if !is_forced => bail!("{}; --force sets it all the same", unknown(&inventory, &key)),
        _ => key,
    };
    let has_own_model = Layer::open(&home.own_config_file(), false)?.find("model")?.is_some();
    let file = match key.split_once('.') {
        Some(("model", "provider")) if !has_own_model => file_for_provider(home, text)?,
        Some(("model", _)) if has_own_model => home.own_config_file(),
        _ => home.config_file(),
    };
    let value = read_value(text);
    rewrite(&file, |before| {
        let after = with_setting(before, &key, value.as_ref())?;
        let is_ours = |error: &anyhow::Error| {
            load(None).err().is_none_or(|old| old.to_string() != error.to_string())
        };
        match Config::load_with(
            home.clone(),
            env.clone(),
            Flags::default(),
            home.path(),
            Some((&file, &after)),
        ) {
            Err(error) if is_ours(&error) => {
                bail!("{}", without_place(&format!("{error:#}"), &key))
            }
            Ok(config) if key == "model.provider" && !["", "auto", "custom"].contains(&text) => {
                config.directory.endpoint(text).map(|_| after)
            }
            _ => Ok(after),
        }
    })?;
    Ok(file)
}

/// Sets a key of `config.yaml` that needs no check.
pub fn set_list(home: &Home, key: &str, items: &[String]) -> anyhow::Result<()> {
    rewrite(&home.config_file(), |text| with_setting(text, key, Some(&items.into())))
}

/// Moves what stands under an older spelling to its proper key. Returns those keys, old and new.
pub fn migrate(config: &Config) -> anyhow::Result<Vec<(String, String)>> {
    let (file, mut moved) = (config.home.config_file(), Vec::new());
    let layer = Layer::open(&file, false)?;
    // Hermes Agent reads `toolsets` for other things too.
    for known in config.inventory.known.iter().filter(|known| known.key != "platform_toolsets.cli")
    {
        for alias in &known.aliases {
            let is_unset = |value: Option<&Value>| value.is_none_or(|value| value == "");
            if let Some(value) = layer.find(alias)?.filter(|&value| !is_unset(Some(value)))
                && is_unset(layer.find(&known.key)?)
                && moved.iter().all(|(_, key, _)| *key != known.key)
            {
                moved.push((alias.clone(), known.key.clone(), value));
            }
        }
    }
    if !moved.is_empty() {
        rewrite(&file, |text| {
            moved.iter().try_fold(text.to_owned(), |text, (old, new, value)| {
                with_setting(&with_setting(&text, new, Some(value))?, old, None)
            })
        })?;
    }
    Ok(moved.into_iter().map(|(old, new, _)| (old, new)).collect())
}

pub fn is_variable(key: &str) -> bool {
    key.starts_with(|c: char| c.is_ascii_uppercase())
        && key.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))
}

pub fn unknown(inventory: &Inventory, key: &str) -> String {
    let keys: Vec<_> = inventory.known.iter().map(|known| &*known.key).collect();
    let close = similar::get_close_matches(key, &keys, 1, 0.7);
    let hint = close.first().map(|close| format!(" (there is {close})")).unwrap_or_default();
    format!("{key} is not a setting of the workbench{hint}")
}

/// A number, a truth value or a list is itself, nothing unsets the key, and all else is text.
fn read_value(text: &str) -> Option<Value> {
    let is_itself = |value: &Value| match value {
        Value::Number(number) => number.to_string() == text,
        Value::Bool(_) => true,
        Value::Sequence(_) | Value::Mapping(_) => text.starts_with(['[', '{']),
        _ => false,
    };
    (!text.is_empty())
        .then(|| yaml_serde::from_str(text).ok().filter(is_itself).unwrap_or(text.into()))
}

/// The line that an error names is that of a draft, which is never saved.
fn without_place<'a>(error: &'a str, key: &str) -> &'a str {
    error.find(&format!(" {key}: ")).map_or(error, |at| &error[at + 1..])
}

/// Our own file, for a provider that would keep Hermes Agent from starting in the same home.
fn file_for_provider(home: &Home, id: &str) -> anyhow::Result<PathBuf> {
    let is_shared = Layer::open(&home.config_file(), false)?.find("_config_version")?.is_some();
    if is_shared && Provider::named(id).is_some_and(|provider| provider.has(Quirk::ForeignToHermes))
    {
        home.state_folder("")?;
        return Ok(home.own_config_file());
    }
    Ok(home.config_file())
}

/// A model in our own file would hide the one that has just been saved in the other.
fn leave_own_model(home: &Home, saved_in: &Path) -> anyhow::Result<()> {
    match home.own_config_file() {
        own if own != saved_in && own.exists() => {
            rewrite(&own, |text| with_setting(text, "model", None))
        }
        _ => Ok(()),
    }
}

fn set_variable(home: &Home, name: &str, value: &str) -> anyhow::Result<()> {
    let path = home.env_file();
    rewrite(&path, |text| with_variable(&path, text, name, value))?;
    Ok(fs::set_permissions(&path, fs::Permissions::from_mode(PRIVATE))?)
}

/// `model: NAME` becomes a section first, so that the name is not lost.
fn with_setting(text: &str, key: &str, value: Option<&Value>) -> anyhow::Result<String> {
    let (path, root): (Vec<_>, Value) = (key.split('.').collect(), yaml_serde::from_str(text)?);
    let short = SHORT_FORMS
        .iter()
        .find(|(section, _)| path.len() > 1 && path[0].eq_ignore_ascii_case(section));
    let plain = yaml::get(&root, path[0])
        .map(|(_, plain)| plain)
        .filter(|plain| plain.is_bool() || plain.as_str().is_some_and(|text| !text.is_empty()));
    let text = match short.zip(plain) {
        Some((&(section, inner), plain)) => yaml::with_value(text, &[section, inner], Some(plain))?,
        None => text.to_owned(),
    };
    yaml::with_value(&text, &path, value)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_replaced_in_place_and_reads_back() {
        let path = Path::new(".env");
        let after = with_variable(path, "# a\nK=\"x\ny\"\nB=2", "K", "it's #\\").unwrap();
        assert_eq!(after, "# a\nK='it\\'s #\\\\'\nB=2\n");
        assert_eq!(env::parse(path, &after).unwrap()[0].value, "it's #\\");
    }
}
