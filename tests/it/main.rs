//! The real binary against a scripted model, in a scratch home.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod support;

mod agent;
mod browser;
mod busy;
mod checkpoints;
mod compaction;
mod composer;
mod config;
mod durability;
mod editing;
mod first_run;
mod hooks;
mod import;
mod layers;
mod models;
mod modes;
mod one_shot;
mod policy;
mod profiles;
mod prompts;
mod provider;
mod real_model;
mod resume;
mod review;
mod rollback;
mod sandbox;
mod scale;
mod screen;
mod screenshots;
mod secrets;
mod sessions;
mod settings;
mod shell;
mod staying_up;
mod trust;
mod upgrade;
mod worktree;
