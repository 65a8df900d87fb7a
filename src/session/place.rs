//! Which project a session belongs to, also after that project's folder was moved.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use rusqlite::params;

use super::{Library, Listed};
use crate::os;
use crate::project::Project;
use crate::store::StoredPath;

/// What a folder keeps when it is moved. Nothing is written into the project to tell it by.
pub(super) struct Marks {
    /// With the time of its birth, since a number is used again. Another file system changes both.
    pub inode: Option<String>,
    /// The first line of git's log of `HEAD`, which differs between two clones.
    pub reflog: Option<String>,
}

impl Marks {
    pub fn of(root: &Path) -> Self {
        let inode = root.metadata().ok().and_then(|folder| {
            let born = folder.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
            Some(format!("{} {}", os::inode(&folder), born.as_nanos()))
        });
        let log = crate::files::open(&root.join(".git/logs/HEAD"), u64::MAX).ok();
        let first = log.and_then(|log| BufReader::new(log).split(b'\n').next()?.ok());
        Self { inode, reflog: first.map(|line| blake3::hash(&line).to_string()) }
    }

    fn meets(&self, other: &Self) -> bool {
        (self.inode.is_some() && self.inode == other.inode)
            || (self.reflog.is_some() && self.reflog == other.reflog)
    }
}

/// Where a session's project is, seen from the current one.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Whereabouts {
    Here,
    Elsewhere,
    Gone,
}

impl Listed {
    /// Blocks.
    pub fn whereabouts(&self, here: &Project) -> Whereabouts {
        match &self.project.root {
            root if *root == here.root => Whereabouts::Here,
            root if root.is_dir() => Whereabouts::Elsewhere,
            _ => Whereabouts::Gone,
        }
    }
}

impl Library {
    /// Takes over the sessions, and their checkpoints, that this project had before it was moved.
    pub fn follow_move(&self, here: &Project) -> anyhow::Result<()> {
        let marks = Marks::of(&here.root);
        let mut moved: Vec<(String, PathBuf, PathBuf)> = self.store.with(|db| {
            let mut query = db.prepare_cached(
                "SELECT id, root, folder FROM sessions WHERE (inode = ?2 OR reflog = ?3) AND root != ?1",
            )?;
            let rows = query.query_map(params![StoredPath(&here.root), marks.inode, marks.reflog], |row| {
                row.try_into().map(|(id, StoredPath(root), StoredPath(folder))| (id, root, folder))
            })?;
            Ok(rows.collect::<Result<_, _>>()?)
        })?;
        // If the old place still has the marks, this is a copy of it.
        moved.retain(|(_, root, _)| !Marks::of(root).meets(&marks));
        if moved.is_empty() {
            return Ok(());
        }
        self.store.transaction(|db| {
            for (id, root, folder) in &moved {
                let inside = folder.strip_prefix(root).unwrap_or(Path::new(""));
                let folder = here.root.join(inside).components().collect();
                put(db, id, &Project { root: here.root.clone(), folder })?;
                db.execute(
                    "UPDATE steps SET root = ?3 WHERE session = ?1 AND root = ?2",
                    params![id, StoredPath(root), StoredPath(&here.root)],
                )?;
            }
            Ok(())
        })
    }

    /// Makes a session go on in another project. Its checkpoints stay with the one that they cover.
    pub fn relocate(&self, id: &str, to: &Project) -> anyhow::Result<()> {
        self.store.transaction(|db| relocate(db, id, to))
    }
}

pub(super) fn relocate(db: &rusqlite::Connection, id: &str, to: &Project) -> anyhow::Result<()> {
    db.execute("UPDATE sessions SET inherited = leaf WHERE id = ?1", [id])?;
    put(db, id, to)
}

fn put(
    db: &rusqlite::Connection,
    id: &str,
    Project { root, folder }: &Project,
) -> anyhow::Result<()> {
    let Marks { inode, reflog } = Marks::of(root);
    db.execute(
        "UPDATE sessions SET root = ?2, folder = ?3, inode = ?4, reflog = ?5 WHERE id = ?1",
        params![id, StoredPath(root), StoredPath(folder), inode, reflog],
    )?;
    Ok(())
}
