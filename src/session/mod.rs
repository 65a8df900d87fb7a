//! A session: an append-only tree of entries, and a pointer to its current leaf.

pub mod inputs;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior, params};

use crate::project::Project;
use crate::protocol::{Entry, Prefix};
use crate::store::Store;

/// Outputs longer than this are stored apart, so that scanning entries stays quick.
const INLINE_OUTPUT: usize = 8 << 10;

pub struct Session {
    store: Store,
    header: Arc<Header>,
    leaf: Option<i64>,
    /// The path from the tree's root to the leaf.
    entries: Vec<Arc<Entry>>,
}

struct Header {
    id: String,
    source: String,
    project: Project,
}

impl Session {
    /// Nothing is stored until the first entry, so a session that was only opened leaves no trace.
    pub fn new(store: Store, project: Project, source: String) -> Self {
        let time = jiff::ZonedDateTime::now().strftime("%Y%m%d_%H%M%S").to_string();
        let id = format!("{time}_{:06x}", fastrand::u32(..1 << 24));
        Self {
            store,
            header: Arc::new(Header { id, source, project }),
            leaf: None,
            entries: vec![],
        }
    }

    /// This project's session with that id, or with `None` the latest one from this source.
    pub async fn find(
        store: Store,
        here: Project,
        source: String,
        id: Option<String>,
    ) -> anyhow::Result<Option<Self>> {
        let handle = store.clone();
        let load = move |db: &mut Connection| {
            let found: Option<(String, Vec<u8>, i64)> = db
                .query_row(
                    "SELECT id, folder, leaf FROM sessions
                     WHERE root = ?1 AND source = ?2 AND id = coalesce(?3, id)
                     ORDER BY leaf DESC LIMIT 1",
                    params![bytes(&here.root), source, id],
                    |row| row.try_into(),
                )
                .optional()?;
            let Some((id, folder, leaf)) = found else { return Ok(None) };
            // The frozen prompt names the folder that the session began in.
            let folder = PathBuf::from(OsStr::from_bytes(&folder));
            let project = if folder.is_dir() { Project { folder, ..here } } else { here };
            let entries = branch(db, leaf).with_context(|| format!("cannot read session {id}"))?;
            let header = Arc::new(Header { id, source, project });
            Ok(Some(Self { store, header, leaf: Some(leaf), entries }))
        };
        handle.call(load).await
    }

    pub fn id(&self) -> &str {
        &self.header.id
    }

    pub fn project(&self) -> &Project {
        &self.header.project
    }

    pub fn entries(&self) -> &[Arc<Entry>] {
        &self.entries
    }

    pub fn prefix(&self) -> Option<&Prefix> {
        self.entries.iter().rev().find_map(|entry| match &**entry {
            Entry::Prefix(prefix) => Some(prefix),
            _ => None,
        })
    }

    /// Returns once the entry is on disk.
    pub async fn append(&mut self, entry: Entry) -> anyhow::Result<Arc<Entry>> {
        let (header, parent, stored) = (self.header.clone(), self.leaf, entry.clone());
        let commit = move |db: &mut Connection| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let id = insert(&transaction, &header, parent, stored)?;
            transaction.commit()?;
            Ok(id)
        };
        self.leaf = Some(self.store.call(commit).await.context("cannot save the session")?);
        let entry = Arc::new(entry);
        self.entries.push(entry.clone());
        Ok(entry)
    }
}

fn insert(
    db: &Transaction,
    header: &Header,
    parent: Option<i64>,
    mut entry: Entry,
) -> anyhow::Result<i64> {
    let Header { id: session, source, project } = header;
    let now = jiff::Timestamp::now().as_millisecond();
    if parent.is_none() {
        db.execute(
            "INSERT INTO sessions (id, source, root, folder, created, updated)
             VALUES (?1, ?2, ?3, ?4, ?5, ?5)",
            params![session, source, bytes(&project.root), bytes(&project.folder), now],
        )?;
    }
    let mut hash = None;
    if let Some(output) = output_of(&mut entry).filter(|output| output.len() > INLINE_OUTPUT) {
        let data = std::mem::take(output).into_bytes();
        hash = Some(*blake3::hash(&data).as_bytes());
        db.execute("INSERT OR IGNORE INTO blobs VALUES (?1, ?2)", params![hash, data])?;
    }
    let id = db
        .prepare_cached(
            "INSERT INTO entries (session, parent, at, body, output) VALUES (?1, ?2, ?3, ?4, ?5)",
        )?
        .insert(params![session, parent, now, serde_json::to_string(&entry)?, hash])?;
    db.prepare_cached("UPDATE sessions SET leaf = ?2, updated = ?3 WHERE id = ?1")?
        .execute(params![session, id, now])?;
    Ok(id)
}

/// The entries from the root down to `leaf`.
fn branch(db: &Connection, leaf: i64) -> anyhow::Result<Vec<Arc<Entry>>> {
    let mut query = db.prepare(
        "WITH RECURSIVE path (id) AS (
             SELECT ?1 UNION SELECT parent FROM entries JOIN path USING (id)
         )
         SELECT body, data FROM entries LEFT JOIN blobs ON hash = output
         WHERE id IN path ORDER BY id",
    )?;
    let entries = query.query_and_then([leaf], |row| {
        let mut entry = serde_json::from_str(row.get_ref(0)?.as_str()?)?;
        if let (Some(output), Some(data)) = (output_of(&mut entry), row.get(1)?) {
            *output = String::from_utf8(data)?;
        }
        Ok(Arc::new(entry))
    })?;
    entries.collect()
}

fn output_of(entry: &mut Entry) -> Option<&mut String> {
    match entry {
        Entry::ToolResult(result) => Some(&mut result.output.text),
        Entry::Shell(run) => Some(&mut run.output.text),
        _ => None,
    }
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}
