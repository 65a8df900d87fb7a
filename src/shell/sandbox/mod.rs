//! Holds commands to the folders that they may write: by Landlock on Linux, by Seatbelt on macOS.

#[cfg(target_os = "linux")]
mod landlock;
mod seatbelt;
mod veil;
mod writable;

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, bail, ensure};

use crate::config::Config;
use crate::project::Project;
use veil::Veil;
use writable::Writable;

/// What a refusal by the sandbox looks like in a program's output.
const REFUSALS: [&str; 6] = [
    "permission denied",
    "operation not permitted",
    "read-only file system",
    "eacces",
    "eperm",
    "no new privileges",
];
const NETWORK_REFUSALS: [&str; 5] =
    ["could not resolve", "couldn't connect", "failed to connect", "name resolution", "eai_again"];

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Confinement {
    #[default]
    Sandboxed,
    Free,
}

pub struct Sandbox {
    config: Arc<Config>,
    pub(super) project: Project,
    writable: OnceLock<Writable>,
    veil: Veil,
    /// Why there is none here, once the self-test has run.
    lack: OnceLock<Option<String>>,
}

impl Sandbox {
    pub fn new(config: Arc<Config>, project: Project) -> Self {
        Self {
            veil: Veil::of(&config, &project),
            config,
            project,
            writable: OnceLock::new(),
            lack: OnceLock::new(),
        }
    }

    /// Why there is no sandbox here, or `None` if there is one. The first call blocks to find out.
    pub fn lack(&self) -> Option<&str> {
        self.lack
            .get_or_init(|| self.self_test().err().map(|error| format!("{error:#}")))
            .as_deref()
    }

    /// For a path without links in it.
    pub fn allows(&self, place: &Path) -> bool {
        self.writable().paths.iter().any(|writable| place.starts_with(writable))
    }

    /// For a path without links in it.
    pub fn hides(&self, place: &Path) -> bool {
        self.veil.hides(place)
    }

    pub fn is_in_temp(&self, place: &Path) -> bool {
        self.writable().temps.iter().any(|temp| place.starts_with(temp) && place != temp)
    }

    /// A folder for temporary files that commands can write in.
    pub fn temp(&self) -> &Path {
        self.writable().temps.first().map_or(Path::new("/tmp"), PathBuf::as_path)
    }

    /// Whether a failed command's output reads as if the sandbox stopped it.
    pub fn may_have_stopped(&self, output: &str) -> bool {
        let output = output.to_lowercase().replace("permission denied (publickey", "");
        let network = NETWORK_REFUSALS.iter().filter(|_| !self.config.sandbox.network);
        REFUSALS.iter().chain(network).any(|sign| output.contains(sign))
    }

    /// A command for a program. It is confined only if [`Sandbox::enter`] starts it.
    pub(super) fn command(&self, program: &Path) -> Command {
        match cfg!(target_os = "macos") {
            true => seatbelt::command(
                program,
                &self.writable().paths,
                &self.veil,
                self.config.sandbox.network,
            ),
            false => Command::new(program),
        }
    }

    /// Runs `spawn` such that the processes that it starts are confined.
    pub(super) fn enter<T: Send>(
        &self,
        spawn: impl FnOnce() -> io::Result<T> + Send,
    ) -> io::Result<T> {
        #[cfg(target_os = "linux")]
        return landlock::confine(
            &self.writable().paths,
            &self.veil,
            self.config.sandbox.network,
            spawn,
        );
        #[cfg(not(target_os = "linux"))]
        spawn()
    }

    fn writable(&self) -> &Writable {
        self.writable.get_or_init(|| Writable::find(&self.config, &self.project))
    }

    /// A real shell has to be able to write inside, and unable to write outside.
    fn self_test(&self) -> anyhow::Result<()> {
        ensure!(cfg!(unix), "Windows has none");
        ensure!(self.config.sandbox.enabled, "sandbox.enabled is false");
        ensure!(!self.project.is_too_wide(), "the project is the home or the root folder");
        let outside = tempfile::tempdir_in(self.config.home.state_folder("scratch")?)?;
        if self.allows(outside.path()) {
            bail!("the Hermes home is in a folder that commands could write");
        }
        let inside = tempfile::tempdir_in(self.temp()).context("there is no temporary folder")?;
        let [allowed, forbidden] = [&inside, &outside].map(|folder| folder.path().join("probe"));
        let mut shell = self.command(Path::new("/bin/sh"));
        shell.args(["-c", r#"echo > "$1"; echo > "$2""#, "sh"]).args([&allowed, &forbidden]);
        self.enter(|| shell.env_clear().stdin(Stdio::null()).output())?;
        ensure!(allowed.exists() && !forbidden.exists(), "its self-test failed");
        Ok(())
    }
}
