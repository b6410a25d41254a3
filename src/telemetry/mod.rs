//! The log, metrics and traces. Nothing here is given a secret or a user's text.

mod backlog;
mod context;
mod log;
mod metrics;
mod otlp;

pub(crate) use backlog::flush_log;
pub(crate) use context::{TraceContext, propagate};
pub(crate) use log::start_logging;
pub(crate) use metrics::{METRICS, TurnFigures};
pub(crate) use otlp::{Exporter, Span};
