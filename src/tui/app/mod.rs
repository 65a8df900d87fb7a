//! The whole screen as a state machine: events and the time go in, effects and frames come out.

mod chrome;
mod keys;
mod view;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::attach::Attachment;
use super::chat::Chat;
use super::composer::Composer;
use super::effect::{Effect, Effects, Report};
use super::overlay::{Help, Overlay, Setup};
use super::prompt::Prompt;
use super::theme::Depth;
use super::ui::{SPINNER_STEP, Ui};
use crate::commands::Request;
use crate::config::{Config, DisplayConfig};
use crate::protocol::{Answer, Event, Level, Notice, Op};

const FLASH_TIME: Duration = Duration::from_secs(4);

pub struct App {
    config: Arc<Config>,
    display: DisplayConfig,
    ui: Ui,
    chat: Chat,
    composer: Composer,
    overlay: Option<Box<dyn Overlay>>,
    /// The command that keys go to.
    attached: Option<Attachment>,
    /// Whether the side pane is the other way from what the width would give.
    is_side_toggled: bool,
    /// A few words above the composer, and when they go.
    flash: Option<(Notice, Instant)>,
    /// Until then, another interrupt quits.
    quit_until: Option<Instant>,
    now: Instant,
    effects: Effects,
}

impl App {
    pub fn new(config: Arc<Config>, now: Instant) -> anyhow::Result<Self> {
        Ok(Self {
            display: config.display,
            ui: Ui::new(Depth::of(&config.env))?,
            chat: Chat::default(),
            composer: Composer::default(),
            overlay: config.model.is_none().then(|| Box::new(Setup::new(&config)) as _),
            attached: None,
            is_side_toggled: false,
            flash: None,
            quit_until: None,
            now,
            effects: Effects::new(),
            config,
        })
    }

    pub fn take_effects(&mut self) -> Effects {
        std::mem::take(&mut self.effects)
    }

    /// Keeps an unsent draft in the history, before the program ends.
    pub fn shelve(&mut self) {
        self.composer.take(&mut self.effects);
    }

    /// Does what has fallen due. Everything but input happens at the time of the last tick.
    pub fn tick(&mut self, now: Instant) {
        self.now = now;
        self.flash.take_if(|(_, until)| *until <= now);
        let is_idle = self.is_draft_idle();
        if let Some(answer) =
            self.chat.prompts.front_mut().and_then(|prompt| prompt.tick(is_idle, now))
        {
            self.answer(answer);
        }
    }

    /// When the screen changes by itself next. While nothing goes on, that is never.
    pub fn deadline(&self) -> Option<Instant> {
        let prompt = self.chat.prompts.front();
        let animation = match &self.chat.turn {
            Some(_) if prompt.is_none() => Some(SPINNER_STEP),
            _ => (!self.chat.jobs.is_empty()).then_some(Duration::from_secs(1)),
        };
        let deadlines = [
            animation.map(|step| self.now + step),
            prompt.and_then(|prompt| prompt.deadline(self.is_draft_idle())),
            self.flash.as_ref().map(|(_, until)| *until),
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn apply(&mut self, event: Event) {
        self.chat.apply(event, &self.ui, self.now);
        self.attached.take_if(|attached| attached.is_over(&self.chat));
        if self.chat.queued.is_empty() && !self.chat.unsent.is_empty() {
            let unsent = std::mem::take(&mut self.chat.unsent);
            let draft = Some(self.composer.field.value()).filter(|draft| !draft.is_empty());
            self.set_draft(&unsent.into_iter().chain(draft).collect::<Vec<_>>().join("\n"));
        }
    }

    pub fn hear(&mut self, report: Report) {
        if let Some(overlay) = &mut self.overlay {
            overlay.hear(&report);
        }
        match report {
            Report::History(inputs) => self.composer.history.load(inputs),
            Report::Paths(paths) => self.composer.offer_paths(paths),
            Report::Saved(Ok(config)) => (self.config, self.overlay) = (config, None),
            Report::Edited(text) => self.set_draft(&text),
            Report::Failed(error) => self.chat.transcript.notice(Notice::new(Level::Error, error)),
            Report::Models(..) | Report::Saved(Err(_)) => {}
        }
    }

    /// Whether nothing is being written that a prompt could take keys from.
    fn is_draft_idle(&self) -> bool {
        self.composer.field.is_empty() && self.overlay.is_none() && self.attached.is_none()
    }

    /// The next Enter is meant for the draft, so no prompt may keep the focus.
    fn set_draft(&mut self, text: &str) {
        self.composer.set(text);
        self.chat
            .prompts
            .iter_mut()
            .filter(|prompt| prompt.has_focus)
            .for_each(Prompt::switch_focus);
    }

    fn answer(&mut self, answer: Answer) {
        if let Some(prompt) = self.chat.prompts.pop_front() {
            self.effects.push(Effect::Send(Op::Answer { id: prompt.id, answer }));
        }
        self.chat.prompts.iter_mut().for_each(|next| next.disturb(self.now));
    }

    fn flash(&mut self, level: Level, text: impl Into<String>) {
        self.flash = Some((Notice::new(level, text), self.now + FLASH_TIME));
    }

    fn grant(&mut self, request: Request) {
        match request {
            Request::NewSession | Request::Clear => {
                if request == Request::Clear {
                    self.chat.transcript = Default::default();
                }
                self.chat.succeed();
                self.effects.push(Effect::NewSession);
            }
            Request::Verbose(level) => {
                self.display.tool_progress = level.unwrap_or(self.display.tool_progress.next());
                self.flash(Level::Info, format!("Tool display: {}", self.display.tool_progress));
            }
            Request::SidePane => self.is_side_toggled = !self.is_side_toggled,
            Request::Setup => self.overlay = Some(Box::new(Setup::new(&self.config))),
            Request::Help => self.overlay = Some(Box::new(Help::default())),
            Request::Quit => self.effects.push(Effect::Quit),
        }
    }
}
