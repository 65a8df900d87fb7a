//! Typing into a command that runs in a pseudo-terminal.
//!
//! Keys go straight to the command, so a password is neither shown nor stored.

use ratatui::layout::{Position, Rect};

use super::chat::Job;
use super::input::Input;
use super::keymap::{Action, Context};
use super::render::{line, wrap};
use super::theme::Role;
use super::ui::{Canvas, Hint, Ui, height};

pub const CONTEXTS: &[Context] =
    &[Context::Composer, Context::Text, Context::Chat, Context::Global];
pub const HINTS: [Hint; 2] = [
    Hint(Context::Global, Action::Cancel, "back"),
    Hint(Context::Global, Action::Interrupt, "interrupt it"),
];
pub const HEIGHT: u16 = 8;

/// What a terminal would send for this input.
pub fn bytes(input: &Input) -> Option<String> {
    let control = match input {
        Input::Char(c) => return Some(c.to_string()),
        Input::Paste(text) => return Some(text.clone()),
        Input::Action(Action::Submit | Action::Newline) => "\r",
        Input::Action(Action::Complete) => "\t",
        Input::Action(Action::DeleteLeft) => "\x7f",
        Input::Action(Action::CutToStart) => "\x15",
        Input::Action(Action::CutWordLeft) => "\x17",
        Input::Action(Action::Interrupt) => "\x03",
        Input::Action(Action::DeleteOrQuit) => "\x04",
        Input::Action(Action::Up) => "\x1b[A",
        Input::Action(Action::Down) => "\x1b[B",
        Input::Action(Action::Right) => "\x1b[C",
        Input::Action(Action::Left) => "\x1b[D",
        _ => return None,
    };
    Some(control.to_owned())
}

pub fn draw(canvas: &mut Canvas, area: Rect, ui: &Ui, job: &Job) {
    let title = ui.line(Role::Title, format!("Typing into `{}`", job.info.command));
    let inner = canvas.frame(area, ui.style(Role::Accent), title);
    let rows = wrap::anywhere(ui.span(Role::Text, &job.tail), inner.width.saturating_sub(1).into());
    let rows = &rows[rows.len().saturating_sub(inner.height.into())..];
    canvas.lines(inner, rows);
    let end = |last| {
        Position::new(inner.x + height(line::line_width(last)), inner.y + height(rows.len() - 1))
    };
    canvas.cursor = rows.last().map(end);
}
