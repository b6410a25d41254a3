//! Logs, metrics, traces and the inspector. They watch, and decide nothing.
//!
//! Only the inspector is ever given a user's text.

mod inspector;
mod log;
mod metrics;
mod process;
mod report;
mod resource;
mod span;
mod tool_call;
mod traces;

pub(crate) use self::inspector::{Direction, Inspector, Recorder};
pub(crate) use self::log::{flush_log, report_dropped_log_lines, start_logging};
pub(crate) use self::metrics::{METRICS, MetricsFormat, UNLISTED_MODEL};
pub(crate) use self::report::{Observers, RequestContext, ServingModel, TurnReport};
pub(crate) use self::span::{Span, TraceContext, propagate};
pub(crate) use self::tool_call::ToolCallReport;
pub(crate) use self::traces::Traces;
