//! Which folders a snapshot leaves out. Files are never left out for being ignored.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::state::Gap;
use crate::config::Home;
use crate::config::credentials::{SECRET_FOLDERS, SECRETS_IN_HOME};
use crate::os;

/// Folders that tools fill, and can fill again, whether or not an ignore file says so.
const CACHES: [&str; 2] = ["node_modules", "__pycache__"];
/// Cargo, pytest and others put the first in their caches. The second marks a Python environment.
pub const CACHE_MARKS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];

pub fn is_cache(folder: &Path) -> bool {
    is_named(folder, &CACHES) || CACHE_MARKS.iter().any(|mark| folder.join(mark).exists())
}

fn is_named(path: &Path, names: &[&str]) -> bool {
    path.file_name().and_then(OsStr::to_str).is_some_and(|name| names.contains(&name))
}

/// What is never walked, whatever the ignore files say.
pub struct Private {
    user: Option<PathBuf>,
    folders: Vec<PathBuf>,
}

impl Private {
    pub fn new(home: &Home) -> Self {
        let user = std::env::home_dir().and_then(|user| os::real(user).ok());
        // A folder is left out whole, and so is one that is there for a secret file's sake.
        let names = || SECRETS_IN_HOME.into_iter().chain([".docker"]);
        let credentials = user.iter().flat_map(|user| names().map(|name| user.join(name)));
        Self { folders: credentials.chain([home.path().to_owned()]).collect(), user }
    }

    pub fn holds(&self, folder: &Path) -> bool {
        is_named(folder, &SECRET_FOLDERS) || self.folders.iter().any(|private| private == folder)
    }

    /// For a folder that a walk has come to. The home's dot-folders are programs' own state.
    pub fn gap(&self, folder: &Path) -> Option<Gap> {
        let is_hidden =
            folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
        (self.holds(folder) || (is_hidden && folder.parent() == self.user.as_deref()))
            .then_some(Gap::Private)
    }
}

/// The ignore files that apply in a folder, innermost last. The user's global one has no say.
#[derive(Clone, Default)]
pub struct Ignores(Vec<Arc<Gitignore>>);

impl Ignores {
    pub fn enter(&self, folder: &Path, has: impl Fn(&str) -> bool) -> Self {
        // A nested repository has its own rules.
        let mut inside = if has(".git") { Self::default() } else { self.clone() };
        let files = [(".git", ".git/info/exclude"), (".gitignore", ".gitignore")];
        for file in
            files.into_iter().filter(|(sign, _)| has(sign)).map(|(_, file)| folder.join(file))
        {
            let mut rules = GitignoreBuilder::new(folder);
            // A rule that cannot be read ignores nothing, which is the safe side.
            let fault = file.is_file().then(|| rules.add(&file)).flatten();
            fault.inspect(|fault| log::debug!("{}: {fault}", file.display()));
            inside.0.extend(rules.build().map(Arc::new));
        }
        inside
    }

    pub fn ignores(&self, folder: &Path) -> bool {
        let mut verdicts = self.0.iter().rev().map(|rules| rules.matched(folder, true));
        verdicts
            .find(|verdict| !verdict.is_none())
            .map_or(is_named(folder, &CACHES), |verdict| verdict.is_ignore())
    }
}
