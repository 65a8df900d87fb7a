//! Where the user writes: a field, with history and completion.

mod completion;
mod history;

use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::text::Line;

use super::effect::{Effect, Effects};
use super::field::Field;
use super::input::Input;
use super::keymap::{Action, Context};
use super::menu::{Menu, Reaction};
use super::theme::Role;
use super::ui::{Canvas, Hint, Ui};
use crate::config::QuickCommand;
use completion::{Kind, Query};
use history::History;

const SUGGESTION_ROWS: u16 = 8;
/// The border, its padding and the prompt's mark.
const FRAME_WIDTH: u16 = 6;

#[derive(Default)]
pub struct Composer {
    pub field: Field,
    pub history: History,
    pub quick: Vec<QuickCommand>,
    paths: Vec<String>,
    query: Option<Query>,
    /// `None` if there are none, or if they were dismissed.
    suggestions: Option<Menu<String>>,
}

pub enum Response {
    Ignored,
    Handled,
    Submit,
}

impl Composer {
    pub fn new(quick: Vec<QuickCommand>) -> Self {
        Self { quick, ..Self::default() }
    }

    pub fn contexts(&self) -> &'static [Context] {
        use Context::*;
        match self.suggestions {
            Some(_) => &[Menu, Composer, Text, Chat, Global],
            None => &[Composer, Text, Chat, Global],
        }
    }

    pub fn is_suggesting(&self) -> bool {
        self.suggestions.is_some()
    }

    pub fn hints(&self) -> Vec<Hint> {
        if self.suggestions.is_some() {
            let close = Hint(Context::Global, Action::Cancel, "close");
            return vec![Hint(Context::Menu, Action::Complete, "complete"), close];
        }
        let open = Hint(Context::Composer, Action::OpenPaste, "open paste");
        let newline = Hint(Context::Composer, Action::Newline, "new line");
        let hints =
            [self.field.has_folds().then_some(open), (!self.field.is_empty()).then_some(newline)];
        hints.into_iter().flatten().collect()
    }

    pub fn set(&mut self, text: &str) {
        self.field.set(text);
        (self.query, self.suggestions) = (None, None);
    }

    /// Empties the draft into the history.
    pub fn take(&mut self, effects: &mut Effects) -> String {
        let text = self.field.value();
        self.set("");
        if !text.trim().is_empty() && self.history.push(&text) {
            effects.push(Effect::Remember(text.clone()));
        }
        text
    }

    pub fn offer_paths(&mut self, paths: Vec<String>) {
        if paths != self.paths {
            self.paths = paths;
            self.suggest();
        }
    }

    pub fn input(&mut self, input: &Input, effects: &mut Effects) -> Response {
        if let Some(response) = self.choose(input) {
            return response;
        }
        match input {
            Input::Action(Action::Submit) => return Response::Submit,
            Input::Action(Action::DeleteOrQuit) if self.field.is_empty() => {
                effects.push(Effect::Quit)
            }
            Input::Action(Action::Complete) => self.query = None,
            Input::Action(Action::OpenPaste) if !self.field.has_folds() || self.field.unfold() => {}
            Input::Action(Action::Editor | Action::OpenPaste) => {
                effects.push(Effect::Edit(self.field.value()))
            }
            input if self.field.input(input) => {}
            Input::Action(action @ (Action::Up | Action::Down)) => {
                let browse = if *action == Action::Up { History::earlier } else { History::later };
                if let Some(text) = browse(&mut self.history, self.field.value()) {
                    self.set(&text);
                }
                return Response::Handled;
            }
            _ => return Response::Ignored,
        }
        let query = Query::at(self.field.text(), self.field.cursor());
        let is_path =
            |query: &Option<Query>| query.as_ref().is_some_and(|query| query.kind == Kind::Path);
        if is_path(&query) && !is_path(&self.query) {
            effects.push(Effect::ListPaths);
        }
        if query != self.query {
            self.query = query;
            self.suggest();
        }
        Response::Handled
    }

    fn suggest(&mut self) {
        let suggestions = self.query.as_ref().map(|query| query.suggest(&self.paths, &self.quick));
        self.suggestions = suggestions.filter(|menu| menu.selected().is_some());
    }

    /// The suggestions' turn at an input.
    fn choose(&mut self, input: &Input) -> Option<Response> {
        let (menu, query) = (self.suggestions.as_mut()?, self.query.clone()?);
        let is_final = match (menu.input(input), input) {
            (Reaction::Moved, _) => return Some(Response::Handled),
            (Reaction::Chosen, _) => true,
            (_, Input::Action(Action::Complete)) => false,
            (_, Input::Action(Action::Cancel)) => {
                self.suggestions = None;
                return Some(Response::Handled);
            }
            (Reaction::Ignored, _) => return None,
        };
        let text = menu.selected()?.clone();
        let was_whole = self.field.text()[query.range.clone()] == *text.trim_end();
        self.field.replace(query.range, &text);
        self.query = Query::at(self.field.text(), self.field.cursor())
            .filter(|_| query.kind == Kind::Command);
        self.suggest();
        let is_sent = is_final && (was_whole || query.kind != Kind::Path);
        Some(if is_sent { Response::Submit } else { Response::Handled })
    }

    pub fn height(&mut self, width: u16) -> u16 {
        self.field.height(width.saturating_sub(FRAME_WIDTH)).saturating_add(2)
    }

    pub fn draw(
        &mut self,
        canvas: &mut Canvas,
        area: Rect,
        ui: &Ui,
        placeholder: &str,
        has_focus: bool,
    ) {
        let is_shell = self.field.text().starts_with('!');
        let title = if is_shell { ui.line(Role::Accent, "shell command") } else { Line::default() };
        let inner =
            canvas.frame(area, ui.style(if is_shell { Role::Accent } else { Role::Border }), title);
        let [mark, text] =
            Layout::horizontal([Constraint::Length(2), Constraint::Fill(1)]).areas(inner);
        canvas.line(mark, &ui.line(if has_focus { Role::Accent } else { Role::Muted }, "›"));
        let cursor = self.field.draw(canvas, text, ui, placeholder);
        if !has_focus {
            return;
        }
        canvas.cursor = Some(cursor);
        if let Some(menu) = &mut self.suggestions {
            let height = (menu.height().min(SUGGESTION_ROWS) + 2).min(area.y);
            let above = Rect { y: area.y - height, height, ..area };
            let inner = canvas.frame(above, ui.style(Role::Border), Line::default());
            menu.draw(canvas, inner, ui, true);
        }
    }
}
