//! What the terminal sent, in the terms of the part of the screen that has the focus.

use crossterm::event::{
    Event, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseButton, MouseEventKind,
};
use ratatui::layout::Position;

use super::keymap::{Action, Context, Keymap};

const WHEEL_ROWS: isize = 3;

#[derive(Debug, Clone, PartialEq)]
pub enum Input {
    Action(Action),
    Char(char),
    /// With LF endings, whatever the terminal sent.
    Paste(String),
    Wheel(Position, isize),
    Click(Position),
}

impl Input {
    pub fn read(event: Event, keymap: &Keymap, contexts: &[Context]) -> Option<Self> {
        match event {
            Event::Key(key) if key.kind == KeyEventKind::Release => None,
            Event::Key(key) => match typed(key).filter(|_| contexts.contains(&Context::Text)) {
                Some(c) => Some(Self::Char(c)),
                None => keymap.action(contexts, key).map(Self::Action),
            },
            Event::Paste(text) => Some(Self::Paste(text.replace("\r\n", "\n").replace('\r', "\n"))),
            Event::Mouse(mouse) => {
                let at = Position::new(mouse.column, mouse.row);
                match mouse.kind {
                    MouseEventKind::ScrollUp => Some(Self::Wheel(at, -WHEEL_ROWS)),
                    MouseEventKind::ScrollDown => Some(Self::Wheel(at, WHEEL_ROWS)),
                    MouseEventKind::Down(MouseButton::Left) => Some(Self::Click(at)),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// How far this scrolls a view of that height.
    pub fn scroll(&self, height: u16) -> Option<isize> {
        let page = (height as isize - 2).max(1);
        match self {
            Self::Wheel(_, rows) => Some(*rows),
            Self::Action(Action::ScrollUp) => Some(-1),
            Self::Action(Action::ScrollDown) => Some(1),
            Self::Action(Action::PageUp) => Some(-page),
            Self::Action(Action::PageDown) => Some(page),
            _ => None,
        }
    }
}

/// The character that a key types.
pub fn typed(key: KeyEvent) -> Option<char> {
    let KeyCode::Char(c) = key.code else { return None };
    let modifiers = key.modifiers - KeyModifiers::SHIFT;
    let is_alt_gr = modifiers == KeyModifiers::CONTROL | KeyModifiers::ALT;
    (modifiers.is_empty() || (is_alt_gr && !c.is_ascii_alphabetic())).then_some(c)
}
