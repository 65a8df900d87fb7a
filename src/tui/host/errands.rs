//! The slow work behind effects, none of which runs on the screen's thread.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use tokio::sync::mpsc::UnboundedSender;

use crate::commands::LearningRequest;
use crate::config::Config;
use crate::learning::lessons::Journal;
use crate::learning::memory;
use crate::project::Project;
use crate::tui::effect::{Learning, Report};
use crate::tui::lookup::Outcome;
use crate::tui::skin::Skin;
use crate::{admin, editor, files, os, tools};

/// Completion offers no more than this many paths.
const MAX_PATHS: usize = 200_000;

/// The paths below a folder, shortest first. Folders end in a slash.
pub async fn list_paths(folder: PathBuf) -> anyhow::Result<Vec<String>> {
    let list = move || {
        // What cannot be read or named cannot be attached either.
        let entries = files::walk(&folder).build().flatten().skip(1).take(MAX_PATHS);
        let name = |entry: ignore::DirEntry| {
            let end = if entry.file_type()?.is_dir() { "/" } else { "" };
            let inside =
                entry.path().strip_prefix(&folder).ok().filter(|path| path.to_str().is_some())?;
            Some(os::slashed(inside) + end)
        };
        let mut paths: Vec<_> = entries.filter_map(name).collect();
        paths.sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        paths
    };
    Ok(tokio::task::spawn_blocking(list).await?)
}

/// Blocks.
pub fn find_skins(config: &Config, name: Option<&str>) -> anyhow::Result<Report> {
    let (load, names) = (
        |name: &str| Skin::load(name, Some(&config.home)).map(Arc::new),
        Skin::names(&config.home),
    );
    match name {
        Some(name) if names.contains(&name.to_lowercase()) => load(name).map(Report::Skin),
        Some(name) => bail!("there is no skin {name}; there are {}", names.join(", ")),
        None => {
            let skins = Vec::from_iter(names.iter().map(|name| load(name)));
            let fault = skins
                .iter()
                .find_map(|skin| Some(format!("A skin is left out: {:#}.", skin.as_ref().err()?)));
            Ok(Report::Skins(skins.into_iter().flatten().collect(), fault))
        }
    }
}

pub async fn set_trust(config: Arc<Config>, is_trusted: bool) -> anyhow::Result<Arc<Config>> {
    let save = move || {
        config.gated.iter().try_for_each(|gated| gated.set_trust(&config.home, is_trusted))?;
        config.reload().map(Arc::new)
    };
    tokio::task::spawn_blocking(save).await?
}

/// Lets the user edit the text, and returns what they saved.
pub async fn edit(config: &Config, text: &str) -> anyhow::Result<String> {
    let mut file = tempfile::Builder::new().prefix("hermes-").suffix(".md").tempfile()?;
    file.write_all(text.as_bytes())?;
    open(config, file.path(), None).await.context("The draft is unchanged")?;
    let edited = files::read_text(file.path())?.context("The editor removed its file.")?;
    Ok(edited.trim_end_matches('\n').to_owned())
}

/// Runs `$VISUAL` or `$EDITOR` on an absolute path.
pub async fn open(config: &Config, path: &Path, line: Option<usize>) -> anyhow::Result<()> {
    let mut command = tokio::process::Command::from(editor::command(&config.env, path, line)?);
    command.env_clear().envs(&config.terminal.env).kill_on_drop(true);
    editor::check(&config.env, command.status().await)
}

/// Blocks.
pub fn recollect(
    config: &Config,
    project: &Project,
    request: Option<LearningRequest>,
) -> anyhow::Result<Report> {
    let skills = |query| {
        anyhow::Ok(Learning::Skills(tools::shelf(&config.reload()?, project).skills, query))
    };
    Ok(Report::Learning(match request {
        None | Some(LearningRequest::Personalities) => skills(None)?,
        Some(LearningRequest::Skills(query)) => skills(Some(query))?,
        Some(LearningRequest::Lessons) => Learning::Lessons(Journal::of(config, project).list()?),
        Some(LearningRequest::Memories) => Learning::Memories(memory::everything(config, project)?),
    }))
}

/// Gives the curator its chance at the start, and every so often after.
pub async fn curate(config: Arc<Config>, reports: UnboundedSender<Report>) {
    const EVERY: Duration = Duration::from_mins(30);
    while !reports.is_closed() {
        let config = config.clone();
        let done =
            tokio::task::spawn_blocking(move || admin::learning::curate_if_idle(&config)).await;
        match done.map_err(anyhow::Error::from).flatten() {
            Ok(news) => news
                .into_iter()
                .for_each(|news| _ = reports.send(Report::LookedUp(Outcome::Done(news)))),
            Err(error) => log::warn!("the curator cannot run: {error:#}"),
        }
        tokio::time::sleep(EVERY).await;
    }
}
