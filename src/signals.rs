//! The signals that ask the program to end.

use std::io;
use std::process::ExitCode;

use tokio::signal::unix::{Signal, SignalKind, signal};

/// Each has its signal's number, which is the same on every Unix.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ending {
    HangUp = 1,
    Interrupt = 2,
    Quit = 3,
    Terminate = 15,
}

impl From<Ending> for ExitCode {
    fn from(ending: Ending) -> Self {
        Self::from(128 + ending as u8)
    }
}

pub struct Endings(Vec<(Ending, Signal)>);

impl Endings {
    /// From here on these signals no longer kill the process, so it can save and tidy up first.
    pub fn listen() -> io::Result<Self> {
        let endings = [Ending::HangUp, Ending::Interrupt, Ending::Quit, Ending::Terminate];
        let listen = |ending| Ok((ending, signal(SignalKind::from_raw(ending as i32))?));
        endings.into_iter().map(listen).collect::<io::Result<_>>().map(Self)
    }

    pub async fn next(&mut self) -> Ending {
        std::future::poll_fn(|context| {
            let came = self.0.iter_mut().find_map(|(ending, signal)| {
                signal.poll_recv(context).is_ready().then_some(*ending)
            });
            came.map_or(std::task::Poll::Pending, std::task::Poll::Ready)
        })
        .await
    }
}
