//! One session as the screen knows it: its events, folded into state.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::prompt::Prompt;
use super::transcript::Transcript;
use super::ui::Ui;
use crate::config::Secrets;
use crate::protocol::{
    Entry, Event, FileStat, JobInfo, Level, Notice, Op, SessionInfo, Stance, Todo,
};

#[derive(Default)]
pub struct Chat {
    /// `None` until the session is open.
    pub info: Option<SessionInfo>,
    pub stance: Option<Stance>,
    pub transcript: Transcript,
    pub turn: Option<Turn>,
    /// What was sent during the turn, and waits for its next step.
    pub queued: Vec<String>,
    pub prompts: VecDeque<Prompt>,
    pub jobs: Vec<Job>,
    pub plan: Vec<Todo>,
    pub changes: Vec<FileStat>,
    /// The size of the conversation at the last reply.
    pub tokens: Option<u64>,
    pub cost: Option<f64>,
    /// Text that belongs in the composer again.
    pub unsent: Vec<String>,
}

pub struct Turn {
    pub started: Instant,
    pub phase: Phase,
}

pub enum Phase {
    Thinking,
    Writing,
    Working,
    Retrying { until: Instant, attempt: u32, attempts: u32, reason: String },
    Stopping,
}

pub struct Job {
    pub info: JobInfo,
    pub started: Instant,
    pub tail: String,
}

impl Chat {
    /// The next session's state, below this one's conversation.
    pub fn succeed(&mut self) {
        let mut transcript = std::mem::take(&mut self.transcript);
        transcript.divide("New session");
        transcript.follow();
        *self = Self { transcript, info: self.info.take(), ..Self::default() };
    }

    pub fn apply(&mut self, event: Event, ui: &Ui, now: Instant) {
        match event {
            Event::Opened { session, history } => {
                if !history.is_empty() {
                    *self = Self::default();
                }
                self.info = Some(session);
                history.iter().for_each(|entry| self.entry(entry));
                self.end_turn();
                self.jobs.clear();
                self.unsent.append(&mut self.queued);
            }
            Event::Rewound { history } => {
                // What was spent stays spent.
                let cost = self.cost;
                (self.plan, self.tokens) = (Vec::new(), None);
                self.transcript.clear_session();
                history.iter().for_each(|entry| self.entry(entry));
                self.transcript.abandon();
                self.cost = cost;
            }
            Event::Stance { stance } => {
                let is_news =
                    self.stance.as_ref().is_none_or(|old| old.no_sandbox != stance.no_sandbox);
                if let Some(lack) = stance.no_sandbox.as_ref().filter(|_| is_news) {
                    let text = format!(
                        "There is no sandbox ({lack}), so commands ask unless they only read."
                    );
                    self.transcript.notice(Notice::new(Level::Warning, text));
                }
                self.stance = Some(stance);
            }
            Event::FilesChanged | Event::Rules { .. } => {}
            Event::TurnStarted => self.turn = Some(Turn { started: now, phase: Phase::Working }),
            Event::Requested => {
                self.transcript.abandon();
                self.enter(Phase::Thinking);
            }
            Event::Text { delta } => {
                self.transcript.stream_text(&delta);
                self.enter(Phase::Writing);
            }
            Event::Reasoning { delta } => self.transcript.stream_reasoning(&delta),
            Event::Retrying { attempt, attempts, wait_ms, reason } => {
                let until = now + Duration::from_millis(wait_ms);
                self.enter(Phase::Retrying { until, attempt, attempts, reason });
            }
            Event::Entry { entry } => self.entry(&entry),
            Event::ToolStarted { call_id } => {
                self.transcript.start_call(&call_id, now);
                self.enter(Phase::Working);
            }
            Event::ShellStarted { command } => {
                self.dequeue(&format!("!{command}"));
                self.transcript.start_shell(&command, now);
            }
            Event::JobStarted { job } => {
                self.jobs.push(Job { info: job, started: now, tail: String::new() })
            }
            Event::JobOutput { id, tail } => {
                if let Some(job) = self.jobs.iter_mut().find(|job| job.info.id == id) {
                    if !job.info.background {
                        self.transcript.show_output(&tail);
                    }
                    job.tail = tail;
                }
            }
            Event::JobEnded { id } => self.jobs.retain(|job| job.info.id != id),
            Event::Ask { id, ask } => self.prompts.push_back(Prompt::new(id, ask, ui, now)),
            Event::Unsent { text } => {
                self.queued.drain(..self.queued.len().min(1));
                self.unsent.push(text);
            }
            Event::Notice { notice } => self.transcript.notice(notice),
            Event::TurnEnded { branch, .. } => {
                self.info.iter_mut().for_each(|info| info.branch.clone_from(&branch));
                self.end_turn();
            }
        }
    }

    pub fn enter(&mut self, phase: Phase) {
        if let Some(turn) = self.turn.as_mut().filter(|turn| !matches!(turn.phase, Phase::Stopping))
        {
            turn.phase = phase;
        }
    }

    pub fn queue(&mut self, op: &Op, secrets: &Secrets) {
        match op {
            Op::Submit { text, material } => {
                self.queued.push(format!("{}{material}", secrets.mask_known(text)))
            }
            Op::Shell { command } => self.queued.push(format!("!{command}")),
            _ => {}
        }
    }

    /// The newest command that can be typed into.
    pub fn interactive_job(&self) -> Option<&Job> {
        self.jobs.iter().rfind(|job| job.info.pty)
    }

    fn end_turn(&mut self) {
        self.turn = None;
        self.transcript.abandon();
        let words = self.prompts.drain(..).map(|prompt| prompt.unsent());
        self.unsent.extend(words.filter(|words| !words.is_empty()));
    }

    fn dequeue(&mut self, text: &str) {
        if let Some(index) = self.queued.iter().position(|queued| queued == text) {
            self.queued.remove(index);
        }
    }

    fn entry(&mut self, entry: &Arc<Entry>) {
        self.transcript.entry(entry);
        match &**entry {
            Entry::Prompt(prompt) => self.dequeue(&prompt.text),
            Entry::Reply(reply) => {
                let Some(usage) = reply.usage else { return };
                self.tokens = Some(usage.input.saturating_add(usage.output));
                self.cost = usage.cost.map(|cost| cost + self.cost.unwrap_or(0.0)).or(self.cost);
            }
            Entry::ToolResult(result) => {
                if let Some(plan) = &result.output.plan {
                    self.plan.clone_from(plan);
                }
            }
            _ => {}
        }
    }
}
