//! The session's side of checkpoints: they are taken around each call that can write.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::checkpoint::{Change, Checkpoints, Origin, Reach, Shortfall, Step, Tracker};
use crate::policy::{Effect, GitWatch};
use crate::protocol::{Event, Events, Level, Touched};
use crate::session::EntryId;
use crate::tools::Context;
use crate::{review, text};

const SIGN_OF_LIFE_EVERY: Duration = Duration::from_secs(1);
const GAPS_NAMED: usize = 3;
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
    /// While commands run in the background, the time between calls is a step too.
    watch: Mutex<Option<(Step, Origin)>>,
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
            watch: Mutex::default(),
        };
        let Self { tracker, events, closing, told, .. } = &tracking;
        let (tracker, events, closing, told) =
            (tracker.clone(), events.clone(), closing.clone(), told.clone());
        let warming = tracking.is_warm.clone().drop_guard();
        spawn_blocking(move || {
            let _warming = warming;
            if !expects_commands || !tracker.checkpoints.is_enabled() {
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

    /// Runs a call between two checkpoints, and tells it whether the first was taken as it should
    /// be. `None` if it was interrupted before it could start.
    pub async fn around<T>(
        &self,
        turn: Option<EntryId>,
        label: String,
        effect: &Effect,
        context: &Context,
        call: impl AsyncFnOnce(bool) -> T,
    ) -> Option<(T, Touched)> {
        let reach = match effect {
            Effect::Writes(paths) | Effect::Learns(paths) => Some(Reach::Paths(paths.clone())),
            Effect::Runs { .. } | Effect::Types { .. } => Some(Reach::Project),
            Effect::None | Effect::Reads(_) => None,
        };
        let Some(reach) = reach.filter(|_| self.checkpoints().is_enabled()) else {
            return Some((call(true).await, Touched::default()));
        };
        let is_command = matches!(reach, Reach::Project);
        context.cancel.run_until_cancelled(self.is_warm.cancelled()).await?;
        self.stop_watching().await;
        let step = self.begin(turn, label, reach).await;
        if is_command && let Some(shortfall) = self.tracker.shortfall() {
            tell_once(&self.told, &self.events, shortfall);
        }
        let result = tokio::select! {
            result = async { if context.cancel.is_cancelled() { None } else { Some(call(step.is_some()).await) } } => result,
            never = beat(step.as_ref()) => match never {},
        };
        let is_busy = context.shell.has_processes();
        let touched =
            self.finish(step, if is_command { Origin::Inferred } else { Origin::Known }).await;
        if is_busy {
            self.watch(
                turn,
                if is_command { Reach::Onwards } else { Reach::Project },
                Origin::Inferred,
            )
            .await;
        }
        Some((result?, if is_command { touched } else { Touched::default() }))
    }

    /// What changes from now until the next turn is more likely the user's own work.
    pub async fn end_turn(&self, turn: Option<EntryId>, context: &Context) {
        self.report_git(context);
        let is_busy = context.shell.has_processes();
        if self.stop_watching().await && is_busy {
            self.watch(turn, Reach::Onwards, Origin::Unsure).await;
        }
        if self.checkpoints().is_enabled() && self.is_warm.is_cancelled() {
            self.attempt("Old checkpoints cannot be pruned", |tracker| tracker.checkpoints.tidy())
                .await;
        }
    }

    pub fn report_git(&self, context: &Context) {
        let has_processes = context.shell.has_processes();
        for news in tokio::task::block_in_place(|| self.git.news(&context.project, has_processes)) {
            log::warn!("{news}");
            self.events.notice(Level::Warning, news);
        }
    }

    pub async fn begin_turn(&self, turn: Option<EntryId>, context: &Context) {
        self.report_git(context);
        let is_busy = context.shell.has_processes();
        if self.stop_watching().await && is_busy {
            self.watch(turn, Reach::Onwards, Origin::Inferred).await;
        }
    }

    pub async fn close(&self) {
        self.closing.cancel();
        self.stop_watching().await;
        self.is_warm.cancelled().await;
    }

    async fn watch(&self, turn: Option<EntryId>, reach: Reach, origin: Origin) {
        let step = self.begin(turn, BACKGROUND.to_owned(), reach).await;
        *self.watch.lock() = step.map(|step| (step, origin));
    }

    /// Says whether it was watching.
    async fn stop_watching(&self) -> bool {
        let Some((step, origin)) = self.watch.lock().take() else { return false };
        self.finish(Some(step), origin).await;
        true
    }

    async fn begin(&self, turn: Option<EntryId>, label: String, reach: Reach) -> Option<Step> {
        let begin = move |tracker: &Tracker| {
            tracker.begin(turn, &label, reach).inspect_err(|_| {
                tracker.miss(turn, &label).unwrap_or_else(|error| log::error!("{error:#}"));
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
        let (changes, touched) = self
            .attempt("The last step's changes were not recorded", finish)
            .await
            .unwrap_or_default();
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

async fn beat(step: Option<&Step>) -> std::convert::Infallible {
    loop {
        tokio::time::sleep(SIGN_OF_LIFE_EVERY).await;
        if let Some(Err(error)) = step.map(Step::beat) {
            log::debug!("cannot mark a step as alive: {error}");
        }
    }
}
