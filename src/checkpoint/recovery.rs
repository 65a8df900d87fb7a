//! Finishes the steps and the rollbacks that a killed process left halfway.

use std::fs::TryLockError;
use std::path::PathBuf;

use rusqlite::OptionalExtension;
use serde::de::DeserializeOwned;

use super::Checkpoints;
use super::ledger::{Origin, Packed, StepId};
use super::tracker::{Step, Tracker};
use crate::os;
use crate::project::Project;
use crate::store::StoredPath;

/// A running step gives a sign of life every second.
const SECONDS_AFTER_LAST_SIGN: i64 = 2;

impl Checkpoints {
    /// Does so for every session of this project, and returns for each thing that was unfinished
    /// what the user should hear of it.
    pub fn recover(&self) -> anyhow::Result<Vec<Option<String>>> {
        let unfinished: Vec<(StepId, String, bool)> = self.ledger.with(|db| {
            let mut query = db.prepare(
                "SELECT id, session, kind = 'agent' FROM steps WHERE ended IS NULL AND root = ?1",
            )?;
            Ok(query
                .query_map([StoredPath(&self.project.root)], |row| row.try_into())?
                .collect::<Result<_, _>>()?)
        })?;
        let mut news = Vec::new();
        for (step, session, is_agents) in unfinished {
            let owner = Self { session, ..self.clone() };
            news.push(if is_agents {
                owner.recover_step(step).map(|()| None)?
            } else {
                owner.recover_rollback(step)?
            });
        }
        Ok(news)
    }

    /// What a step that is still unfinished had saved for this case, and when it began.
    pub(super) fn pending<P: DeserializeOwned>(
        &self,
        step: StepId,
    ) -> anyhow::Result<Option<(P, i64)>> {
        let query = "SELECT pending, began FROM steps WHERE id = ?1 AND ended IS NULL";
        let found = self
            .ledger
            .with(|db| Ok(db.query_row(query, [step], |row| row.try_into()).optional()?))?;
        Ok(found.map(|(Packed(pending), began)| (pending, began)))
    }

    fn recover_step(&self, id: StepId) -> anyhow::Result<()> {
        let sign_of_life = self.lock_file(&format!("step-{id}"))?;
        match sign_of_life.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(()),
            locked => locked?,
        }
        let Some((baseline, began)) = self.pending(id)? else { return Ok(()) };
        let died = os::modified(&sign_of_life.metadata()?).0 + SECONDS_AFTER_LAST_SIGN;
        let (step, _held) =
            (Step { id, began, baseline, snapshot: None, sign_of_life }, self.hold_objects()?);
        let mut changes = Tracker::new(self.clone()).changes(&step, Origin::Inferred)?;
        for change in &mut changes {
            if last_changed(&self.project, self.place(&change.path)).is_none_or(|time| time > died)
            {
                change.origin = Origin::Unsure;
            }
        }
        self.record(step, changes).map(drop)
    }
}

/// For a path that is gone, the time of the nearest folder that is left.
fn last_changed(project: &Project, place: PathBuf) -> Option<i64> {
    let mut inside =
        place.ancestors().take_while(|above| *above == place || above.starts_with(&project.root));
    inside.find_map(|above| above.symlink_metadata().ok()).map(|metadata| os::changed(&metadata).0)
}
