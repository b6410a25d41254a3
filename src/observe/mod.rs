//! Logs, metrics, traces and the inspector. They watch, and decide nothing.
//!
//! Only the inspector is ever given a user's text.

mod backlog;
mod context;
mod inspector;
mod log;
mod metrics;
mod otlp;
mod report;

pub(crate) use self::backlog::flush_log;
pub(crate) use self::context::{TraceContext, propagate};
pub(crate) use self::inspector::{Direction, Inspector, Recorder};
pub(crate) use self::log::start_logging;
pub(crate) use self::metrics::METRICS;
pub(crate) use self::otlp::Exporter;
pub(crate) use self::report::{Observers, RequestContext, ServingModel, ToolCallReport, TurnReport};
