//! The tools that the bridge runs itself: showing them, approving and running their calls, and keeping their results.

pub(super) mod approvals;
pub(super) mod held_calls;
pub(super) mod reports;
pub(super) mod rewrite;
mod runner;

pub(super) use self::runner::{Runner, ToolProgress};
