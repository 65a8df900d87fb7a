//! Reads the terminal's input, and notices when the terminal has gone.

use std::io;

use crossterm::event::{Event, EventStream};
use futures_util::StreamExt;
use rustix::event::{PollFd, PollFlags, poll};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

/// On a thread of its own, because crossterm never returns from reading a closed terminal.
pub struct Keyboard {
    events: mpsc::UnboundedReceiver<io::Result<Event>>,
    reader: JoinHandle<()>,
}

impl Keyboard {
    pub fn listen() -> Self {
        let (sender, events) = mpsc::unbounded_channel();
        let forward = async move {
            let mut stream = EventStream::new().take_until(Box::pin(sender.closed()));
            while let Some(event) = stream.next().await
                && sender.send(event).is_ok()
            {}
        };
        Self { events, reader: tokio::task::spawn_blocking(|| Handle::current().block_on(forward)) }
    }

    pub async fn next(&mut self) -> io::Result<Event> {
        self.events.recv().await.unwrap_or_else(|| Err(io::ErrorKind::UnexpectedEof.into()))
    }

    pub fn next_if_ready(&mut self) -> Option<io::Result<Event>> {
        self.events.try_recv().ok()
    }

    /// Returns once another program can have the input to itself.
    pub async fn release(self) -> io::Result<()> {
        drop(self.events);
        Ok(self.reader.await?)
    }
}

/// Resolves when the terminal is closed. No SIGHUP comes if a shell in between does not pass it on.
pub fn hang_up() -> oneshot::Receiver<()> {
    let (sender, receiver) = oneshot::channel();
    std::thread::spawn(move || {
        let stdin = io::stdin();
        loop {
            match poll(&mut [PollFd::new(&stdin, PollFlags::empty())], None) {
                Err(rustix::io::Errno::INTR) => {}
                Ok(_) => return sender.send(()).is_ok(),
                Err(_) => return false,
            }
        }
    });
    receiver
}
