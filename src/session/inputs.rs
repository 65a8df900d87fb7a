//! The composer's history, which all sessions share, and its unsent drafts.

use std::path::PathBuf;

use rusqlite::params;

use crate::store::{Store, StoredPath};

pub const RECALLED: u32 = 1000;

/// The latest inputs, oldest first.
pub async fn recent(store: &Store) -> anyhow::Result<Vec<String>> {
    let load = |db: &mut rusqlite::Connection| {
        let mut query = db.prepare("SELECT text FROM inputs ORDER BY id DESC LIMIT ?1")?;
        let mut inputs =
            query.query_map([RECALLED], |row| row.get(0))?.collect::<Result<Vec<_>, _>>()?;
        inputs.reverse();
        Ok(inputs)
    };
    store.call(load).await
}

pub async fn remember(store: &Store, text: String) -> anyhow::Result<()> {
    store.call(move |db| Ok(_ = db.execute("INSERT INTO inputs (text) VALUES (?1)", [text])?)).await
}

/// Keeps an unsent draft with its session, or with the project if that session has stored nothing.
pub async fn keep_draft(
    store: &Store,
    root: PathBuf,
    session: String,
    text: String,
) -> anyhow::Result<()> {
    let insert =
        "INSERT INTO drafts VALUES (?1, coalesce((SELECT id FROM sessions WHERE id = ?2), ''), ?3)";
    store
        .call(move |db| Ok(_ = db.execute(insert, params![StoredPath(root), session, text])?))
        .await
}

/// Removes and returns what [`keep_draft`] has for a session.
pub async fn take_drafts(
    store: &Store,
    root: PathBuf,
    session: String,
) -> anyhow::Result<Vec<String>> {
    const ITS_OWN: &str = "session = ?2 OR (session = '' AND root = ?1 AND NOT EXISTS (SELECT 1 FROM sessions WHERE id = ?2))";
    let take = move |db: &mut rusqlite::Connection| {
        let values = params![StoredPath(root), session];
        // Looking first spares nearly every start a write.
        if !db.prepare(&format!("SELECT 1 FROM drafts WHERE {ITS_OWN}"))?.exists(values)? {
            return Ok(Vec::new());
        }
        let mut delete =
            db.prepare(&format!("DELETE FROM drafts WHERE {ITS_OWN} RETURNING text"))?;
        Ok(delete.query_map(values, |row| row.get(0))?.collect::<Result<_, _>>()?)
    };
    store.call(take).await
}
