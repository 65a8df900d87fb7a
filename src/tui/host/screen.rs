//! The real terminal: its modes, and frames written as differences.

use std::io::{self, Write};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use crossterm::{cursor, queue, terminal};
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::Modifier;

use crate::tui::ui::Canvas;

/// The alternate screen, no wrapping at the edge, bracketed paste, clicks and the wheel, and the
/// kitty protocol's unambiguous keys. A terminal ignores what it lacks, so nothing is queried.
const ENTER: &str = "\x1b[?1049h\x1b[?7l\x1b[?2004h\x1b[?1000h\x1b[?1006h\x1b[>1u";
const LEAVE: &str =
    "\x1b[?2026l\x1b[<u\x1b[?1006l\x1b[?1000l\x1b[?2004l\x1b[?7h\x1b[0m\x1b[?25h\x1b[?1049l";

/// Shared with the panic hook.
static IS_ENTERED: AtomicBool = AtomicBool::new(false);

/// The terminal is put back as it was when this is dropped, or when its thread panics.
pub struct Screen {
    /// What the terminal shows, or `None` if that is not known.
    shown: Option<Canvas>,
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(restore_on_panic);
        let screen = Self { shown: None };
        IS_ENTERED.store(true, Ordering::SeqCst);
        terminal::enable_raw_mode()?;
        write(ENTER.as_bytes())?;
        Ok(screen)
    }

    /// The next frame is drawn whole, at the size that the terminal has then.
    pub fn forget(&mut self) {
        self.shown = None;
    }

    pub(super) fn ring(&self, why: &'static str) -> io::Result<()> {
        write(format!("\x1b]9;Hermes: {why}\x1b\\\x07").as_bytes())
    }

    pub(super) fn draw(&mut self, paint: impl FnOnce(&mut Canvas)) -> io::Result<()> {
        let mut bytes = Vec::new();
        let mut shown = match self.shown.take() {
            Some(shown) => shown,
            None => {
                queue!(bytes, terminal::Clear(terminal::ClearType::All), cursor::Hide)?;
                let (columns, rows) = terminal::size()?;
                Canvas::new(Rect::new(0, 0, columns, rows))
            }
        };
        let mut next = Canvas::new(shown.buffer.area);
        paint(&mut next);
        distrust_clusters(&mut shown.buffer, &next.buffer);
        let changes = shown.buffer.diff(&next.buffer);
        if !changes.is_empty() {
            CrosstermBackend::new(&mut bytes).draw(changes.into_iter())?;
        }
        if !bytes.is_empty() || next.cursor != shown.cursor {
            match next.cursor {
                Some(at) => queue!(bytes, cursor::MoveTo(at.x, at.y), cursor::Show)?,
                None => queue!(bytes, cursor::Hide)?,
            }
            // Synchronized output, in one write, so no half of a frame is ever seen.
            write(&[b"\x1b[?2026h", &bytes[..], b"\x1b[?2026l"].concat())?;
        }
        self.shown = Some(next);
        Ok(())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        restore();
    }
}

/// A terminal may spread a cluster such as `น้ำ` or `👩‍💻` over several cells of its own, and writing
/// over the first does not clear the others. So a row that held one is redrawn whole when it changes.
fn distrust_clusters(shown: &mut Buffer, next: &Buffer) {
    let width = usize::from(shown.area.width.max(1));
    for (old, new) in shown.content.chunks_mut(width).zip(next.content.chunks(width)) {
        if old != new && old.iter().any(|cell| cell.symbol().chars().nth(1).is_some()) {
            old.iter_mut().for_each(|cell| cell.modifier = Modifier::all());
        }
    }
}

fn write(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush())
}

fn restore() {
    if IS_ENTERED.swap(false, Ordering::SeqCst)
        && let Err(error) = write(LEAVE.as_bytes()).and(terminal::disable_raw_mode())
    {
        log::info!("cannot restore the terminal: {error}");
    }
}

/// Another thread's panic fails only its own task, and must not scribble on the screen.
fn restore_on_panic() {
    let (report, owner) = (std::panic::take_hook(), std::thread::current().id());
    std::panic::set_hook(Box::new(move |panic| {
        log::error!("{panic}");
        if std::thread::current().id() == owner {
            restore();
        }
        if !IS_ENTERED.load(Ordering::SeqCst) {
            report(panic);
        }
    }));
}
