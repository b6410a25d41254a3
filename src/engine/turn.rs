//! One turn from its request to its last event. This is the only place that calls the steps, and decides their order.
//!
//! `run_planned` generates an answer and commits it. `try_models` goes through the model and its fallbacks, `run_rounds`
//! through the rounds of the bridge's own tools, and `get_reply` through the corrections of one reply.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use super::commit::{StorageTarget, TurnWrite};
use super::context::{ContextRows, Message, Sources, VendorContext};
use super::fallbacks::{self, Candidate, Candidates};
use super::prepare::{Access, Files, Plan, Planned, Route};
use super::reply::{self, Downstream, OutputBuilder, Reply, ReplyReader, Sink, TextFlow, Verdict, usage};
use super::server_tools::{Runner, ToolProgress, ToolRows, approvals, reports, retries};
use super::state::Engine;
use super::{admission, announce, compaction, notes, stored};
use crate::catalog::Permit;
use crate::config::Pacing;
use crate::history::HistoryEnd;
use crate::model::{
    Continuity, EffectiveSettings, Error, ErrorKind, EventSink, FinishedTurn, IncompleteReason, Item, Outcome, Purpose,
    Retry, ServerItemKind, Tenant, TurnEvent, TurnHeader, TurnRequest, Usage, now_seconds,
};
use crate::observe::{METRICS, RequestContext, TraceContext, TurnReport};
use crate::tools::Offer;
use crate::vendors::{Fault, Rejected};

/// A planned turn while it runs. No other module sees it.
struct Turn<'a> {
    engine: &'a Engine,
    plan: &'a Plan,
    files: &'a Files<'a>,
    output: OutputBuilder<'a>,
    report: &'a mut TurnReport,
    tools: ToolProgress,
    /// What the vendors that were given up have reported.
    earlier_usage: Option<Usage>,
}

/// One model's try at the turn.
struct Attempt {
    route: Arc<Route>,
    context: VendorContext,
    /// When the vendor's time for the whole turn is over.
    deadline: Instant,
    /// The sum of what the vendor has reported.
    usage: Option<Usage>,
    _permit: Permit,
}

/// The vendor's last reply, and the index in the output at which it starts.
struct LastRound {
    reply: Reply,
    first_item: usize,
}

struct Answer {
    attempt: Attempt,
    last_round: LastRound,
    output: Vec<Item>,
    outcome: Outcome,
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
        // The turn's leases have ended by now, before the client can learn that the turn has.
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
        let known = if request.purpose == Purpose::WarmUp {
            Box::pin(stored::warm_up(self, tenant, *request)).await
        } else {
            match Plan::make(self, tenant, request, Access::Exclusive).await.and_then(Planned::if_answerable) {
                Ok(Planned::New(plan)) => return self.run_planned(&plan, downstream, report).await,
                Ok(Planned::Retry(record)) => Box::pin(self.finished_turn(tenant, *record)).await,
                Err(error) => Err(error),
            }
        };
        // This answer is known without asking a vendor.
        let finished = known.map_err(|error| downstream.client_error(error))?;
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
            earlier_usage: None,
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
        let Self { engine, plan, .. } = *self;
        let mut candidates = Candidates::new(engine, plan).await?;
        let first = candidates.next(self.report).await?;
        let route = candidates.requested.clone();
        self.report.set_turn(plan.id);
        self.report.set_model(&plan.model.name, engine.catalog.named(&plan.model.name).is_some());

        retries::check(&engine.store, plan).await?;
        let _room = admission::admit(&engine.store, plan, self.output.downstream.sink().has_idempotency_key()).await?;
        let approvals = approvals::spend(&engine.store, plan).await?;
        notes::approvals(self.report.recorder(), &approvals.granted, &approvals.interrupted);
        let attempt = self.open(first, &mut candidates).await?;
        let target = StorageTarget::choose(&engine.store, plan, &attempt.context).await?;
        let header = Arc::new(route.header(plan, target.conversation));
        self.report.recorder().describe(|| serde_json::json!({"conversation": header.conversation}));
        self.output.downstream.sink().set_end_users(plan.end_users.clone());
        self.output.downstream.event(TurnEvent::Started(&header));
        self.tools = ToolProgress::start(plan, approvals, &mut self.output);

        match self.generate(attempt, &mut candidates).await {
            Ok(answer) => Box::pin(self.commit(header, target, answer)).await,
            Err(error) => {
                Box::pin(self.commit_unfinished(header, target, &route, &error)).await;
                Err(error)
            }
        }
    }

    /// Opens this model's context, or else that of the next one whose vendor finds the end user's contact.
    async fn open(&mut self, mut candidate: Candidate, candidates: &mut Candidates<'_>) -> Result<Attempt, Error> {
        loop {
            let Candidate { route, permit } = candidate;
            let model = &route.serving_model;
            let started = Instant::now();
            let fault = match VendorContext::open(self.engine, self.plan, &route).await {
                Ok(context) => {
                    let deadline = Instant::now() + model.vendor.timeouts.overall;
                    return Ok(Attempt { route, context, deadline, usage: None, _permit: permit });
                }
                Err(error) => Fault::refused(error),
            };
            fallbacks::note_failure(model, started, &fault, self.report);
            candidates.give_up(model, fault.error, self.report)?;
            candidate = Box::pin(candidates.next(self.report)).await?;
        }
    }

    /// Gets the vendor's answer, and the summary that goes with it or takes its place.
    async fn generate(&mut self, first: Attempt, candidates: &mut Candidates<'_>) -> Result<Answer, Error> {
        let Self { engine, plan, .. } = *self;
        let (attempt, mut last_round) = self.try_models(first, candidates).await?;
        let reply = &mut last_round.reply;
        let route = &attempt.route;
        let output = self.output.assemble(reply, plan.request.client.lacks_call_ids);
        let rules = route.serving_model.option_rules(route.offer.has_tools());
        let sent = EffectiveSettings::requested(&plan.request.options, |option| rules.is_mapped(option));
        let usage = usage::of_turn(plan, route, attempt.usage, &output);
        let outcome = Outcome {
            at: now_seconds(),
            incomplete: reply.incomplete,
            stop_sequence: reply.stop_sequence,
            usage,
            effective_settings: reply.effective_settings.or(sent),
        };
        let mut answer = Answer { attempt, last_round, output, outcome };

        if let Purpose::Summary { with_system_messages } = plan.request.purpose {
            // A compacted history never continues its thread.
            answer.attempt.context.retire();
            let output = std::mem::take(&mut answer.output);
            let summary =
                compaction::with_summary_as_answer(&engine.store, plan, output, outcome, with_system_messages);
            answer.output = Box::pin(summary).await?;
        } else if let Some(index) =
            compaction::due_at(plan, &answer.attempt.route, &answer.last_round.reply, &answer.output, usage)
        {
            match Box::pin(self.add_summary(&mut answer, index)).await {
                Err(error) if error.kind == ErrorKind::ClientDeparted => return Err(error),
                // The answer is good without it, and the next turn tries again.
                Err(error) => self.report.compaction_failed(&error),
                Ok(()) => {}
            }
        }
        answer.outcome.usage = usage::sum(answer.outcome.usage, self.earlier_usage);
        Ok(answer)
    }

    /// Asks one model after another, until one answers or the client has had a part of a reply.
    async fn try_models(
        &mut self,
        mut attempt: Attempt,
        candidates: &mut Candidates<'_>,
    ) -> Result<(Attempt, LastRound), Error> {
        loop {
            let model = attempt.route.serving_model.clone();
            announce::route(self.plan, &attempt.route, candidates.is_empty(), self.output.downstream, self.report);
            let error = match self.run_rounds(&mut attempt).await {
                Ok(last_round) => {
                    self.output.downstream.facts.answered_by.get_or_insert_with(|| model.name.clone());
                    return Ok((attempt, last_round));
                }
                Err(fault) => fault.error,
            };
            let is_seen = self.plan.is_streamed() && !self.output.is_at_checkpoint();
            if is_seen || self.tools.is_interrupted {
                return Err(error);
            }
            candidates.give_up(&model, error, self.report)?;
            self.earlier_usage = usage::sum(self.earlier_usage, attempt.usage);
            drop(attempt);
            self.output.rewind();
            let next = match candidates.next(self.report).await {
                Ok(candidate) => Box::pin(self.open(candidate, candidates)).await,
                Err(error) => Err(error),
            };
            // If nobody answers, the error is the requested model's.
            attempt = next.inspect_err(|_| {
                announce::route(self.plan, &candidates.requested, true, self.output.downstream, self.report)
            })?;
        }
    }

    /// Asks the vendor and runs the bridge's own calls, until the model has no call left that the bridge can answer alone.
    async fn run_rounds(&mut self, attempt: &mut Attempt) -> Result<LastRound, Fault> {
        let Self { engine, plan, .. } = *self;
        announce::continuation(self.plan, &attempt.context, self.output.downstream, self.report);
        if !self.tools.approved_calls.is_empty() {
            let calls = self.tools.approved_calls.drain(..).map(ServerItemKind::Call).collect();
            let run = self.runner(attempt).run(calls, &mut self.tools, &mut self.output);
            Box::pin(run).await.map_err(Fault::unknown)?;
        }
        let mut is_first_round = true;
        loop {
            if self.tools.has_result && attempt.route.forces_call() {
                attempt.route = Box::pin(attempt.route.after_tools(engine, plan)).await.map_err(Fault::unknown)?;
            }
            self.output.unsent_search = reports::native_search(plan, &attempt.route, is_first_round);
            let first_item = self.output.finished_count();
            let mut reply = self.get_reply(attempt).await?;
            notes::calls_checked(self.report.recorder(), &reply.calls);
            let passages = std::mem::take(&mut reply.passages);
            if let Some(search) = self.output.unsent_search.take().filter(|_| is_first_round || !passages.is_empty()) {
                self.output.add_server_item(reports::with_passages(search, &attempt.route, passages));
            }
            is_first_round = false;

            if reply.calls.iter().any(|call| plan.toolbox.runs_at_once(&call.tool, &call.arguments)) {
                let run = self.runner(attempt).run_calls_of(&mut reply, &mut self.tools, &mut self.output);
                let results = Box::pin(run).await.map_err(Fault::unknown)?;
                if !reply.has_open_calls() && !self.output.awaits_client() {
                    attempt.context.add_round(&attempt.route, &reply, self.output.finished_from(first_item), results);
                    continue;
                }
            }
            if !reply.has_open_calls() {
                reply.citations.extend(reports::citations(&attempt.route, &self.tools.items));
            }
            return Ok(LastRound { reply, first_item });
        }
    }

    fn runner<'r>(&self, attempt: &'r Attempt) -> Runner<'r>
    where
        'a: 'r,
    {
        Runner::new(self.engine, self.plan, &attempt.route, self.files, self.report.context.clone(), attempt.deadline)
    }

    /// Gets one reply that meets the request's constraints, and asks for corrections as needed.
    async fn get_reply(&mut self, attempt: &mut Attempt) -> Result<Reply, Fault> {
        let (mut message, mut reply) = self.get_first_reply(attempt).await?;
        let mut corrections = 0;
        loop {
            let verdict = reply::check(reply, &attempt.route, self.output.streamed_text(), corrections).await?;
            let (rejected, violations) = match verdict {
                Verdict::Accepted(reply) => return Ok(reply),
                Verdict::Violated(reply, violations) => {
                    (reply::rejection(reply, &violations, self.plan, &mut self.output), violations)
                }
            };
            let correction = attempt.context.correction(message).filter(|_| corrections < MAX_CORRECTIONS);
            let Some((correction, rejected)) = correction.zip(rejected) else {
                let hint = attempt.route.serving_model.missing_call_hint();
                return Err(Fault::unknown(violations.into_error(corrections, hint)));
            };
            corrections += 1;
            self.output.downstream.facts.corrections += 1;
            notes::correction(self.report.recorder(), corrections, &violations);
            message = correction;
            reply = Box::pin(self.ask(attempt, &message, Some(&rejected))).await?;
        }
    }

    /// Sends all that the vendor has yet to hear. If it has lost its conversation, a new one gets the whole history.
    async fn get_first_reply(&mut self, attempt: &mut Attempt) -> Result<(Message<'a>, Reply), Fault> {
        loop {
            let message = attempt.context.next_message(self.sources(&attempt.route, &self.tools.items)).await;
            let fault = match message {
                Ok(message) => match self.ask(attempt, &message, None).await {
                    Ok(reply) => return Ok((message, reply)),
                    Err(fault) => fault,
                },
                Err(error) => Fault::refused(error),
            };
            if !attempt.context.starts_over_after(&fault) {
                Box::pin(attempt.context.free_thread_after(&fault, &self.engine.store, self.plan)).await?;
                return Err(fault);
            }
            announce::continuation(self.plan, &attempt.context, self.output.downstream, self.report);
        }
    }

    /// Sends one message, and reads the reply. A correction has the reply that it has `rejected`.
    async fn ask(
        &mut self,
        attempt: &mut Attempt,
        message: &Message<'_>,
        rejected: Option<&Rejected>,
    ) -> Result<Reply, Fault> {
        let Attempt { route, context, deadline, usage, .. } = attempt;
        let text_flow = TextFlow::of(self.plan, route, &self.output, rejected.is_some());
        let prompt = context.prompt(message, self.sources(route, &[]), rejected);
        let mut conversation = context.conversation();
        let reader = ReplyReader::new(self.plan, route, text_flow, *deadline, &mut self.output, self.report);
        let started = Instant::now();
        let result = reader.ask(&self.engine.store, &prompt, &mut conversation).await;
        match &result {
            Ok(_) => route.serving_model.note_success(started),
            // A client that leaves in the middle of a reply has not waited in vain.
            Err(fault) if fault.error.kind == ErrorKind::ClientDeparted && !self.output.is_at_checkpoint() => {}
            Err(fault) => fallbacks::note_failure(&route.serving_model, started, fault, self.report),
        }
        context.note_result(conversation, result.as_ref().ok());
        let reply = match result {
            Ok(reply) => reply,
            Err(fault) => Reply::thrown_away(context.violations_in(fault)?, text_flow, self.output.streamed_text()),
        };
        *usage = usage::sum(*usage, reply.usage);
        Ok(reply)
    }

    /// Asks for a summary of the history and of the output before `index`, and puts it there.
    async fn add_summary(&mut self, answer: &mut Answer, index: usize) -> Result<(), Error> {
        let Answer { attempt, last_round: LastRound { reply, .. }, output, outcome } = answer;
        let route = &attempt.route;
        let sources = self.sources(route, &[]);
        let (mut context, message) =
            attempt.context.for_summary(sources, &output[..index], !reply.calls.is_empty()).await?;
        let no_tools = Offer::withheld(route.offer.set.clone());
        let prompt = compaction::prompt(context.prompt(&message, sources, None), route, &no_tools);
        let mut conversation = context.conversation();
        let reader =
            ReplyReader::new(self.plan, route, TextFlow::Private, attempt.deadline, &mut self.output, self.report);
        let result = reader.ask(&self.engine.store, &prompt, &mut conversation).await;
        // Dropping the context retires that conversation.
        context.note_result(conversation, None);

        let summary = result.map_err(|fault| fault.error)?;
        outcome.usage = usage::sum(outcome.usage, usage::of_summary(self.plan, route, &summary, &output[..index]));
        let summary = compaction::summary_in(&self.engine.store, self.plan, &summary).await?;
        compaction::insert(self.plan, summary, index, output, reply);
        attempt.context.retire();
        Ok(())
    }

    fn sources<'t>(&self, route: &'t Route, own_items: &'t [Item]) -> Sources<'a, 't> {
        Sources { engine: self.engine, plan: self.plan, files: self.files, route, own_items }
    }

    async fn commit(
        &mut self,
        header: Arc<TurnHeader>,
        target: StorageTarget<'a>,
        answer: Answer,
    ) -> Result<FinishedTurn, Error> {
        let Self { engine, plan, files, .. } = *self;
        let Answer { attempt: Attempt { route, mut context, .. }, last_round, output, outcome } = answer;
        let end = match plan.wants_answer() {
            true => plan.history.end_with(&output, plan.request.client.single_message)?,
            false => HistoryEnd::of(&output)?,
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

const MAX_CORRECTIONS: u32 = 2;
