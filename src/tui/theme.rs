//! The styles of everything on the screen, by role, from `themes/`.

use std::collections::HashMap;

use anyhow::{Context, anyhow};
use ratatui::style::{Color, Modifier, Style};
use serde::Deserialize;
use strum::VariantArray;

use crate::config::Env;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize, VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Text,
    Muted,
    Border,
    Accent,
    Title,
    Selected,
    /// What a search has found.
    Match,
    Ok,
    Warning,
    Error,

    Heading,
    Code,
    Link,
    Quote,

    Keyword,
    String,
    Comment,
    Constant,
    Function,
    Type,

    Added,
    Removed,
    AddedWord,
    RemovedWord,
}

/// How many colours the terminal shows.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Depth {
    None,
    Indexed,
    Full,
}

impl Depth {
    pub fn of(env: &Env) -> Self {
        match (env.get("NO_COLOR"), env.get("COLORTERM")) {
            (Some(_), _) => Self::None,
            (_, Some("truecolor" | "24bit")) => Self::Full,
            _ => Self::Indexed,
        }
    }

    fn reduce(self, color: Color) -> Option<Color> {
        match (self, color) {
            (Self::None, _) => None,
            (Self::Indexed, Color::Rgb(r, g, b)) => {
                Some(Color::Indexed(anstyle_lossy::rgb_to_xterm(anstyle::RgbColor(r, g, b)).0))
            }
            _ => Some(color),
        }
    }
}

pub struct Theme(Vec<Style>);

#[derive(Deserialize)]
struct File {
    styles: HashMap<Role, String>,
}

impl Theme {
    pub fn built_in(depth: Depth) -> anyhow::Result<Self> {
        let file: File = yaml_serde::from_str(include_str!("../../themes/default.yaml"))?;
        let style = |role: &Role| {
            let words = file.styles.get(role).context("it has no style");
            words.and_then(|words| parse(words, depth)).with_context(|| format!("{role:?}"))
        };
        Role::VARIANTS.iter().map(style).collect::<Result<_, _>>().map(Self)
    }

    pub fn style(&self, role: Role) -> Style {
        self.0[role as usize]
    }
}

fn parse(words: &str, depth: Depth) -> anyhow::Result<Style> {
    let color = |word: &str| {
        let color = word.parse().map_err(|_| anyhow!("`{word}` is not a colour"));
        color.map(|color| depth.reduce(color))
    };
    let mut style = Style::new();
    let mut words = words.split_whitespace();
    while let Some(word) = words.next() {
        match Modifier::from_name(&word.to_ascii_uppercase()) {
            Some(modifier) => style = style.add_modifier(modifier),
            None if word == "on" => style.bg = color(words.next().unwrap_or_default())?,
            None => style.fg = color(word)?,
        }
    }
    Ok(style)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_shrink_to_what_the_terminal_has() {
        let style = |depth| parse("#ff0000 on blue bold", depth).unwrap();
        assert_eq!(style(Depth::Full), Style::new().fg(Color::Rgb(255, 0, 0)).on_blue().bold());
        assert_eq!(style(Depth::Indexed).fg, Some(Color::Indexed(196)));
        assert_eq!(style(Depth::None), Style::new().bold());
    }
}
