//! What the bridge's own tools have done in a turn, and the rows that this leaves. It outlasts a change to a fallback.

use super::approvals::{self, Approvals};
use super::call_log::CallLog;
use super::{held_calls, retries, shown_items};
use crate::engine::prepare::{Files, Plan};
use crate::engine::reply::OutputBuilder;
use crate::engine::state::Engine;
use crate::model::{Error, Item, ServerCall, ServerItem, ServerItemKind};
use crate::store::{Key, Row};

#[derive(Default)]
pub(crate) struct ToolProgress {
    /// The output up to the latest result, with the calls that were past `max_tool_calls` too.
    pub(crate) items: Vec<Item>,
    /// The calls whose approvals have been spent, until they run.
    pub(crate) approved_calls: Vec<ServerCall>,
    /// Whether the model has had a result for this question, in this turn or in one that broke off.
    pub(crate) has_result: bool,
    /// Whether a round has broken off. A fallback would then ask for its calls again.
    pub(crate) is_interrupted: bool,
    pub(super) rounds: usize,
    pub(super) calls: u64,
    pub(super) log: CallLog,
}

/// What a turn's commit changes for its tools.
#[derive(Default)]
pub(crate) struct ToolRows {
    pub(crate) puts: Vec<Row>,
    pub(crate) removes: Vec<Key>,
}

impl ToolProgress {
    /// Starts the output with the servers' tool lists, and with the approved calls of which no record is left.
    pub(crate) fn start(plan: &Plan, approvals: Approvals, output: &mut OutputBuilder<'_>) -> Self {
        shown_items::tool_lists(plan).for_each(|list| output.add_server_item(list));
        output.checkpoint();
        approvals.interrupted.into_iter().for_each(|call| output.add_server_item(ServerItemKind::Call(call)));
        let items = output.checkpoint().to_vec();

        let last_item = plan.history.input().last().and_then(Item::as_server_item);
        let has_result = !items.is_empty() || last_item.and_then(ServerItem::as_call).is_some();
        Self { items, approved_calls: approvals.granted, has_result, ..Self::default() }
    }

    /// Whether a server has been called, which may have changed something.
    pub(crate) fn has_effects(&self) -> bool {
        !self.log.is_empty()
    }

    /// Makes the rows for a turn that has this answer.
    pub(crate) fn rows(
        &self,
        engine: &Engine,
        plan: &Plan,
        files: &Files<'_>,
        output: &[Item],
    ) -> Result<ToolRows, Error> {
        let mut puts = approvals::rows(plan, output);
        puts.extend(held_calls::row(engine, plan, files, &self.items, output)?);
        if self.has_effects() {
            puts.extend(retries::answered(plan));
        }
        Ok(ToolRows { puts, removes: self.log.unneeded(plan) })
    }
}
