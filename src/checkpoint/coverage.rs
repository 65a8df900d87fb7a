//! Tells beforehand whether a checkpoint would hold what a command is about to delete.

use std::path::{Path, PathBuf};

use super::Tracker;
use super::rules::{CACHE_MARKS, Ignores};
use super::state::Gap;

const MAX_ENTRIES: usize = 50_000;
/// Python makes these everywhere, and makes them again.
const LITTER: [&str; 4] = ["__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"];

impl Tracker {
    /// The first thing at, above or below a place in the project that snapshots leave out.
    pub fn first_gap(&self, place: &Path) -> Option<(PathBuf, Gap)> {
        let root = &self.checkpoints.project.root;
        let inside = place.strip_prefix(root).ok()?;
        let (mut folder, mut ignores) = (root.clone(), Ignores::default());
        for name in inside.parent()? {
            ignores = ignores.enter(&folder, |name| folder.join(name).exists());
            folder.push(name);
            if let Some(gap) = self.folder_gap(&folder, &ignores) {
                return Some((place.to_owned(), gap));
            }
        }
        let mut open =
            vec![(place.to_owned(), ignores.enter(&folder, |name| folder.join(name).exists()))];
        for _ in 0..MAX_ENTRIES {
            let Some((path, ignores)) = open.pop() else { return self.unreached(inside) };
            let gap = match path.symlink_metadata() {
                _ if path
                    .file_name()
                    .is_some_and(|name| LITTER.iter().any(|litter| name == *litter)) =>
                {
                    continue;
                }
                _ if path.ends_with(".git") => Some(Gap::Git),
                Ok(file) if !file.is_dir() => {
                    (file.len() > self.checkpoints.settings.max_file_size).then_some(Gap::TooLarge)
                }
                // What does not exist yet may be a folder by the time that it is deleted.
                Err(_) => self.folder_gap(&path, &ignores).filter(|_| path.extension().is_none()),
                Ok(_) => self.folder_gap(&path, &ignores).or_else(|| {
                    let inner = ignores.enter(&path, |name| path.join(name).exists());
                    let listing = path.read_dir().map(|entries| {
                        open.extend(entries.flatten().map(|entry| (entry.path(), inner.clone())))
                    });
                    listing.err().map(|_| Gap::Unreadable)
                }),
            };
            if let Some(gap) = gap {
                return Some((path, gap));
            }
        }
        Some((place.to_owned(), Gap::Crowded))
    }

    fn folder_gap(&self, folder: &Path, ignores: &Ignores) -> Option<Gap> {
        let is_ignored =
            || ignores.ignores(folder) || CACHE_MARKS.iter().any(|mark| folder.join(mark).exists());
        self.private.gap(folder).or_else(|| is_ignored().then_some(Gap::Ignored))
    }

    /// What the last snapshot had no room for.
    fn unreached(&self, inside: &Path) -> Option<(PathBuf, Gap)> {
        let (_, gaps) = self.last.lock().as_ref()?.coverage();
        let is_concerned = |(path, gap): &(PathBuf, Gap)| {
            *gap != Gap::TooLarge && (path.starts_with(inside) || inside.starts_with(path))
        };
        gaps.into_iter().find(is_concerned).map(|(path, gap)| (self.checkpoints.place(&path), gap))
    }
}
