//! Gets an answer from one vendor: continues a thread or rebuilds one, then asks for corrections until it is valid.

use std::borrow::Cow;
use std::sync::Arc;

use tokio::time::Instant;

use super::caches::run_blocking;
use super::constraints::{ValidReply, Violation};
use super::instructions::InstructionUpdate;
use super::output::Remainder;
use super::reply::{ReplyReader, TextFlow, VendorReply};
use super::route::Route;
use super::threads::{TakenThread, ThreadGuard};
use super::turn::Turn;
use super::{decisions, reply_states, usage};
use crate::model::{
    Continuity, Error, ErrorKind, InForce, Item, Outcome, Purpose, RebuildReason, ReplyStates, Usage, VendorFields,
    now_seconds,
};
use crate::observe::METRICS;
use crate::tools::VendorCall;
use crate::vendors::{Delivery, Fault, Prompt, Rejected, vendor_id};

pub(super) struct Exchange<'x, 't> {
    turn: &'x mut Turn<'t>,
    route: &'x Arc<Route>,
    thread: ThreadGuard,
    /// When the vendor's time for the whole turn is over.
    deadline: Instant,
    /// What a correction must bring again: the whole history, for a vendor that keeps none.
    resent_items: Cow<'t, [Item]>,
    resent_states: ReplyStates,
    corrections: u32,
    /// The sum of what the vendor has reported.
    usage: Option<Usage>,
}

/// A valid answer, ready to commit.
pub(super) struct Answer {
    pub(super) route: Arc<Route>,
    pub(super) output: Vec<Item>,
    pub(super) outcome: Outcome,
    /// The calls in `output`, as the model made them.
    pub(super) calls: Vec<VendorCall>,
    /// What the vendor put on its message.
    pub(super) fields: VendorFields,
    pub(super) thread: ThreadGuard,
    pub(super) deadline: Instant,
}

impl<'x, 't> Exchange<'x, 't> {
    pub(super) fn new(turn: &'x mut Turn<'t>, route: &'x Arc<Route>, thread: ThreadGuard) -> Self {
        let deadline = Instant::now() + route.serving_model.vendor.timeouts.overall;
        Self {
            turn,
            route,
            thread,
            deadline,
            resent_items: Cow::default(),
            resent_states: ReplyStates::new(),
            corrections: 0,
            usage: None,
        }
    }

    pub(super) async fn run(mut self) -> Result<Answer, Fault> {
        let mut reply = self.first_reply().await?;
        loop {
            // A refusal stands unchecked. So does the text of a reply that was cut short, whose calls may be half written.
            if reply.incomplete.is_some() || (reply.is_refusal && reply.calls.is_empty()) {
                let text = std::mem::take(&mut reply.held);
                return Ok(self.into_answer(ValidReply { text, calls: Vec::new() }, reply));
            }
            let (checked, checked_reply) = self.check(reply).await?;
            match checked {
                Ok(valid) => return Ok(self.into_answer(valid, checked_reply)),
                Err(violation) => reply = self.correct(checked_reply, violation).await?,
            }
        }
    }

    async fn first_reply(&mut self) -> Result<VendorReply, Fault> {
        let Turn { engine, plan, .. } = *self.turn;
        let remembers = self.route.scope.remembers;
        let mut result = match self.thread.taken().cloned() {
            Some(taken) if remembers => self.continue_thread(&taken).await,
            _ => self.start_thread(None).await,
        };
        if let Err(Fault { delivery: Delivery::ThreadLost, error, .. }) = &result
            && self.thread.taken().is_some()
        {
            let cause = error.clone();
            let lost = std::mem::replace(&mut self.thread, ThreadGuard::empty(engine, plan, self.route));
            result = self.start_thread(Some(&cause)).await;
            // If a rebuilt message is refused too, the key or the target is at fault and the old thread may be good.
            if result.as_ref().is_err_and(|fault| fault.delivery == Delivery::Refused) {
                self.thread = lost;
            }
        }
        if result.as_ref().is_err_and(|fault| fault.delivery == Delivery::Refused || !remembers) {
            self.thread.put_back().await?;
        }
        result
    }

    /// Sends the vendor only what its conversation has not heard.
    async fn continue_thread(&mut self, taken: &TakenThread) -> Result<VendorReply, Fault> {
        let Turn { plan, files, .. } = *self.turn;
        let thread = &taken.thread;
        let (seen, unseen) = plan.history.items.split_at(taken.boundary.at);
        self.turn.downstream.facts.continuity = Some(Continuity::Continued);
        self.turn.report.rebuild_reason = None;
        self.turn.report.vendor_conversation = Some(vendor_id(&thread.state).to_owned());
        decisions::thread_continued(&self.turn.report.recorder, unseen.len());

        self.thread.set_state(thread.state.clone());
        let prompt = Prompt {
            instructions_heard: taken.instructions == InstructionUpdate::Nothing,
            changed_instructions: taken.instructions.lines(),
            seen,
            sent_calls: &thread.calls,
            ..self.route.opening_prompt(plan, unseen, files)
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
            None => self.thread.rebuild_reason().filter(|_| matches!(continuity, Continuity::Rebuilt)),
        };
        self.turn.downstream.facts.continuity = Some(continuity);
        self.turn.report.vendor_conversation = None;
        self.turn.report.rebuild_reason = reason;
        decisions::thread_started(&self.turn.report.recorder, self.route, reason, lost);

        let items = plan.history.whole(&engine.store, &plan.tenant).await?;
        let states = reply_states::load(&engine.store, &plan.tenant, self.route, &items).await;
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
        let can_ask = self.thread.state().is_some() || !self.route.scope.remembers;
        let has_sent_wrong_text = was_streamed && violation.is_about_text();
        if !can_ask || has_sent_wrong_text || self.corrections == MAX_CORRECTIONS {
            let hint = self.route.serving_model.backend().profile().missing_call_hint;
            return Err(Fault::unknown(violation.into_error(self.corrections, hint)));
        }
        self.corrections += 1;
        self.turn.downstream.facts.corrections += 1;
        decisions::correction(&self.turn.report.recorder, self.corrections, &violation);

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
            None if !constraints.holds_text() && self.turn.plan.purpose == Purpose::Answer => TextFlow::Streamed,
            None if constraints.trusts_json() && prompt.stream => TextFlow::StreamedIfJson,
            _ => TextFlow::Held,
        };
        let reply = match send(self.turn, self.route, &mut self.thread, self.deadline, prompt, text_flow).await {
            Ok(reply) => reply,
            Err(fault) => self.thrown_away(fault, text_flow)?,
        };
        self.usage = usage::sum(self.usage, reply.usage);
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

    fn into_answer(self, valid: ValidReply, mut reply: VendorReply) -> Answer {
        let Self { turn, route, thread, deadline, .. } = self;
        decisions::calls_checked(&turn.report.recorder, &reply.calls, &valid.calls);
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
        let mut output = turn.output.assemble(remainder);
        add_callers(&mut output, &reply.calls);
        let usage = usage::of_turn(turn.plan, route, self.usage, &output);
        let rules = route.serving_model.option_rules(route.offer.has_tools());
        let sent = InForce::requested(&turn.plan.options, |option| rules.is_mapped(option));
        let in_force = reply.in_force.or(sent);
        let outcome = Outcome { at: now_seconds(), incomplete: reply.incomplete, usage, in_force };
        Answer { route: route.clone(), output, outcome, calls: reply.calls, fields: reply.fields, thread, deadline }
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
    let reply = ReplyReader::new(turn, model, thread, deadline, text_flow).read(run.as_mut()).await;
    METRICS.vendor_answered(&model.vendor.name, started.elapsed());
    reply.map_err(|fault| {
        let fault = if route.scope.remembers { fault } else { safe_to_repeat(fault) };
        fault.scrubbed(&model.vendor.secrets)
    })
}

/// Gives each call in the output the `caller` that the vendor put on it.
fn add_callers(output: &mut [Item], made: &[VendorCall]) {
    let mut made = made.iter();
    for item in output {
        if let Item::Call(call) = item {
            let caller = made.next().and_then(|made| made.fields.get("caller"));
            call.caller = caller.filter(|caller| caller.is_object()).cloned().map(Box::new);
        }
    }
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
