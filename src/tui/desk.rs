//! What the panes of the board and the schedule share.

use ratatui::layout::{Constraint, Rect};

use super::canvas::Canvas;
use super::chore::Chore;
use super::keymap::{Action, Context};
use super::overlay::Overlay;
use super::skin::Role;
use super::ui::{Hint, Row, Ui, height};

/// What is left for the screen to do after an input.
pub enum Response {
    Ignored,
    Handled,
    Flash(&'static str),
    Do(Chore),
    Open(Box<dyn Overlay>),
    /// A session, of that profile or of this one.
    Follow(Option<String>, String),
    /// The card with this id.
    Review(String),
}

impl Response {
    pub fn open(overlay: impl Overlay + 'static) -> Self {
        Self::Open(Box::new(overlay))
    }
}

pub fn draw_empty(canvas: &mut Canvas, area: Rect, ui: &Ui, context: Context, words: &str) {
    let rows = [
        ui.line(Role::Muted, words),
        Row::default(),
        ui.hints(&[Hint(context, Action::New, "makes one")], area.width.into()),
    ];
    canvas.lines(
        area.centered(Constraint::Length(height(rows[0].width())), Constraint::Length(3)),
        &rows,
    );
}
