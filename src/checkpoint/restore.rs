//! Puts paths into given states. It can be run again after a kill, and goes on where it was.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Context;
use bstr::ByteSlice;

use super::item::{Item, Obstacle};
use super::ledger::{Change, Origin};
use super::state::State;
use super::{Checkpoints, objects};
use crate::{files, os};

const NEW_FOLDER: State = State::Folder { mode: 0o755 };
const OWNER_ALL: u32 = 0o700;

/// The writes for the chosen items, in the order of their paths, such that every file has a folder
/// and no folder goes with something in it. An item that cannot be had becomes a conflict.
pub fn arrange(checkpoints: &Checkpoints, items: &mut [Item]) -> Vec<Change> {
    let write = |path: &Path, before, after| {
        (path.to_owned(), Change { path: path.to_owned(), before, after, origin: Origin::Known })
    };
    let chosen =
        items.iter().filter(|item| item.choice.is_some() && item.outcome().state != item.present);
    let mut writes: BTreeMap<_, _> =
        chosen.map(|item| write(&item.path, item.present, item.outcome().state)).collect();

    for item in items.iter_mut().rev().filter(|item| item.present.is_folder()) {
        let Some(after) =
            writes.get(&item.path).map(|write| write.after).filter(|after| !after.is_folder())
        else {
            continue;
        };
        let goes = |entry: fs::DirEntry| {
            writes
                .get(&item.path.join(entry.file_name()))
                .is_some_and(|write| write.after == State::Absent)
        };
        if !fs::read_dir(checkpoints.place(&item.path))
            .is_ok_and(|mut entries| entries.all(|entry| entry.is_ok_and(goes)))
        {
            writes.remove(&item.path);
            if after != State::Absent {
                item.obstruct(Obstacle::InTheWay);
            }
        }
    }
    for item in items {
        let is_afar = files::split_afar(&item.path).is_some();
        if is_afar || writes.get(&item.path).is_none_or(|write| write.after == State::Absent) {
            continue;
        }
        let state = |folder: &Path| {
            writes
                .get(folder)
                .map_or_else(|| State::read(&checkpoints.place(folder), 0).0, |write| write.after)
        };
        let mut above =
            item.path.ancestors().skip(1).map(|folder| (folder, state(folder))).peekable();
        let missing: Vec<_> =
            std::iter::from_fn(|| above.next_if(|&(_, state)| state == State::Absent)).collect();
        if above.next().is_some_and(|(_, state)| state.is_folder()) {
            for (folder, _) in missing {
                writes
                    .entry(folder.to_owned())
                    .or_insert(write(folder, State::Absent, NEW_FOLDER).1)
                    .after = NEW_FOLDER;
            }
        } else {
            writes.remove(&item.path);
            item.obstruct(Obstacle::InTheWay);
        }
    }
    writes.into_values().collect()
}

impl Checkpoints {
    /// Returns the paths that it left alone, because they are in neither of their two states.
    pub(super) fn restore(&self, writes: &[Change]) -> anyhow::Result<Vec<PathBuf>> {
        let at = |write: &Change| format!("cannot write {}", self.name(&write.path));
        let folders =
            || writes.iter().filter(|write| write.before.is_folder() || write.after.is_folder());
        for write in folders() {
            if let State::Folder { mode } = self.present(write) {
                set_mode(&self.place(&write.path), mode | OWNER_ALL).with_context(|| at(write))?;
            }
        }
        for write in writes.iter().rev().filter(|write| files::split_afar(&write.path).is_none()) {
            self.clear(write).with_context(|| at(write))?;
        }
        let mut left = Vec::new();
        for write in writes {
            if !self.put(write).with_context(|| at(write))? {
                left.push(write.path.clone());
            }
        }
        for write in folders().rev().filter(|write| self.present(write).is_folder()) {
            if let (_, State::Folder { mode }) | (State::Folder { mode }, _) =
                (write.before, write.after)
            {
                set_mode(&self.place(&write.path), mode).with_context(|| at(write))?;
            }
        }
        Ok(left)
    }

    fn present(&self, write: &Change) -> State {
        State::read(&self.place(&write.path), u64::MAX - 1).0
    }

    /// Removes what cannot be turned into the new state in place.
    fn clear(&self, write: &Change) -> anyhow::Result<()> {
        let is_kept =
            write.before.is_same_kind(write.after) && !matches!(write.before, State::Link { .. });
        if is_kept || write.before == State::Absent || !is_alike(self.present(write), write.before)
        {
            return Ok(());
        }
        let place = self.place(&write.path);
        match if write.before.is_folder() { fs::remove_dir(place) } else { os::remove_file(&place) }
        {
            Err(error) if error.kind() != ErrorKind::DirectoryNotEmpty => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn put(&self, write: &Change) -> anyhow::Result<bool> {
        if let Some(machine) = self.disk.owner(&write.path)? {
            return self.put_afar(machine, write);
        }
        let (place, present) = (self.place(&write.path), self.present(write));
        let content = |id| objects::get(&self.objects, id)?.context("its saved copy is missing");
        let has_folder =
            || place.parent().is_some_and(|folder| State::read(folder, 0).0.is_folder());
        match (present, write.after) {
            (State::File { .. }, State::File { mode, .. }) if is_alike(present, write.after) => {
                set_mode(&place, mode)?
            }
            _ if is_alike(present, write.after) => {}
            (State::Absent, _) if !has_folder() => return Ok(false),
            (State::Absent, State::Folder { .. }) => fs::create_dir(&place)?,
            (State::Absent, State::Link { id }) => {
                os::symlink(&content(id)?.to_path_lossy(), &place)?
            }
            (State::Absent, State::File { id, mode, .. }) => {
                files::replace(&place, &content(id)?, 0o600)?;
                set_mode(&place, mode)?;
            }
            (State::File { mode: old_mode, .. }, State::File { id, mode, inode })
                if is_alike(present, write.before) =>
            {
                let (bytes, metadata) = (content(id)?, place.metadata()?);
                // Writing through a hard link that came later would change some other file too.
                if os::links_at(&place)? > 1 && os::inode(&metadata) != inode.0 {
                    fs::remove_file(&place)?;
                } else {
                    set_mode(&place, old_mode | 0o200)?;
                }
                files::replace(&place, &bytes, 0o600)?;
                set_mode(&place, mode)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// Equal but for the mode, which is set in a step of its own.
fn is_alike(a: State, b: State) -> bool {
    a.is_same_kind(b) && a.id() == b.id()
}

/// Only an owner may set a mode, so one that is right already is left.
fn set_mode(place: &Path, mode: u32) -> std::io::Result<()> {
    match os::mode(&place.metadata()?) == mode {
        true => Ok(()),
        false => os::set_mode(place, mode),
    }
}
