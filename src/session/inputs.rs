//! The composer's history, which all sessions share.

use crate::store::Store;

const RECALLED: u32 = 1000;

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
