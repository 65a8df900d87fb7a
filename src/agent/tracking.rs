//! The session's side of checkpoints: they are taken around each call that can write.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::checkpoint::{Change, Checkpoints, Gap, Origin, Reach, Shortfall, Step, Tracker};
use crate::policy::{Effect, GitWatch};
use crate::protocol::{Event, Events, Level, Touched};
use crate::session::EntryId;
use crate::tools::Workspace;
use crate::{review, text};

const SIGN_OF_LIFE_EVERY: Duration = Duration::from_secs(1);
const GAPS_NAMED: usize = 3;
const NOT_RECORDED: &str = "The last step's changes were not recorded";
const BACKGROUND: &str = "background commands";

pub struct Tracking {
    pub git: GitWatch,
    tracker: Arc<Tracker>,
    events: Events,
    /// Cancelled once the first snapshot is over, however it went.
    is_warm: CancellationToken,
    closing: CancellationToken,
    /// What the user was last told that snapshots leave out.
    told: Arc<Mutex<String>>,
    workspaces: Mutex<Vec<Weak<Workspace>>>,
    stretch: tokio::sync::Mutex<Stretch>,
}

/// The time in which commands run, be it in the background, in subagents or around a script's calls.
///
/// It is cut into steps wherever a call begins or ends, so the ledger has them in their true order.
#[derive(Default)]
struct Stretch {
    step: Option<(Step, Origin)>,
    /// The calls that are running: their labels, and what is put down to each.
    commands: Vec<(String, Touched)>,
}

impl Stretch {
    fn credit(&mut self, touched: Touched) {
        if let Some((_, latest)) = self.commands.last_mut() {
            latest.absorb(touched);
        }
    }
}

impl Tracking {
    /// Takes the first snapshot in the background, if commands may come that need one.
    pub fn start(tracker: Arc<Tracker>, events: Events, expects_commands: bool) -> Self {
        let tracking = Self {
            git: GitWatch::default(),
            tracker,
            events,
            is_warm: CancellationToken::new(),
            closing: CancellationToken::new(),
            told: Arc::default(),
            workspaces: Mutex::default(),
            stretch: Default::default(),
        };
        let Self { tracker, events, closing, told, .. } = &tracking;
        let (tracker, events, closing, told) =
            (tracker.clone(), events.clone(), closing.clone(), told.clone());
        let warming = tracking.is_warm.clone().drop_guard();
        spawn_blocking(move || {
            let _warming = warming;
            if !expects_commands
                || tracker.checkpoints.disk.0.is_some()
                || !tracker.checkpoints.is_enabled()
            {
                return;
            }
            // If this fails, so will the first step's snapshot, which says so when it matters.
            match tracker.warm_up(&closing).map(|()| tracker.shortfall()) {
                Ok(Some(shortfall)) if shortfall.is_large => tell_once(&told, &events, shortfall),
                Ok(_) => {}
                Err(error) => log::info!("{error:#}"),
            }
        });
        tracking
    }

    pub fn checkpoints(&self) -> &Checkpoints {
        &self.tracker.checkpoints
    }

    /// Makes the processes that an agent's commands leave running count.
    pub fn enlist(&self, workspace: &Arc<Workspace>) {
        self.workspaces.lock().push(Arc::downgrade(workspace));
    }

    /// Runs a call between two checkpoints, and tells it whether the first was taken as it should
    /// be. `None` if it was interrupted before it could start.
    pub async fn around<T>(
        &self,
        turn: Option<EntryId>,
        label: String,
        effect: &Effect,
        cancel: &CancellationToken,
        call: impl AsyncFnOnce(bool) -> T,
    ) -> Option<(T, Touched)> {
        let paths = match effect {
            Effect::Writes(paths) | Effect::Learns(paths) => Some(paths.clone()),
            Effect::Runs { .. } | Effect::Types { .. } if self.checkpoints().disk.0.is_some() => {
                if self.checkpoints().is_enabled() {
                    self.attempt(NOT_RECORDED, move |tracker| {
                        tracker.miss(turn, &label, Gap::Afar)
                    })
                    .await;
                }
                return Some((call(true).await, Touched::default()));
            }
            Effect::Runs { .. } | Effect::Types { .. } | Effect::Calls { .. } => None,
            Effect::None
            | Effect::Reads(_)
            | Effect::Fetches
            | Effect::Enters { .. }
            | Effect::Sends { .. }
            | Effect::Schedules { .. } => {
                return Some((call(true).await, Touched::default()));
            }
        };
        cancel.run_until_cancelled(self.is_warm.cancelled()).await?;
        let call = async |has_step: bool| match cancel.is_cancelled() {
            true => None,
            false => Some(call(has_step || !self.checkpoints().is_enabled()).await),
        };
        let (result, touched) = match paths {
            Some(paths) => (self.around_edit(turn, label, paths, call).await, Touched::default()),
            None => self.around_command(turn, label, call).await,
        };
        Some((result?, touched))
    }

    /// Edits run one at a time, so two agents that patch one file lose nothing.
    async fn around_edit<T>(
        &self,
        turn: Option<EntryId>,
        label: String,
        paths: Vec<PathBuf>,
        call: impl AsyncFnOnce(bool) -> T,
    ) -> T {
        let mut stretch = self.stretch.lock().await;
        if stretch.step.is_some() {
            self.cut(&mut stretch, turn, Origin::Inferred).await;
        }
        let step = self.begin(turn, label, Reach::Paths(paths)).await;
        let result = beating(call(step.is_some()), || step.as_ref().map(Step::beat)).await;
        self.finish(step, Origin::Known).await;
        self.cut(&mut stretch, turn, Origin::Inferred).await;
        result
    }

    async fn around_command<T>(
        &self,
        turn: Option<EntryId>,
        label: String,
        call: impl AsyncFnOnce(bool) -> T,
    ) -> (T, Touched) {
        let mut stretch = self.stretch.lock().await;
        let before = self.cut_for(&mut stretch, turn, Origin::Inferred, Some(label.clone())).await;
        stretch.credit(before);
        stretch.commands.push((label.clone(), Touched::default()));
        let has_step = stretch.step.is_some();
        drop(stretch);
        self.tracker.shortfall().into_iter().for_each(|it| tell_once(&self.told, &self.events, it));

        let beat = || Some(self.stretch.try_lock().ok()?.step.as_ref()?.0.beat());
        let result = beating(call(has_step), beat).await;

        let mut stretch = self.stretch.lock().await;
        let own = stretch.commands.extract_if(.., |(own, _)| *own == label).next();
        let mut touched = own.map(|(_, touched)| touched).unwrap_or_default();
        let next = self.next_label(&stretch);
        touched.absorb(self.cut_for(&mut stretch, turn, Origin::Inferred, next).await);
        (result, touched)
    }

    pub async fn begin_turn(&self, turn: Option<EntryId>) {
        self.pass_turn(turn, Origin::Inferred).await;
        self.tracker.watch();
    }

    /// What changes from now until the next turn is more likely the user's own work.
    pub async fn end_turn(&self, turn: Option<EntryId>) {
        self.reconcile(turn).await;
        self.pass_turn(turn, Origin::Unsure).await;
        if self.checkpoints().is_enabled() && self.is_warm.is_cancelled() {
            self.attempt("Old checkpoints cannot be pruned", |tracker| tracker.checkpoints.tidy())
                .await;
        }
    }

    /// A step that is still open ends with a full walk, and so takes in what the watcher has missed.
    async fn reconcile(&self, turn: Option<EntryId>) {
        let stretch = self.stretch.lock().await;
        if stretch.step.is_some() {
            return self.tracker.unwatch();
        }
        let missed = self.attempt(NOT_RECORDED, move |tracker| tracker.reconcile(turn)).await;
        if missed.is_some_and(|missed| !missed.is_empty()) {
            self.events.send(Event::FilesChanged);
        }
    }

    async fn pass_turn(&self, turn: Option<EntryId>, origin: Origin) {
        self.report_git();
        let mut stretch = self.stretch.lock().await;
        if stretch.step.is_some() {
            self.cut(&mut stretch, turn, origin).await;
        }
    }

    pub fn report_git(&self) {
        let (project, has_processes) = (&self.checkpoints().project, self.has_processes());
        for news in tokio::task::block_in_place(|| self.git.news(project, has_processes)) {
            log::warn!("{news}");
            self.events.notice(Level::Warning, news);
        }
    }

    pub async fn close(&self) {
        self.closing.cancel();
        if let Some((step, origin)) = self.stretch.lock().await.step.take() {
            self.finish(Some(step), origin).await;
        }
        self.is_warm.cancelled().await;
    }

    fn has_processes(&self) -> bool {
        let mut workspaces = self.workspaces.lock();
        workspaces.retain(|workspace| workspace.strong_count() > 0);
        let is_busy_here =
            |it: Arc<Workspace>| it.shell.machine().is_none() && it.shell.has_processes();
        workspaces.iter().filter_map(Weak::upgrade).any(is_busy_here)
    }

    /// Ends the open step. While anything runs, the next one starts where that has ended.
    async fn cut(&self, stretch: &mut Stretch, turn: Option<EntryId>, origin: Origin) {
        let touched = self.cut_for(stretch, turn, origin, self.next_label(stretch)).await;
        stretch.credit(touched);
    }

    async fn cut_for(
        &self,
        stretch: &mut Stretch,
        turn: Option<EntryId>,
        origin: Origin,
        next: Option<String>,
    ) -> Touched {
        let (touched, reach) = match stretch.step.take() {
            Some((step, origin)) => (self.finish(Some(step), origin).await, Reach::Onwards),
            None => (Touched::default(), Reach::Project),
        };
        if let Some(label) = next {
            stretch.step = self.begin(turn, label, reach).await.map(|step| (step, origin));
        }
        touched
    }

    fn next_label(&self, stretch: &Stretch) -> Option<String> {
        let latest = stretch.commands.last().map(|(label, _)| label.clone());
        latest.or_else(|| self.has_processes().then(|| BACKGROUND.to_owned()))
    }

    async fn begin(&self, turn: Option<EntryId>, label: String, reach: Reach) -> Option<Step> {
        if !self.checkpoints().is_enabled() {
            return None;
        }
        let begin = move |tracker: &Tracker| {
            tracker.begin(turn, &label, reach).inspect_err(|_| {
                tracker
                    .miss(turn, &label, Gap::NoSnapshot)
                    .unwrap_or_else(|error| log::error!("{error:#}"));
            })
        };
        self.attempt("No checkpoint was taken, so the next step cannot be taken back", begin).await
    }

    async fn finish(&self, step: Option<Step>, origin: Origin) -> Touched {
        let Some(step) = step else { return Touched::default() };
        let finish = move |tracker: &Tracker| {
            let changes = tracker.finish(step, origin)?;
            let touched = if origin == Origin::Inferred {
                review::touched(&tracker.checkpoints, &changes)?
            } else {
                Touched::default()
            };
            Ok((changes, touched))
        };
        let (changes, touched) = self.attempt(NOT_RECORDED, finish).await.unwrap_or_default();
        if !changes.is_empty() {
            self.events.send(Event::FilesChanged);
        }
        if origin != Origin::Unsure {
            self.report_gaps(&changes);
        }
        touched
    }

    fn report_gaps(&self, changes: &[Change]) {
        let name = |change: &Change| {
            Some(format!(
                "{} ({})",
                self.checkpoints().name(&change.path),
                change.before.gap().or(change.after.gap())?
            ))
        };
        let gaps = text::some_of(changes.iter().filter_map(name), GAPS_NAMED);
        if !gaps.is_empty() {
            self.events.notice(
                Level::Warning,
                format!("Changed, and not covered by checkpoints: {gaps}."),
            );
        }
    }

    /// A safety net that fails does not stop the work, but the user hears of it at once.
    pub async fn attempt<T: Send + 'static>(
        &self,
        consequence: &str,
        work: impl FnOnce(&Tracker) -> anyhow::Result<T> + Send + 'static,
    ) -> Option<T> {
        let tracker = self.tracker.clone();
        let result =
            spawn_blocking(move || work(&tracker)).await.map_err(anyhow::Error::from).flatten();
        let warn = |error: &anyhow::Error| {
            log::warn!("{consequence}: {error:#}");
            self.events.notice(Level::Warning, format!("{consequence}: {error:#}"));
        };
        result.inspect_err(warn).ok()
    }
}

fn tell_once(told: &Mutex<String>, events: &Events, Shortfall { files, left_out, .. }: Shortfall) {
    if std::mem::replace(&mut *told.lock(), left_out.clone()) != left_out {
        let covered = format!(
            "Checkpoints cover {} here, and what the edit tools touch.",
            text::counted(files, "file")
        );
        events.notice(Level::Warning, format!("{covered} Not covered: {left_out}."));
    }
}

/// Marks a step as alive for as long as the work goes on.
async fn beating<T>(work: impl Future<Output = T>, beat: impl Fn() -> Option<io::Result<()>>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        if let Ok(result) = tokio::time::timeout(SIGN_OF_LIFE_EVERY, &mut work).await {
            return result;
        } else if let Some(Err(error)) = beat() {
            log::debug!("cannot mark a step as alive: {error}");
        }
    }
}
