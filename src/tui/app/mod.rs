//! The whole screen as a state machine: events and the time go in, effects and frames come out.

mod changes;
mod chrome;
mod keys;
mod view;

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::attach::Attachment;
use super::chat::Chat;
use super::composer::Composer;
use super::effect::{Effect, Effects, Errand, Purpose, Report, Wish};
use super::keymap::Context;
use super::overlay::{Help, Overlay, Picker, Setup, Trust};
use super::review;
use super::theme::Depth;
use super::ui::{SPINNER_STEP, Ui};
use crate::checkpoint::Target;
use crate::commands::Request;
use crate::config::{Config, DisplayConfig};
use crate::protocol::{Answer, Event, Level, Notice, Op};

const FLASH_TIME: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq)]
enum Tab {
    Chat,
    Review,
}

pub struct App {
    config: Arc<Config>,
    display: DisplayConfig,
    ui: Ui,
    chat: Chat,
    composer: Composer,
    tab: Tab,
    review: review::Pane,
    loading: changes::Loading,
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
            composer: Composer::new(config.quick_commands.clone()),
            tab: Tab::Chat,
            review: review::Pane::default(),
            loading: changes::Loading::default(),
            overlay: match config.gated.clone().filter(|gated| !gated.is_trusted) {
                _ if config.model.is_none() => Some(Box::new(Setup::new(&config))),
                untrusted => untrusted.map(|gated| Box::new(Trust::new(gated)) as _),
            },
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
        match &event {
            Event::Opened { history, .. } if !history.is_empty() => self.refresh(),
            Event::FilesChanged => self.refresh(),
            Event::Rules { rules } if rules.is_empty() => self.flash(
                Level::Info,
                "There are no rules. An approval's \"session\" or \"always\" makes one.",
            ),
            Event::Rules { rules } => self.overlay = Some(Box::new(Picker::rules(rules.clone()))),
            Event::TurnEnded { .. } if self.tab == Tab::Review => self.refresh(),
            _ => {}
        }
        self.chat.apply(event, &self.ui, self.now);
        self.attached.take_if(|attached| attached.is_over(&self.chat));
        if self.chat.queued.is_empty() && !self.chat.unsent.is_empty() {
            let unsent = std::mem::take(&mut self.chat.unsent);
            self.give_back(unsent);
        }
    }

    /// Puts messages in the composer again, before whatever has been written since.
    fn give_back(&mut self, mut messages: Vec<String>) {
        let draft = self.composer.field.value();
        if !draft.is_empty() && !messages.contains(&draft) {
            messages.push(draft);
        }
        self.set_draft(&messages.join("\n"));
    }

    fn send(&mut self, op: Op) {
        if self.chat.turn.is_some() {
            self.chat.queue(&op, &self.config.secrets);
        }
        self.chat.transcript.follow();
        self.effects.push(Effect::Send(op));
    }

    pub fn hear(&mut self, report: Report) {
        if let Some(overlay) = &mut self.overlay {
            overlay.hear(&report);
        }
        match report {
            Report::History(inputs) => self.composer.history.load(inputs),
            Report::Paths(paths) => self.composer.offer_paths(paths),
            Report::Saved(Ok(config)) => {
                self.composer.quick.clone_from(&config.quick_commands);
                (self.display, self.config, self.overlay) = (config.display, config, None);
            }
            Report::Edited(text) => self.set_draft(&text),
            Report::Found(finding) => self.learn(finding),
            Report::Failed(error) => self.chat.transcript.notice(Notice::new(Level::Error, error)),
            Report::Models(..) | Report::Saved(Err(_)) => {}
        }
        self.guard_prompts();
    }

    /// Whether nothing is being written that a prompt could take keys from.
    fn is_draft_idle(&self) -> bool {
        self.composer.field.is_empty() && !self.is_elsewhere()
    }

    fn is_elsewhere(&self) -> bool {
        self.overlay.is_some() || self.attached.is_some() || self.tab != Tab::Chat
    }

    /// The key that closes a dialog may come twice, so a prompt has to earn the focus again.
    fn guard_prompts(&mut self) {
        if self.is_elsewhere() {
            self.chat.prompts.iter_mut().for_each(|prompt| prompt.lose_focus(self.now));
        }
    }

    /// The next Enter is meant for the draft, so no prompt may keep the focus.
    fn set_draft(&mut self, text: &str) {
        self.composer.set(text);
        self.tab = Tab::Chat;
        self.chat.prompts.iter_mut().for_each(|prompt| prompt.lose_focus(self.now));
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
        let wish = |target, purpose| Wish { target, file: None, purpose };
        match request {
            Request::Review(scope) => self.open_review(scope),
            Request::Timeline => self.run(Errand::Timeline),
            Request::Rollback(turns, file) => {
                self.wish(Wish { file, ..wish(Target::Nth(turns), Purpose::Rollback) })
            }
            Request::Undo(count) => self.wish(wish(Target::Exchanges(count), Purpose::Undo)),
            Request::Retry => self.wish(wish(Target::Exchanges(1), Purpose::Retry)),
            Request::Redo => self.wish(wish(Target::Redo, Purpose::Redo)),
            Request::NewSession | Request::Clear => {
                if request == Request::Clear {
                    self.chat.transcript = Default::default();
                }
                self.chat.succeed();
                (self.tab, self.review) = (Tab::Chat, review::Pane::default());
                self.effects.push(Effect::NewSession);
            }
            Request::Verbose(level) => {
                self.display.tool_progress = level.unwrap_or(self.display.tool_progress.next());
                self.flash(Level::Info, format!("Tool display: {}", self.display.tool_progress));
            }
            Request::Yolo => self.send(Op::ToggleApprovals),
            Request::Plan(task) => {
                let is_planning =
                    self.chat.stance.as_ref().is_some_and(|stance| stance.is_planning);
                self.send(Op::SetPlanning { is_on: task.is_some() || !is_planning });
                task.into_iter()
                    .for_each(|text| self.send(Op::Submit { text, material: String::new() }));
            }
            Request::Permissions => self.send(Op::ListRules),
            Request::Trust => match self.config.gated.clone() {
                Some(gated) => self.overlay = Some(Box::new(Trust::new(gated))),
                None => self.flash(Level::Info, "This project has no settings that need trust."),
            },
            Request::SidePane => self.is_side_toggled = !self.is_side_toggled,
            Request::Setup => self.overlay = Some(Box::new(Setup::new(&self.config))),
            Request::Help => {
                self.overlay =
                    Some(Box::new(Help::new((self.tab == Tab::Review).then_some(Context::Review))))
            }
            Request::Quit => self.effects.push(Effect::Quit),
        }
    }
}
