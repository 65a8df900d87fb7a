//! The core: one task for each live session, which takes [`Op`]s and sends [`Event`]s.

mod approval;
mod calls;
mod conclusion;
mod instructions;
mod mentions;
mod news;
mod prompt;
mod repeats;
mod request;
mod rollbacks;
mod tracking;
mod turn;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context as _;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::checkpoint::{Checkpoints, Tracker};
use crate::config::{Config, HookEvent, Model};
use crate::project::Project;
use crate::protocol::{Entry, Event, Events, Level, Op, SessionInfo};
use crate::session::Session;
use crate::shell::{Alert, Input};
use crate::store::Store;
use crate::tools::Workspace;
use crate::{files, provider, text, tools};
use tracking::Tracking;

/// Everything that a live session starts from.
#[derive(Clone)]
pub struct Start {
    pub config: Arc<Config>,
    pub store: Store,
    pub project: Project,
    /// The kind of front end, or the caller's own tag.
    pub source: String,
    pub open: Open,
    /// Whether a person can answer questions.
    pub is_attended: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Open {
    New,
    /// A new one, in place of one that the user has left.
    Reset,
    Latest,
    /// A new session stands in for one that never stored anything.
    Id(String),
}

/// A front end's hold on a live session.
pub struct Handle {
    ops: mpsc::UnboundedSender<Op>,
    events: mpsc::UnboundedReceiver<Event>,
    task: JoinHandle<anyhow::Result<()>>,
}

impl Handle {
    /// Opens a session, once the one that it replaces has closed.
    pub fn spawn(start: Start, replaces: Option<Handle>) -> Self {
        let (ops, inbox) = mpsc::unbounded_channel();
        let (outbox, events) = Events::channel();
        let task = tokio::spawn(async move {
            if let Some(previous) = replaces {
                previous.close().await?;
            }
            serve(start, inbox, outbox).await
        });
        Self { ops, events, task }
    }

    pub fn send(&self, op: Op) {
        if self.ops.send(op).is_err() {
            log::debug!("an operation came after the session had ended");
        }
    }

    /// `None` once the session has failed, and then [`Handle::close`] says why.
    pub async fn next(&mut self) -> Option<Event> {
        self.events.recv().await
    }

    pub fn next_if_ready(&mut self) -> Option<Event> {
        self.events.try_recv().ok()
    }

    /// Interrupts the turn, stores what it had, and ends its processes. Returns the last events.
    pub async fn close(self) -> anyhow::Result<Vec<Event>> {
        let Self { ops, mut events, task } = self;
        drop(ops);
        task.await.context("the session failed")??;
        Ok(std::iter::from_fn(|| events.try_recv().ok()).collect())
    }
}

/// What a turn can start from, or take in between two steps.
enum Work {
    Prompt { text: String, material: String },
    Shell(String),
    Alert(Alert),
    CatchUp,
}

/// Work, with the token that the next interrupt after its arrival cancels.
type Queued = (Work, CancellationToken);

struct Agent {
    session: Session,
    workspace: Arc<Workspace>,
    tracking: Arc<Tracking>,
    /// The folder that the front end was started in.
    here: PathBuf,
    model: Model,
    /// Built at the first request, since that may load the system's certificates.
    client: Option<provider::Client>,
    events: Events,
    queue: mpsc::UnboundedReceiver<Queued>,
    instructions: instructions::Instructions,
    /// Whether the model has yet to hear that the shell it knew is gone.
    has_lost_shell: bool,
}

async fn serve(
    start: Start,
    ops: mpsc::UnboundedReceiver<Op>,
    events: Events,
) -> anyhow::Result<()> {
    let config = start.config.clone();
    let model = config.model.clone().context("no model is set up: run `hermes` to choose one")?;
    let session = open(&start, &events).await?;
    let _claim = session.claim(&config.home)?;
    let project = session.project().clone();
    let checkpoints =
        Checkpoints::new(&config, start.store.clone(), project.clone(), session.id().to_owned());
    let expects_commands =
        tools::offered(&config.toolsets, false).iter().any(|tool| tool.name == "terminal");
    let (alert, alerts) = mpsc::unbounded_channel();
    let tracker = Arc::new(Tracker::new(checkpoints));
    let workspace = Arc::new(Workspace::new(
        config.clone(),
        tracker.clone(),
        events.clone(),
        alert,
        start.is_attended,
    ));
    workspace.policy.set_planning(conclusion::was_planning(session.entries()));
    workspace.remember_only(session.entries());

    log::info!("session {} is open in {}", session.id(), project.folder.display());
    let info = SessionInfo {
        id: session.id().to_owned(),
        folder: files::abbreviate(&project.folder),
        branch: project.branch(),
        model: model.name.clone(),
        context_length: model.context_length,
    };
    events.send(Event::Opened { session: info, history: session.entries().to_vec() });

    let tracking = Arc::new(Tracking::start(tracker, events.clone(), expects_commands));
    if start.is_attended {
        announce_stance(&workspace, &events);
    } else if let Some(gated) = config.gated.as_ref().filter(|gated| !gated.is_trusted) {
        let file = files::abbreviate(&gated.file);
        events.notice(
            Level::Warning,
            format!("Some settings in {file} do nothing until you have run `hermes trust`."),
        );
    }
    let (enqueue, queue) = mpsc::unbounded_channel();
    let agent = Agent {
        instructions: instructions::Instructions::new(&project, session.entries()),
        has_lost_shell: news::has_used_shell(session.entries()),
        session,
        workspace: workspace.clone(),
        tracking: tracking.clone(),
        here: start.project.folder,
        model,
        client: None,
        events: events.clone(),
        queue,
    };
    tokio::join!(
        route(ops, alerts, enqueue, &workspace, &events),
        agent.work(start.open == Open::Reset)
    );

    let running =
        workspace.shell.background_jobs().iter().filter(|job| job.exit().is_none()).count();
    if running > 0 {
        events.notice(
            Level::Info,
            format!("Stopped {}.", text::counted(running, "background command")),
        );
    }
    workspace.shell.close().await;
    tracking.close().await;
    Ok(())
}

async fn open(start: &Start, events: &Events) -> anyhow::Result<Session> {
    let Start { store, project, source, .. } = start.clone();
    let find = |id| Session::find(store.clone(), project.clone(), source.clone(), id);
    let found = match &start.open {
        Open::New | Open::Reset => None,
        Open::Latest => find(None).await?,
        Open::Id(id) => find(Some(id.clone())).await?,
    };
    if found.is_none() && start.open == Open::Latest {
        events.notice(Level::Info, "This project has no earlier session, so this is a new one.");
    }
    Ok(found.unwrap_or_else(|| Session::new(store, project, source)))
}

/// Acts at once on what cannot wait for the turn, and queues the rest for it.
async fn route(
    mut ops: mpsc::UnboundedReceiver<Op>,
    mut alerts: mpsc::UnboundedReceiver<Alert>,
    queue: mpsc::UnboundedSender<Queued>,
    workspace: &Arc<Workspace>,
    events: &Events,
) {
    let mut cancel = CancellationToken::new();
    loop {
        let work = tokio::select! {
            Some(alert) = alerts.recv() => Work::Alert(alert),
            op = ops.recv() => match op {
                None => return cancel.cancel(),
                Some(Op::Submit { text, material }) => Work::Prompt { text, material },
                Some(Op::Shell { command }) => Work::Shell(command),
                Some(Op::CatchUp) => Work::CatchUp,
                Some(Op::Interrupt) => {
                    std::mem::take(&mut cancel).cancel();
                    continue;
                }
                Some(op @ (Op::ToggleApprovals | Op::SetPlanning { .. } | Op::ListRules | Op::RemoveRule { .. })) => {
                    if let Err(error) = adjust_policy(op, workspace, events) {
                        events.notice(Level::Warning, format!("{error:#}"));
                    }
                    continue;
                }
                Some(Op::Answer { id, answer }) => {
                    workspace.asker.answer(id, answer);
                    continue;
                }
                Some(Op::Type { job, text }) => {
                    workspace.shell.job(job).map(|job| job.send(Input::Text(text)));
                    continue;
                }
            },
        };
        if queue.send((work, cancel.clone())).is_err() {
            return;
        }
    }
}

fn adjust_policy(op: Op, workspace: &Arc<Workspace>, events: &Events) -> anyhow::Result<()> {
    let policy = &workspace.policy;
    match op {
        Op::ToggleApprovals => policy.toggle_approvals(),
        Op::SetPlanning { is_on } => policy.set_planning(is_on),
        Op::RemoveRule { rule } => {
            policy.rules.remove(&rule)?;
            events.notice(Level::Info, format!("Removed the rule `{}`.", rule.text));
        }
        _ => events.send(Event::Rules { rules: policy.rules.all()? }),
    }
    announce_stance(workspace, events);
    Ok(())
}

/// The sandbox may have to be tested first, which nothing else need wait for.
fn announce_stance(workspace: &Arc<Workspace>, events: &Events) {
    let (workspace, events) = (workspace.clone(), events.clone());
    tokio::task::spawn_blocking(move || {
        workspace.policy.with_stance(|stance| events.send(Event::Stance { stance }))
    });
}

impl Agent {
    async fn work(mut self, is_reset: bool) {
        self.recover().await;
        if is_reset {
            self.workspace.hooks.notify(HookEvent::OnSessionReset).await;
        }
        while let Some((work, cancel)) = self.queue.recv().await {
            if let Err(error) = self.catch_up().await {
                self.events.notice(Level::Error, format!("{error:#}"));
            }
            if !matches!(work, Work::CatchUp) {
                self.turn(work, cancel).await;
            }
        }
        if !self.session.entries().is_empty() {
            self.workspace.hooks.notify(HookEvent::OnSessionFinalize).await;
        }
    }

    /// Stores an entry, and only then lets anything depend on it.
    async fn record(&mut self, entry: Entry) -> anyhow::Result<Arc<Entry>> {
        let entry = self.session.append(entry).await?;
        self.workspace.absorb(&entry);
        self.events.send(Event::Entry { entry: entry.clone() });
        Ok(entry)
    }
}
