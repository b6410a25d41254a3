//! Gets one valid reply from a vendor: continues a thread or rebuilds one, then asks for corrections as needed.

use std::borrow::Cow;
use std::sync::Arc;

use opentelemetry::KeyValue;
use tokio::time::Instant;

use super::caches::run_blocking;
use super::constraints::{ValidReply, Violation};
use super::instructions::InstructionUpdate;
use super::output::Remainder;
use super::reply::{ReplyReader, TextFlow, VendorReply};
use super::route::Route;
use super::session::Session;
use super::threads::{TakenThread, ThreadGuard};
use super::turn::Turn;
use super::{decisions, held_calls, reply_states, transcript, usage};
use crate::model::{
    Continuity, Error, ErrorKind, InForce, IncompleteReason, Item, Passage, Purpose, RebuildReason, ReplyState,
    ReplyStates, TurnId, VendorFields,
};
use crate::observe::{METRICS, Span};
use crate::tools::VendorCall;
use crate::vendors::{Delivery, Fault, Prompt, Rejected, vendor_id};

pub(super) struct Exchange<'x, 't> {
    turn: &'x mut Turn<'t>,
    route: &'x Arc<Route>,
    session: &'x mut Session,
    /// What a correction must bring again: the whole history, for a vendor that keeps none.
    resent_items: Cow<'t, [Item]>,
    resent_states: ReplyStates,
    corrections: u32,
}

/// A reply that has passed its check.
pub(super) struct CheckedReply {
    /// What the client has yet to get.
    pub(super) remainder: Remainder,
    /// The calls as the model made them.
    pub(super) calls: Vec<VendorCall>,
    /// The indexes of those that the bridge has run.
    pub(super) ran_at: Vec<usize>,
    /// What the vendor put on its message.
    pub(super) fields: VendorFields,
    pub(super) passages: Vec<Passage>,
    pub(super) in_force: InForce,
    pub(super) incomplete: Option<IncompleteReason>,
}

impl<'x, 't> Exchange<'x, 't> {
    pub(super) fn new(turn: &'x mut Turn<'t>, route: &'x Arc<Route>, session: &'x mut Session) -> Self {
        Self { turn, route, session, resent_items: Cow::default(), resent_states: ReplyStates::new(), corrections: 0 }
    }

    pub(super) async fn run(mut self) -> Result<CheckedReply, Fault> {
        let mut reply = self.first_reply().await?;
        loop {
            // A refusal stands unchecked. So does the text of a reply that was cut short, whose calls may be half written.
            if reply.incomplete.is_some() || (reply.is_refusal && reply.calls.is_empty()) {
                let text = std::mem::take(&mut reply.held);
                return Ok(self.into_checked(ValidReply { text, calls: Vec::new() }, reply));
            }
            let (checked, checked_reply) = self.check(reply).await?;
            match checked {
                Ok(valid) => return Ok(self.into_checked(valid, checked_reply)),
                Err(violation) => reply = self.correct(checked_reply, violation).await?,
            }
        }
    }

    async fn first_reply(&mut self) -> Result<VendorReply, Fault> {
        let Turn { engine, plan, .. } = *self.turn;
        let remembers = self.route.scope.remembers;
        if remembers && !self.session.is_first_round() {
            return Box::pin(self.send_results()).await;
        }
        let mut result = match self.session.thread.taken().cloned() {
            Some(taken) if remembers => self.continue_thread(&taken).await,
            _ => self.start_thread(None).await,
        };
        if let Err(Fault { delivery: Delivery::ThreadLost, error, .. }) = &result
            && self.session.thread.taken().is_some()
        {
            let cause = error.clone();
            let lost = std::mem::replace(&mut self.session.thread, ThreadGuard::empty(engine, plan, self.route));
            result = self.start_thread(Some(&cause)).await;
            // If a rebuilt message is refused too, the key or the target is at fault and the old thread may be good.
            if result.as_ref().is_err_and(|fault| fault.delivery == Delivery::Refused) {
                self.session.thread = lost;
            }
        }
        if result.as_ref().is_err_and(|fault| fault.delivery == Delivery::Refused || !remembers) {
            self.session.thread.put_back().await?;
        }
        result
    }

    /// Sends the results of the last round to the conversation that is waiting for them.
    async fn send_results(&mut self) -> Result<VendorReply, Fault> {
        let Turn { engine, plan, files, .. } = *self.turn;
        if self.session.thread.state().is_none() {
            return self.start_thread(None).await;
        }
        let sent_calls = std::mem::take(&mut self.session.sent_calls);
        let results = std::mem::take(&mut self.session.results);
        let next = transcript::continuation(&sent_calls, &results, &[], &[], plan.phrases());
        let prompt = Prompt {
            instructions_heard: true,
            seen: &next.calls,
            sent_calls: &sent_calls,
            ..self.route.opening_prompt(plan, &next.unseen, files)
        };
        match self.ask(&prompt).await {
            Err(Fault { delivery: Delivery::ThreadLost, error, .. }) => {
                self.session.thread = ThreadGuard::empty(engine, plan, self.route);
                self.start_thread(Some(&error)).await
            }
            result => result,
        }
    }

    /// Sends the vendor only what its conversation has not heard.
    async fn continue_thread(&mut self, taken: &TakenThread) -> Result<VendorReply, Fault> {
        let Turn { plan, files, .. } = *self.turn;
        let thread = &taken.thread;
        let (seen, unseen) = plan.history.items.split_at(taken.boundary.at);
        self.turn.downstream.facts.continuity = Some(Continuity::Continued);
        self.turn.report.rebuild_reason = None;
        self.turn.report.vendor_conversation = Some(vendor_id(&thread.state).to_owned());
        decisions::thread_continued(self.turn.report.recorder(), unseen.len());

        self.session.thread.set_state(thread.state.clone());
        let mut seen = Cow::Borrowed(seen);
        if thread.calls.iter().any(|call| TurnId::is_server_item(&call.call_id)) {
            let first_open = seen.iter().rposition(|item| !item.is_open_call()).map_or(0, |index| index + 1);
            let held = Box::pin(held_calls::load(self.turn, thread.turn)).await?;
            seen.to_mut().splice(first_open..first_open, held);
        }
        let own = self.turn.tools.items.clone();
        let next = transcript::continuation(&thread.calls, &seen, unseen, &own, plan.phrases());
        let prompt = Prompt {
            instructions_heard: taken.instructions == InstructionUpdate::Nothing,
            changed_instructions: taken.instructions.lines(),
            seen: &next.calls,
            sent_calls: &thread.calls,
            ..self.route.opening_prompt(plan, &next.unseen, files)
        };
        self.ask(&prompt).await
    }

    /// Sends the vendor the whole history. `lost` is what it said of the thread that was taken, if one was.
    async fn start_thread(&mut self, lost: Option<&Error>) -> Result<VendorReply, Fault> {
        let Turn { engine, plan, files, .. } = *self.turn;
        let remembers = self.route.scope.remembers;
        let continuity = match (plan.history.has_past(), remembers) {
            (false, _) => Continuity::New,
            (true, true) => Continuity::Rebuilt,
            (true, false) => Continuity::Continued,
        };
        let reason = match lost {
            Some(_) => Some(RebuildReason::LostByVendor),
            None => self.session.thread.rebuild_reason().filter(|_| matches!(continuity, Continuity::Rebuilt)),
        };
        self.turn.downstream.facts.continuity = Some(continuity);
        self.turn.report.vendor_conversation = None;
        self.turn.report.rebuild_reason = reason;
        decisions::thread_started(self.turn.report.recorder(), self.route, reason, lost);

        let mut items = plan.history.whole(&engine.store, &plan.tenant).await?;
        let mut states = reply_states::load(&engine.store, &plan.tenant, self.route, &items).await;
        if self.route.has_server_tools {
            Box::pin(held_calls::restore(self.turn, &mut items)).await?;
        }
        if !self.turn.tools.items.is_empty() {
            items.to_mut().extend_from_slice(&self.turn.tools.items);
            let earlier_rounds = self.session.earlier_rounds.clone();
            states.insert(plan.id, ReplyState { earlier_rounds, ..ReplyState::default() });
        }
        let items = transcript::whole(items, &states, plan.phrases());
        let reply =
            self.ask(&Prompt { reply_states: &states, ..self.route.opening_prompt(plan, &items, files) }).await?;
        if !remembers {
            self.resent_items = items;
            self.resent_states = states;
        }
        Ok(reply)
    }

    /// Tells the model what was wrong with its reply, and reads the next one.
    async fn correct(&mut self, mut reply: VendorReply, violation: Violation) -> Result<VendorReply, Fault> {
        let was_streamed = reply.text_flow == TextFlow::Streamed;
        let can_ask = self.session.thread.state().is_some() || !self.route.scope.remembers;
        let has_sent_wrong_text = was_streamed && violation.is_about_text();
        if !can_ask || has_sent_wrong_text || self.corrections == MAX_CORRECTIONS {
            let hint = self.route.serving_model.backend().profile().missing_call_hint;
            return Err(Fault::unknown(violation.into_error(self.corrections, hint)));
        }
        self.corrections += 1;
        self.turn.downstream.facts.corrections += 1;
        decisions::correction(self.turn.report.recorder(), self.corrections, &violation);

        let mut text = reply.held;
        if was_streamed {
            self.turn.output.cite(&mut reply.citations);
            self.turn.output.streamed_text().clone_into(&mut text);
        }
        let faults = violation.sentences(self.turn.plan.phrases());
        let rejected = Rejected { text, calls: reply.calls, fields: reply.fields, faults };
        let items = std::mem::take(&mut self.resent_items);
        let states = std::mem::take(&mut self.resent_states);
        let prompt = Prompt {
            instructions_heard: true,
            rejected: Some(&rejected),
            reply_states: &states,
            demands: &self.route.constraints.demands,
            single_message: true,
            ..self.route.opening_prompt(self.turn.plan, &items, self.turn.files)
        };
        let reply = self.ask(&prompt).await;
        self.resent_items = items;
        self.resent_states = states;
        reply
    }

    async fn ask(&mut self, prompt: &Prompt<'_>) -> Result<VendorReply, Fault> {
        let constraints = &self.route.constraints;
        let text_flow = match prompt.rejected {
            // The passages come with the end of the reply, and their item stands before the message.
            _ if self.turn.unsent_search.as_ref().is_some_and(|search| search.shows_passages) => TextFlow::Held,
            None if !constraints.holds_text() && self.turn.plan.purpose == Purpose::Answer => TextFlow::Streamed,
            None if constraints.trusts_json() && prompt.stream => TextFlow::StreamedIfJson,
            _ => TextFlow::Held,
        };
        let reply =
            match send(self.turn, self.route, &mut self.session.thread, self.session.deadline, prompt, text_flow).await
            {
                Ok(reply) => reply,
                Err(fault) => self.thrown_away(fault, text_flow)?,
            };
        self.session.usage = usage::sum(self.session.usage, reply.usage);
        Ok(reply)
    }

    /// Makes an empty reply to correct, if the vendor has thrown its model's reply away. Passes any other fault on.
    fn thrown_away(&self, fault: Fault, text_flow: TextFlow) -> Result<VendorReply, Fault> {
        let violation = Violation::reported(&fault.error);
        if violation.is_none() || self.route.scope.remembers {
            return Err(fault);
        }
        let was_streamed = text_flow != TextFlow::Held && !self.turn.output.streamed_text().is_empty();
        let text_flow = if was_streamed { TextFlow::Streamed } else { TextFlow::Held };
        Ok(VendorReply { text_flow, violation, ..VendorReply::default() })
    }

    /// Checks a reply against the request's constraints, and hands it back.
    async fn check(&mut self, mut reply: VendorReply) -> Result<(Result<ValidReply, Violation>, VendorReply), Error> {
        if let Some(violation) = reply.violation.take() {
            return Ok((Err(violation), reply));
        }
        let route = self.route.clone();
        let is_streamed_json = reply.text_flow == TextFlow::Streamed && route.constraints.holds_text();
        if is_streamed_json {
            self.turn.output.streamed_text().clone_into(&mut reply.held);
        }
        let is_costly = route.constraints.checks_schema(&route.offer, &reply.calls);
        let check = move || {
            let checked = route.constraints.check(&route.offer, &reply.held, is_streamed_json, &reply.calls);
            Ok((checked, reply))
        };
        if is_costly { run_blocking(check).await } else { check() }
    }

    fn into_checked(self, valid: ValidReply, mut reply: VendorReply) -> CheckedReply {
        let Self { turn, route, .. } = self;
        decisions::calls_checked(turn.report.recorder(), &reply.calls, &valid.calls);
        let mut remainder = Remainder {
            text: valid.text,
            citations: reply.citations,
            phase: reply.phase,
            is_refusal: reply.is_refusal,
            calls: valid.calls,
            is_cut: reply.incomplete.is_some(),
            derives_call_ids: turn.plan.client.lacks_call_ids,
        };
        if remainder.calls.is_empty() {
            reply.calls.clear();
        } else if self.corrections > 0 && !route.constraints.holds_text() {
            // Beside a corrected call, text is only an apology. Without a call it is the answer.
            remainder.text.clear();
            remainder.citations.clear();
        }
        let VendorReply { calls, fields, passages, in_force, incomplete, .. } = reply;
        CheckedReply { remainder, calls, ran_at: Vec::new(), fields, passages, in_force, incomplete }
    }
}

/// Sends one prompt to the route's vendor, and reads the reply.
pub(super) async fn send(
    turn: &mut Turn<'_>,
    route: &Route,
    thread: &mut ThreadGuard,
    deadline: Instant,
    prompt: &Prompt<'_>,
    text_flow: TextFlow,
) -> Result<VendorReply, Fault> {
    let model = &route.serving_model;
    let state = thread.state().map(str::to_owned);
    let mut run = model.backend().run(prompt, state.as_deref())?;
    turn.downstream.add_notices(&run.notices());

    let started = Instant::now();
    let span = Span::start(|| format!("vendor {}", model.vendor.name));
    span.describe(|| [KeyValue::new("gen_ai.provider.name", model.backend().profile().kind)]);
    let reply = span.scope(ReplyReader::new(turn, route, thread, deadline, text_flow).read(run.as_mut())).await;
    METRICS.vendor_answered(&model.vendor.name, started.elapsed());
    decisions::vendor_answered(&span, reply.as_ref(), started.elapsed());
    reply.map_err(|fault| {
        let fault = if route.scope.remembers { fault } else { safe_to_repeat(fault) };
        fault.scrubbed(&model.vendor.secrets)
    })
}

/// Where the vendor keeps nothing, a second try cannot say anything twice, here or at a fallback.
fn safe_to_repeat(fault: Fault) -> Fault {
    if fault.delivery != Delivery::Unknown {
        return fault;
    }
    let is_gone = matches!(fault.error.kind, ErrorKind::VendorDisconnected | ErrorKind::VendorTimeout);
    Fault { unavailable: fault.unavailable || is_gone, ..fault.retryable() }
}

const MAX_CORRECTIONS: u32 = 2;
