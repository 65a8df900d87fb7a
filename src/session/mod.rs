//! A session: an append-only tree of entries, and a pointer to its current leaf.

pub mod inputs;

use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};
use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};
use tempfile::TempPath;

use crate::config::Home;
use crate::project::Project;
use crate::protocol::{Entry, Prefix};
use crate::store::{Store, StoredPath};

/// Outputs longer than this are stored apart, so that scanning entries stays quick.
const INLINE_OUTPUT: usize = 8 << 10;
/// The ids from session `?1`'s leaf up to its root.
const BRANCH: &str = "WITH RECURSIVE branch (id) AS (
    SELECT leaf FROM sessions WHERE id = ?1 UNION SELECT parent FROM entries JOIN branch USING (id)
)";

/// Later entries have greater ids.
pub type EntryId = i64;

pub struct Session {
    store: Store,
    header: Arc<Header>,
    /// The path from the tree's root to the leaf.
    entries: Vec<Arc<Entry>>,
    ids: Vec<EntryId>,
}

pub struct Header {
    pub id: String,
    pub source: String,
    pub project: Project,
}

impl Header {
    /// The session with that id, or with `None` this project's latest from this source.
    pub fn find(
        db: &Connection,
        here: &Project,
        source: &str,
        id: Option<&str>,
    ) -> anyhow::Result<Option<Self>> {
        let query = "SELECT id, source, root, folder FROM sessions
             WHERE id = ?3 OR (?3 IS NULL AND root = ?1 AND source = ?2)
             ORDER BY updated DESC, leaf DESC LIMIT 1";
        let found = db
            .query_row(query, params![StoredPath(&here.root), source, id], |row| row.try_into())
            .optional()?;
        Ok(found.map(|(id, source, StoredPath::<PathBuf>(root), StoredPath::<PathBuf>(folder))| {
            // The frozen prompt names the folder that the session began in.
            let folder = if folder.is_dir() { folder } else { root.clone() };
            Self { id, source, project: Project { root, folder } }
        }))
    }
}

impl Session {
    /// Nothing is stored until the first entry, so a session that was only opened leaves no trace.
    pub fn new(store: Store, project: Project, source: String) -> Self {
        let time = jiff::ZonedDateTime::now().strftime("%Y%m%d_%H%M%S").to_string();
        let id = format!("{time}_{:06x}", fastrand::u32(..1 << 24));
        Self {
            store,
            header: Arc::new(Header { id, source, project }),
            entries: vec![],
            ids: vec![],
        }
    }

    /// As [`Header::find`].
    pub async fn find(
        store: Store,
        here: Project,
        source: String,
        id: Option<String>,
    ) -> anyhow::Result<Option<Self>> {
        let Some(header) =
            store.call(move |db| Header::find(db, &here, &source, id.as_deref())).await?
        else {
            return Ok(None);
        };
        let mut session = Self { store, header: Arc::new(header), entries: vec![], ids: vec![] };
        session.follow_leaf().await?;
        Ok(Some(session))
    }

    /// Reads the branch again if the leaf has been moved, and says whether it had.
    pub async fn follow_leaf(&mut self) -> anyhow::Result<bool> {
        let (id, known) = (self.header.id.clone(), self.ids.last().copied());
        let load = move |db: &mut Connection| {
            let leaf = db
                .query_row("SELECT leaf FROM sessions WHERE id = ?1", [&id], |row| row.get(0))
                .optional()?;
            (leaf != known)
                .then(|| branch(db, &id).with_context(|| format!("cannot read session {id}")))
                .transpose()
        };
        Ok(self.store.call(load).await?.map(|branch| (self.ids, self.entries) = branch).is_some())
    }

    /// Keeps other processes out, whose entries would each push the other's off the branch.
    pub fn claim(&self, home: &Home) -> anyhow::Result<(TempPath, File)> {
        let (file, path) = home.lock_file(&format!("session-{}", self.id()))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(
                "session {} is open in another workbench; close that, or start without -c",
                self.id()
            ),
            locked => locked?,
        }
        Ok((TempPath::try_from_path(path)?, file))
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

    /// The latest prompt.
    pub fn turn(&self) -> Option<EntryId> {
        self.entries
            .iter()
            .rposition(|entry| matches!(**entry, Entry::Prompt(_)))
            .map(|index| self.ids[index])
    }

    /// Returns once the entry is on disk.
    pub async fn append(&mut self, entry: Entry) -> anyhow::Result<Arc<Entry>> {
        let (header, parent, stored) =
            (self.header.clone(), self.ids.last().copied(), entry.clone());
        let commit = move |db: &mut Connection| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let id = insert(&transaction, &header, parent, stored)?;
            transaction.commit()?;
            Ok(id)
        };
        self.ids.push(self.store.call(commit).await.context("cannot save the session")?);
        Ok(self.entries.push_mut(Arc::new(entry)).clone())
    }
}

/// A prompt, and all that follows it until the next.
pub struct Exchange {
    pub id: EntryId,
    pub parent: EntryId,
    pub prompt: String,
}

/// A session's leaf, and the exchanges that lead to it. One that has stored nothing has leaf 0.
pub fn exchanges(db: &Connection, session: &str) -> anyhow::Result<(EntryId, Vec<Exchange>)> {
    let leaf = db
        .query_row("SELECT leaf FROM sessions WHERE id = ?1", [session], |row| row.get(0))
        .optional()?;
    let mut query = db.prepare(&format!(
        "{BRANCH} SELECT id, parent, body ->> 'text' FROM entries
         WHERE id IN branch AND body ->> 'type' = 'prompt' ORDER BY id"
    ))?;
    let exchanges = query.query_map([session], |row| {
        row.try_into().map(|(id, parent, prompt)| Exchange { id, parent, prompt })
    })?;
    Ok((leaf.unwrap_or(0), exchanges.collect::<Result<_, _>>()?))
}

/// Says whether the leaf was still where the caller saw it.
pub fn move_leaf(
    db: &Connection,
    session: &str,
    from: EntryId,
    to: EntryId,
) -> anyhow::Result<bool> {
    Ok(db.execute(
        "UPDATE sessions SET leaf = ?3 WHERE id = ?1 AND leaf = ?2",
        params![session, from, to],
    )? == 1)
}

fn insert(
    db: &Connection,
    header: &Header,
    parent: Option<EntryId>,
    mut entry: Entry,
) -> anyhow::Result<EntryId> {
    let Header { id: session, source, project } = header;
    let now = jiff::Timestamp::now().as_millisecond();
    if parent.is_none() {
        db.execute(
            "INSERT INTO sessions (id, source, root, folder, created, updated)
             VALUES (?1, ?2, ?3, ?4, ?5, ?5)",
            params![session, source, StoredPath(&project.root), StoredPath(&project.folder), now],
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

/// The entries from the root down to the leaf.
fn branch(db: &Connection, session: &str) -> anyhow::Result<(Vec<EntryId>, Vec<Arc<Entry>>)> {
    let mut query = db.prepare(&format!(
        "{BRANCH} SELECT id, body, data FROM entries LEFT JOIN blobs ON hash = output
         WHERE id IN branch ORDER BY id"
    ))?;
    let entries = query.query_and_then([session], |row| {
        let mut entry = serde_json::from_str(row.get_ref(1)?.as_str()?)?;
        if let (Some(output), Some(data)) = (output_of(&mut entry), row.get(2)?) {
            *output = String::from_utf8(data)?;
        }
        Ok((row.get::<_, EntryId>(0)?, Arc::new(entry)))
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
