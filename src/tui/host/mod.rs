//! Connects the [`App`] to the terminal, the session and the disk.

mod changes;
mod errands;
mod keyboard;
mod screen;

use std::panic::AssertUnwindSafe;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Context;
use crossterm::event::Event;
use futures_util::FutureExt;
use rustix::process::{Signal, kill_current_process_group};
use tokio::sync::mpsc;
use tokio_util::task::TaskTracker;

use super::app::App;
use super::effect::{Effect, Errand, Finding, Report};
use crate::agent::{Handle, Open, Start};
use crate::checkpoint::Checkpoints;
use crate::protocol;
use crate::session::inputs;
use crate::signals::{Ending, Endings};
use keyboard::Keyboard;
pub use screen::Screen;

/// Keys are drawn at once. All else is gathered for at least this long.
const FRAME_GAP: Duration = Duration::from_millis(25);
/// After a slow frame the gap is this many times its cost, so drawing never takes all the time.
const FRAME_SHARE: u32 = 4;

struct Host {
    app: App,
    start: Start,
    /// `None` until a model is set up.
    session: Option<Handle>,
    /// `None` until the session is open.
    checkpoints: Option<Checkpoints>,
    /// `None` while another program has the terminal.
    terminal: Option<(Screen, Keyboard)>,
    endings: Endings,
    reports: (mpsc::UnboundedSender<Report>, mpsc::UnboundedReceiver<Report>),
    /// Writes that must finish before the program ends.
    writes: TaskTracker,
}

pub async fn run(start: Start) -> anyhow::Result<ExitCode> {
    let mut host = Host {
        app: App::new(start.config.clone(), Instant::now())?,
        endings: Endings::listen()?,
        terminal: Some((Screen::enter().context("cannot use this terminal")?, Keyboard::listen())),
        session: start.config.model.is_some().then(|| Handle::spawn(start.clone(), None)),
        checkpoints: None,
        start,
        reports: mpsc::unbounded_channel(),
        writes: TaskTracker::new(),
    };
    let store = host.start.store.clone();
    host.errand(async move { inputs::recent(&store).await.map(Report::History) });

    // Even after a panic, the turn is stored and its processes are ended.
    let outcome = AssertUnwindSafe(host.serve()).catch_unwind().await;
    host.close().await?;
    outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Host {
    async fn serve(&mut self) -> anyhow::Result<ExitCode> {
        let mut hang_up = keyboard::hang_up().fuse();
        let (mut draw_at, mut earliest) = (Some(Instant::now()), Instant::now());
        loop {
            for effect in self.app.take_effects() {
                if let Some(code) = self.perform(effect).await? {
                    return Ok(code);
                }
            }
            let (screen, keyboard) = self.terminal.as_mut().context("the terminal is gone")?;
            let now = Instant::now();
            if draw_at.take_if(|at| *at <= now).is_some() {
                screen.draw(|canvas| self.app.draw(canvas))?;
                earliest = now + FRAME_GAP.max(now.elapsed() * FRAME_SHARE);
            }
            let wake_at = draw_at.into_iter().chain(self.app.deadline()).min();
            let news = tokio::select! {
                biased;
                ending = self.endings.next() => return Ok(ending.into()),
                Ok(()) = &mut hang_up => return Ok(Ending::HangUp.into()),
                event = keyboard.next() => News::Terminal(event?),
                Some(report) = self.reports.1.recv() => News::Report(report),
                event = next(&mut self.session) => match event {
                    Some(event) => News::Session(event),
                    None => return Ok(ExitCode::FAILURE),
                },
                () = sleep_until(wake_at) => News::Time,
            };
            let due = if matches!(news, News::Terminal(_)) { now } else { earliest };
            draw_at = Some(draw_at.map_or(due, |at| at.min(due)));
            self.take_in(news)?;
        }
    }

    /// Takes in the news, and all of its kind that is waiting behind it.
    fn take_in(&mut self, news: News) -> anyhow::Result<()> {
        // Keys that are waiting were typed in the past, so no deadline may pass before they count.
        if let (News::Terminal(first), Some((screen, keyboard))) = (&news, &mut self.terminal) {
            for event in std::iter::once(Ok(first.clone()))
                .chain(std::iter::from_fn(|| keyboard.next_if_ready()))
            {
                match event? {
                    Event::Resize(..) => screen.forget(),
                    event => self.app.input(event, Instant::now()),
                }
            }
        }
        self.app.tick(Instant::now());
        match news {
            News::Session(first) => {
                let waiting = std::iter::from_fn(|| self.session.as_mut()?.next_if_ready());
                for event in std::iter::once(first).chain(waiting) {
                    if let protocol::Event::Opened { session, .. } = &event {
                        let Start { config, store, project, open, .. } = &mut self.start;
                        *open = Open::Id(session.id.clone());
                        self.checkpoints = Some(Checkpoints::new(
                            config,
                            store.clone(),
                            project.clone(),
                            session.id.clone(),
                        ));
                    }
                    self.app.apply(event);
                }
            }
            News::Report(report) => {
                if let Report::Saved(Ok(config)) = &report {
                    self.start.config = config.clone();
                    self.reopen();
                }
                self.app.hear(report);
            }
            News::Terminal(_) | News::Time => {}
        }
        Ok(())
    }

    /// With `Some`, the program ends.
    async fn perform(&mut self, effect: Effect) -> anyhow::Result<Option<ExitCode>> {
        let config = self.start.config.clone();
        let explain = |error: anyhow::Error| format!("{error:#}");
        match effect {
            Effect::Send(op) => self.session.iter().for_each(|session| session.send(op.clone())),
            Effect::NewSession => {
                self.start.open = Open::Reset;
                self.reopen();
            }
            Effect::Remember(text) => self.remember(&text),
            Effect::ListPaths => {
                self.errand(
                    errands::list_paths(self.start.project.folder.clone())
                        .map(|p| p.map(Report::Paths)),
                );
            }
            Effect::ListModels(endpoint) => self.errand(async move {
                let models = errands::list_models(endpoint.clone()).await;
                Ok(Report::Models(endpoint, models.map_err(explain)))
            }),
            Effect::SaveModel(name, endpoint) => {
                let saved = errands::save_model(config, name, endpoint);
                self.errand(self.writes.track_future(
                    saved.map(move |saved| Ok(Report::Saved(saved.map_err(explain)))),
                ));
            }
            Effect::Edit(text) => match self.lend_terminal(errands::edit(&config, &text)).await? {
                Ok(edited) => self.app.hear(
                    edited.map_or_else(|error| Report::Failed(explain(error)), Report::Edited),
                ),
                Err(ending) => return Ok(Some(ending.into())),
            },
            Effect::Open(path, line) => {
                let path = self.start.project.root.join(path);
                match self.lend_terminal(errands::open(&config, &path, Some(line))).await? {
                    Ok(opened) => self.app.hear(Report::Found(opened.map_or_else(
                        |error| Finding::Failed(explain(error)),
                        |()| Finding::Saved(String::new()),
                    ))),
                    Err(ending) => return Ok(Some(ending.into())),
                }
            }
            Effect::Trust(is_trusted) => {
                let saved = errands::set_trust(config, is_trusted)
                    .map(|saved| saved.map(|config| Report::Saved(Ok(config))));
                self.errand(self.writes.track_future(saved));
            }
            Effect::Run(errand) => self.run(errand),
            Effect::Suspend => {
                match self.lend_terminal(async { kill_current_process_group(Signal::TSTP) }).await?
                {
                    Ok(stopped) => stopped.context("cannot suspend")?,
                    Err(ending) => return Ok(Some(ending.into())),
                }
            }
            Effect::Redraw => self.terminal.iter_mut().for_each(|(screen, _)| screen.forget()),
            Effect::Quit => return Ok(Some(ExitCode::SUCCESS)),
        }
        Ok(None)
    }

    fn run(&self, errand: Errand) {
        let Start { config, store, project, .. } = self.start.clone();
        let none_yet = || Checkpoints::new(&config, store, project.clone(), String::new());
        let (checkpoints, writes) = (
            self.checkpoints.clone().unwrap_or_else(none_yet),
            matches!(errand, Errand::Apply(..) | Errand::SavePatch(..)),
        );
        let unfinished = writes.then(|| self.writes.token());
        let work = tokio::task::spawn_blocking(move || {
            let _unfinished = unfinished;
            changes::run(errand, &checkpoints, &config, &project.folder)
        });
        self.errand(async { Ok(Report::Found(work.await?)) });
    }

    fn reopen(&mut self) {
        self.session = Some(Handle::spawn(self.start.clone(), self.session.take()));
    }

    fn remember(&self, text: &str) {
        let (store, text) =
            (self.start.store.clone(), self.start.config.secrets.mask(text).into_owned());
        self.writes.spawn(async move {
            if let Err(error) = inputs::remember(&store, text).await {
                log::warn!("cannot save the composer's history: {error:#}");
            }
        });
    }

    fn errand(&self, work: impl Future<Output = anyhow::Result<Report>> + Send + 'static) {
        let reports = self.reports.0.clone();
        tokio::spawn(async move {
            let report = work.await.unwrap_or_else(|error| Report::Failed(format!("{error:#}")));
            reports.send(report).is_ok()
        });
    }

    /// Restores the terminal for as long as `work` takes, unless a signal ends the program first.
    async fn lend_terminal<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> anyhow::Result<Result<T, Ending>> {
        if let Some((screen, keyboard)) = self.terminal.take() {
            keyboard.release().await?;
            drop(screen);
        }
        let mut work = std::pin::pin!(work);
        let result = loop {
            tokio::select! {
                biased;
                ending = self.endings.next() => match ending {
                    // These come from keys, and are meant for the program that has the terminal.
                    Ending::Interrupt | Ending::Quit => {}
                    ending => return Ok(Err(ending)),
                },
                result = &mut work => break result,
            }
        };
        self.terminal = Some((Screen::enter()?, Keyboard::listen()));
        Ok(Ok(result))
    }

    async fn close(mut self) -> anyhow::Result<()> {
        self.terminal = None;
        let closed = match self.session.take() {
            Some(session) => session.close().await,
            None => Ok(Vec::new()),
        };
        // Messages that were still waiting for the turn are in the history already.
        self.app.shelve();
        for effect in self.app.take_effects() {
            if let Effect::Remember(text) = effect {
                self.remember(&text);
            }
        }
        self.writes.close();
        self.writes.wait().await;
        closed.map(drop)
    }
}

enum News {
    Terminal(Event),
    Session(protocol::Event),
    Report(Report),
    Time,
}

async fn next(session: &mut Option<Handle>) -> Option<protocol::Event> {
    match session {
        Some(session) => session.next().await,
        None => std::future::pending().await,
    }
}

async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}
