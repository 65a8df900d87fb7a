//! Dialogs, which lie over the screen and take all input while they are open.

mod help;
mod picker;
mod preview;
mod setup;
mod timeline;
mod trust;

use ratatui::layout::{Constraint, Rect};

use super::effect::{Effects, Purpose, Report, Wish};
use super::input::Input;
use super::keymap::{Action, Context};
use super::ui::{Canvas, Hint, Ui};
use crate::checkpoint::Plan;
use crate::commands::Request;
use crate::protocol::Op;
pub use help::Help;
pub use picker::Picker;
pub use preview::Preview;
pub use setup::Setup;
pub use timeline::Timeline;
pub use trust::Trust;

pub trait Overlay {
    fn contexts(&self) -> &'static [Context];

    fn hints(&self) -> Vec<Hint>;

    /// With `Some`, the overlay closes.
    fn input(&mut self, input: &Input, effects: &mut Effects) -> Option<Verdict>;

    fn hear(&mut self, _report: &Report) {}

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, ui: &Ui);
}

/// What the user came to in an overlay.
#[derive(Clone)]
pub enum Verdict {
    Nothing,
    Act(Action),
    Request(Request),
    Draft(String),
    Send(Op),
    Wish(Wish),
    Apply(Box<Plan>, Purpose),
}

const PICKING: &[Context] = &[Context::Menu, Context::Text, Context::Global];

fn centered(area: Rect, width: u16, height: u16) -> Rect {
    area.centered(Constraint::Length(width), Constraint::Length(height))
}
