//! Hermes Workbench: a terminal workbench around an in-process coding agent.
//!
//! The modules are listed from the top layer down, and imports only point down.
//! `docs/architecture.md` follows one turn through them.

// Front ends
pub mod cli;
pub mod tui;

// Core
pub mod admin;
pub mod agent;
pub mod commands;

// Services
pub mod checkpoint;
pub mod hooks;
pub mod policy;
pub mod provider;
pub mod review;
pub mod session;
pub mod tools;

// Base
pub mod config;
pub mod files;
pub mod git;
pub mod logging;
pub mod project;
pub mod protocol;
pub mod shell;
pub mod signals;
pub mod store;
pub mod text;

/// Property tests run the same cases every time, unless `PROPTEST_RNG_SEED` asks for others.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    let config = Config { failure_persistence: None, ..Config::default() };
    match config.rng_seed {
        RngSeed::Random => Config { cases, rng_seed: RngSeed::Fixed(1), ..config },
        RngSeed::Fixed(_) => config,
    }
}
