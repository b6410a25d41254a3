//! One turn from its request to its last event: plan it, have it answered, commit it, and end it.

use std::sync::Arc;
use std::time::Duration;

use tracing::Instrument;

use super::answer::Answer;
use super::approvals::{self, Approvals};
use super::downstream::Downstream;
use super::files::Files;
use super::output::{self, OutputBuilder};
use super::plan::{Plan, Planned};
use super::route::Route;
use super::threads::ThreadGuard;
use super::tool_calls::ToolProgress;
use super::{Engine, Sink, commit, compaction, fallback};
use crate::config::Pacing;
use crate::model::{
    Continuity, Error, EventSink, FinishedTurn, Purpose, Retry, Search, ServerItemKind, Tenant, TurnEvent, TurnRequest,
};
use crate::observe::{METRICS, RequestContext, TraceContext, TurnReport};

/// What the steps of a running turn work with.
pub(super) struct Turn<'a> {
    pub(super) engine: &'a Engine,
    pub(super) plan: &'a Plan,
    pub(super) files: &'a Files<'a>,
    pub(super) output: OutputBuilder,
    pub(super) tools: ToolProgress,
    pub(super) approvals: Approvals,
    /// The item for the vendor's own retrieval, which must go out before its text.
    pub(super) unsent_search: Option<Search>,
    pub(super) downstream: &'a mut Downstream,
    pub(super) report: &'a mut TurnReport,
}

impl Engine {
    /// Runs one turn to its end, and sends its events to `sink`. Never fails: errors go to the sink too.
    pub(crate) fn run(
        self: Arc<Self>,
        request: Box<TurnRequest>,
        context: RequestContext,
        sink: Box<dyn Sink>,
    ) -> impl Future<Output = ()> {
        let tenant = context.tenant.clone();
        let log_span = tracing::debug_span!("turn", request_id = %context.id);
        let report = TurnReport::begin(context, &request);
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
        let mut downstream = Downstream::new(sink, request.client.clone(), Pacing { hold, ..self.pacing });

        let ending = match Plan::make(self, tenant, request).await {
            Ok(Planned::New(plan)) => self.answer(&plan, &mut downstream, &mut report).await,
            Ok(Planned::Known(finished)) => {
                report.set_turn(finished.header.id);
                downstream.facts.continuity = Some(Continuity::Continued);
                output::replay(&finished, &mut downstream);
                Ok(finished)
            }
            Err(error) => Err(downstream.client_error(error)),
        };

        // The turn's leases have ended by now, before the client can learn that the turn has.
        self.store.settle().await;
        match &ending {
            Ok(finished) => downstream.facts.usage_is_estimated = finished.outcome.has_estimated_usage(),
            Err(error) => report.failed("Failed", error),
        }
        report.publish(&downstream.facts, ending.as_ref().map(|finished| finished.outcome));
        downstream.end(ending.as_ref()).await;
    }

    async fn answer(
        &self,
        plan: &Plan,
        downstream: &mut Downstream,
        report: &mut TurnReport,
    ) -> Result<FinishedTurn, Error> {
        let files = Files::new(self, plan);
        let output = OutputBuilder::new(plan.id);
        let mut turn = Turn {
            engine: self,
            plan,
            files: &files,
            output,
            tools: ToolProgress::default(),
            approvals: Approvals::default(),
            unsent_search: None,
            downstream,
            report,
        };
        match turn.answer_and_commit().await {
            Ok(finished) => {
                turn.output.finish(&finished, turn.downstream);
                Ok(finished)
            }
            Err(error) => {
                let mut error = turn.downstream.client_error(error);
                if turn.tools.has_effects {
                    error.retry = Retry::Never;
                }
                turn.output.fail(&error, turn.downstream);
                Err(error)
            }
        }
    }
}

impl Turn<'_> {
    /// Returns the answer once it is durable.
    async fn answer_and_commit(&mut self) -> Result<FinishedTurn, Error> {
        let Self { engine, plan, .. } = *self;
        let route = Route::make(engine, plan, plan.model.clone()).await?;
        self.report.set_turn(plan.id);
        self.report.set_model(&plan.model.name, engine.catalog.named(&plan.model.name).is_some());

        self.approvals = approvals::spend(&engine.store, plan).await?;
        let thread = ThreadGuard::take(engine, plan, &route).await?;
        let placement = plan.placement(engine, thread.place()).await?;
        let header = Arc::new(plan.header(&route, placement.conversation));
        self.report.recorder().describe(|| serde_json::json!({"conversation": header.conversation}));
        self.downstream.sink().set_end_users(plan.end_users());
        self.downstream.event(TurnEvent::Started(&header));
        self.list_servers();
        self.report_interrupted_calls();

        match self.answer(route.clone(), thread).await {
            Ok(answer) => Box::pin(commit::write(self, header, placement, answer)).await,
            Err(error) => {
                Box::pin(commit::write_unfinished(self, &route, header, placement, &error)).await;
                Err(error)
            }
        }
    }

    /// Shows the tools of each server that the request names, once in a history.
    fn list_servers(&mut self) {
        let plan = self.plan;
        for server in plan.toolbox.servers.iter().filter(|server| server.is_named_by_request()) {
            if plan.purpose == Purpose::Answer && !plan.history.position.listed_servers.contains(&server.label) {
                let list = ServerItemKind::ToolList { server: server.label.clone(), tools: server.tools.clone() };
                self.output.add_server_item(list, self.downstream);
            }
        }
        self.output.checkpoint();
    }

    /// Tells the client and the model of each approved call that may have run in a turn which was lost.
    fn report_interrupted_calls(&mut self) {
        for call in std::mem::take(&mut self.approvals.interrupted) {
            self.output.add_server_item(ServerItemKind::Call(call), self.downstream);
        }
        self.tools.items.extend_from_slice(self.output.checkpoint());
    }

    /// Gets the vendor's answer, and the summary that goes with it or takes its place.
    async fn answer(&mut self, route: Arc<Route>, thread: ThreadGuard) -> Result<Answer, Error> {
        let mut answer = fallback::answer(self, route, thread).await?;
        match self.plan.purpose {
            Purpose::Summary { with_system_messages } => {
                compaction::replace_answer(self.engine, self.plan, &mut answer, with_system_messages).await?;
            }
            Purpose::Answer | Purpose::WarmUp => Box::pin(compaction::add_if_due(self, &mut answer)).await?,
        }
        Ok(answer)
    }
}
