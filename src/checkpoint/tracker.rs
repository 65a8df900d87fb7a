//! Looks before and after each step that can write, and records the difference.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use parking_lot::Mutex;
use rusqlite::OptionalExtension;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::Checkpoints;
use super::ledger::{self, Change, Kind, NewStep, Origin, StepId};
use super::objects::{self, Writer};
use super::rules::Private;
use super::state::{Gap, Id, State};
use super::tree::{Difference, Snapshot};
use super::walk::{Limits, Moment, Walk};
use super::watcher::Watcher;
use crate::session::EntryId;
use crate::store::{Store, StoredPath};
use crate::{files, os, text};

const MAX_ENTRIES: usize = 500_000;
/// The home folder and `/` are no projects, and get a smaller share.
const WIDE_ENTRIES: usize = 20_000;
const WIDE_BYTES: u64 = 64 << 20;
/// With fewer entries, a walk costs less than a watcher.
const WATCHED_FROM: usize = if cfg!(test) { 0 } else { 1000 };
const GAPS_NAMED: usize = 3;
/// Files' times come from a clock that lags by up to a tick.
const CLOCK_LAG: Duration = Duration::from_millis(20);

/// What a step can change.
pub enum Reach {
    /// These absolute paths, wherever they are.
    Paths(Vec<PathBuf>),
    Project,
    /// The project, since the last snapshot.
    Onwards,
}

/// What a step started from. This is a stored format.
#[derive(Serialize, Deserialize)]
pub(super) enum Baseline {
    Tree(Id),
    /// Changes whose `after` is not known yet.
    Paths(Vec<Change>),
}

/// A step under way. If it is dropped unfinished, the next start finishes it.
pub struct Step {
    pub(super) id: StepId,
    pub(super) began: i64,
    pub(super) baseline: Baseline,
    pub(super) snapshot: Option<Arc<Snapshot>>,
    /// Locked while the step is alive, and touched to say until when it was.
    pub(super) sign_of_life: File,
}

impl Step {
    pub fn beat(&self) -> std::io::Result<()> {
        self.sign_of_life.set_modified(SystemTime::now())
    }
}

/// What the last snapshot left out that a user would not expect it to.
pub struct Shortfall {
    /// How many it covers.
    pub files: usize,
    pub left_out: String,
    /// Whether the tree is beyond a snapshot's limits, and not just a few files in it.
    pub is_large: bool,
}

pub struct Tracker {
    pub checkpoints: Checkpoints,
    pub(super) private: Private,
    pub(super) last: Mutex<Option<Arc<Snapshot>>>,
    watch: Mutex<Watch>,
}

#[derive(Default)]
enum Watch {
    #[default]
    Off,
    Wanted,
    /// Its news is of the time since the last snapshot.
    On(Watcher),
}

impl Watch {
    fn watcher(&self) -> Option<&Watcher> {
        if let Self::On(watcher) = self { Some(watcher) } else { None }
    }
}

impl Tracker {
    pub fn new(checkpoints: Checkpoints) -> Self {
        let private = Private::new(&checkpoints.home);
        Self { private, checkpoints, last: Mutex::default(), watch: Mutex::default() }
    }

    /// Lets a watcher spare the snapshots from looking everywhere, until [`Tracker::reconcile`].
    pub fn watch(&self) {
        *self.watch.lock() = Watch::Wanted;
    }

    /// The next snapshot looks everywhere again.
    pub fn unwatch(&self) {
        *self.watch.lock() = Watch::Off;
    }

    /// Ends the watch with a full walk. Returns what the watcher had missed.
    pub fn reconcile(&self, turn: Option<EntryId>) -> anyhow::Result<Vec<Change>> {
        let missed = self.look_again(turn, std::slice::from_ref(&self.checkpoints.project.root));
        self.unwatch();
        missed
    }

    /// If a watcher is on, takes a snapshot that does not rely on it for these places.
    fn look_again(&self, turn: Option<EntryId>, places: &[PathBuf]) -> anyhow::Result<Vec<Change>> {
        match self.watch.lock().watcher() {
            Some(watcher) => places.iter().for_each(|place| watcher.distrust(place.clone())),
            None => return Ok(Vec::new()),
        }
        let _held = self.checkpoints.hold_objects()?;
        Ok(self.snapshot_between_steps(turn)?.1)
    }

    /// Records as a step of its own what earlier commands prove to have written with no news.
    fn snapshot_between_steps(
        &self,
        turn: Option<EntryId>,
    ) -> anyhow::Result<(Arc<Snapshot>, Vec<Change>)> {
        let before = self.last.lock().clone();
        let (after, mut missed) = (self.snapshot(None, &CancellationToken::new())?, Vec::new());
        if let (Some(watcher), Some(before)) = (self.watch.lock().watcher(), before) {
            missed = changes_between(&before, &after, Origin::Inferred);
            missed.retain(|change| {
                matches!((change.before, change.after), (State::File { .. }, State::File { .. }))
                    && watcher.has_missed(&self.checkpoints.place(&change.path))
            });
        }
        if !missed.is_empty() {
            self.record_whole(turn, "commands of this turn", &missed)?;
        }
        Ok((after, missed))
    }

    /// Takes the first snapshot, which reads every file, so that the first step need not.
    pub fn warm_up(&self, cancel: &CancellationToken) -> anyhow::Result<()> {
        let _held = self.checkpoints.hold_objects()?;
        self.snapshot(None, cancel).map(drop)
    }

    pub fn shortfall(&self) -> Option<Shortfall> {
        let (files, gaps) = self.last.lock().as_ref()?.coverage();
        let is_wide = self.checkpoints.project.is_too_wide();
        let named = gaps.iter().map(|(path, gap)| format!("{} ({gap})", path.display()));
        let hidden = is_wide.then(|| "the home's hidden folders".to_owned());
        let left_out = text::some_of(hidden.into_iter().chain(named), GAPS_NAMED);
        let is_large =
            is_wide || gaps.iter().any(|(_, gap)| matches!(gap, Gap::Crowded | Gap::NoRoom));
        (!left_out.is_empty()).then_some(Shortfall { files, left_out, is_large })
    }

    pub fn begin(&self, turn: Option<EntryId>, label: &str, reach: Reach) -> anyhow::Result<Step> {
        let checkpoints = &self.checkpoints;
        let (_held, last) = (checkpoints.hold_objects()?, self.last.lock().clone());
        let mut began = ledger::now();
        let (baseline, snapshot) = match (reach, last) {
            (Reach::Paths(paths), _) => {
                let places = Vec::from_iter(paths.iter().flat_map(|path| files::resolve(path)));
                self.look_again(turn, &places)?;
                began = ledger::now();
                (Baseline::Paths(self.capture(&paths)?), None)
            }
            (Reach::Onwards, Some(last)) => (Baseline::Tree(last.root), Some(last)),
            _ => {
                let (snapshot, missed) = self.snapshot_between_steps(turn)?;
                // A step that was recorded since this one began would count as overlapping it.
                began = if missed.is_empty() { began } else { ledger::now() };
                (Baseline::Tree(snapshot.root), Some(snapshot))
            }
        };
        checkpoints.ledger.transaction(|db| {
            let id = ledger::open_step(
                db,
                checkpoints.new_step(Kind::Agent, turn, label, &baseline),
                began,
            )?;
            let sign_of_life = checkpoints.lock_file(&format!("step-{id}"))?;
            sign_of_life.lock()?;
            Ok(Step { id, began, baseline, snapshot, sign_of_life })
        })
    }

    /// Returns what the step changed, less what another step at the same time accounts for.
    pub fn finish(&self, step: Step, origin: Origin) -> anyhow::Result<Vec<Change>> {
        let _held = self.checkpoints.hold_objects()?;
        let changes = self.changes(&step, origin)?;
        self.checkpoints.record(step, changes)
    }

    /// Records that a step ran with no checkpoint, so that no rollback passes it in silence.
    pub fn miss(&self, turn: Option<EntryId>, label: &str, why: Gap) -> anyhow::Result<()> {
        self.record_whole(turn, label, &[unknown(why)])
    }

    fn record_whole(
        &self,
        turn: Option<EntryId>,
        label: &str,
        changes: &[Change],
    ) -> anyhow::Result<()> {
        self.checkpoints.ledger.transaction(|db| {
            let step = self.checkpoints.new_step(Kind::Agent, turn, label, &());
            ledger::close_step(db, ledger::open_step(db, step, ledger::now())?, changes)
        })
    }

    pub(super) fn changes(&self, step: &Step, origin: Origin) -> anyhow::Result<Vec<Change>> {
        let checkpoints = &self.checkpoints;
        let before = match (&step.baseline, &step.snapshot) {
            (Baseline::Paths(paths), _) => {
                let (writer, mut changes) = (Writer::new(&checkpoints.objects), paths.clone());
                for change in &mut changes {
                    change.after = writer.capture(
                        &checkpoints.disk,
                        &checkpoints.place(&change.path),
                        checkpoints.settings.max_file_size,
                    )?;
                }
                changes.retain(|change| {
                    change.before != change.after || change.after.gap() == Some(Gap::TooLarge)
                });
                return writer.finish().map(|()| changes);
            }
            (_, Some(snapshot)) => snapshot.clone(),
            (Baseline::Tree(root), None) => match Snapshot::load(&checkpoints.objects, *root)? {
                Some(snapshot) => Arc::new(snapshot),
                None => return Ok(vec![unknown(Gap::NoSnapshot)]),
            },
        };
        let began = SystemTime::UNIX_EPOCH + Duration::from_micros(step.began.unsigned_abs());
        if let Some(watcher) = self.watch.lock().watcher() {
            watcher.note_command(began - CLOCK_LAG..SystemTime::now());
        }
        let after = self.snapshot(Some(before.clone()), &CancellationToken::new())?;
        let mut changes = changes_between(&before, &after, origin);
        self.mark_strangers(&mut changes, began);
        Ok(changes)
    }

    /// A file that is older than the step was moved here. And when an uncovered file has gone,
    /// any new one may be its archive. Either could be the only copy.
    fn mark_strangers(&self, changes: &mut [Change], began: SystemTime) {
        let inode =
            |state| if let State::File { inode, .. } = state { Some(inode.0) } else { None };
        let covered: HashSet<_> =
            changes.iter().filter_map(|change| inode(change.before)).collect();
        let has_gone = |change: &Change| {
            change.after == State::Absent
                && change.before.gap().is_some_and(|gap| !gap.is_deliberate())
        };
        let has_lost_data = changes.iter().any(has_gone);
        let is_old = |place: &Path| {
            let born = place.symlink_metadata().and_then(|file| file.created());
            born.is_ok_and(|born| born + CLOCK_LAG < began)
                && os::links_at(place).is_ok_and(|links| links == 1)
        };
        for change in changes.iter_mut().filter(|change| change.origin == Origin::Inferred) {
            let is_new = inode(change.after).is_some_and(|inode| !covered.contains(&inode));
            let is_archive = has_lost_data && change.before == State::Absent;
            if is_new && (is_archive || is_old(&self.checkpoints.place(&change.path))) {
                change.origin = Origin::Stranger;
            }
        }
    }

    /// Each path as a link and as its target, with the folders that writing it would create.
    fn capture(&self, paths: &[PathBuf]) -> anyhow::Result<Vec<Change>> {
        let (disk, mut places) = (&self.checkpoints.disk, BTreeSet::new());
        for path in paths {
            let both = [disk.resolve(path), disk.resolve_folder(path)];
            if disk.owner(path)?.is_some() {
                places.extend(both.into_iter().collect::<Result<Vec<_>, _>>()?);
                continue;
            }
            for place in both.into_iter().flatten() {
                places.extend(
                    place
                        .ancestors()
                        .skip(1)
                        .take_while(|folder| !folder.exists())
                        .map(Path::to_owned),
                );
                places.insert(place);
            }
        }
        // The tools refuse these, and opening one would drop the database's locks.
        places.retain(|place| !place.starts_with(Store::folder(&self.checkpoints.home)));
        let writer = Writer::new(&self.checkpoints.objects);
        let change = |place: PathBuf| {
            let before = writer.capture(disk, &place, self.checkpoints.settings.max_file_size)?;
            Ok(Change {
                path: self.checkpoints.recorded(&place),
                before,
                after: before,
                origin: Origin::Known,
            })
        };
        let changes = places.into_iter().map(change).collect::<anyhow::Result<_>>()?;
        writer.finish().map(|()| changes)
    }

    fn snapshot(
        &self,
        closes: Option<Arc<Snapshot>>,
        cancel: &CancellationToken,
    ) -> anyhow::Result<Arc<Snapshot>> {
        let Checkpoints { project, settings, objects, .. } = &self.checkpoints;
        let mut last = self.last.lock();
        let latest = last.take();
        let previous = match closes.clone().or(latest.clone()) {
            // Pruning takes whole trees, so if the root is there, all below it is.
            Some(known) if objects::has(objects, known.root)? => Some(known),
            _ => self.head()?.map(Arc::new),
        };
        let is_wide = project.is_too_wide();
        let limits = Limits {
            entries: if is_wide { WIDE_ENTRIES } else { MAX_ENTRIES },
            bytes: (settings.max_total_size / 2).min(if is_wide { WIDE_BYTES } else { u64::MAX }),
            file_size: settings.max_file_size,
            is_one_device: is_wide,
        };
        let mut watch = self.watch.lock();
        let is_latest = previous.as_ref().zip(latest).is_some_and(|(a, b)| Arc::ptr_eq(a, &b));
        let stirred = watch.watcher().and_then(Watcher::stirred).filter(|_| is_latest);
        if matches!(*watch, Watch::Wanted)
            && previous.as_ref().is_some_and(|it| it.entries() > WATCHED_FROM)
        {
            let started = Watcher::start(&project.root);
            let started = started.inspect_err(|why| log::debug!("no watcher: {why}"));
            *watch = started.map_or(Watch::Off, Watch::On);
        }
        let writer = Writer::new(objects);
        let walk = Walk {
            root: &project.root,
            limits,
            private: &self.private,
            previous: previous.as_deref(),
            moment: match closes {
                Some(_) => Moment::Closing,
                None if is_latest => Moment::Opening,
                None => Moment::First,
            },
            watcher: watch.watcher(),
            stirred: stirred.as_ref(),
            writer: &writer,
            cancel,
        };
        let snapshot = walk.run().with_context(|| {
            format!("cannot take a snapshot of {}", files::abbreviate(&project.root))
        })?;
        let is_new = previous.is_none_or(|previous| previous.root != snapshot.root);
        writer.finish_with(is_new.then_some((&project.root, snapshot.root)))?;
        Ok(last.insert(Arc::new(snapshot)).clone())
    }

    /// The project's latest snapshot by any process.
    fn head(&self) -> anyhow::Result<Option<Snapshot>> {
        let Checkpoints { project, objects, .. } = &self.checkpoints;
        let query = "SELECT tree FROM heads WHERE root = ?1";
        let root = objects.with(|db| {
            Ok(db.query_row(query, [StoredPath(&project.root)], |row| row.get(0)).optional()?)
        })?;
        root.map_or(Ok(None), |root| Snapshot::load(objects, Id(root)))
    }
}

fn changes_between(before: &Snapshot, after: &Snapshot, origin: Origin) -> Vec<Change> {
    let change = |Difference { path, before, after }| Change { path, before, after, origin };
    before.differences(after).into_iter().map(change).collect()
}

/// Stands for whatever a step without a snapshot changed.
pub(super) fn unknown(why: Gap) -> Change {
    let state = State::Uncovered(why);
    Change { path: PathBuf::new(), before: state, after: state, origin: Origin::Inferred }
}

impl Checkpoints {
    pub(super) fn new_step<'a, P>(
        &'a self,
        kind: Kind,
        turn: Option<EntryId>,
        label: &'a str,
        pending: &'a P,
    ) -> NewStep<'a, P> {
        NewStep { session: &self.session, root: &self.project.root, kind, turn, label, pending }
    }

    pub(super) fn record(
        &self,
        step: Step,
        mut changes: Vec<Change>,
    ) -> anyhow::Result<Vec<Change>> {
        self.ledger.transaction(|db| {
            self.settle_overlaps(db, step.began, &mut changes)?;
            if changes.is_empty() {
                ledger::drop_step(db, step.id)
            } else {
                ledger::close_step(db, step.id, &changes)
            }
        })?;
        std::fs::remove_file(self.home.state().join(format!("locks/step-{}", step.id)))?;
        Ok(changes)
    }
}
