//! Works out exactly what a rollback would do. Nothing is written here.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use rusqlite::{OptionalExtension, params};

use super::item::{self, Item, Obstacle, Outcome};
use super::ledger::{self, Change, ChangeId, Origin, Record, StepId};
use super::merge::{self, Reverted};
use super::objects::Contents;
use super::state::State;
use super::{Checkpoints, restore};
use crate::session::{self, EntryId, Exchange};
use crate::store::StoredPath;
use crate::{files, text};

/// The model is told of no more files than this by name.
pub(super) const FILES_TOLD: usize = 40;

/// The point to go back to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Target {
    /// Before the Nth latest turn that changed files.
    Nth(usize),
    Turn(EntryId),
    Step(StepId),
    /// Before the Nth latest prompt.
    Exchanges(usize),
    /// Before the latest rollback. One whose redo has left conflicts waits behind the others.
    Redo,
    /// The same, but that one does not wait.
    RedoAgain,
}

#[derive(Clone)]
pub struct Plan {
    /// What it takes back: "the turn “Fix the sign”".
    pub label: String,
    /// In the order of their paths.
    pub items: Vec<Item>,
    /// With `None`, the conversation stays as it is.
    pub rewind: Option<Rewind>,
    pub warnings: Vec<String>,
    /// More for the model to read, such as the lines of a hunk.
    pub detail: String,
    pub contents: Contents,
    /// The rollback that it reverses.
    pub redoes: Option<StepId>,
}

#[derive(Debug, Clone)]
pub struct Rewind {
    pub(super) leaves: (EntryId, EntryId),
    /// The exchanges that leave the conversation, oldest first. A redo has none.
    pub prompts: Vec<String>,
}

impl Plan {
    /// The items that a person needs to see: not those that are back already, nor folders that
    /// only come and go with their files.
    pub fn listed(&self) -> impl Iterator<Item = (usize, &Item)> {
        self.items.iter().enumerate().filter(|&(index, item)| {
            let states = [item.present, item.outcome().state];
            let has_children =
                self.items.get(index + 1).is_some_and(|next| next.path.starts_with(&item.path));
            let is_implied = has_children
                && states.contains(&State::Absent)
                && states.iter().any(|state| state.is_folder());
            item.gap().is_some()
                || !(is_implied
                    || item.outcomes.iter().all(|outcome| outcome.state == item.present))
        })
    }

    /// Whether a person should look before it is applied.
    pub fn needs_a_look(&self) -> bool {
        let is_doubtful =
            |item: &Item| item.choice.is_none() || item.outcome().origin != Origin::Known;
        !self.warnings.is_empty() || self.listed().any(|(_, item)| is_doubtful(item))
    }

    /// Ticks or unticks an item. If a moved file is not to come back, it stays where it is.
    pub fn toggle(&mut self, index: usize) {
        self.items[index].toggle();
        let path = self.items[index].path.clone();
        for other in item::last_copies(&self.items) {
            if self.items[other].sources.iter().any(|source| source.is_move && source.path == path)
            {
                self.items[other].choice = None;
            }
        }
    }

    /// Takes back the conversation alone.
    pub fn keep_files(&mut self) {
        let names = text::some_of(self.listed().map(|(_, item)| item.name.clone()), FILES_TOLD);
        self.detail =
            format!("The user removed later exchanges, but kept their changes to: {names}.");
        self.items.clear();
    }
}

impl Checkpoints {
    /// Keeps one file of a plan, or one folder with all in it, as the user named it in `here`.
    pub fn narrow(&self, plan: &mut Plan, here: &Path, name: &str) -> anyhow::Result<()> {
        let from = |folder: &Path| {
            files::resolve_folder(&files::locate(folder, name)).map(|place| self.recorded(&place))
        };
        let is_changed = |path: &PathBuf| plan.items.iter().any(|item| item.path.starts_with(path));
        let afar = self.disk.0.iter().map(|machine| machine.locate(&machine.start(), name));
        let found =
            [from(here)?, from(&self.project.root)?].into_iter().chain(afar).find(is_changed);
        let path = found
            .with_context(|| format!("{name} has no changes to take back in {}.", plan.label))?;
        // A file that was moved there goes back to where it came from.
        let sources = plan
            .items
            .iter()
            .filter(|item| item.path.starts_with(&path))
            .flat_map(|item| &item.sources);
        let moved_from: BTreeSet<_> =
            sources.filter(|source| source.is_move).map(|source| source.path.clone()).collect();
        plan.items.retain(|item| item.path.starts_with(&path) || moved_from.contains(&item.path));
        // Naming a file says that it is not the user's own change.
        plan.items
            .iter_mut()
            .filter(|item| item.path == path && !item.is_conflict())
            .for_each(Item::force);
        plan.rewind = None;
        Ok(())
    }

    /// What the ledger cannot know about this turn and those after it.
    pub fn blind_spots(&self, turn: EntryId) -> anyhow::Result<Vec<String>> {
        let pruned = "SELECT 1 FROM steps WHERE session = ?1 AND turn >= ?2 AND is_pruned";
        let is_pruned = self
            .ledger
            .with(|db| Ok(db.prepare(pruned)?.exists(params![self.session, turn])?))?;
        let is_inherited = self.ledger.with(|db| session::inherits(db, &self.session, turn))?;
        let spots = [
            is_inherited.then_some(
                "Earlier turns ran in another session or folder, so their changes are not covered here.",
            ),
            is_pruned.then_some(
                "The checkpoints of earlier turns were pruned, so their changes are not covered.",
            ),
            (!self.is_enabled())
                .then_some("Checkpoints are off, so changes made without them are not covered."),
        ];
        Ok(spots.into_iter().flatten().map(str::to_owned).collect())
    }

    pub fn plan(&self, target: Target) -> anyhow::Result<Plan> {
        let exchanges = || self.ledger.with(|db| session::exchanges(db, &self.session));
        let (turn, label) = match target {
            Target::Redo | Target::RedoAgain => return self.plan_redo(target == Target::Redo),
            Target::Step(step) => {
                let records = self.standing()?.into_iter().filter(|record| record.step >= step);
                let query = "SELECT label FROM steps WHERE id = ?1";
                let label: String =
                    self.ledger.with(|db| Ok(db.query_row(query, [step], |row| row.get(0))?))?;
                return self
                    .plan_for(format!("the step {} and all since", quoted(&label)), records);
            }
            Target::Exchanges(count) => {
                let (_, all) = exchanges()?;
                let Some(first) = all.len().checked_sub(count).and_then(|index| all.get(index))
                else {
                    bail!("This session has {} to undo.", text::counted(all.len(), "exchange"));
                };
                (first.id, turns(count, &first.prompt))
            }
            Target::Nth(_) | Target::Turn(_) => {
                let timeline = self.timeline()?;
                let is_it = |turn: &super::Turn| {
                    target == Target::Turn(turn.id) || turn.number.map(Target::Nth) == Some(target)
                };
                let Some(index) = timeline.iter().position(is_it) else {
                    let count = timeline.iter().filter(|turn| turn.number.is_some()).count();
                    bail!(
                        "This session has {} with changes to take back.",
                        text::counted(count, "turn")
                    );
                };
                (timeline[index].id, turns(index + 1, &timeline[index].prompt))
            }
        };
        let (leaf, mut undone) = exchanges()?;
        undone.retain(|exchange| exchange.id >= turn);
        // Changes that outlived their own exchange were kept on purpose, and an undo leaves them.
        let is_concerned = |record: &Record| match target {
            Target::Exchanges(_) => undone.iter().any(|exchange| record.turn == Some(exchange.id)),
            _ => record.turn >= Some(turn),
        };
        let mut plan = self.plan_for(label, self.standing()?.into_iter().filter(is_concerned))?;
        plan.rewind = undone.first().map(|first| (leaf, first.parent)).map(|leaves| Rewind {
            leaves,
            prompts: undone.into_iter().map(|Exchange { prompt, .. }| prompt).collect(),
        });
        plan.warnings = self.blind_spots(turn)?;
        Ok(plan)
    }

    fn plan_redo(&self, skips_tried: bool) -> anyhow::Result<Plan> {
        let query = "SELECT id, label, left_leaf FROM steps
             WHERE session = ?1 AND root = ?3 AND kind = 'rollback' AND undone_by IS NULL AND ended IS NOT NULL AND NOT is_pruned
             ORDER BY is_tried AND ?2, id DESC LIMIT 1";
        let found = self.ledger.with(|db| {
            Ok(db
                .query_row(
                    query,
                    params![self.session, skips_tried, StoredPath(&self.project.root)],
                    |row| row.try_into(),
                )
                .optional()?)
        })?;
        let (step, label, left): (StepId, String, Option<EntryId>) =
            found.context("There is no rollback to redo.")?;
        let records = self
            .ledger
            .with(|db| ledger::records(db, "step = ?1 AND changes.undone_by IS NULL", [step]))?;
        let mut plan = Plan { redoes: Some(step), ..self.plan_for(label, records)? };
        if let Some(left) = left {
            let (leaf, exchanges) = self.ledger.with(|db| session::exchanges(db, &self.session))?;
            match exchanges.last().is_some_and(|last| last.id > left) {
                true => plan
                    .warnings
                    .push("The conversation has gone on since, so it stays as it is.".to_owned()),
                false => plan.rewind = Some(Rewind { leaves: (leaf, left), prompts: Vec::new() }),
            }
        }
        Ok(plan)
    }

    /// Takes back these records, given oldest first, and leaves the conversation alone.
    pub fn plan_for(
        &self,
        label: String,
        records: impl IntoIterator<Item = Record>,
    ) -> anyhow::Result<Plan> {
        let mut by_path = BTreeMap::<_, Vec<_>>::new();
        for record in records {
            by_path
                .entry(record.change.path.clone())
                .or_default()
                .push((Some(record.id), record.change));
        }
        // No merge can tell that a reverted hunk of a new file is not an edit of the user's.
        let condition =
            "session = ?1 AND root = ?2 AND kind = 'rollback' AND changes.undone_by IS NULL";
        for Record { change, .. } in self.ledger.with(|db| {
            ledger::records(db, condition, params![self.session, StoredPath(&self.project.root)])
        })? {
            if let Some(changes) = by_path.get_mut(&change.path)
                && let ([(_, first), ..], [.., (_, last)]) = (&changes[..], &changes[..])
                && first.before == State::Absent
                && last.after == change.before
                && change.before.is_same_kind(change.after)
            {
                changes.push((None, Change { origin: last.origin, ..change }));
            }
        }
        self.plan_changes(label, by_path, self.contents())
    }

    /// Takes back changes that need not be in the ledger. `contents` has their bytes.
    pub fn plan_changes(
        &self,
        label: String,
        by_path: BTreeMap<PathBuf, Vec<(Option<ChangeId>, Change)>>,
        mut contents: Contents,
    ) -> anyhow::Result<Plan> {
        let mut items = Vec::new();
        for (path, changes) in &by_path {
            let present = contents.look(&self.place(path))?;
            let mut outcomes = Vec::new();
            for origin in [Origin::Known, Origin::Inferred, Origin::Unsure, Origin::Stranger] {
                if changes.iter().any(|(_, change)| change.origin == origin) {
                    let (ids, changes): (Vec<_>, Vec<_>) = changes
                        .iter()
                        .filter(|(_, change)| change.origin <= origin)
                        .cloned()
                        .unzip();
                    let Reverted { state, is_conflict } = unwind(&mut contents, present, &changes)?;
                    outcomes.push(Outcome {
                        origin,
                        state,
                        is_conflict,
                        changes: ids.into_iter().flatten().collect(),
                    });
                }
            }
            let is_folder =
                present.is_folder() || outcomes.iter().any(|outcome| outcome.state.is_folder());
            let name = self.label(path, is_folder);
            let mut item = Item {
                path: path.clone(),
                name,
                present,
                outcomes,
                choice: None,
                obstacle: Obstacle::Edited,
                sources: Vec::new(),
            };
            item.choice = item.usual().filter(|_| !item.is_conflict() && item.gap().is_none());
            items.push(item);
        }
        let histories: Vec<Vec<_>> = by_path
            .values()
            .map(|changes| changes.iter().map(|(_, change)| change).collect())
            .collect();
        item::link(&mut items, &histories);
        loop {
            restore::arrange(self, &mut items);
            match &item::last_copies(&items)[..] {
                [] => break,
                kept => kept.iter().for_each(|&index| items[index].obstruct(Obstacle::LastCopy)),
            }
        }
        Ok(Plan {
            label,
            items,
            rewind: None,
            warnings: Vec::new(),
            detail: String::new(),
            contents,
            redoes: None,
        })
    }
}

/// Takes changes back from the newest on. Those with nothing between them go as one.
pub fn unwind(
    contents: &mut Contents,
    present: State,
    changes: &[Change],
) -> anyhow::Result<Reverted> {
    let mut result = Reverted { state: present, is_conflict: false };
    for run in changes.chunk_by(|a, b| a.after == b.before).rev() {
        let step = merge::revert(contents, result.state, run[0].before, run[run.len() - 1].after)?;
        result = Reverted {
            is_conflict: (result.is_conflict || step.is_conflict) && step.state.gap().is_none(),
            ..step
        };
    }
    Ok(result)
}

fn turns(count: usize, first_prompt: &str) -> String {
    match count {
        1 => format!("the turn {}", quoted(first_prompt)),
        _ => format!("{count} turns, from {}", quoted(first_prompt)),
    }
}

fn quoted(text: &str) -> String {
    format!("“{}”", text::headline(text, 50))
}
