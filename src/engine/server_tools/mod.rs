//! The tools that the bridge runs itself: showing them, approving and running their calls, and keeping their results.

pub(super) mod approvals;
mod call_log;
pub(super) mod held_calls;
mod progress;
pub(super) mod retries;
pub(super) mod rewrite;
mod runner;
pub(super) mod shown_items;

pub(super) use self::progress::{ToolProgress, ToolRows};
pub(super) use self::runner::Runner;
