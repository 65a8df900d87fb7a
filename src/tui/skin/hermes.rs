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

const FIELDS: [&str; 5] = ["extends", "styles", "colors", "spinner", "branding"];

/// The file's fields, with names in small letters. Those that are empty are left to inherit.
pub fn translate(file: &Layer) -> anyhow::Result<Value> {
    let whole = serde_json::to_value(&file.root)?;
    for (name, value) in whole.as_object().into_iter().flatten() {
        let small = name.to_lowercase();
        if let [meant] = similar::get_close_matches(&*small, &FIELDS, 1, 0.85)[..]
            && meant != small
        {
            return Err(file.fault(name, format!("there is no such field, but there is {meant}")));
        }
        let colours = value.as_object().filter(|_| ["colors", "styles"].contains(&&*small));
        if let Some((key, _)) = colours.into_iter().flatten().find(|(_, value)| value.is_null()) {
            return Err(file.fault_at(
                &[name, key],
                "it is empty; put quotes around a colour that starts with #",
            ));
        }
    }
    let mut fields = tidy(whole);
    let entries = |section: &str| fields[section].as_object().cloned().unwrap_or_default();
    let (colours, own) = (entries("colors"), entries("styles"));
    let spelt = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let mut styles = Map::new();
    for (role, letters, ground) in COLOURS {
        let colour = |keys: &[&str]| {
            let given = |key: &&str| {
                Some((
                    format!("colors.{key}"),
                    spelt(colours.get(*key).filter(|value| *value != "")?),
                ))
            };
            let parse = |(key, words): (String, String)| {
                theme::parse(&words, |_| Ok(Default::default()))
                    .map(|style| style.fg)
                    .map_err(|error| file.fault(&key, error))
            };
            keys.iter().find_map(given).map_or(Ok(None), parse)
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
        let words = spelt(&words);
        theme::parse(&words, |_| Ok(Default::default()))
            .map_err(|error| fault(error.to_string()))?;
        styles.insert(role, words.into());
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
