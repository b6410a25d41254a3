//! Runs one round's calls side by side, and adds their items to the output in the model's order.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Mutex;

use futures_util::StreamExt;
use serde_json::Value;
use tokio::time::Instant;

use super::progress::ToolProgress;
use crate::engine::prepare::{Files, Plan, Route};
use crate::engine::reply::{OutputBuilder, Reply};
use crate::engine::state::Engine;
use crate::mcp::CallOutcome;
use crate::model::{
    CallFailure, Error, ErrorKind, Invocation, Item, Passage, Search, ServerCall, ServerItem, ServerItemKind, ToolName,
};
use crate::observe::{RequestContext, ToolCallReport};
use crate::sync::lock;

pub(crate) struct Runner<'a> {
    engine: &'a Engine,
    plan: &'a Plan,
    route: &'a Route,
    files: &'a Files<'a>,
    context: RequestContext,
    /// When the turn's time is over.
    deadline: Instant,
    /// The calls that have started and are not in the output yet, by their index in the round.
    started: Mutex<BTreeMap<usize, ServerItemKind>>,
}

impl<'a> Runner<'a> {
    pub(crate) fn new(
        engine: &'a Engine,
        plan: &'a Plan,
        route: &'a Route,
        files: &'a Files<'a>,
        context: RequestContext,
        deadline: Instant,
    ) -> Self {
        Self { engine, plan, route, files, context, deadline, started: Mutex::default() }
    }

    /// Sends a reply's text, and runs those of its calls that need neither the client nor an approval.
    /// Returns their items.
    pub(crate) async fn run_calls_of(
        self,
        reply: &mut Reply,
        progress: &mut ToolProgress,
        output: &mut OutputBuilder<'_>,
    ) -> Result<Vec<Item>, Error> {
        let limit = self.engine.limits.tool_rounds;
        if progress.rounds == limit {
            let message = format!("the model was still calling tools after {limit} rounds (limits.tool_rounds)");
            return Err(Error::new(ErrorKind::TooManyToolRounds, message));
        }
        progress.rounds += 1;
        output.finish_text(reply);

        let plan = self.plan;
        let ours: Vec<_> =
            reply.calls.iter_mut().filter(|call| plan.toolbox.runs_at_once(&call.tool, &call.arguments)).collect();
        let mut calls: Vec<_> = ours.iter().map(|call| pending(plan, &call.tool, &call.arguments)).collect();
        let left = plan.request.max_tool_calls.map_or(u64::MAX, |limit| limit.saturating_sub(progress.calls));
        let over_limit = calls.split_off(calls.len().min(usize::try_from(left).unwrap_or(usize::MAX)));
        let mut items = self.run(calls, progress, output).await?;
        for call in over_limit {
            // The item is in no output, so its id must not end in an index.
            let suffix = format!("x{}", progress.items.len());
            let refused = Item::Server(ServerItem::new(refused(plan, call)).with_id(plan.id, suffix));
            progress.items.push(refused.clone());
            items.push(refused);
        }
        for (call, item) in ours.into_iter().zip(&items) {
            item.own_id().unwrap_or_default().clone_into(&mut call.id);
            call.has_run = true;
        }
        Ok(items)
    }

    /// Runs calls whatever `max_tool_calls` says, and returns their items.
    pub(crate) async fn run(
        self,
        calls: Vec<ServerItemKind>,
        progress: &mut ToolProgress,
        output: &mut OutputBuilder<'_>,
    ) -> Result<Vec<Item>, Error> {
        progress.calls += calls.len() as u64;
        let Self { engine, plan, files, .. } = self;
        let first_item = output.finished_count();
        let calls_server = calls.iter().any(|call| matches!(call, ServerItemKind::Call(_)));
        if calls_server {
            let with_id =
                |(call, index): (&ServerItemKind, usize)| ServerItem::new(call.clone()).with_id(plan.id, index);
            let items: Vec<Item> = calls.iter().zip(first_item..).map(with_id).map(Item::Server).collect();
            if !progress.has_effects() {
                output.downstream.sink().before_first_tool_call().await?;
            }
            progress.log.start_round(engine, plan, files, &items).await?;
        }

        let items = self.run_side_by_side(calls, output).await;
        if items.is_ok() {
            progress.has_result = true;
            progress.items.extend_from_slice(output.checkpoint());
        } else {
            progress.is_interrupted = true;
            self.show_unfinished(output);
        }
        if calls_server {
            progress.log.end_round(engine, plan, files, output.finished_from(first_item)).await;
        }
        items
    }

    async fn run_side_by_side(
        &self,
        calls: Vec<ServerItemKind>,
        output: &mut OutputBuilder<'_>,
    ) -> Result<Vec<Item>, Error> {
        let first_item = output.finished_count();
        let run = |(index, call)| self.run_one(index, first_item + index, call);
        let runs = futures_util::stream::iter(calls.clone()).enumerate().map(run);
        let mut results = pin!(runs.buffered(CALLS_AT_ONCE));
        let mut items = Vec::new();
        for (index, call) in calls.into_iter().enumerate() {
            output.start_server_item(call);
            output.downstream.flush_output().await?;
            let in_time = output.downstream.wait_for(self.deadline, results.next()).await?;
            in_time.ok_or_else(|| out_of_time(self.route))?.transpose()?;
            let finished = lock(&self.started).remove(&index).ok_or_else(|| Error::internal("a call has no result"))?;
            items.push(output.finish_server_item(finished));
        }
        output.downstream.flush_output().await?;
        Ok(items)
    }

    /// Adds the calls that had started when a round broke off, so that a model which goes on from here knows of them.
    fn show_unfinished(&self, output: &mut OutputBuilder<'_>) {
        let mut started = std::mem::take(&mut *lock(&self.started)).into_values();
        if let Some(awaited) = started.next() {
            output.finish_server_item(awaited);
        }
        for call in started {
            output.add_server_item(call);
        }
    }

    /// Fills in a call's result in `started`.
    /// A tool that fails has a result too, so only a limit of the turn is an error.
    ///
    /// `index` is its place in the round, and `output_index` its place in the turn's output.
    async fn run_one(&self, index: usize, output_index: usize, mut call: ServerItemKind) -> Result<(), Error> {
        lock(&self.started).insert(index, call.clone());
        let id = ServerItem::new(call.clone()).with_id(self.plan.id, output_index).id;
        let report = ToolCallReport::begin(&self.context, id, &call, |label| self.plan.toolbox.is_configured(label));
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
        let Some((server, tool)) = self.plan.toolbox.find(invocation) else {
            return CallOutcome::failed(CallFailure::Http {
                status: 404,
                message: "the server has no such tool".to_owned(),
            });
        };
        let owner = &self.plan.toolbox.owner;
        let max_bytes = self.engine.limits.tool_result_size;
        self.engine.mcp_client.call(&server.endpoint, owner, tool, &invocation.arguments, max_bytes).await
    }

    async fn search(&self, query: &str) -> Result<Vec<Passage>, String> {
        let Some(search) = self.route.search_tool.as_ref().filter(|_| !query.trim().is_empty()) else {
            return Err("the query must be a text that is not empty".to_owned());
        };
        let is_fallback = self.route.serving_model.name != self.plan.model.name;
        if is_fallback && search.stores.iter().all(|store| store.vendor.health.is_cooling(Instant::now())) {
            return Err("the knowledge base is unavailable just now".to_owned());
        }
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

/// Makes the item for a call that has yet to run.
fn pending(plan: &Plan, tool: &ToolName, arguments: &str) -> ServerItemKind {
    if let Some(invocation) = Invocation::of(tool, arguments) {
        return ServerItemKind::Call(ServerCall { invocation, request_id: None, result: None });
    }
    let arguments: Value = serde_json::from_str(arguments).unwrap_or_default();
    let query = arguments["query"].as_str().unwrap_or_default().to_owned();
    ServerItemKind::Search(Search { query, result: None, shows_passages: plan.request.shows_passages, is_call: true })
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

const CALLS_AT_ONCE: usize = 16;
