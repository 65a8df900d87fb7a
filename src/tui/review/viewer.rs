//! One file's diff, with a cursor. A frame lays out and highlights only the lines in view.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use grep_matcher::Matcher;
use grep_regex::RegexMatcher;
use ratatui::layout::{Position, Rect};
use ratatui::style::Style;
use ratatui::text::Span;

use crate::protocol::{DiffLine, Sign};
use crate::review::{Delta, Line};
use crate::text;
use crate::tui::canvas::Canvas;
use crate::tui::render::{diff, line, wrap};
use crate::tui::skin::Role;
use crate::tui::ui::{Row, Ui};

const PAINTED_TOGETHER: usize = 48;
const EXPANDED_LINES: usize = 20;
const MAX_LINE_CHARS: usize = 20_000;

/// What the cursor moves over. The numbers are indices of the delta's lines.
#[derive(Clone, PartialEq)]
enum Stop {
    Line(usize),
    Pair(Option<usize>, Option<usize>),
    Folded(Range<usize>),
}

impl Stop {
    fn lines(&self) -> Range<usize> {
        match *self {
            Self::Line(line) | Self::Pair(Some(line), None) | Self::Pair(None, Some(line)) => {
                line..line + 1
            }
            Self::Pair(left, right) => left.unwrap_or(0)..right.map_or(0, |right| right + 1),
            Self::Folded(ref lines) => lines.clone(),
        }
    }

    fn holds(&self, line: usize) -> bool {
        match *self {
            Self::Pair(left, right) => [left, right].contains(&Some(line)),
            _ => self.lines().contains(&line),
        }
    }
}

/// What is drawn over and between the lines.
#[derive(Default)]
pub struct Marks<'a> {
    pub has_cursor: bool,
    pub search: Option<&'a RegexMatcher>,
    /// Each goes below the line with that index.
    pub comments: &'a [(usize, String)],
}

pub struct Viewer {
    pub delta: Arc<Delta>,
    lines: Vec<DiffLine>,
    /// Each line's old and new number.
    numbers: Vec<(usize, usize)>,
    partners: Vec<Option<usize>>,
    hunks: Vec<Range<usize>>,
    is_shown: Vec<bool>,
    is_split: bool,
    stops: Vec<Stop>,
    /// By the edition, and by their first line.
    painted: HashMap<(u32, usize), Vec<Vec<Span<'static>>>>,
    cursor: usize,
    /// The other end of the selection.
    anchor: Option<usize>,
    top: usize,
    /// For a line that is taller than the view: its rows above the view, and whether any are below.
    skipped: usize,
    overflows: bool,
    pub area: Rect,
    /// The stop of each row of the last frame.
    drawn: Vec<usize>,
}

impl Viewer {
    pub fn new(delta: Arc<Delta>, is_split: bool) -> Self {
        let show = |line: &Line| {
            let text = String::from_utf8_lossy(line.bytes);
            (
                DiffLine(
                    line.sign,
                    text::clip(text.trim_end_matches(['\r', '\n']), MAX_LINE_CHARS).into(),
                ),
                (line.old, line.new),
            )
        };
        let (lines, numbers): (Vec<_>, _) = delta.lines().iter().map(show).unzip();
        let (hunks, mut is_shown) = (delta.hunks(), vec![false; lines.len()]);
        hunks.iter().for_each(|hunk| is_shown[hunk.clone()].fill(true));
        let mut viewer = Self {
            partners: diff::partners(&lines),
            delta,
            lines,
            numbers,
            hunks,
            is_shown,
            is_split,
            stops: Vec::new(),
            painted: HashMap::new(),
            cursor: 0,
            anchor: None,
            top: 0,
            skipped: 0,
            overflows: false,
            area: Rect::default(),
            drawn: Vec::new(),
        };
        viewer.arrange(viewer.lines.iter().position(|line| line.0 != Sign::Kept).unwrap_or(0));
        viewer.top = 0;
        viewer
    }

    /// The same place in a newer diff of the file.
    pub fn follow(&mut self, old: &Self) {
        let line = self.numbers.partition_point(|&(_, new)| new < old.line_number());
        self.go_to(line.min(self.lines.len().saturating_sub(1)));
        self.top = self.cursor.saturating_sub(old.cursor.saturating_sub(old.top));
    }

    /// Makes the stops anew, and keeps the cursor on that line and in its row.
    fn arrange(&mut self, line: usize) {
        let (mut stops, mut at) = (Vec::new(), 0);
        while let Some(&DiffLine(sign, _)) = self.lines.get(at) {
            let hidden = self.is_shown[at..].iter().take_while(|&&is_shown| !is_shown).count();
            match (sign, self.partners[at]) {
                _ if hidden > 0 => stops.push(Stop::Folded(at..at + hidden)),
                _ if !self.is_split => stops.push(Stop::Line(at)),
                (Sign::Kept, _) => stops.push(Stop::Pair(Some(at), Some(at))),
                (Sign::Removed, partner) => stops.push(Stop::Pair(Some(at), partner)),
                (Sign::Added, None) => stops.push(Stop::Pair(None, Some(at))),
                (Sign::Added, Some(_)) => {}
            }
            at += hidden.max(1);
        }
        let row = self.cursor.saturating_sub(self.top);
        (self.stops, self.anchor) = (stops, None);
        self.go_to(line);
        self.top = self.cursor.saturating_sub(row);
    }

    fn go_to(&mut self, line: usize) {
        (self.cursor, self.skipped) =
            (self.stops.iter().position(|stop| stop.holds(line)).unwrap_or(0), 0);
    }

    /// Puts the cursor on a line, with a little of what comes before it in view.
    pub fn jump(&mut self, line: usize) {
        self.go_to(line);
        if !self.drawn.iter().rev().skip(3).any(|&stop| stop == self.cursor) {
            self.top = self.cursor.saturating_sub(4);
        }
    }

    pub fn jump_to_end(&mut self) {
        (self.cursor, self.skipped) = (self.stops.len().saturating_sub(1), 0);
    }

    pub fn line(&self) -> usize {
        self.stops.get(self.cursor).map_or(0, |stop| stop.lines().start)
    }

    /// The cursor's line in the file as it is.
    pub fn line_number(&self) -> usize {
        let line = self.stops.get(self.cursor).map(|stop| match *stop {
            Stop::Pair(_, Some(right)) => right,
            _ => stop.lines().start,
        });
        line.map_or(1, |line| self.numbers[line].1)
    }

    pub fn set_split(&mut self, is_split: bool) {
        if std::mem::replace(&mut self.is_split, is_split) != is_split {
            self.arrange(self.line());
        }
    }

    pub fn step(&mut self, stops: isize) {
        let page = usize::from(self.area.height.max(2)) - 1;
        match stops.signum() {
            1 if self.overflows => self.skipped += page,
            -1 if self.skipped > 0 => self.skipped = self.skipped.saturating_sub(page),
            _ => {
                (self.cursor, self.skipped) = (
                    self.cursor
                        .saturating_add_signed(stops)
                        .min(self.stops.len().saturating_sub(1)),
                    0,
                )
            }
        }
    }

    /// Moves the view, and the cursor with it.
    pub fn scroll(&mut self, rows: isize) {
        let (before, in_view) =
            (self.cursor, self.drawn.last().map_or(0, |last| last + 1 - self.drawn[0]));
        // Wrapped lines make a page fewer stops than rows, and none may be skipped.
        self.step(rows.clamp(-(in_view.max(1) as isize), in_view.max(1) as isize));
        let last_top = self.stops.len().saturating_sub(in_view).max(self.top);
        self.top = (self.top + self.cursor).saturating_sub(before).min(last_top);
    }

    pub fn click(&mut self, at: Position) {
        if let Some(&stop) = self
            .area
            .contains(at)
            .then(|| self.drawn.get(usize::from(at.y - self.area.y)))
            .flatten()
        {
            self.cursor = stop;
            if matches!(self.stops.get(stop), Some(Stop::Folded(_))) {
                self.expand();
            }
        }
    }

    /// Shows more lines in the fold at the cursor, or else on both sides of what is around it.
    pub fn expand(&mut self) {
        let folded =
            |stop: &Stop| if let Stop::Folded(lines) = stop { Some(lines.clone()) } else { None };
        let above = self.stops.iter().take(self.cursor + 1).rev().find_map(folded);
        let below = self.stops.iter().skip(self.cursor).find_map(folded);
        let mut line = self.line();
        if let Some(fold) = below.filter(|fold| fold.start > 0) {
            self.is_shown[fold.start..fold.end.min(fold.start + EXPANDED_LINES)].fill(true);
        }
        if let Some(fold) = above.filter(|fold| fold.end < self.lines.len()) {
            let first = fold.start.max(fold.end.saturating_sub(EXPANDED_LINES));
            self.is_shown[first..fold.end].fill(true);
            line =
                if fold.contains(&line) { first.saturating_sub(1).max(fold.start) } else { line };
        }
        self.arrange(line);
    }

    /// Shows the whole file, or if it is shown, only the hunks.
    pub fn expand_all(&mut self) {
        let is_whole = !self.is_shown.contains(&false);
        self.is_shown.fill(!is_whole);
        self.hunks.iter().for_each(|hunk| self.is_shown[hunk.clone()].fill(true));
        self.arrange(self.line());
    }

    pub fn hunk(&self) -> Option<Range<usize>> {
        self.hunks.iter().find(|hunk| hunk.contains(&self.line())).cloned()
    }

    /// Which hunk the cursor is in or after, from 1, and how many there are.
    pub fn progress(&self) -> (usize, usize) {
        (self.hunks.partition_point(|hunk| hunk.start <= self.line()).max(1), self.hunks.len())
    }

    /// The first changed line of each hunk.
    pub fn hunk_starts(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.hunks
            .iter()
            .filter_map(|hunk| hunk.clone().find(|&line| self.lines[line].0 != Sign::Kept))
    }

    /// The lines in view of the reader that match, by the first line of their stop.
    pub fn matches(&self, search: &RegexMatcher) -> Vec<usize> {
        let is_match =
            |line: usize| search.is_match(self.lines[line].1.as_bytes()).unwrap_or(false);
        let stops = self.stops.iter().filter(|stop| match **stop {
            Stop::Line(line) => is_match(line),
            Stop::Pair(left, right) => left.into_iter().chain(right).any(is_match),
            Stop::Folded(_) => false,
        });
        stops.map(|stop| stop.lines().start).collect()
    }

    pub fn is_selecting(&self) -> bool {
        self.anchor.is_some()
    }

    pub fn toggle_selection(&mut self) {
        self.anchor = self.anchor.xor(Some(self.cursor));
    }

    fn selected_stops(&self) -> Range<usize> {
        let other = self.anchor.unwrap_or(self.cursor);
        other.min(self.cursor)..other.max(self.cursor) + 1
    }

    /// The selected lines, or the cursor's.
    pub fn selection(&self) -> Range<usize> {
        let lines = self.stops.get(self.selected_stops()).into_iter().flatten().map(Stop::lines);
        lines.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or(0..0)
    }

    /// The hunk as a patch, or the selected lines with their signs.
    pub fn excerpt(&self) -> String {
        if let Some(hunk) = self.hunk().filter(|_| !self.is_selecting()) {
            return crate::review::hunk_patch(&self.delta, hunk);
        }
        let line = |line: &Line| {
            format!(
                "{}{}\n",
                line.sign.mark(),
                String::from_utf8_lossy(line.bytes).trim_end_matches(['\r', '\n'])
            )
        };
        self.delta.lines()[self.selection()].iter().map(line).collect()
    }

    pub fn text_of(&self, line: usize) -> Option<&DiffLine> {
        self.lines.get(line)
    }

    /// The line with this text that is nearest to where it was.
    pub fn locate(&self, text: &DiffLine, was: usize) -> Option<usize> {
        (0..self.lines.len())
            .filter(|&line| self.lines[line] == *text)
            .min_by_key(|line| line.abs_diff(was))
    }

    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, ui: &Ui, marks: &Marks) {
        let (width, height) = (usize::from(area.width.saturating_sub(1)), usize::from(area.height));
        let (mut first, mut used) = (self.cursor, self.rows(self.cursor, ui, width, marks).len());
        self.overflows = used > self.skipped + height;
        while first > self.top {
            used += self.rows(first - 1, ui, width, marks).len();
            if used > height {
                break;
            }
            first -= 1;
        }
        (self.top, self.area) = (first, area);
        let half = if self.is_split { area.width.saturating_sub(2) / 2 + 1 } else { area.width };
        canvas.pane(Rect { width: half, ..area });
        canvas.pane(Rect {
            x: area.x + half + 1,
            width: area.width.saturating_sub(half + 1),
            ..area
        });

        let (mut places, mut drawn) = (area.rows(), Vec::new());
        'rows: for stop in self.top..self.stops.len() {
            let is_selected = marks.has_cursor && self.selected_stops().contains(&stop);
            let bar = ui.span(Role::Accent, if is_selected { "▌" } else { " " });
            for row in line::indent(self.rows(stop, ui, width, marks), bar)
                .iter()
                .skip(if stop == self.cursor { self.skipped } else { 0 })
            {
                let Some(place) = places.next() else { break 'rows };
                canvas.line(place, row);
                drawn.push(stop);
            }
        }
        self.drawn = drawn;
    }

    fn rows(&mut self, stop: usize, ui: &Ui, width: usize, marks: &Marks) -> Vec<Row> {
        let Some(stop) = self.stops.get(stop).cloned() else { return Vec::new() };
        let mut rows = match stop {
            Stop::Folded(ref lines) => vec![ui.line(
                Role::Muted,
                format!("  ⋯ {}", text::counted(lines.len(), "unchanged line")),
            )],
            Stop::Line(line) => {
                self.numbered(line, self.lines[line].0 == Sign::Removed, ui, width, marks)
            }
            Stop::Pair(left, right) => {
                let half = width.saturating_sub(1) / 2;
                let mut side = |line: Option<usize>, is_old| {
                    line.map(|line| self.numbered(line, is_old, ui, half, marks))
                        .unwrap_or_default()
                };
                let (left, right) = (side(left, true), side(right, false));
                let part = |rows: &[Row], row: usize| {
                    rows.get(row).map_or(vec![Span::raw(" ".repeat(half))], |row| row.spans.clone())
                };
                let row = |row| {
                    [part(&left, row), vec![ui.span(Role::Border, "│")], part(&right, row)]
                        .concat()
                        .into()
                };
                (0..left.len().max(right.len())).map(row).collect()
            }
        };
        for (_, comment) in marks.comments.iter().filter(|(line, _)| stop.holds(*line)) {
            let words = wrap::words(ui.span(Role::Title, comment), width.saturating_sub(6));
            rows.extend(line::indent(words, ui.span(Role::Accent, "    ┃ ")));
        }
        rows
    }

    fn numbered(
        &mut self,
        line: usize,
        is_old: bool,
        ui: &Ui,
        width: usize,
        marks: &Marks,
    ) -> Vec<Row> {
        let first = line - line % PAINTED_TOGETHER;
        let painted = self.painted.entry((ui.edition, first)).or_insert_with(|| {
            let range = first..self.lines.len().min(first + PAINTED_TOGETHER);
            diff::paint(ui, &self.delta.new.name, &self.lines, &self.partners, range)
        });
        let DiffLine(sign, text) = &self.lines[line];
        let find = |from| {
            marks.search?.find_at(text.as_bytes(), from).ok()?.map(|at| at.start()..at.end())
        };
        let found: Vec<_> = std::iter::successors(find(0), |last| find(last.end)).collect();
        let spans =
            diff::mark(&painted[line - first], Style::new(), &found, ui.style(Role::Selected));
        let digits = self.numbers.last().map_or(1, |&(old, new)| old.max(new).to_string().len());
        let number = if is_old { self.numbers[line].0 } else { self.numbers[line].1 };
        diff::numbered(ui, &format!("{number:>digits$}"), *sign, &spans, width, wrap::Break::Code)
    }
}
