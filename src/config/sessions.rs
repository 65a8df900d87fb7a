//! The settings of long sessions: compaction, goals, and the models that work on the side.

use std::num::NonZeroU32;

use strum::{Display, EnumString, VariantArray};

use super::Env;
use super::model::{self, Auxiliary, Model};
use super::reader::{Choice, Reader, Setting};

#[derive(Clone)]
pub struct CompactionConfig {
    pub enabled: bool,
    /// Of the window.
    pub threshold: f64,
    /// The part of the threshold that the latest messages may fill, and stay as they are.
    pub target_ratio: f64,
    pub protect_last: usize,
    pub model: Option<Auxiliary>,
}

#[derive(Clone)]
pub struct GoalConfig {
    pub max_turns: u32,
    pub judge: Option<Auxiliary>,
}

/// What Enter does during a turn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum BusyMode {
    Steer,
    Queue,
    Interrupt,
}

impl Choice for BusyMode {}

struct Fraction(f64);

impl Setting for Fraction {
    fn expected() -> String {
        "a number above 0, and at most 1".to_owned()
    }

    fn from_text(text: &str) -> Option<Self> {
        text.parse().ok().filter(|&part| part > 0.0 && part <= 1.0).map(Self)
    }
}

impl CompactionConfig {
    pub(super) fn read(file: &Reader, env: &Env, main: Option<&Model>) -> anyhow::Result<Self> {
        let fraction =
            |key, default| file.get(key).map(|set| set.map_or(default, |Fraction(part)| part));
        let sections = ["auxiliary.compression.", "compression.summary_"];
        Ok(Self {
            enabled: file.get("compression.enabled")?.unwrap_or(true),
            threshold: fraction("compression.threshold", 0.8)?,
            target_ratio: fraction("compression.target_ratio", 0.2)?,
            protect_last: file.get::<u32>("compression.protect_last_n")?.unwrap_or(20) as usize,
            model: model::auxiliary(file, env, &sections, main, 600)?,
        })
    }
}

impl GoalConfig {
    pub(super) fn read(file: &Reader, env: &Env, main: Option<&Model>) -> anyhow::Result<Self> {
        Ok(Self {
            max_turns: file.get("goals.max_turns")?.map_or(20, NonZeroU32::get),
            judge: model::auxiliary(file, env, &["auxiliary.goal_judge."], main, 120)?,
        })
    }
}

/// A title is not worth a request to the main model, so one has to be named for it.
pub(super) fn title_model(
    file: &Reader,
    env: &Env,
    main: Option<&Model>,
) -> anyhow::Result<Option<Auxiliary>> {
    let is_named = file.get::<String>("auxiliary.title_generation.model")?.is_some();
    let is_wanted = is_named && file.get("auxiliary.title_generation.enabled")?.unwrap_or(true);
    Ok(model::auxiliary(file, env, &["auxiliary.title_generation."], main, 30)?
        .filter(|_| is_wanted))
}
