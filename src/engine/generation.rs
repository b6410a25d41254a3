//! Gets a turn's answer from the vendors, in three nested loops.
//!
//! `try_models` goes through the model and its fallbacks, `run_rounds` through the rounds of the bridge's own tools,
//! and `get_reply` through the corrections of one reply.

use tokio::time::Instant;

use super::context::{MessageInputs, VendorMessage};
use super::fallbacks::{self, Attempt, Candidates};
use super::prepare::{Files, Plan, Route};
use super::reply::{self, OutputBuilder, Reply, ReplyReader, TextFlow, Verdict, usage};
use super::server_tools::{Runner, ToolProgress, shown_items};
use super::state::Engine;
use super::{announce, compaction, notes};
use crate::model::{EffectiveSettings, Error, ErrorKind, Item, Outcome, Purpose, ServerItemKind, Usage, now_seconds};
use crate::observe::TurnReport;
use crate::tools::Offer;
use crate::vendors::{Fault, Rejected};

pub(super) struct Generator<'a, 'o> {
    pub(super) engine: &'a Engine,
    pub(super) plan: &'a Plan,
    pub(super) files: &'a Files<'a>,
    pub(super) output: &'a mut OutputBuilder<'o>,
    pub(super) report: &'a mut TurnReport,
    pub(super) tools: &'a mut ToolProgress,
    pub(super) candidates: Candidates<'a>,
}

/// The vendor's last reply, and the index in the output at which it starts.
pub(super) struct LastRound {
    pub(super) reply: Reply,
    pub(super) first_item: usize,
}

pub(super) struct Answer {
    pub(super) attempt: Attempt,
    pub(super) last_round: LastRound,
    pub(super) output: Vec<Item>,
    pub(super) outcome: Outcome,
}

impl<'a> Generator<'a, '_> {
    /// Gets the vendor's answer, and the summary that goes with it or takes its place.
    pub(super) async fn generate(mut self, first: Attempt) -> Result<Answer, Error> {
        let Self { engine, plan, .. } = self;
        let (attempt, mut last_round) = self.try_models(first).await?;
        let reply = &mut last_round.reply;
        let route = &attempt.route;
        let output = self.output.assemble(reply, plan.request.client.lacks_call_ids);
        let rules = route.serving_model.option_rules(route.offer.has_tools());
        let sent_settings = EffectiveSettings::requested(&plan.request.options, |option| rules.is_mapped(option));
        let usage = usage::of_turn(plan, route, attempt.usage, &output);
        let outcome = Outcome {
            at: now_seconds(),
            incomplete: reply.incomplete,
            stop_sequence: reply.stop_sequence,
            usage,
            effective_settings: reply.effective_settings.or(sent_settings),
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
        answer.outcome.usage = Usage::sum(answer.outcome.usage, self.candidates.failed_usage);
        Ok(answer)
    }

    /// Asks one model after another, until one answers or the client has had a part of a reply.
    async fn try_models(&mut self, mut attempt: Attempt) -> Result<(Attempt, LastRound), Error> {
        loop {
            let model = attempt.route.serving_model.clone();
            announce::route(self.plan, &attempt.route, self.candidates.is_empty(), self.output.downstream, self.report);
            let error = match self.run_rounds(&mut attempt).await {
                Ok(last_round) => {
                    self.output.downstream.facts.answered_by.get_or_insert_with(|| model.name.clone());
                    return Ok((attempt, last_round));
                }
                Err(fault) => fault.error,
            };
            let client_has_part = self.plan.is_streamed() && !self.output.is_at_checkpoint();
            if client_has_part || self.tools.is_interrupted {
                return Err(error);
            }
            self.candidates.give_up(&model, error, self.report)?;
            self.candidates.failed_usage = Usage::sum(self.candidates.failed_usage, attempt.usage);
            drop(attempt);
            self.output.rewind();
            let next = match self.candidates.next(self.report).await {
                Ok(candidate) => Box::pin(self.candidates.open(candidate, self.report)).await,
                Err(error) => Err(error),
            };
            // If nobody answers, the error is the requested model's.
            attempt = next.inspect_err(|_| {
                announce::route(self.plan, &self.candidates.requested, true, self.output.downstream, self.report)
            })?;
        }
    }

    /// Asks the vendor and runs the bridge's own calls, until the model has no call left that the bridge can answer
    /// alone.
    async fn run_rounds(&mut self, attempt: &mut Attempt) -> Result<LastRound, Fault> {
        let Self { engine, plan, .. } = *self;
        announce::thread_use(self.plan, &attempt.context, self.output.downstream, self.report);
        if !self.tools.approved_calls.is_empty() {
            let calls = self.tools.approved_calls.drain(..).map(ServerItemKind::Call).collect();
            let run = self.runner(attempt).run(calls, self.tools, self.output);
            Box::pin(run).await.map_err(Fault::unknown)?;
        }
        let mut is_first_round = true;
        loop {
            if self.tools.has_result && attempt.route.forces_call() {
                attempt.route = Box::pin(attempt.route.after_tools(engine, plan)).await.map_err(Fault::unknown)?;
            }
            self.output.unsent_search = shown_items::native_search(plan, &attempt.route, is_first_round);
            let first_item = self.output.finished_count();
            let mut reply = self.get_reply(attempt).await?;
            notes::calls_checked(self.report.recorder(), &reply.calls);
            let passages = std::mem::take(&mut reply.passages);
            let search = self.output.unsent_search.take();
            if let Some(search) = search
                && (is_first_round || !passages.is_empty())
            {
                self.output.add_server_item(shown_items::with_passages(search, &attempt.route, passages));
            }
            is_first_round = false;

            if reply.calls.iter().any(|call| plan.toolbox.runs_at_once(&call.tool, &call.arguments)) {
                let run = self.runner(attempt).run_calls_of(&mut reply, self.tools, self.output);
                let results = Box::pin(run).await.map_err(Fault::unknown)?;
                if !reply.has_open_calls() && !self.output.awaits_client() {
                    attempt.context.add_round(&attempt.route, &reply, self.output.finished_from(first_item), results);
                    continue;
                }
            }
            if !reply.has_open_calls() {
                reply.citations.extend(shown_items::citations(&attempt.route, &self.tools.items));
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
                    (reply::rejection(reply, &violations, self.plan, self.output), violations)
                }
            };
            let correction = attempt.context.correction(message).filter(|_| corrections < MAX_CORRECTIONS);
            let (Some(correction), Some(rejected)) = (correction, rejected) else {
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
    async fn get_first_reply(&mut self, attempt: &mut Attempt) -> Result<(VendorMessage<'a>, Reply), Fault> {
        loop {
            let message = attempt.context.next_message(self.inputs(&attempt.route, &self.tools.items)).await;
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
            announce::thread_use(self.plan, &attempt.context, self.output.downstream, self.report);
        }
    }

    /// Sends one message, and reads the reply. For a correction, `rejected` is the reply that it corrects.
    async fn ask(
        &mut self,
        attempt: &mut Attempt,
        message: &VendorMessage<'_>,
        rejected: Option<&Rejected>,
    ) -> Result<Reply, Fault> {
        let Attempt { route, context, deadline, usage, .. } = attempt;
        let text_flow = TextFlow::of(self.plan, route, self.output, rejected.is_some());
        let prompt = context.prompt(message, self.inputs(route, &[]), rejected);
        let mut conversation = context.conversation();
        let reader = ReplyReader::new(self.plan, route, text_flow, *deadline, self.output, self.report);
        let started = Instant::now();
        let result = reader.ask(&self.engine.store, &prompt, &mut conversation).await;
        match &result {
            Ok(_) => route.serving_model.note_success(started),
            // A client that leaves in the middle of a reply says nothing about the health of the backend.
            Err(fault) if fault.error.kind == ErrorKind::ClientDeparted && !self.output.is_at_checkpoint() => {}
            Err(fault) => fallbacks::note_failure(&route.serving_model, started, fault, self.report),
        }
        context.note_result(conversation, result.as_ref().ok());
        let reply = match result {
            Ok(reply) => reply,
            Err(fault) => Reply::thrown_away(context.violations_in(fault)?, text_flow, self.output.streamed_text()),
        };
        *usage = Usage::sum(*usage, reply.usage);
        Ok(reply)
    }

    /// Asks for a summary of the history and of the output before `index`, and puts it there.
    async fn add_summary(&mut self, answer: &mut Answer, index: usize) -> Result<(), Error> {
        let Answer { attempt, last_round: LastRound { reply, .. }, output, outcome } = answer;
        let route = &attempt.route;
        let inputs = self.inputs(route, &[]);
        let (mut context, message) =
            attempt.context.for_summary(inputs, &output[..index], !reply.calls.is_empty()).await?;
        let no_tools = Offer::withheld(route.offer.set.clone());
        let prompt = compaction::prompt(context.prompt(&message, inputs, None), route, &no_tools);
        let mut conversation = context.conversation();
        let reader = ReplyReader::new(self.plan, route, TextFlow::Private, attempt.deadline, self.output, self.report);
        let result = reader.ask(&self.engine.store, &prompt, &mut conversation).await;
        // Dropping the context retires that conversation.
        context.note_result(conversation, None);

        let summary = result.map_err(|fault| fault.error)?;
        outcome.usage = Usage::sum(outcome.usage, usage::of_summary(self.plan, route, &summary, &output[..index]));
        let summary = compaction::summary_in(&self.engine.store, self.plan, &summary).await?;
        compaction::insert(self.plan, summary, index, output, reply);
        attempt.context.retire();
        Ok(())
    }

    fn inputs<'t>(&self, route: &'t Route, tool_items: &'t [Item]) -> MessageInputs<'a, 't> {
        MessageInputs { engine: self.engine, plan: self.plan, files: self.files, route, tool_items }
    }
}

const MAX_CORRECTIONS: u32 = 2;
