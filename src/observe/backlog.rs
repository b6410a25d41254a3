//! Log lines on their way to standard error. A thread writes them, so that a reader who stops cannot stop the bridge.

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
    let write = || loop {
        let mut backlog =
            CHANGED.wait_while(lock(), |backlog| backlog.lines.is_empty()).unwrap_or_else(PoisonError::into_inner);
        let (lines, dropped) = (std::mem::take(&mut backlog.lines), std::mem::take(&mut backlog.dropped));
        backlog.is_writing = true;
        drop(backlog);
        std::io::stderr().write_all(&lines).ok();
        if dropped > 0 {
            tracing::warn!(dropped, "log lines were dropped, because standard error was not read");
        }
        lock().is_writing = false;
        CHANGED.notify_all();
        std::thread::sleep(GATHERING);
    };
    std::thread::Builder::new().name("log".to_owned()).spawn(write).map(drop)
}

pub(super) fn push(line: &[u8]) {
    let mut backlog = lock();
    match backlog.lines.len() {
        0 => CHANGED.notify_all(),
        MAX_BYTES.. => return backlog.dropped += 1,
        _ => {}
    }
    backlog.lines.extend_from_slice(line);
}

/// Gives the last lines a moment to leave.
pub(crate) fn flush_log() {
    let has_more = |backlog: &mut Backlog| backlog.is_writing || !backlog.lines.is_empty();
    CHANGED.wait_timeout_while(lock(), Duration::from_millis(500), has_more).ok();
}

fn lock() -> MutexGuard<'static, Backlog> {
    BACKLOG.lock().unwrap_or_else(PoisonError::into_inner)
}

const MAX_BYTES: usize = 4 << 20;
/// Under load, the lines of this long share one write.
const GATHERING: Duration = Duration::from_millis(10);
