//! The single rows around the conversation: the header, the news and the status bar.

use ratatui::text::Span;

use super::App;
use crate::protocol::{Level, SessionInfo, TodoStatus};
use crate::text;
use crate::tui::chat::{Phase, Turn};
use crate::tui::keymap::{Action, Context};
use crate::tui::render::{line, wrap};
use crate::tui::theme::Role;
use crate::tui::ui::{Hint, Row};
use crate::tui::{attach, side};

const QUEUED_SHOWN: usize = 3;
const MODEL_CHARS: usize = 32;

impl App {
    pub(super) fn header(&self, width: usize) -> Row {
        let ui = &self.ui;
        let place = self.chat.info.iter().flat_map(|SessionInfo { folder, branch, .. }| {
            let branch = branch
                .as_ref()
                .map(|branch| ui.span(Role::Text, format!("  {}", text::clip(branch, 30))));
            std::iter::once(ui.span(Role::Muted, line::end_of(folder, width / 2))).chain(branch)
        });
        line::spread(&ui.line(Role::Heading, "Hermes"), &place.collect(), width)
    }

    /// What is going on, in at least one row above the composer.
    pub(super) fn news(&self, width: usize) -> Vec<Row> {
        let (ui, chat) = (&self.ui, &self.chat);
        let mut rows = vec![Row::default()];
        if let Some(turn) = chat.turn.as_ref().filter(|_| chat.prompts.is_empty()) {
            rows.extend(self.progress(turn, width));
        }
        let queued = chat.queued.iter().rev().take(QUEUED_SHOWN).rev();
        rows.extend(
            queued.map(|text| ui.line(Role::Muted, format!("↳ {}", text::clip(text, width)))),
        );
        if let Some((notice, _)) = &self.flash {
            let role = match notice.level {
                Level::Info => Role::Muted,
                Level::Warning => Role::Warning,
                Level::Error => Role::Error,
            };
            // It takes the empty row if it can, so that the conversation does not jump.
            let spare = usize::from(rows.len() == 1);
            rows.splice(
                rows.len() - spare..,
                wrap::words(ui.span(role, &notice.text), width.saturating_sub(2)),
            );
        }
        rows
    }

    fn progress(&self, turn: &Turn, width: usize) -> Vec<Row> {
        let (ui, elapsed) = (&self.ui, self.now - turn.started);
        let row = |role, text: String| {
            Row::from(vec![ui.spinner(elapsed), ui.span(role, format!(" {text}"))])
        };
        let doing = match &turn.phase {
            Phase::Thinking => "Thinking",
            Phase::Writing => "Writing",
            Phase::Working => "Working",
            Phase::Stopping => "Stopping",
            Phase::Retrying { until, attempt, attempts, reason } => {
                let seconds = until.saturating_duration_since(self.now).as_millis().div_ceil(1000);
                let reason = ui.line(Role::Muted, format!("  {}", text::clip(reason, width)));
                return vec![
                    row(Role::Warning, format!("Retry {attempt} of {attempts} in {seconds}s")),
                    reason,
                ];
            }
        };
        let step = self.chat.plan.iter().find(|todo| todo.status == TodoStatus::InProgress);
        let step = step.map(|todo| {
            format!(" · {} {}", side::progress(&self.chat), text::clip(&todo.content, width))
        });
        vec![row(
            Role::Muted,
            format!("{doing} {}{}", side::clock(elapsed), step.unwrap_or_default()),
        )]
    }

    pub(super) fn status_bar(&self, width: usize) -> Row {
        let facts =
            self.facts().into_iter().flat_map(|fact| [self.ui.span(Role::Muted, " · "), fact]);
        let facts: Row = facts.skip(1).collect();
        // The first hint is the way out, so it has its room before the facts do.
        let hints = self.hints();
        let least = self.ui.hints(&hints[..hints.len().min(1)], width).width();
        let room = width.saturating_sub(line::line_width(&facts) + 2).max(least);
        line::spread(&facts, &self.ui.hints(&hints, room), width)
    }

    fn facts(&self) -> Vec<Span<'static>> {
        let (ui, chat) = (&self.ui, &self.chat);
        let Some(info) = &chat.info else { return Vec::new() };
        let context = chat.tokens.map(|used| match info.context_length {
            Some(length) => {
                let percent = used.saturating_mul(100) / length.max(1);
                let role = if percent >= 80 { Role::Warning } else { Role::Muted };
                ui.span(role, format!("{percent}% of {}", short(length)))
            }
            None => ui.span(Role::Muted, format!("{} tokens", short(used))),
        });
        let jobs = chat.jobs.iter().filter(|job| job.info.background).count();
        let facts = [
            (!info.asks_approval).then(|| ui.span(Role::Warning, "approvals off")),
            Some(ui.span(Role::Muted, line::end_of(&info.model, MODEL_CHARS))),
            context,
            chat.cost
                .filter(|_| self.display.show_cost)
                .map(|cost| ui.span(Role::Muted, format!("${cost:.2}"))),
            (jobs > 0).then(|| ui.span(Role::Muted, text::counted(jobs, "job"))),
        ];
        facts.into_iter().flatten().collect()
    }

    fn hints(&self) -> Vec<Hint> {
        let chat = &self.chat;
        match (&self.overlay, &self.attached, chat.prompts.front()) {
            (Some(overlay), ..) => return overlay.hints(),
            (_, Some(_), _) => return attach::HINTS.into(),
            (.., Some(prompt)) => return prompt.hints(),
            _ if self.composer.is_suggesting() => return self.composer.hints(),
            _ => {}
        }
        let situational = [
            (chat.interactive_job().is_some(), Hint(Context::Chat, Action::Attach, "type into it")),
            (chat.turn.is_some(), Hint(Context::Global, Action::Cancel, "stop")),
            (!chat.transcript.is_following(), Hint(Context::Chat, Action::Bottom, "latest")),
            (self.is_side_toggled, Hint(Context::Chat, Action::SidePane, "side pane")),
        ];
        let always = [
            Hint(Context::Global, Action::Palette, "commands"),
            Hint(Context::Global, Action::Help, "help"),
        ];
        let situational =
            situational.into_iter().filter_map(|(applies, hint)| applies.then_some(hint));
        situational.chain(self.composer.hints()).chain(always).collect()
    }
}

/// "950", "12k", "1M".
fn short(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        1000..1_000_000 => format!("{}k", count / 1000),
        _ => format!("{}M", (count / 100_000) as f64 / 10.0),
    }
}
