//! The slow work behind effects, none of which runs on the screen's thread.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};

use crate::config::Config;
use crate::files;

/// Completion offers no more than this many paths.
const MAX_PATHS: usize = 200_000;

/// The paths below a folder, shortest first. Folders end in a slash.
pub async fn list_paths(folder: PathBuf) -> anyhow::Result<Vec<String>> {
    let list = move || {
        // What cannot be read or named cannot be attached either.
        let entries = files::walk(&folder).build().flatten().skip(1).take(MAX_PATHS);
        let name = |entry: ignore::DirEntry| {
            let end = if entry.file_type()?.is_dir() { "/" } else { "" };
            Some(format!("{}{end}", entry.path().strip_prefix(&folder).ok()?.to_str()?))
        };
        let mut paths: Vec<_> = entries.filter_map(name).collect();
        paths.sort_unstable_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
        paths
    };
    Ok(tokio::task::spawn_blocking(list).await?)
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
    let editor = config.env.get("VISUAL").or(config.env.get("EDITOR")).unwrap_or("vi");
    let words =
        shell_words::split(editor).with_context(|| format!("cannot read the editor `{editor}`"))?;
    let (program, arguments) = words.split_first().context("$EDITOR is empty")?;
    let with_line = |line| OsString::from_iter([path.as_os_str(), format!(":{line}").as_ref()]);
    let mut command = tokio::process::Command::new(program);
    command.args(arguments).env_clear().envs(&config.terminal.env).kill_on_drop(true);
    match (line, program.rsplit('/').next().unwrap_or_default()) {
        (None, _) => command.arg(path),
        (Some(line), "code" | "codium" | "cursor") => command.arg("--goto").arg(with_line(line)),
        (Some(line), "subl" | "zed" | "hx") => command.arg(with_line(line)),
        (Some(line), _) => command.arg(format!("+{line}")).arg(path),
    };
    let status =
        command.status().await.with_context(|| format!("cannot run `{editor}`; set $EDITOR"))?;
    ensure!(status.success(), "`{editor}` failed ({status})");
    Ok(())
}
