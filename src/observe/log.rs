//! The log: one JSON object a line, on standard error. tracing-subscriber's formatter cost a tenth of a plain turn.

use std::fmt::Debug;
use std::io::Write;
use std::time::SystemTime;

use humantime_serde::re::humantime::format_rfc3339_millis;
use serde::Serialize;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use super::backlog;
use crate::env::variable;

pub(crate) fn start_logging() -> Result<(), String> {
    let level = match variable("BRIDGE_LOG") {
        Some(level) => level.parse().map_err(|_| "BRIDGE_LOG must be off, error, warn, info, debug or trace")?,
        None => LevelFilter::INFO,
    };
    backlog::start_writing().map_err(|cause| cause.to_string())?;
    tracing::subscriber::set_global_default(Log(level)).map_err(|cause| cause.to_string())
}

struct Log(LevelFilter);

impl Subscriber for Log {
    /// Accepts only the bridge's own events, since what libraries log may hold headers and bodies.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= self.0 && metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = Line(Vec::with_capacity(512));
        write!(line.0, r#"{{"timestamp":"{}""#, format_rfc3339_millis(SystemTime::now())).ok();
        line.add("level", &event.metadata().level().as_str());
        event.record(&mut line);
        line.0.extend_from_slice(b"}\n");
        backlog::push(&line.0);
    }

    // The bridge opens no spans.
    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

struct Line(Vec<u8>);

impl Line {
    /// Appends a field. Names are identifiers, and need no escaping.
    fn add(&mut self, name: &str, value: &impl Serialize) {
        self.0.extend_from_slice(b",\"");
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
        crate::json::write(&mut self.0, value);
    }
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.add(field.name(), &value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.add(field.name(), &value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.add(field.name(), &value);
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.add(field.name(), &format_args!("{value:?}"));
    }
}
