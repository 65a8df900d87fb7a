//! The screen does no I/O. It asks for [`Effect`]s, and later hears how they went.

use std::sync::Arc;

use crate::config::{Config, Endpoint};
use crate::protocol::Op;

pub type Effects = Vec<Effect>;

pub enum Effect {
    Send(Op),
    NewSession,
    /// Adds to the composer's stored history.
    Remember(String),
    ListPaths,
    ListModels(Endpoint),
    SaveModel(String, Endpoint),
    /// Hands the terminal to the user's editor, with this text.
    Edit(String),
    Suspend,
    Redraw,
    Quit,
}

/// Errors are ready for the user to read.
pub enum Report {
    History(Vec<String>),
    Paths(Vec<String>),
    Models(Endpoint, Result<Vec<String>, String>),
    Saved(Result<Arc<Config>, String>),
    Edited(String),
    Failed(String),
}
