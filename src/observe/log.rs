//! The log, on standard error: text on a terminal, and one JSON object a line elsewhere.

use std::io::{BufWriter, IsTerminal, Stderr, Write};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use humantime_serde::re::humantime::format_rfc3339_millis;
use tracing::level_filters::LevelFilter;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::layer::SubscriberExt;

use crate::env::variable;
use crate::sync::lock;

/// The thread that writes the lines, so that a reader who stalls cannot stop the bridge.
struct LogThread {
    _flushes_on_drop: WorkerGuard,
    dropped: ErrorCounter,
    reported: usize,
}

/// Pauses after each write, so that under load many lines share the next. Waking the thread for each line would cost
/// a fifth of a plain turn.
struct Batches(BufWriter<Stderr>);

impl Write for Batches {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        self.0.write(line)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.0.flush()?;
        std::thread::sleep(Duration::from_millis(10));
        Ok(())
    }
}

static THREAD: Mutex<Option<LogThread>> = Mutex::new(None);

pub(crate) fn start_logging() -> Result<(), String> {
    let level = match variable("BRIDGE_LOG") {
        Some(level) => level.parse().map_err(|_| "BRIDGE_LOG must be off, error, warn, info, debug or trace")?,
        None => LevelFilter::INFO,
    };
    let is_terminal = std::io::stderr().is_terminal();
    let is_text = match variable("BRIDGE_LOG_FORMAT").as_deref() {
        None => is_terminal,
        Some("text") => true,
        Some("json") => false,
        Some(_) => return Err("BRIDGE_LOG_FORMAT must be text or json".to_owned()),
    };

    let queue = NonBlockingBuilder::default().buffered_lines_limit(MAX_QUEUED_LINES).thread_name("log");
    let (writer, guard) = queue.finish(Batches(BufWriter::with_capacity(64 << 10, std::io::stderr())));
    *lock(&THREAD) = Some(LogThread { _flushes_on_drop: guard, dropped: writer.error_counter(), reported: 0 });

    let timer: fn(&mut Writer<'_>) -> std::fmt::Result =
        |line| write!(line, "{}", format_rfc3339_millis(SystemTime::now()));
    let lines = tracing_subscriber::fmt::layer().with_writer(writer).with_timer(timer).with_target(false);
    let lines = match is_text {
        true => lines.with_ansi(is_terminal && variable("NO_COLOR").is_none()).boxed(),
        false => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // What libraries log may hold headers and bodies.
    let own_events = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let subscriber = tracing_subscriber::registry().with(lines).with(own_events);
    tracing::subscriber::set_global_default(subscriber).map_err(|cause| cause.to_string())
}

/// Logs how many lines have had no room in the queue, if more have since the last call.
///
/// The count is from the start, since this warning may find no room either.
pub(crate) fn report_dropped_log_lines() {
    let mut thread = lock(&THREAD);
    let Some(LogThread { dropped, reported, .. }) = thread.as_mut() else { return };
    let dropped = dropped.dropped_lines();
    if dropped > *reported {
        *reported = dropped;
        tracing::warn!(dropped, "log lines were dropped, because standard error was not read");
    }
}

/// Waits about a second at most for the queued lines to be written. Nothing is logged after that.
pub(crate) fn flush_log() {
    report_dropped_log_lines();
    lock(&THREAD).take();
}

const MAX_QUEUED_LINES: usize = 8192;
