//! What every part of the screen draws with, and draws on.

use std::borrow::Cow;
use std::time::Duration;

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Position, Rect};
use ratatui::style::Style;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Widget};

use super::keymap::{Action, Context, Keymap};
use super::render::highlight::Highlighter;
use super::render::line;
use super::theme::{Depth, Role, Theme};
use crate::session;

pub type Row = Line<'static>;

pub const SPINNER_STEP: Duration = Duration::from_millis(100);
const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];

pub struct Ui {
    pub theme: Theme,
    pub keymap: Keymap,
    pub highlighter: Highlighter,
}

/// A key that works now, and a word for what it does.
#[derive(Clone, Copy)]
pub struct Hint(pub Context, pub Action, pub &'static str);

impl Ui {
    pub fn new(depth: Depth) -> anyhow::Result<Self> {
        let (theme, keymap) = (Theme::built_in(depth)?, Keymap::built_in()?);
        Ok(Self { theme, keymap, highlighter: Highlighter::default() })
    }

    pub fn style(&self, role: Role) -> Style {
        self.theme.style(role)
    }

    pub fn span<'a>(&self, role: Role, text: impl Into<Cow<'a, str>>) -> Span<'a> {
        Span::styled(text, self.style(role))
    }

    pub fn line<'a>(&self, role: Role, text: impl Into<Cow<'a, str>>) -> Line<'a> {
        self.span(role, text).into()
    }

    pub fn spinner(&self, elapsed: Duration) -> Span<'static> {
        let step = (elapsed.as_millis() / SPINNER_STEP.as_millis()) as usize;
        self.span(Role::Accent, SPINNER[step % SPINNER.len()])
    }

    /// Says that there is more to read before deciding.
    pub fn more_rows(&self, context: Context, count: usize) -> Option<Row> {
        let key = self.keymap.key(context, Action::PageDown).unwrap_or("scroll");
        (count > 0).then(|| {
            self.line(
                Role::Warning,
                format!("↓ {} ({key})", crate::text::counted(count, "more row")),
            )
        })
    }

    /// As many of the hints as fit, from the first on. One whose action has no key is left out.
    pub fn hints(&self, hints: &[Hint], width: usize) -> Row {
        let mut row = Row::default();
        for &Hint(context, action, label) in hints {
            let Some(key) = self.keymap.key(context, action) else { continue };
            let gap = if row.spans.is_empty() { "" } else { " · " };
            let spans = [
                self.span(Role::Muted, gap),
                self.span(Role::Text, key.to_owned()),
                self.span(Role::Muted, format!(" {label}")),
            ];
            if row.width() + spans.iter().map(Span::width).sum::<usize>() > width {
                break;
            }
            row.extend(spans);
        }
        row
    }
}

/// One frame. Text reaches it through [`line::fit`], so it stays text and stays in its place.
pub struct Canvas {
    pub buffer: Buffer,
    /// Where the terminal's own cursor goes, which input methods and screen readers follow.
    pub cursor: Option<Position>,
}

impl Canvas {
    pub fn new(area: Rect) -> Self {
        Self { buffer: Buffer::empty(area), cursor: None }
    }

    /// Draws on the first row of `area`.
    pub fn line(&mut self, area: Rect, text: &Line) {
        let area = area.intersection(self.buffer.area);
        if !area.is_empty() {
            self.buffer.set_line(area.x, area.y, &line::fit(text, area.width.into()), area.width);
        }
    }

    pub fn lines<'a>(&mut self, area: Rect, lines: impl IntoIterator<Item = &'a Line<'a>>) {
        for (row, text) in area.rows().zip(lines) {
            self.line(row, text);
        }
    }

    /// Gives a style to a needle wherever it stands in a row that has been drawn.
    pub fn mark(&mut self, area: Rect, text: &Line, needle: &str, style: Style) {
        let text: String = text.spans.iter().map(|span| &*span.content).collect();
        for found in session::occurrences(&text, needle) {
            let [before, width] =
                [..found.start, ..found.end].map(|part| height(line::width(&text[part])));
            let place = Rect {
                x: area.x.saturating_add(before),
                width: width.saturating_sub(before),
                height: 1,
                ..area
            };
            self.buffer.set_style(place.intersection(area), style);
        }
    }

    /// Clears `area`, draws a border around it, and returns the padded space inside.
    pub fn frame(&mut self, area: Rect, style: Style, title: Line) -> Rect {
        let area = area.intersection(self.buffer.area);
        // The right half of a wide character would otherwise hide the border.
        for y in area.top()..area.bottom() {
            let before = area.x.checked_sub(1).and_then(|x| self.buffer.cell_mut((x, y)));
            if let Some(cell) = before.filter(|cell| line::width(cell.symbol()) > 1) {
                cell.set_symbol(" ");
            }
        }
        Clear.render(area, &mut self.buffer);
        let border = Block::bordered().border_type(BorderType::Rounded).border_style(style);
        border.render(area, &mut self.buffer);
        if !title.spans.is_empty() {
            let padded = [Span::raw(" ")].into_iter().chain(title.spans).chain([Span::raw(" ")]);
            self.line(area.inner(Margin::new(1, 0)), &padded.collect());
        }
        area.inner(Margin::new(2, 1))
    }
}

/// A count of rows as a height, for layouts.
pub fn height(rows: usize) -> u16 {
    rows.try_into().unwrap_or(u16::MAX)
}

#[cfg(test)]
pub mod testing {
    use super::*;

    pub fn ui() -> Ui {
        Ui::new(Depth::Full).unwrap()
    }

    pub fn plain(rows: &[Row]) -> String {
        rows.iter().map(|row| format!("{}\n", row.to_string().trim_end())).collect()
    }
}
