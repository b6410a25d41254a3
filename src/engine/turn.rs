//! One turn from its request to its last event: it is planned, admitted, generated and committed, in that order.
//!
//! `generation` has the loops that get the answer from the vendors.

use std::sync::Arc;
use std::time::Duration;

use tracing::Instrument;

use super::commit::{StorageTarget, TurnWrite};
use super::context::ContextRows;
use super::fallbacks::{Attempt, Candidates};
use super::generation::{Answer, Generator};
use super::prepare::{Access, Files, Plan, Planned, Route};
use super::reply::{self, Downstream, OutputBuilder, Sink, usage};
use super::server_tools::{ToolProgress, ToolRows, approvals, retries};
use super::state::Engine;
use super::{admission, notes, stored};
use crate::config::Pacing;
use crate::history::HistoryEnd;
use crate::model::{
    Continuity, Error, EventSink, FinishedTurn, IncompleteReason, Outcome, Purpose, Retry, Tenant, TurnEvent,
    TurnHeader, TurnRequest, now_seconds,
};
use crate::observe::{METRICS, RequestContext, TraceContext, TurnReport};

/// A planned turn while it runs. No other module sees it.
struct Turn<'a> {
    engine: &'a Engine,
    plan: &'a Plan,
    files: &'a Files<'a>,
    output: OutputBuilder<'a>,
    report: &'a mut TurnReport,
    tools: ToolProgress,
}

impl Engine {
    /// Runs one turn to its end, and sends its events to `sink`. Never fails: errors go to the sink too.
    pub(crate) fn run(
        self: Arc<Self>,
        mut request: Box<TurnRequest>,
        context: RequestContext,
        sink: Box<dyn Sink>,
    ) -> impl Future<Output = ()> {
        let tenant = context.tenant.clone();
        let log_span = tracing::debug_span!("turn", request_id = %context.id);
        let report = TurnReport::begin(context, &mut request);
        let recorder = report.recorder().clone();
        let trace = report.span.context();
        // Boxed at once, since each wrapper on the way to a task would copy its many kilobytes.
        let turn = Box::pin(async move { self.run_to_end(&tenant, request, report, sink).await });
        recorder.scope(TraceContext::scope(trace, turn.instrument(log_span)))
    }

    async fn run_to_end(
        &self,
        tenant: &Tenant,
        request: Box<TurnRequest>,
        mut report: TurnReport,
        sink: Box<dyn Sink>,
    ) {
        let _open_stream = request.stream.then(|| METRICS.stream_opened());
        // A background job has no status line to hold back, and its client is waiting for its id.
        let hold = if request.settings.background { Duration::ZERO } else { self.pacing.hold };
        let pacing = Pacing { hold, ..self.pacing };
        let mut downstream = Downstream::new(sink, &request, pacing, self.cut_off.clone());

        let ending = self.plan_and_run(tenant, request, &mut downstream, &mut report).await;
        // The turn's leases must be released before the client learns that the turn has ended.
        self.store.flush_lock_releases().await;
        match &ending {
            Ok(finished) => downstream.facts.usage_is_estimated = finished.outcome.has_estimated_usage(),
            Err(error) => report.failed("Failed", error),
        }
        report.publish(&downstream.facts, ending.as_ref().map(|finished| finished.outcome));
        downstream.end(ending.as_ref()).await;
    }

    async fn plan_and_run(
        &self,
        tenant: &Tenant,
        request: Box<TurnRequest>,
        downstream: &mut Downstream,
        report: &mut TurnReport,
    ) -> Result<FinishedTurn, Error> {
        let without_vendor = if request.purpose == Purpose::WarmUp {
            Box::pin(stored::warm_up(self, tenant, *request)).await
        } else {
            match Plan::make(self, tenant, request, Access::Exclusive).await.and_then(Planned::if_answerable) {
                Ok(Planned::New(plan)) => return self.run_planned(&plan, downstream, report).await,
                Ok(Planned::Retry(record)) => Box::pin(self.finished_turn(tenant, *record)).await,
                Err(error) => Err(error),
            }
        };
        let finished = without_vendor.map_err(|error| downstream.client_error(error))?;
        report.set_turn(finished.header.id);
        downstream.facts.continuity = Some(Continuity::Continued);
        reply::replay(&finished, downstream);
        Ok(finished)
    }

    async fn run_planned(
        &self,
        plan: &Plan,
        downstream: &mut Downstream,
        report: &mut TurnReport,
    ) -> Result<FinishedTurn, Error> {
        let files = Files::new(self, plan);
        let mut turn = Turn {
            engine: self,
            plan,
            files: &files,
            output: OutputBuilder::new(plan.id, downstream),
            report,
            tools: ToolProgress::default(),
        };
        match turn.generate_and_commit().await {
            Ok(finished) => {
                turn.output.finish(&finished);
                Ok(finished)
            }
            Err(error) => {
                let mut error = turn.output.downstream.client_error(error);
                if turn.tools.has_effects() {
                    error.retry = Retry::NeverAfterEffects;
                } else {
                    Box::pin(retries::allow_retry(&self.store, plan)).await;
                }
                turn.output.fail(&error);
                Err(error)
            }
        }
    }
}

impl<'a> Turn<'a> {
    /// Returns the answer once it is durable.
    async fn generate_and_commit(&mut self) -> Result<FinishedTurn, Error> {
        let Self { engine, plan, files, .. } = *self;
        let mut candidates = Candidates::new(engine, plan).await?;
        let first = candidates.next(self.report).await?;
        let route = candidates.requested.clone();
        self.report.set_turn(plan.id);
        self.report.set_model(&plan.model.name, engine.catalog.named(&plan.model.name).is_some());

        retries::check(&engine.store, plan).await?;
        let has_key = self.output.downstream.sink().has_idempotency_key();
        let _reservation = admission::admit(&engine.store, plan, has_key).await?;
        let approvals = approvals::spend(&engine.store, plan).await?;
        notes::approvals(self.report.recorder(), &approvals.granted, &approvals.interrupted);
        let attempt = candidates.open(first, self.report).await?;
        let target = StorageTarget::choose(&engine.store, plan, &attempt.context).await?;
        let header = Arc::new(route.header(plan, target.conversation));
        self.report.recorder().describe(|| serde_json::json!({"conversation": header.conversation}));
        self.output.downstream.sink().set_end_users(plan.end_users.clone());
        self.output.downstream.event(TurnEvent::Started(&header));
        self.tools = ToolProgress::start(plan, approvals, &mut self.output);

        let Self { output, report, tools, .. } = self;
        let generator = Generator { engine, plan, files, output, report, tools, candidates };
        match generator.generate(attempt).await {
            Ok(answer) => Box::pin(self.commit(header, target, answer)).await,
            Err(error) => {
                Box::pin(self.commit_unfinished(header, target, &route, &error)).await;
                Err(error)
            }
        }
    }

    async fn commit(
        &mut self,
        header: Arc<TurnHeader>,
        target: StorageTarget<'a>,
        answer: Answer,
    ) -> Result<FinishedTurn, Error> {
        let Self { engine, plan, files, .. } = *self;
        let Answer { attempt: Attempt { route, mut context, .. }, last_round, output, outcome } = answer;
        let end = if plan.wants_answer() {
            plan.history.end_with(&output, plan.request.client.single_message)?
        } else {
            HistoryEnd::of(&output)?
        };
        let last_items = output.get(last_round.first_item..).unwrap_or_default();
        let context_rows = context.rows(engine, plan, &route, &last_round.reply, last_items, &end)?;
        let tool_rows = self.tools.rows(engine, plan, files, &output)?;

        let outcome = Outcome { at: outcome.at.max(header.created_at), ..outcome };
        let mut finished = FinishedTurn { header, output, outcome };
        let write =
            TurnWrite { plan, target, finished: &finished, end, fetched: files.added(), context_rows, tool_rows };
        let conversation = write.store_answer(engine, self.output.downstream.sink()).await?;
        context.committed();
        if conversation != finished.header.conversation {
            finished.header = Arc::new(TurnHeader { conversation, ..TurnHeader::clone(&finished.header) });
        }
        Ok(finished)
    }

    /// Commits the part of a failed turn that its client has been sent.
    async fn commit_unfinished(
        &mut self,
        header: Arc<TurnHeader>,
        target: StorageTarget<'a>,
        route: &Route,
        cause: &Error,
    ) {
        let Self { engine, plan, files, .. } = *self;
        if !plan.is_streamed() || !self.output.downstream.has_flushed() || !plan.wants_answer() {
            return;
        }
        let output = self.output.sent_so_far();
        let Ok(end) = plan.history.end_with(&output, plan.request.client.single_message) else { return };
        let usage = usage::of_turn(plan, route, None, &output);
        let outcome =
            Outcome { at: now_seconds(), incomplete: Some(IncompleteReason::Cancelled), usage, ..Outcome::default() };
        let finished = &FinishedTurn { header, output, outcome };
        let context_rows = ContextRows::default();
        let tool_rows = ToolRows::default();
        let write = TurnWrite { plan, target, finished, end, fetched: files.added(), context_rows, tool_rows };
        write.store_unfinished(engine, cause).await;
    }
}
