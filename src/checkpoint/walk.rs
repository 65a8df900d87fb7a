//! Takes a snapshot, within limits: lists the folders, reads what has changed, and builds the trees.

use crate::os;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use rayon::prelude::*;
use tokio_util::sync::CancellationToken;

use super::objects::Writer;
use super::rules::{CACHE_MARKS, Ignores, Private};
use super::state::{Gap, Id, State};
use super::tree::{self, Entry, Snapshot, Stat, Tree};
use super::watcher::{Stirred, Watcher};

const MAX_TIME: Duration = Duration::from_secs(15);
const MAX_IN_FOLDER: usize = 50_000;
const FOLDERS_AT_ONCE: usize = 64;
/// Longer than a tick of the kernel's clock for files, and than FAT's two seconds.
const FINE_TICK: Duration = Duration::from_millis(50);
const COARSE_TICK: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct Limits {
    pub entries: usize,
    pub bytes: u64,
    pub file_size: u64,
    /// Whether other file systems below the root are left out, as `/proc` must be.
    pub is_one_device: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    First,
    /// Before a step. If it only confirms `previous`, it writes nothing, which spares a commit.
    Opening,
    /// After a step. Each folder of `previous` is entered, so that a step cannot hide its changes.
    Closing,
}

pub struct Walk<'a> {
    pub root: &'a Path,
    pub limits: Limits,
    pub private: &'a Private,
    /// What need not be read again.
    pub previous: Option<&'a Snapshot>,
    pub moment: Moment,
    pub watcher: Option<&'a Watcher>,
    /// What has changed since `previous`, if that is known. The other folders are taken from there.
    pub stirred: Option<&'a Stirred>,
    pub writer: &'a Writer<'a>,
    pub cancel: &'a CancellationToken,
}

struct Visit {
    path: PathBuf,
    /// Its entry: the index of a listed folder, and the index in that.
    parent: Option<(usize, usize)>,
    previous: Option<Id>,
    ignores: Ignores,
}

struct Listed {
    visit: Visit,
    entries: Vec<Entry>,
}

#[derive(Clone, Copy)]
struct Start {
    instant: Instant,
    time: Timestamp,
    device: u64,
}

impl Walk<'_> {
    pub fn run(&self) -> anyhow::Result<Snapshot> {
        ensure!(
            !self.root.ancestors().any(|above| self.private.holds(above)),
            "it is {}",
            Gap::Private
        );
        let start = Start {
            instant: Instant::now(),
            time: Timestamp::now(),
            device: os::device(&self.root.metadata()?),
        };
        let mut folders = self.list_all(start)?;
        let spared = self.spared_trees(&folders);
        self.read_all(&mut folders, &spared, start)?;
        ensure!(!self.cancel.is_cancelled(), "it was cancelled");
        // What there was no time for is still to be read.
        if let Some(watcher) = self.watcher.filter(|_| self.is_over(start)) {
            watcher.distrust(self.root.to_owned());
        }
        self.build(folders, spared)
    }

    /// Those of `previous` that the listed folders refer to, with all below them.
    fn spared_trees(&self, folders: &[Listed]) -> HashMap<Id, Tree> {
        let entries = folders.iter().flat_map(|folder| &folder.entries);
        let (mut wanted, mut trees) =
            (Vec::from_iter(entries.filter_map(|entry| entry.tree)), HashMap::new());
        while let Some(id) = wanted.pop() {
            let tree = self.previous.and_then(|snapshot| snapshot.trees.get(&id));
            wanted.extend(self.known(Some(id)).iter().filter_map(|entry| entry.tree));
            trees.extend(tree.map(|tree| (id, tree.clone())));
        }
        trees
    }

    fn is_over(&self, start: Start) -> bool {
        self.cancel.is_cancelled() || start.instant.elapsed() > MAX_TIME
    }

    /// The top folder that has had least goes next, so a huge one cannot crowd out the others.
    fn list_all(&self, start: Start) -> anyhow::Result<Vec<Listed>> {
        let previous = self.previous.map(|snapshot| snapshot.root);
        let root = Visit {
            path: self.root.to_owned(),
            parent: None,
            previous,
            ignores: Ignores::default(),
        };
        let entries = self
            .list(&root, start)
            .map_err(|state| anyhow::anyhow!("it is {}", state.gap().unwrap_or(Gap::Unreadable)))?;
        let mut folders = vec![Listed { visit: root, entries }];
        let mut queues: Vec<_> =
            self.descend(&mut folders).into_iter().map(|top| VecDeque::from([top])).collect();
        let mut turns: BinaryHeap<_> = (0..queues.len()).map(|top| Reverse((0, top))).collect();
        let mut total = folders[0].entries.len();

        while let Some(Reverse((mut count, top))) = turns.pop() {
            let queue = &mut queues[top];
            let wave: Vec<_> = queue.drain(..queue.len().min(FOLDERS_AT_ONCE)).collect();
            let list = |visit: &Visit| {
                let is_full = total > self.limits.entries && !self.is_owed(visit.previous);
                if is_full || self.is_over(start) {
                    Err(State::Uncovered(Gap::NoRoom))
                } else {
                    self.list(visit, start)
                }
            };
            let listings: Vec<_> = wave.par_iter().map(list).collect();
            for (visit, listing) in wave.into_iter().zip(listings) {
                match (listing, visit.parent) {
                    (Ok(entries), _) => {
                        (count, total) = (count + entries.len(), total + entries.len());
                        folders.push(Listed { visit, entries });
                        queue.extend(self.descend(&mut folders));
                    }
                    (Err(state), Some((folder, index))) => {
                        folders[folder].entries[index].state = state
                    }
                    (Err(_), None) => {}
                }
            }
            if !queue.is_empty() {
                turns.push(Reverse((count, top)));
            }
        }
        Ok(folders)
    }

    fn is_owed(&self, previous: Option<Id>) -> bool {
        self.moment == Moment::Closing && previous.is_some()
    }

    fn known(&self, id: Option<Id>) -> &[Entry] {
        self.previous.map_or(&[], |snapshot| snapshot.tree(id))
    }

    /// A folder's entries, or the state that stands for the folder if it is not entered.
    fn list(&self, visit: &Visit, start: Start) -> Result<Vec<Entry>, State> {
        self.watcher.inspect(|watcher| watcher.cover(&visit.path));
        let listing = fs::read_dir(&visit.path)
            .and_then(|listing| listing.take(MAX_IN_FOLDER + 1).collect::<io::Result<Vec<_>>>());
        let listing = listing.map_err(|error| State::after(&error))?;
        if listing.len() > MAX_IN_FOLDER {
            return Err(State::Uncovered(Gap::Crowded));
        }
        let known = self.known(visit.previous);
        let entry = |found: &fs::DirEntry| {
            let mut entry = Entry {
                name: found.file_name(),
                state: State::Absent,
                stat: None,
                is_racy: false,
                tree: None,
            };
            match os::metadata_of(found) {
                _ if entry.name == ".git" => {
                    self.watcher.inspect(|watcher| watcher.cover(&found.path().join("info")));
                    entry.state = State::Uncovered(Gap::Git);
                }
                Ok(metadata) => {
                    let is_mount = metadata.is_dir() && os::device(&metadata) != start.device;
                    if is_mount || os::has_aliases(&metadata) {
                        self.watcher.inspect(|watcher| watcher.distrust(found.path()));
                    }
                    self.describe(&mut entry, &metadata, known, start);
                }
                Err(error) => entry.state = State::after(&error),
            }
            entry
        };
        let mut entries: Vec<_> = listing.iter().map(entry).collect();
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let is_cache = CACHE_MARKS.iter().any(|mark| tree::find(&entries, mark.as_ref()).is_some());
        if is_cache && visit.parent.is_some() && !self.is_owed(visit.previous) {
            return Err(State::Uncovered(Gap::Ignored));
        }
        Ok(entries)
    }

    /// A file that has to be read is left as [`Gap::NoRoom`] until it has been.
    fn describe(&self, entry: &mut Entry, metadata: &Metadata, known: &[Entry], start: Start) {
        entry.state = if self.limits.is_one_device
            && metadata.is_dir()
            && os::device(metadata) != start.device
        {
            State::Uncovered(Gap::Ignored)
        } else if metadata.is_dir() {
            State::Folder { mode: os::mode(metadata) }
        } else if metadata.is_file() || metadata.is_symlink() {
            let stat = Stat::of(metadata);
            (entry.stat, entry.is_racy) = (Some(stat), is_racy(stat, start.time));
            let cached =
                tree::find(known, &entry.name).filter(|old| old.stat == entry.stat && !old.is_racy);
            match cached.map(|old| old.state).filter(|state| state.id().is_some()) {
                _ if stat.size > self.limits.file_size => State::Uncovered(Gap::TooLarge),
                state => state.unwrap_or(State::Uncovered(Gap::NoRoom)),
            }
        } else {
            State::Uncovered(Gap::Special)
        };
    }

    /// The subfolders to visit of the folder that was listed last. The others get their gap.
    fn descend(&self, folders: &mut [Listed]) -> Vec<Visit> {
        let [.., Listed { visit, entries }] = folders else { return Vec::new() };
        if !entries.iter().any(|entry| entry.state.is_folder()) {
            return Vec::new();
        }
        let ignores =
            visit.ignores.enter(&visit.path, |name| tree::find(entries, name.as_ref()).is_some());
        let mut visits = Vec::new();
        for (index, entry) in
            entries.iter_mut().enumerate().filter(|(_, entry)| entry.state.is_folder())
        {
            let path = visit.path.join(&entry.name);
            let old = tree::find(self.known(visit.previous), &entry.name);
            if let Some(old) = old.filter(|_| self.stirred.is_some_and(|it| it.spares(&path))) {
                *entry = old.clone();
                continue;
            }
            let previous = old.and_then(|old| old.tree);
            let ignored =
                || (!self.is_owed(previous) && ignores.ignores(&path)).then_some(Gap::Ignored);
            match self.private.gap(&path).or_else(ignored) {
                Some(gap) => entry.state = State::Uncovered(gap),
                None => visits.push((index, path, previous)),
            }
        }
        let folder = folders.len() - 1;
        let visit = |(index, path, previous)| Visit {
            path,
            parent: Some((folder, index)),
            previous,
            ignores: ignores.clone(),
        };
        visits.into_iter().map(visit).collect()
    }

    /// Files that were covered before come first, and then the smallest, while there is room.
    fn read_all(
        &self,
        folders: &mut [Listed],
        spared: &HashMap<Id, Tree>,
        start: Start,
    ) -> anyhow::Result<()> {
        let kept = spared.values().flat_map(|tree| &**tree).filter(|it| it.state.id().is_some());
        let taken = kept.filter_map(|entry| Some(entry.stat?.size)).sum();
        let (mut room, mut unread) = (self.limits.bytes.saturating_sub(taken), Vec::new());
        for Listed { visit, entries } in folders {
            for entry in entries {
                match (entry.state, entry.stat) {
                    (State::Uncovered(Gap::NoRoom), Some(stat)) => {
                        let old = tree::find(self.known(visit.previous), &entry.name);
                        let stored = old.and_then(|old| old.state.id());
                        unread.push(((stored.is_none(), stat.size), &visit.path, stored, entry));
                    }
                    (State::File { .. }, Some(stat)) => room = room.saturating_sub(stat.size),
                    _ => {}
                }
            }
        }
        if unread.iter().map(|((_, size), ..)| size).sum::<u64>() > room {
            unread.sort_by_key(|&(rank, ..)| rank);
            unread.retain(|&((_, size), ..)| {
                room.checked_sub(size).map(|rest| room = rest).is_some()
            });
        }
        unread.into_par_iter().filter(|_| !self.is_over(start)).try_for_each(
            |(_, folder, stored, entry)| {
                let path = folder.join(&entry.name);
                let read = path
                    .symlink_metadata()
                    .and_then(|now| State::read_as(&path, &now, self.limits.file_size));
                let (state, bytes) =
                    read.unwrap_or_else(|error| (State::after(&error), Vec::new()));
                // A file that has just become a folder has not been listed.
                entry.state =
                    if state.is_folder() { State::Uncovered(Gap::Unreadable) } else { state };
                let is_confirmed = self.moment == Moment::Opening && state.id() == stored;
                let fresh = state.id().filter(|_| !is_confirmed);
                fresh.map_or(Ok(()), |id| self.writer.put(id, &bytes))
            },
        )
    }

    /// Every folder was listed after its parent, so from the last to the first is bottom up.
    fn build(
        &self,
        mut folders: Vec<Listed>,
        mut trees: HashMap<Id, Tree>,
    ) -> anyhow::Result<Snapshot> {
        loop {
            let Listed { visit, mut entries } = folders.pop().context("the root was not listed")?;
            entries.retain(|entry| entry.state != State::Absent);
            let known = visit.previous.and_then(|id| self.previous?.trees.get_key_value(&id));
            let is_same = |old: &Entry, new: &Entry| match self.moment {
                Moment::Opening => old.is_confirmed_by(new),
                Moment::First | Moment::Closing => old == new,
            };
            let is_kept = |tree: &Tree| {
                tree.len() == entries.len() && tree.iter().zip(&entries).all(|(a, b)| is_same(a, b))
            };
            let (id, tree) = match known.filter(|(_, tree)| is_kept(tree)) {
                Some((&id, tree)) => (id, tree.clone()),
                None => {
                    let bytes = postcard::to_stdvec(&entries)?;
                    let id = Id::of(&bytes);
                    self.writer.put(id, &bytes)?;
                    (id, entries.into())
                }
            };
            trees.insert(id, tree);
            match visit.parent {
                Some((folder, index)) => folders[folder].entries[index].tree = Some(id),
                None => return Ok(Snapshot { root: id, trees }),
            }
        }
    }
}

fn is_racy(Stat { changed: (seconds, nanos), .. }: Stat, now: Timestamp) -> bool {
    let tick = if nanos == 0 { COARSE_TICK } else { FINE_TICK };
    i128::from(seconds) * 1_000_000_000 + i128::from(nanos) + tick.as_nanos().cast_signed()
        > now.as_nanosecond()
}
