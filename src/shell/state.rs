//! The folder and the exported variables that pass from one command to the next.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use tempfile::TempPath;
use tokio::process::Command;

use super::{Launch, Sandbox};

/// Runs `$2` and writes the state to `$1`: by a trap in case the command exits, and again
/// afterwards in case it replaced the trap. It is one line, so line numbers in errors are right.
const WRAPPER: &str = concat!(
    "__report=$1 __command=$2; shift 2; ",
    r#"__save() { [ -s "$__report" ] || "#,
    r#"{ printf '%s\0' "$PWD"; /usr/bin/env -0; } >|"$__report" || :; } 2>/dev/null; "#,
    r#"trap __save EXIT; eval "$__command"; "#,
    r#"{ __status=$?; set +x; } 2>/dev/null; __save; exit "$__status""#,
);

/// Nobody can work a pager or an editor from here, so none may wait.
const UNATTENDED: [(&str, &str); 7] = [
    ("TERM", "dumb"),
    ("PAGER", "cat"),
    ("GIT_PAGER", "cat"),
    ("GIT_EDITOR", "true"),
    ("EDITOR", "false"),
    ("VISUAL", "false"),
    ("PYTHONUNBUFFERED", "1"),
];

/// Set for every command, so that `hermes` run by one knows that a model reads its output.
pub const AGENT_MARK: &str = "HERMES_WORKBENCH";

pub struct State {
    pub folder: PathBuf,
    env: BTreeMap<OsString, OsString>,
}

/// Where a command's shell leaves its state.
pub struct Report {
    file: TempPath,
    keeps_folder: bool,
}

impl State {
    pub fn new(folder: PathBuf, mut env: BTreeMap<OsString, OsString>) -> Self {
        env.extend(UNATTENDED.map(|(name, value)| (name.into(), value.into())));
        env.insert(AGENT_MARK.into(), "1".into());
        Self { folder, env }
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        self.env
            .iter()
            .filter_map(|(name, value)| {
                Some((name.to_str()?.to_owned(), value.to_str()?.to_owned()))
            })
            .collect()
    }

    /// A background command makes no report: it would end at any time, and undo later changes.
    pub fn command(
        &self,
        shell: &Path,
        sandbox: Option<&Sandbox>,
        launch: &Launch,
        folder: &Path,
    ) -> io::Result<(Command, Option<Report>)> {
        let mut command =
            sandbox.map_or_else(|| Command::new(shell), |sandbox| sandbox.command(shell).into());
        command.env_clear().envs(&self.env).env("PWD", folder).current_dir(folder);
        let usual = std::env::temp_dir();
        let temp = sandbox.map_or(&*usual, Sandbox::temp);
        if temp != usual {
            command.env("TMPDIR", temp);
        }
        let name = shell.file_name().unwrap_or_default();
        command.arg0(name).arg("-c");
        if launch.background.is_some() {
            command.arg(&launch.command);
            return Ok((command, None));
        }
        let file = tempfile::Builder::new().prefix("hermes-").tempfile_in(temp)?.into_temp_path();
        command.arg(WRAPPER).arg(name).arg(&file).arg(&launch.command);
        Ok((command, Some(Report { file, keeps_folder: launch.workdir.is_none() })))
    }

    /// A shell that was killed, or replaced by `exec`, reports nothing, and nothing changes.
    pub fn absorb(&mut self, report: Option<Report>) {
        let Some(report) = report else { return };
        let Ok(bytes) = std::fs::read(&report.file) else { return };
        let Some((folder, variables)) = bytes.split_once_str(b"\0") else { return };
        if report.keeps_folder {
            self.folder = OsStr::from_bytes(folder).into();
        }
        if variables.ends_with(b"\0") {
            let pairs = variables.split_str(b"\0").filter_map(|pair| pair.split_once_str("="));
            self.env = pairs
                .filter(|(name, _)| !matches!(*name, b"_" | b"SHLVL"))
                .map(|(name, value)| {
                    (OsStr::from_bytes(name).into(), OsStr::from_bytes(value).into())
                })
                .collect();
        }
    }
}
