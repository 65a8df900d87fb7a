//! Hermes Workbench: a terminal workbench around an in-process coding agent.
//!
//! The modules are listed from the top layer down, and imports only point down.
//! `docs/architecture.md` follows one turn through them.

// Front ends
pub mod cli;
pub mod desktop;
pub mod gateway;
pub mod tui;

// Core
pub mod admin;
pub mod agent;
pub mod background;
pub mod commands;

// Services
pub mod aside;
pub mod checkpoint;
pub mod cron;
pub mod hooks;
pub mod kanban;
pub mod learning;
pub mod mcp;
pub mod messaging;
pub mod policy;
pub mod provider;
pub mod review;
pub mod session;
pub mod speech;
pub mod tools;
pub mod web;

// Base
pub mod audio;
pub mod config;
pub mod editor;
pub mod files;
pub mod git;
pub mod logging;
pub mod os;
pub mod picture;
pub mod project;
pub mod protocol;
pub mod shell;
pub mod signals;
pub mod store;
pub mod text;

#[cfg(test)]
#[path = "../tests/it/support/seeded.rs"]
mod seeded;
#[cfg(test)]
use seeded::seeded;
#[cfg(test)]
#[path = "../tests/it/support/mutants.rs"]
mod mutants;
#[cfg(test)]
use mutants::mutants;
