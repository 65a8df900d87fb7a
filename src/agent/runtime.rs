//! The threads that sessions run on.

use std::io;

/// The work is waiting, and whatever blocks has threads of its own. One would save no CPU.
const WORKER_THREADS: usize = 2;
/// Each of the gateway's sessions would otherwise take one, only to wait for the same database.
/// Work that blocks never waits for other such work, so a queue holds nothing up for good.
const BLOCKING_THREADS: usize = 32;

pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(WORKER_THREADS)
        .max_blocking_threads(BLOCKING_THREADS)
        .enable_all()
        .build()
}
