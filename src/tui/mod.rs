//! The full-screen front end.
//!
//! [`app`] is a pure state machine over the parts of the screen, and [`host`] does its I/O.

mod app;
mod attach;
mod board;
mod browser;
mod canvas;
mod chat;
mod chore;
mod composer;
mod desk;
mod effect;
mod field;
mod finder;
mod host;
mod input;
mod keymap;
pub mod keys;
mod link;
mod lookup;
mod menu;
mod overlay;
mod panics;
mod prompt;
mod render;
mod review;
mod schedule;
mod selection;
mod side;
mod skin;
mod subagents;
mod talk_key;
mod transcript;
mod ui;

pub use app::Opening;
#[cfg(feature = "internals")]
pub use host::Screen;
pub use host::run;
pub use ui::Outfit;
