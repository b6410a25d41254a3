//! What the bridge's own tools have done in a turn, and the rows that this leaves. It outlasts a change to a fallback.

use super::approvals::{self, Approvals};
use super::call_log::CallLog;
use super::recovery::Recovered;
use super::{held_calls, reports, retries};
use crate::engine::prepare::{Files, Plan};
use crate::engine::reply::OutputBuilder;
use crate::engine::state::Engine;
use crate::model::{Error, Item, ServerCall, ServerItemKind};
use crate::store::{Key, Row};

#[derive(Default)]
pub(crate) struct ToolProgress {
    /// The output up to the latest result, with the calls that were past `max_tool_calls` too.
    pub(crate) items: Vec<Item>,
    /// The calls whose approvals have been spent, until they run.
    pub(crate) approved_calls: Vec<ServerCall>,
    /// Whether the model has had a result for this question, in this turn or in one that broke off.
    pub(crate) has_result: bool,
    /// Whether a server has been called, which may have changed something.
    pub(crate) has_effects: bool,
    /// Whether a round has broken off. A fallback would then ask for its calls again.
    pub(crate) is_interrupted: bool,
    pub(super) rounds: usize,
    pub(super) calls: u64,
    pub(super) log: CallLog,
    settled: Vec<(Key, Option<Row>)>,
}

/// What a turn's commit changes for its tools.
#[derive(Default)]
pub(crate) struct ToolRows {
    pub(crate) puts: Vec<Row>,
    pub(crate) removes: Vec<Key>,
}

impl ToolProgress {
    /// Starts the output with the servers' tool lists, and with the calls that ran in turns which were lost.
    pub(crate) fn start(
        plan: &Plan,
        approvals: Approvals,
        recovered: Recovered,
        output: &mut OutputBuilder<'_>,
    ) -> Self {
        reports::tool_lists(plan).for_each(|list| output.add_server_item(list));
        output.checkpoint();

        let Recovered { mut calls, is_for_same_question, settled } = recovered;
        let has_result = is_for_same_question || !approvals.interrupted.is_empty();
        for interrupted in approvals.interrupted {
            if calls.iter().all(|logged| logged.request_id != interrupted.request_id) {
                calls.push(interrupted);
            }
        }
        calls.into_iter().for_each(|call| output.add_server_item(ServerItemKind::Call(call)));
        let items = output.checkpoint().to_vec();
        Self { items, approved_calls: approvals.granted, has_result, settled, ..Self::default() }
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
        puts.extend(self.has_effects.then(|| retries::answered(plan)).flatten());
        let mut removes: Vec<Key> = self.log.keys(plan.id).collect();
        for (key, replacement) in &self.settled {
            removes.push(*key);
            puts.extend(replacement.clone());
        }
        Ok(ToolRows { puts, removes })
    }
}
