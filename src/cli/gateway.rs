//! `hermes gateway`: the scheduler and the dispatcher, with no screen.

use std::process::ExitCode;
use std::sync::Arc;

use super::console::say;
use crate::background::{self, News};
use crate::config::Config;
use crate::cron::Schedules;
use crate::kanban::Boards;
use crate::signals::Endings;

#[derive(Clone, Copy, clap::Subcommand)]
pub enum Command {
    /// Run jobs and cards until it is stopped (the default)
    Run,
    /// Say whether anything runs them now
    Status,
}

pub async fn run(config: &Arc<Config>, command: Option<Command>) -> anyhow::Result<ExitCode> {
    let Some(Command::Status) = command else {
        return until_stopped(
            "Running jobs and cards. Ctrl+C stops this; runs that have begun go on.",
            serve(config.clone()),
        )
        .await;
    };
    for (what, desk) in
        [("Jobs", Schedules::of(&config.home).desk), ("Cards", Boards::of(&config.home).desk)]
    {
        say(&format!("{what} are {}being run.", if desk.is_attended() { "" } else { "not " }))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn serve(config: Arc<Config>) -> anyhow::Result<()> {
    let cards = background::keep_boards(config.clone(), config.kanban.dispatches, show);
    tokio::try_join!(background::keep_schedule(config, show), cards).map(drop)
}

pub fn show(news: News) {
    if let News::Notice(notice) = news {
        super::tell(&notice.text);
    }
}

pub async fn until_stopped(
    greeting: &str,
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<ExitCode> {
    let mut endings = Endings::listen()?;
    let greet_and_wait = async {
        super::tell(greeting);
        endings.next().await
    };
    tokio::select! {
        // The work has taken its locks by the time of the greeting.
        biased;
        result = work => result.map(|()| ExitCode::SUCCESS),
        _ = greet_and_wait => Ok(ExitCode::SUCCESS),
    }
}
