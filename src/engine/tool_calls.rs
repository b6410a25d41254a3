//! Runs one round's calls side by side, and adds their items to the output in the model's order.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Mutex;

use futures_util::StreamExt;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::Engine;
use super::files::Files;
use super::plan::Plan;
use super::route::Route;
use super::toolbox;
use super::turn::Turn;
use crate::mcp::CallOutcome;
use crate::model::{
    CallFailure, Error, ErrorKind, Invocation, Item, Passage, Search, ServerCall, ServerItem, ServerItemKind, ToolName,
};
use crate::observe::{RequestContext, ToolCallReport};
use crate::sync::lock;

/// What the bridge's own tools have done in a turn. It outlasts a change to a fallback.
#[derive(Default)]
pub(super) struct ToolProgress {
    /// The output up to the latest result, with the calls that were past `max_tool_calls` too.
    pub(super) items: Vec<Item>,
    pub(super) rounds: usize,
    calls: u64,
    /// Whether a server has been called, which may have changed something.
    pub(super) has_effects: bool,
    /// Whether a round has broken off. A fallback would then ask for its calls again.
    pub(super) is_interrupted: bool,
}

/// Makes the item for a call that has yet to run.
pub(super) fn pending(plan: &Plan, tool: &ToolName, arguments: &str) -> ServerItemKind {
    if let Some(invocation) = Invocation::of(tool, arguments) {
        return ServerItemKind::Call(ServerCall { invocation, request_id: None, result: None });
    }
    let arguments: Value = serde_json::from_str(arguments).unwrap_or_default();
    let query = arguments["query"].as_str().unwrap_or_default().to_owned();
    ServerItemKind::Search(Search { query, result: None, shows_passages: plan.shows_passages, is_call: true })
}

/// Runs calls, and returns their items. `deadline` is when the turn's time is over.
pub(super) async fn run(
    turn: &mut Turn<'_>,
    route: &Route,
    mut calls: Vec<ServerItemKind>,
    deadline: Instant,
) -> Result<Vec<Item>, Error> {
    let Turn { engine, plan, files, .. } = *turn;
    let over_limit = calls.split_off(allowed_count(turn, &calls));
    turn.tools.calls += calls.len() as u64;
    if !turn.tools.has_effects && calls.iter().any(|call| matches!(call, ServerItemKind::Call(_))) {
        turn.downstream.sink().before_first_tool_call().await?;
        turn.tools.has_effects = true;
    }

    let context = turn.report.context.clone();
    let runner = Runner { engine, plan, route, files, context: &context, started: Mutex::default() };
    let items = run_side_by_side(turn, &runner, calls, deadline).await;
    let mut items = items.inspect_err(|_| show_unfinished(turn, &runner))?;

    turn.tools.items.extend(turn.output.checkpoint().iter().cloned());
    for call in over_limit {
        let place = format!("x{}", turn.tools.items.len());
        let refused = Item::Server(ServerItem::new(refused(plan, call)).placed(plan.id, place));
        turn.tools.items.push(refused.clone());
        items.push(refused);
    }
    Ok(items)
}

async fn run_side_by_side(
    turn: &mut Turn<'_>,
    runner: &Runner<'_>,
    calls: Vec<ServerItemKind>,
    deadline: Instant,
) -> Result<Vec<Item>, Error> {
    let runs = futures_util::stream::iter(calls.clone()).enumerate().map(|(index, call)| runner.run(index, call));
    let mut results = pin!(runs.buffered(CALLS_AT_ONCE));
    let mut items = Vec::new();
    for (index, call) in calls.into_iter().enumerate() {
        turn.output.start_server_item(call, turn.downstream);
        turn.downstream.flush_output().await?;
        let before_shutdown = turn.engine.cut_off.run_until_cancelled(timeout_at(deadline, results.next()));
        let in_time = turn.downstream.wait_for(before_shutdown).await?.ok_or_else(Error::shutting_down)?;
        in_time.map_err(|_| out_of_time(runner.route))?.transpose()?;
        let finished = lock(&runner.started).remove(&index).ok_or_else(|| Error::internal("a call has no result"))?;
        items.push(turn.output.finish_server_item(finished, turn.downstream));
    }
    turn.downstream.flush_output().await?;
    Ok(items)
}

/// Adds the calls that had started when a round broke off, so that a model which goes on from here knows of them.
fn show_unfinished(turn: &mut Turn<'_>, runner: &Runner<'_>) {
    turn.tools.is_interrupted = true;
    let mut started = std::mem::take(&mut *lock(&runner.started)).into_values();
    if let Some(awaited) = started.next() {
        turn.output.finish_server_item(awaited, turn.downstream);
    }
    for call in started {
        turn.output.add_server_item(call, turn.downstream);
    }
}

/// Returns how many of these calls `max_tool_calls` lets run. Approved ones all run, since their approvals are spent.
fn allowed_count(turn: &Turn<'_>, calls: &[ServerItemKind]) -> usize {
    let is_approved = |call: &ServerItemKind| matches!(call, ServerItemKind::Call(call) if call.request_id.is_some());
    let Some(limit) = turn.plan.max_tool_calls.filter(|_| !calls.iter().all(is_approved)) else { return calls.len() };
    let left = limit.saturating_sub(turn.tools.calls);
    calls.len().min(usize::try_from(left).unwrap_or(usize::MAX))
}

/// Gives a call that is past `max_tool_calls` the result that tells the model so.
fn refused(plan: &Plan, mut call: ServerItemKind) -> ServerItemKind {
    let message = plan.phrases().results.over_limit.to_owned();
    match &mut call {
        ServerItemKind::Call(call) => call.result = Some(Ok(message.into())),
        ServerItemKind::Search(search) => search.result = Some(Err(message)),
        _ => {}
    }
    call
}

fn out_of_time(route: &Route) -> Error {
    let overall = route.serving_model.vendor.timeouts.overall;
    Error::new(
        ErrorKind::VendorTimeout,
        format!("the turn and its tools did not finish within {overall:?} (timeouts.overall)"),
    )
}

struct Runner<'a> {
    engine: &'a Engine,
    plan: &'a Plan,
    route: &'a Route,
    files: &'a Files<'a>,
    context: &'a RequestContext,
    /// The calls that have started and are not in the output yet, by their index in the round.
    started: Mutex<BTreeMap<usize, ServerItemKind>>,
}

impl Runner<'_> {
    /// Fills in a call's result in `started`. A tool that fails has a result too, so only a limit of the turn is an error.
    async fn run(&self, index: usize, mut call: ServerItemKind) -> Result<(), Error> {
        lock(&self.started).insert(index, call.clone());
        let report = ToolCallReport::begin(self.context, &call, |label| self.plan.toolbox.is_configured(label));
        match &mut call {
            ServerItemKind::Call(call) => {
                let CallOutcome { result, files } = self.call(&call.invocation).await;
                for file in files {
                    crate::quota::memory::charge(file.bytes.len()).await?;
                    self.files.add(file)?;
                }
                call.result = Some(result);
            }
            ServerItemKind::Search(search) => search.result = Some(report.span.scope(self.search(&search.query)).await),
            _ => {}
        }
        report.finish(&call);
        let bytes = crate::json::bytes(&call).len();
        lock(&self.started).insert(index, call);
        Ok(crate::quota::memory::charge(bytes).await?)
    }

    async fn call(&self, invocation: &Invocation) -> CallOutcome {
        let Some(server) = self.plan.toolbox.server_of(invocation) else {
            return CallOutcome::failed(CallFailure::Http {
                status: 404,
                message: "the server has no such tool".to_owned(),
            });
        };
        let owner = toolbox::owner(&self.plan.tenant, &self.plan.settings);
        self.engine.mcp.client.call(&server.endpoint, owner, invocation, self.engine.limits.tool_result_size).await
    }

    async fn search(&self, query: &str) -> Result<Vec<Passage>, String> {
        let Some(search) = self.route.search_tool().filter(|_| !query.trim().is_empty()) else {
            return Err("the query must be a text that is not empty".to_owned());
        };
        let mut passages = search.run(query).await.map_err(|error| error.message)?;
        // The best passages come first, so the worst make room.
        let mut bytes = 0;
        passages.retain(|passage| {
            bytes += passage.text.len();
            bytes <= self.engine.limits.tool_result_size
        });
        Ok(passages)
    }
}

const CALLS_AT_ONCE: usize = 16;
