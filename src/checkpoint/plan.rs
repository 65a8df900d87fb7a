//! Works out exactly what a rollback would do. Nothing is written here.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use rusqlite::{OptionalExtension, params};

use super::ledger::{self, Change, ChangeId, Origin, Record, StepId};
use super::merge::{self, Reverted};
use super::objects::Contents;
use super::state::{Gap, Id, State};
use super::{Checkpoints, restore};
use crate::session::{self, EntryId, Exchange};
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
    /// Before the latest rollback.
    Redo,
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

/// One path in a plan.
#[derive(Debug, Clone)]
pub struct Item {
    pub path: PathBuf,
    pub name: String,
    pub present: State,
    /// One for each origin among its changes, surest first. Each includes those before it.
    pub outcomes: Vec<Outcome>,
    /// With `None`, the path is left as it is.
    pub choice: Option<usize>,
}

#[derive(Debug, Clone)]
pub struct Outcome {
    pub origin: Origin,
    pub state: State,
    /// Whether it loses later edits.
    pub is_conflict: bool,
    pub changes: Vec<ChangeId>,
}

impl Item {
    /// The outcome that takes back all that is probably the agent's.
    pub fn usual(&self) -> Option<usize> {
        self.outcomes.iter().rposition(|outcome| outcome.origin <= Origin::Inferred)
    }

    /// The chosen outcome, or else the one that a person would be choosing.
    pub fn shown(&self) -> usize {
        self.choice.or(self.usual()).unwrap_or(0)
    }

    pub fn outcome(&self) -> &Outcome {
        &self.outcomes[self.shown()]
    }

    pub fn gap(&self) -> Option<Gap> {
        self.outcome().state.gap()
    }

    pub fn is_conflict(&self) -> bool {
        self.outcome().is_conflict
    }

    pub(super) fn obstruct(&mut self) {
        self.choice = None;
        self.outcomes
            .iter_mut()
            .for_each(|outcome| outcome.is_conflict = outcome.state.gap().is_none());
    }

    /// Chooses it, whatever later edits that loses.
    pub fn force(&mut self) {
        self.choice = self.usual().or(Some(0)).filter(|_| self.gap().is_none());
    }

    /// Steps through taking back everything, only what is surer, and nothing.
    pub fn toggle(&mut self) {
        let below = self.choice.unwrap_or(self.outcomes.len());
        self.choice =
            self.outcomes[..below].iter().rposition(|outcome| outcome.state.gap().is_none());
    }

    /// What will happen to it, in a few words.
    pub fn fate(&self) -> String {
        let outcome = self.outcome();
        let verb = match (self.present, outcome.state) {
            (_, State::Uncovered(gap)) => return format!("not covered: {gap}"),
            _ if self.choice.is_none() && outcome.is_conflict => {
                return "conflict: edited since, left as it is".to_owned();
            }
            _ if self.choice.is_none() && outcome.origin == Origin::Unsure => {
                return "left: it may be your own change".to_owned();
            }
            _ if self.choice.is_none() => return "left as it is".to_owned(),
            (_, State::Absent) => "delete",
            (State::Absent, _) => "bring back",
            _ => "restore",
        };
        let remark = match outcome.origin {
            _ if outcome.is_conflict => ", losing later edits",
            Origin::Known if self.outcomes.len() > 1 => " the edit tools' part",
            Origin::Known => "",
            Origin::Inferred | Origin::Unsure => " (inferred)",
        };
        format!("{verb}{remark}")
    }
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
        let found = [from(here)?, from(&self.project.root)?].into_iter().find(is_changed);
        let path = found
            .with_context(|| format!("{name} has no changes to take back in {}.", plan.label))?;
        plan.items.retain(|item| item.path.starts_with(&path));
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
        let query = "SELECT 1 FROM steps WHERE session = ?1 AND turn >= ?2 AND is_pruned";
        let is_pruned =
            self.ledger.with(|db| Ok(db.prepare(query)?.exists(params![self.session, turn])?))?;
        let spots = [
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
            Target::Redo => return self.plan_redo(),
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
        let records = self.standing()?.into_iter().filter(|record| record.turn >= Some(turn));
        let mut plan = self.plan_for(label, records)?;
        let (leaf, mut undone) = exchanges()?;
        undone.retain(|exchange| exchange.id >= turn);
        plan.rewind = undone.first().map(|first| (leaf, first.parent)).map(|leaves| Rewind {
            leaves,
            prompts: undone.into_iter().map(|Exchange { prompt, .. }| prompt).collect(),
        });
        plan.warnings = self.blind_spots(turn)?;
        Ok(plan)
    }

    fn plan_redo(&self) -> anyhow::Result<Plan> {
        let query = "SELECT id, label, left_leaf FROM steps
             WHERE session = ?1 AND kind = 'rollback' AND undone_by IS NULL AND ended IS NOT NULL AND NOT is_pruned
             ORDER BY id DESC LIMIT 1";
        let found = self.ledger.with(|db| {
            Ok(db.query_row(query, [&self.session], |row| row.try_into()).optional()?)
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
            for origin in [Origin::Known, Origin::Inferred, Origin::Unsure] {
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
            let name = self.name(path) + if is_folder { "/" } else { "" };
            let mut item = Item { path: path.clone(), name, present, outcomes, choice: None };
            item.choice = item.usual().filter(|_| !item.is_conflict() && item.gap().is_none());
            items.push(item);
        }
        let histories: Vec<Vec<_>> = by_path
            .values()
            .map(|changes| changes.iter().map(|(_, change)| change).collect())
            .collect();
        restore::arrange(self, &mut items);
        while keep_last_copies(&mut items, &histories) {
            restore::arrange(self, &mut items);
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

/// A file that was moved and cannot go back has to stay where it is, or it would be nowhere.
/// Says whether that made any further conflicts.
fn keep_last_copies(items: &mut [Item], histories: &[Vec<&Change>]) -> bool {
    let empty = Id::of(b"");
    let content = |state: State| state.id().filter(|&id| id != empty);
    let inode = |state| if let State::File { inode, .. } = state { Some(inode.0) } else { None };
    let stuck = items
        .iter()
        .zip(histories)
        .filter(|(item, _)| item.choice.is_none())
        .flat_map(|(_, changes)| changes);
    let contents: HashSet<_> = stuck.clone().filter_map(|change| content(change.before)).collect();
    let inodes: HashSet<_> = stuck
        .filter(|change| change.after == State::Absent)
        .filter_map(|change| inode(change.before))
        .collect();
    let has_arrived = |change: &&Change| {
        content(change.after)
            .is_some_and(|id| contents.contains(&id) && change.before.id() != Some(id))
            || inode(change.after)
                .is_some_and(|inode| inodes.contains(&inode) && change.before == State::Absent)
    };
    let chosen = items
        .iter_mut()
        .zip(histories)
        .filter(|(item, _)| item.choice.is_some() && item.outcome().state != item.present);
    chosen
        .filter(|(_, changes)| changes.iter().any(has_arrived))
        .map(|(item, _)| item.obstruct())
        .count()
        > 0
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
