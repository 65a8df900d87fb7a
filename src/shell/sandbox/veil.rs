//! What a guest's commands and tools cannot read: the home, other people's folders, and credentials.

use std::path::{Path, PathBuf};

use crate::config::{Config, credentials};
use crate::files;
use crate::project::Project;

/// The paths have no links in them. For the owner, both lists are empty.
#[derive(Default)]
pub struct Veil {
    pub closed: Vec<PathBuf>,
    /// Exceptions, inside what is closed.
    pub open: Vec<PathBuf>,
}

impl Veil {
    pub fn of(config: &Config, project: &Project) -> Self {
        if !config.flags.via.is_confined() {
            return Self::default();
        }
        let (home, real) = (&config.home, |path: PathBuf| files::resolve(&path).unwrap_or(path));
        let ours =
            [home.base().path().to_owned(), home.path().join("memories"), home.workplace("")];
        let closed = Vec::from_iter(ours.into_iter().chain(credentials::places(home)).map(real));
        let own = [
            project.root.clone(),
            config.keepsakes().path().to_owned(),
            home.path().join("skills"),
        ];
        let is_harmless = |place: &PathBuf| !closed.iter().any(|closed| closed.starts_with(place));
        Self { open: own.into_iter().map(real).filter(is_harmless).collect(), closed }
    }

    #[cfg(target_os = "linux")]
    pub fn is_drawn(&self) -> bool {
        !self.closed.is_empty()
    }

    pub fn hides(&self, place: &Path) -> bool {
        let is_in = |places: &[PathBuf]| places.iter().any(|top| place.starts_with(top));
        is_in(&self.closed) && !is_in(&self.open)
    }

    /// Landlock can only allow. So this is all that lies beside the ways to the closed places.
    #[cfg(target_os = "linux")]
    pub fn readable(&self) -> Vec<PathBuf> {
        let (mut readable, mut unsure) = (self.open.clone(), vec![PathBuf::from("/")]);
        while let Some(place) = unsure.pop() {
            if !self.closed.iter().any(|closed| closed.starts_with(&place)) {
                readable.push(place);
            } else if !self.closed.contains(&place) {
                // A rule for a link would open what it leads to. What cannot be listed stays closed.
                let entries = place.read_dir().into_iter().flatten().flatten();
                unsure.extend(entries.map(|entry| entry.path()).filter(|path| !path.is_symlink()));
            }
        }
        readable
    }
}
