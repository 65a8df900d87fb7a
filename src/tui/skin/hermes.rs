//! Checks a skin's file, and puts the colours of Hermes Agent's form into our roles.

use ratatui::style::Color;
use regex::Regex;
use serde_json::{Map, Value};

use super::theme::{self, Role};
use crate::config::Layer;

/// For a role, the keys of `colors` that can give its letters and its ground, best first.
const COLOURS: [(Role, &[&str], &[&str]); 12] = [
    (Role::Accent, &["ui_accent", "banner_accent"], &[]),
    (Role::Heading, &["banner_title"], &[]),
    (Role::Muted, &["banner_dim"], &[]),
    (Role::Border, &["input_rule", "banner_border", "session_border"], &[]),
    (Role::Code, &["ui_label", "session_label"], &[]),
    (Role::Ok, &["ui_ok"], &[]),
    (Role::Warning, &["ui_warn"], &[]),
    (Role::Error, &["ui_error"], &[]),
    (Role::Prompt, &["prompt"], &[]),
    (Role::Label, &["response_border"], &[]),
    (Role::Status, &["status_bar_text"], &["status_bar_bg"]),
    (Role::Selected, &[], &["completion_menu_current_bg", "selection_bg", "banner_border"]),
];

/// The file's fields, with names in small letters. Those that are empty are left to inherit.
pub fn translate(file: &Layer) -> anyhow::Result<Value> {
    let mut fields = tidy(serde_json::to_value(&file.root)?);
    let entries = |section: &str| fields[section].as_object().cloned().unwrap_or_default();
    let (colours, own) = (entries("colors"), entries("styles"));
    let mut styles = Map::new();
    for (role, letters, ground) in COLOURS {
        let colour = |keys: &[&str]| {
            let found =
                keys.iter().find_map(|key| Some((format!("colors.{key}"), colours.get(*key)?)));
            let parse = |(key, value): (String, &Value)| {
                theme::colour(value.as_str().unwrap_or_default())
                    .map_err(|error| file.fault(&key, error))
            };
            found.map(parse).transpose()
        };
        let weight =
            if matches!(role, Role::Heading | Role::Label | Role::Selected) { " bold" } else { "" };
        let style = match (colour(letters)?, colour(ground)?) {
            (None, None) => continue,
            (Some(letters), None) => letters.to_string(),
            (letters, Some(ground)) => {
                format!("{} on {ground}", letters.unwrap_or(readable_on(ground)))
            }
        };
        styles.insert(role.to_string(), (style + weight).into());
    }
    for (role, words) in own {
        let fault = |error: String| file.fault(&format!("styles.{role}"), error);
        role.parse::<Role>().map_err(|_| fault("there is no such role".to_owned()))?;
        let text = words.as_str().ok_or_else(|| fault("expected words in quotes".to_owned()))?;
        theme::parse(text, |_| Ok(Default::default())).map_err(|error| fault(error.to_string()))?;
        styles.insert(role, words);
    }
    fields["styles"] = styles.into();
    Ok(fields)
}

fn tidy(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name.to_lowercase(), tidy(value)))
            .collect(),
        Value::Null => Map::new().into(),
        other => other,
    }
}

fn readable_on(ground: Color) -> Color {
    match theme::luminance(ground) {
        Some(0.18..) => Color::Rgb(0, 0, 0),
        _ => Color::Rgb(255, 255, 255),
    }
}

/// Hermes Agent's logos have tags such as `[bold #ffd700]` and `[/]`.
pub fn without_markup(logo: &str) -> anyhow::Result<String> {
    if logo.is_empty() {
        return Ok(String::new());
    }
    Ok(Regex::new(r"\[[a-z#/][^\[\]]*\]")?.replace_all(logo, "").into_owned())
}
