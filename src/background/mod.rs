//! Work that goes on with nobody watching. Each run of a job or a card is a process of its own, so it
//! outlives whichever workbench or gateway has started it.

mod errand;
pub mod job;
mod launch;
mod script;
mod service;
pub mod worker;

use crate::agent::Start;
use crate::cron::{self, Schedules};
use crate::kanban::{self, Actor, Boards};
use crate::store::desk;
pub use launch::Launcher;
pub use service::{News, keep_all, keep_boards};

/// For the user. Returns the job's id, and what has happened. Blocks.
pub fn order_job(
    Start { config, project, .. }: &Start,
    order: &cron::Order,
) -> anyhow::Result<(String, String)> {
    Schedules::seen_by(config).obey(order, config, &project.folder, desk::now())
}

/// The same for a card, on that board or the current one.
pub fn order_card(
    Start { config, project, .. }: &Start,
    board: Option<&str>,
    order: &kanban::Order,
) -> anyhow::Result<(String, String)> {
    let boards = Boards::of(&config.home);
    let actor =
        Actor { config, project, board: boards.choose(board)?, agent: None, now: desk::now() };
    boards
        .obey(order, &actor)
        .map(|(card, news)| (card.map(|card| card.id).unwrap_or_default(), news))
}
