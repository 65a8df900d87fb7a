//! Content by its hash: compressed, and stored once for all projects.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rusqlite::{OptionalExtension, params};

use super::state::{Gap, Id, State};
use crate::remote::Disk;
use crate::store::{Store, StoredPath};

const LEVEL: i32 = 3;
/// Small enough that another process never waits long for the database.
const BATCH_BYTES: usize = 4 << 20;

/// Gathers new objects, from any number of threads. None counts as saved before [`Writer::finish`].
pub struct Writer<'a> {
    store: &'a Store,
    batch: Mutex<Batch>,
}

#[derive(Default)]
struct Batch {
    objects: Vec<(Id, Vec<u8>)>,
    bytes: usize,
}

impl<'a> Writer<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, batch: Mutex::default() }
    }

    pub fn put(&self, id: Id, bytes: &[u8]) -> anyhow::Result<()> {
        let packed = zstd::bulk::compress(bytes, LEVEL)?;
        let mut batch = self.batch.lock();
        batch.bytes += packed.len();
        batch.objects.push((id, packed));
        // The lock is held, so batches land in order, and a tree never lands before its files.
        if batch.bytes > BATCH_BYTES {
            save(self.store, std::mem::take(&mut batch), None)
        } else {
            Ok(())
        }
    }

    /// Reads a path, and keeps its content.
    pub fn capture(&self, disk: &Disk, path: &Path, max_size: u64) -> anyhow::Result<State> {
        let (state, bytes) = State::read_on(disk, path, max_size)?;
        state.id().map_or(Ok(()), |id| self.put(id, &bytes))?;
        Ok(state)
    }

    pub fn finish(self) -> anyhow::Result<()> {
        self.finish_with(None)
    }

    /// In the same commit, makes a tree the latest of a project.
    pub fn finish_with(self, head: Option<(&Path, Id)>) -> anyhow::Result<()> {
        save(self.store, self.batch.into_inner(), head)
    }
}

fn save(store: &Store, batch: Batch, head: Option<(&Path, Id)>) -> anyhow::Result<()> {
    if batch.objects.is_empty() && head.is_none() {
        return Ok(());
    }
    store.transaction(|db| {
        let mut insert = db.prepare_cached("INSERT OR IGNORE INTO objects VALUES (?1, ?2)")?;
        for (id, packed) in batch.objects {
            insert.execute(params![id.0, packed])?;
        }
        if let Some((root, tree)) = head {
            let head = params![StoredPath(root), tree.0, super::ledger::now()];
            db.prepare_cached("REPLACE INTO heads VALUES (?1, ?2, ?3)")?.execute(head)?;
        }
        Ok(())
    })
}

pub fn has(store: &Store, id: Id) -> anyhow::Result<bool> {
    store.with(|db| Ok(db.prepare_cached("SELECT 1 FROM objects WHERE id = ?1")?.exists([id.0])?))
}

/// `None` if it is missing or damaged.
pub fn get(store: &Store, id: Id) -> anyhow::Result<Option<Vec<u8>>> {
    let packed: Option<Vec<u8>> = store.with(|db| {
        let mut query = db.prepare_cached("SELECT data FROM objects WHERE id = ?1")?;
        Ok(query.query_row([id.0], |row| row.get(0)).optional()?)
    })?;
    Ok(packed
        .and_then(|packed| zstd::decode_all(&packed[..]).ok())
        .filter(|bytes| Id::of(bytes) == id))
}

/// The stored content, with more that is only in memory, so that looking never writes.
#[derive(Clone)]
pub struct Contents {
    store: Store,
    disk: Disk,
    max_size: u64,
    loose: HashMap<Id, Arc<[u8]>>,
}

impl Contents {
    pub(super) fn new(store: Store, disk: Disk, max_size: u64) -> Self {
        Self { store, disk, max_size, loose: HashMap::new() }
    }

    /// What is at the path now.
    pub fn look(&mut self, path: &Path) -> anyhow::Result<State> {
        let (state, bytes) = State::read_on(&self.disk, path, self.max_size)?;
        if let Some(id) = state.id()
            && !has(&self.store, id)?
        {
            self.loose.insert(id, bytes.into());
        }
        Ok(state)
    }

    pub fn add(&mut self, bytes: impl Into<Arc<[u8]>>) -> Id {
        let bytes = bytes.into();
        let id = Id::of(&bytes);
        self.loose.insert(id, bytes);
        id
    }

    pub fn get(&self, id: Id) -> anyhow::Result<Option<Arc<[u8]>>> {
        match self.loose.get(&id) {
            Some(bytes) => Ok(Some(bytes.clone())),
            None => Ok(get(&self.store, id)?.map(Arc::from)),
        }
    }

    /// The state itself, unless its content is gone.
    pub(super) fn vouch(&self, state: State) -> anyhow::Result<State> {
        Ok(match state.id() {
            Some(id) if !self.loose.contains_key(&id) && !has(&self.store, id)? => {
                State::Uncovered(Gap::Lost)
            }
            _ => state,
        })
    }

    /// Makes sure that a state's content is in the store.
    pub(super) fn keep(&self, state: State, writer: &Writer) -> anyhow::Result<()> {
        let loose = state.id().and_then(|id| self.loose.get_key_value(&id));
        loose.map_or(Ok(()), |(&id, bytes)| writer.put(id, bytes))
    }
}
