//! The full-screen front end.
//!
//! [`app`] is a pure state machine over the parts of the screen, and [`host`] does its I/O.

mod app;
mod attach;
mod chat;
mod composer;
mod effect;
mod field;
mod host;
mod input;
mod keymap;
mod menu;
mod overlay;
mod prompt;
mod render;
mod review;
mod side;
mod theme;
mod transcript;
mod ui;

pub use host::{Screen, run};
