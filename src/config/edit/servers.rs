//! Changes to `mcp_servers` in the user's `config.yaml`.

use anyhow::ensure;
use yaml_serde::Value;

use super::text::{rewrite, set_variable, spare_variable};
use crate::config::mcp::SECTION;
use crate::config::{Config, confidential, env, names_a_secret, yaml};

/// Its keys go to `.env`. Returns the names that they have there.
pub fn add_server(config: &Config, name: &str, mut server: Value) -> anyhow::Result<Vec<String>> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    ensure!(
        !name.is_empty() && name.chars().all(is_plain),
        "a name has only letters, digits, - and _"
    );
    let mut secrets = Vec::new();
    for section in ["env", "headers"] {
        for (key, value) in
            server.get_mut(section).and_then(Value::as_mapping_mut).into_iter().flatten()
        {
            let (Some(key), Value::String(text)) = (key.as_str(), value) else { continue };
            let key = confidential::variable_for(key);
            let is_secret = names_a_secret(&key) || ["AUTHORIZATION", "COOKIE"].contains(&&*key);
            let (scheme, secret) =
                text.split_at(if text.starts_with("Bearer ") { "Bearer ".len() } else { 0 });
            if is_secret && !secret.is_empty() && env::first_reference(text).is_none() {
                let ending = if names_a_secret(&key) { "" } else { "_TOKEN" };
                let stem = confidential::variable_for(&format!("mcp {name} {key}{ending}"));
                let (variable, _) = secrets
                    .push_mut((spare_variable(&config.env, &stem, secret), secret.to_owned()));
                *text = format!("{scheme}${{{variable}}}");
            }
        }
    }
    rewrite(&config.home.config_file(), |text| {
        ensure!(
            !has(text, name)?,
            "it has a server {name}; `hermes mcp remove {name}` removes that"
        );
        let edited = yaml::with_value(text, &[SECTION, name], Some(&server))?;
        secrets
            .iter()
            .try_for_each(|(variable, secret)| set_variable(&config.home, variable, secret))?;
        Ok(edited)
    })?;
    Ok(secrets.into_iter().map(|(variable, _)| variable).collect())
}

/// Each change is a place in the server's section, with its new value. With no place, it is the server.
pub fn change_server(
    config: &Config,
    name: &str,
    changes: &[(&[&str], Option<Value>)],
) -> anyhow::Result<()> {
    rewrite(&config.home.config_file(), |text| {
        ensure!(has(text, name)?, "{name} is not in that file, but in the project's settings");
        changes.iter().try_fold(text.to_owned(), |text, (place, value)| {
            yaml::with_value(&text, &[&[SECTION, name], *place].concat(), value.as_ref())
        })
    })
}

fn has(text: &str, name: &str) -> anyhow::Result<bool> {
    let root: Value = yaml_serde::from_str(text)?;
    Ok(yaml::get(&root, SECTION).and_then(|(_, servers)| yaml::get(servers, name)).is_some())
}
