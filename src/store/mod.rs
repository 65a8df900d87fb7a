//! The SQLite database, `workbench/db/sessions.db`, and its forward migrations.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};

use crate::config::Home;

/// Migration `n` takes a database from format version `n` to `n + 1`. Never edit a released one.
const MIGRATIONS: &[&str] = &[include_str!("v1.sql")];
const BUSY_TIMEOUT: Duration = Duration::from_secs(15);

/// A handle that is cheap to clone. The database opens on first use.
#[derive(Clone)]
pub struct Store {
    home: Home,
    connection: Arc<Mutex<Option<Connection>>>,
}

impl Store {
    pub fn new(home: Home) -> Self {
        Self { home, connection: Arc::default() }
    }

    /// The folder that nothing in this process but SQLite may open files in: on POSIX, closing
    /// any descriptor of a file drops all of the process's locks on it.
    pub fn folder(home: &Home) -> PathBuf {
        home.state().join("db")
    }

    /// Runs `work` on a thread that may block.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || {
            let path = Self::folder(&store.home).join("sessions.db");
            let mut slot = store.connection.lock();
            let connection = match &mut *slot {
                Some(connection) => connection,
                None => {
                    store.home.state_folder("db")?;
                    slot.insert(open(&path).with_context(|| path.display().to_string())?)
                }
            };
            work(connection).with_context(|| path.display().to_string())
        })
        .await?
    }
}

fn open(path: &Path) -> anyhow::Result<Connection> {
    // SQLite does not wait for a rival's switch to WAL, so processes set up one at a time.
    let turnstile = std::fs::File::create(path.with_extension("lock"))?;
    turnstile.lock()?;

    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let version = version as usize;
    ensure!(
        version <= MIGRATIONS.len(),
        "its format is version {version}, and this program knows up to {}: update Hermes Workbench",
        MIGRATIONS.len()
    );
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;",
    )?;
    for (next, migration) in (1..).zip(MIGRATIONS).skip(version) {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        transaction.execute_batch(migration)?;
        transaction.pragma_update(None, "user_version", next)?;
        transaction.commit()?;
    }
    Ok(connection)
}
