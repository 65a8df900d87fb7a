//! The real binary against a scripted model, in a scratch home.
#![expect(clippy::unwrap_used, reason = "a test fails by panicking")]

mod support;

mod agent;
mod checkpoints;
mod composer;
mod config;
mod editing;
mod hooks;
mod layers;
mod modes;
mod one_shot;
mod policy;
mod prompts;
mod provider;
mod real_model;
mod review;
mod rollback;
mod sandbox;
mod screen;
mod screenshots;
mod secrets;
mod shell;
mod trust;
mod worktree;
