//! Checkpoints: what each step changed, and the way back. All of it blocks.
//!
//! A [`Tracker`] takes snapshots around a session's steps, and writes their differences in the
//! ledger. A [`Plan`] works out how to take some of those back, and applying it is a step too.

mod afar;
mod apply;
mod coverage;
mod item;
mod ledger;
mod merge;
mod objects;
mod overlap;
mod plan;
mod prune;
mod recovery;
mod restore;
mod rules;
mod state;
mod timeline;
mod tracker;
mod tree;
mod walk;
mod watcher;

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::config::{CheckpointConfig, Config, Home};
use crate::project::Project;
use crate::remote::{Disk, Machine};
use crate::store::Store;
pub use apply::{Applied, News};
pub use item::Item;
pub use ledger::{Change, ChangeId, Origin, Record};
pub use objects::Contents;
pub use plan::{Plan, Target, unwind};
pub use rules::is_cache;
pub use state::{Gap, Id, State};
pub use timeline::{Touched, Turn};
pub use tracker::{Reach, Shortfall, Step, Tracker};

/// One session's checkpoints. It is cheap to clone.
#[derive(Clone)]
pub struct Checkpoints {
    pub project: Project,
    pub session: String,
    pub disk: Disk,
    settings: CheckpointConfig,
    home: Home,
    ledger: Store,
    objects: Store,
}

impl Checkpoints {
    pub fn new(config: &Config, ledger: Store, project: Project, session: String) -> Self {
        let (settings, home) = (config.checkpoints, config.home.clone());
        let disk = Disk(Machine::of(config, &project));
        Self { project, session, disk, settings, objects: ledger.objects_beside(), home, ledger }
    }

    pub fn is_enabled(&self) -> bool {
        self.settings.enabled
    }

    pub fn contents(&self) -> Contents {
        Contents::new(self.objects.clone(), self.disk.clone(), self.settings.max_file_size)
    }

    /// The agent's changes that have not been taken back, oldest first.
    pub fn standing(&self) -> anyhow::Result<Vec<Record>> {
        self.ledger.with(|db| ledger::standing(db, &self.session, &self.project.root))
    }

    /// A recorded path as people know it.
    /// The empty path stands for all that a step without a snapshot may have changed.
    pub fn name(&self, path: &Path) -> String {
        Some(self.project.name(&self.place(path)))
            .filter(|name| !name.is_empty())
            .unwrap_or("any file".to_owned())
    }

    /// For a list, where a folder's ends in a slash.
    pub fn label(&self, path: &Path, is_folder: bool) -> String {
        self.name(path) + if is_folder && path != Path::new("") { "/" } else { "" }
    }

    /// Where a recorded path is.
    pub fn place(&self, path: &Path) -> PathBuf {
        self.project.root.join(path).components().collect()
    }

    /// How an absolute path is recorded.
    pub fn recorded(&self, place: &Path) -> PathBuf {
        place.strip_prefix(&self.project.root).unwrap_or(place).to_owned()
    }

    fn lock_file(&self, name: &str) -> anyhow::Result<File> {
        Ok(self.home.lock_file(name)?.0)
    }

    /// Keeps any process from pruning, for as long as objects are in use that nothing refers to.
    fn hold_objects(&self) -> anyhow::Result<File> {
        let lock = self.lock_file("objects")?;
        lock.lock_shared()?;
        Ok(lock)
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests;
