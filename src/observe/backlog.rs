//! Queues log lines for a thread that writes them to standard error, so that a stalled reader cannot stop the bridge.

use std::io::Write;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

struct Backlog {
    lines: Vec<u8>,
    dropped: u64,
    is_writing: bool,
}

static BACKLOG: Mutex<Backlog> = Mutex::new(Backlog { lines: Vec::new(), dropped: 0, is_writing: false });
static CHANGED: Condvar = Condvar::new();

pub(super) fn start_writing() -> std::io::Result<()> {
    std::thread::Builder::new().name("log".to_owned()).spawn(write_forever)?;
    Ok(())
}

fn write_forever() {
    loop {
        let mut backlog =
            CHANGED.wait_while(lock(), |backlog| backlog.lines.is_empty()).unwrap_or_else(PoisonError::into_inner);
        let lines = std::mem::take(&mut backlog.lines);
        let dropped = std::mem::take(&mut backlog.dropped);
        backlog.is_writing = true;
        drop(backlog);
        std::io::stderr().write_all(&lines).ok();
        if dropped > 0 {
            tracing::warn!(dropped, "log lines were dropped, because standard error was not read");
        }
        lock().is_writing = false;
        CHANGED.notify_all();
        std::thread::sleep(BATCH_DELAY);
    }
}

/// Queues a line, or drops it if the queue is full.
pub(super) fn push(line: &[u8]) {
    let mut backlog = lock();
    if backlog.lines.len() >= MAX_BYTES {
        backlog.dropped += 1;
        return;
    }
    if backlog.lines.is_empty() {
        CHANGED.notify_all();
    }
    backlog.lines.extend_from_slice(line);
}

/// Waits up to half a second for the queued lines to be written.
pub(crate) fn flush_log() {
    let has_more = |backlog: &mut Backlog| backlog.is_writing || !backlog.lines.is_empty();
    CHANGED.wait_timeout_while(lock(), Duration::from_millis(500), has_more).ok();
}

fn lock() -> MutexGuard<'static, Backlog> {
    BACKLOG.lock().unwrap_or_else(PoisonError::into_inner)
}

const MAX_BYTES: usize = 4 << 20;
/// The pause after each write, so that under load many lines share the next one.
const BATCH_DELAY: Duration = Duration::from_millis(10);
