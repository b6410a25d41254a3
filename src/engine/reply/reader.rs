//! Sends one prompt and reads the vendor's reply. What need not wait for the reply's check goes on to the client.

use opentelemetry::KeyValue;
use tokio::time::Instant;

use super::output::OutputBuilder;
use super::stop::StopFilter;
use super::token_limit::TokenLimit;
use super::vendor_reply::{Reply, TextFlow};
use crate::engine::prepare::{Plan, Route, Violations, log_undeletable, remember_remote};
use crate::json;
use crate::model::{
    Citation, Error, ErrorKind, Fate, IncompleteReason, Logprob, MAX_OPEN_CALLS, Notice, Reasoning, RemoteKind,
};
use crate::observe::{METRICS, Span, TurnReport};
use crate::store::{Remote, Store, StoreError};
use crate::vendors::{Fault, Outgoing, Prompt, Run, Step, vendor_id};

pub(crate) struct ReplyReader<'r, 'o> {
    plan: &'r Plan,
    route: &'r Route,
    output: &'r mut OutputBuilder<'o>,
    report: &'r mut TurnReport,
    /// When the vendor's time for the whole turn is over.
    deadline: Instant,
    stop: StopFilter<'r>,
    token_limit: Option<TokenLimit>,
    reply: Reply,
    has_first_byte: bool,
    bytes: usize,
}

#[derive(PartialEq)]
enum Progress {
    Open,
    Ended,
}

impl TextFlow {
    /// Decides whether a reply's text may go to the client as it comes.
    pub(crate) fn of(plan: &Plan, route: &Route, output: &OutputBuilder<'_>, is_correction: bool) -> Self {
        // The passages come with the end of the reply, and their item stands before the message.
        let awaits_passages = output.unsent_search.as_ref().is_some_and(|search| search.shows_passages);
        match &route.constraints {
            _ if is_correction || awaits_passages => Self::Buffered,
            constraints if !constraints.buffers_text() && plan.wants_answer() => Self::Streamed,
            constraints if constraints.trusts_json() && plan.is_streamed() => Self::StreamedIfJson,
            _ => Self::Buffered,
        }
    }
}

impl<'r, 'o> ReplyReader<'r, 'o> {
    pub(crate) fn new(
        plan: &'r Plan,
        route: &'r Route,
        text_flow: TextFlow,
        deadline: Instant,
        output: &'r mut OutputBuilder<'o>,
        report: &'r mut TurnReport,
    ) -> Self {
        let is_answer = plan.wants_answer() && text_flow != TextFlow::Private;
        Self {
            plan,
            route,
            output,
            report,
            deadline,
            stop: StopFilter::new(if is_answer { &plan.request.stop } else { &[] }),
            token_limit: route.token_limit.filter(|_| is_answer).map(TokenLimit::new),
            reply: Reply { text_flow, ..Reply::default() },
            has_first_byte: false,
            bytes: 0,
        }
    }

    /// Sends the prompt to the vendor's `conversation`, or to a new one. That is updated even if the reply fails.
    pub(crate) async fn ask(
        self,
        store: &Store,
        prompt: &Prompt<'_>,
        conversation: &mut Option<String>,
    ) -> Result<Reply, Fault> {
        let model = &self.route.serving_model;
        let continued = conversation.clone();
        self.report.vendor_conversation = continued.as_deref().map(|state| vendor_id(state).to_owned());
        let outgoing = Outgoing::new(prompt, continued.as_deref())?;
        let mut run = outgoing.run(model.backend(), model.vendor.max_reply_bytes)?;
        self.output.downstream.add_notices(&run.notices());

        let started = Instant::now();
        let span = Span::start(|| format!("vendor {}", model.vendor.name));
        span.describe(|| [KeyValue::new("gen_ai.provider.name", model.backend().profile().kind)]);
        let result = span.scope(self.read(store, run.as_mut(), conversation)).await;
        let duration = started.elapsed();
        METRICS.vendor_answered(&model.vendor.name, duration);
        match &result {
            Ok(reply) => tracing::debug!(
                calls = reply.unchecked_calls.len(),
                citations = reply.citations.len(),
                is_cut = reply.incomplete.is_some(),
                ?duration,
                "vendor replied"
            ),
            Err(fault) => {
                let outcome = fault.error.kind.code();
                span.fail(outcome);
                tracing::debug!(outcome, delivery = ?fault.delivery, ?duration, "vendor failed");
            }
        }
        result.map_err(|fault| fault.scrubbed(&model.vendor.secrets))
    }

    async fn read(
        mut self,
        store: &Store,
        run: &mut dyn Run,
        conversation: &mut Option<String>,
    ) -> Result<Reply, Fault> {
        let mut steps = Vec::new();
        loop {
            // Steps that came before a fault count, so that what the client sees does not depend on chunking.
            let read = self.wait_for(run.next(&mut steps)).await.map_err(Fault::unknown)?;
            if !self.plan.end_users.is_empty() {
                self.remember_new_conversations(store, &steps, conversation).await.map_err(Fault::unknown)?;
            }
            let has_output =
                steps.iter().any(|step| matches!(step, Step::Text(_) | Step::Reasoning(_) | Step::Call(_)));
            if has_output {
                self.report.first_token();
            }
            self.has_first_byte |= has_output || read.is_ok();
            for step in steps.drain(..) {
                self.check_limits(&step).map_err(Fault::unknown)?;
                if self.handle(step, conversation) == Progress::Ended {
                    return Ok(self.reply);
                }
            }
            // Until the client has had a part of this reply, a fallback may still take over.
            if !self.output.is_at_checkpoint() {
                let model = &self.route.serving_model;
                self.output.downstream.facts.answered_by.get_or_insert_with(|| model.name.clone());
            }
            self.output.downstream.flush_output().await.map_err(Fault::unknown)?;
            read?;
        }
    }

    /// Records each conversation that these steps have opened. Fails if the turn's end user has been erased.
    async fn remember_new_conversations(
        &mut self,
        store: &Store,
        steps: &[Step],
        conversation: &mut Option<String>,
    ) -> Result<(), Error> {
        let vendor = &self.route.serving_model.vendor;
        for step in steps {
            let Step::Thread(state) = step else { continue };
            let earlier = conversation.replace(state.clone());
            if earlier.is_some_and(|earlier| vendor_id(&earlier) == vendor_id(state)) {
                continue;
            }
            let remote = Remote { backend: vendor.name.clone(), kind: RemoteKind::Conversation, state: state.clone() };
            match Box::pin(remember_remote(&store.with_retries(), self.plan, &remote)).await {
                Ok(()) => {}
                Err(StoreError::Erased) => {
                    if !vendor.backend.can_delete(remote.kind) {
                        log_undeletable(&self.plan.tenant, &remote);
                    }
                    return Err(StoreError::Erased.into());
                }
                // The turn's commit will most likely fail too, so the log must name it.
                Err(cause) => {
                    tracing::warn!(%cause, vendor_conversation = remote.id(), "vendor conversation not recorded")
                }
            }
        }
        Ok(())
    }

    /// Waits for the vendor while its time lasts, the client stays, and the bridge keeps running.
    async fn wait_for<T>(&mut self, vendor: impl Future<Output = T>) -> Result<T, Error> {
        let timeouts = self.route.serving_model.vendor.timeouts;
        let (silence, setting) =
            if self.has_first_byte { (timeouts.idle, "idle") } else { (timeouts.first_byte, "first_byte") };
        let deadline = self.deadline;
        let timed_out = || {
            let message = if Instant::now() >= deadline {
                format!("the vendor did not finish within {:?} (timeouts.overall)", timeouts.overall)
            } else {
                format!("the vendor was silent for {silence:?} (timeouts.{setting})")
            };
            Error::vendor(ErrorKind::VendorTimeout, message)
        };
        // A time-out cannot fire while the vendor always has more to read.
        let now = Instant::now();
        if now >= deadline {
            return Err(timed_out());
        }
        self.output.downstream.wait_for(deadline.min(now + silence), vendor).await?.ok_or_else(timed_out)
    }

    fn handle(&mut self, step: Step, conversation: &mut Option<String>) -> Progress {
        match step {
            Step::Thread(state) => {
                self.report.vendor_conversation = Some(vendor_id(&state).to_owned());
                *conversation = Some(state);
            }
            Step::ThreadLog(log) => self.reply.thread_log = log,
            Step::Question => self.handle_question(),
            Step::Text(delta) => return self.handle_text(delta),
            Step::Logprobs(tokens) if self.route.wants_logprobs => self.reply.pending_logprobs.add(tokens),
            Step::MessageEnd => {
                self.add_late_logprobs();
                self.add_to_output(Step::MessageEnd);
            }
            Step::Phase(phase) => self.reply.phase = Some(phase),
            Step::Refusal => self.reply.is_refusal = true,
            Step::EffectiveSettings(effective_settings) => self.reply.effective_settings = effective_settings,
            Step::Call(call) => self.reply.unchecked_calls.push(call),
            Step::BadCall(violation) => self.reply.violations = Some(Violations::of_call(violation)),
            Step::Fields(fields) => self.reply.fields = fields,
            Step::Citation(citation) => {
                self.reply.citations.push(Citation { is_file: self.route.native_search.is_some(), ..citation });
            }
            Step::Passage(passage) => self.reply.passages.push(passage),
            Step::Usage(usage) => self.reply.usage = Some(usage),
            Step::End(incomplete) => {
                let rest = self.stop.take_withheld();
                self.add_text(&rest);
                self.add_late_logprobs();
                self.report_missing_logprobs();
                self.reply.incomplete = incomplete;
                return Progress::Ended;
            }
            step => self.add_to_output(step),
        }
        Progress::Open
    }

    /// Where the client expects JSON, a call or a summary, a question is a refusal. The agent would take a correction
    /// for the user's answer.
    fn handle_question(&mut self) {
        let is_answer = self.plan.wants_answer() && self.reply.text_flow != TextFlow::Private;
        self.reply.is_question = true;
        self.reply.is_refusal |= self.route.constraints.buffers_text() || !is_answer;
        self.output.downstream.add_notices(&[Notice::new("answer", Fate::Awaited, AGENT_WAITS)]);
    }

    /// Adds text up to a stop sequence or the limit on tokens, and ends the reply there.
    fn handle_text(&mut self, mut delta: String) -> Progress {
        self.reply.pending_logprobs.withhold(&delta);
        let is_past_limit = self.token_limit.as_mut().is_some_and(|limit| limit.cut(&mut delta));
        let text = self.stop.feed(delta);
        self.add_text(&text);
        self.reply.stop_sequence = self.stop.stopped_at();
        if self.reply.stop_sequence.is_none() {
            if !is_past_limit {
                return Progress::Open;
            }
            let rest = self.stop.take_withheld();
            self.add_text(&rest);
            self.reply.incomplete = Some(IncompleteReason::MaxOutputTokens);
        }
        self.report_missing_logprobs();
        self.reply.is_cut_by_bridge = true;
        self.reply.unchecked_calls.clear();
        Progress::Ended
    }

    fn add_to_output(&mut self, step: Step) {
        let output = &mut *self.output;
        match (step, self.reply.text_flow) {
            (_, TextFlow::Private) => {}
            (Step::MessageStart(phase), TextFlow::Streamed) => {
                output.cite(&mut self.reply.citations);
                output.start_message(phase);
            }
            (Step::MessageEnd, TextFlow::Streamed) => {
                output.cite(&mut self.reply.citations);
                output.end_message();
            }
            (Step::Reasoning(delta), _) => output.add_reasoning(&delta),
            (Step::ReasoningPart, _) => output.end_reasoning_part(),
            (Step::ReasoningEnd(payload), _) => {
                output.end_reasoning(Some(Reasoning::tagged(&self.route.serving_model.owner_tag, &payload)));
            }
            (Step::Hosted(item), _) => output.add_hosted(item),
            _ => {}
        }
    }

    fn add_text(&mut self, mut text: &str) {
        self.reply.logprobs.extend(self.reply.pending_logprobs.release(text));
        if self.reply.text_flow == TextFlow::StreamedIfJson {
            text = text.trim_start();
            self.reply.text_flow = match text.chars().next() {
                None => return,
                Some('{') => TextFlow::Streamed,
                Some(_) => TextFlow::Buffered,
            };
        }
        if self.reply.text_flow != TextFlow::Streamed {
            return self.reply.text.push_str(text);
        }
        if !text.is_empty() {
            self.output.send_search();
        }
        if let Some(phase) = self.reply.phase.take() {
            self.output.set_phase(phase);
        }
        if self.reply.is_refusal {
            self.output.start_refusal();
        }
        self.output.add_text(text, &mut self.reply.logprobs);
    }

    /// Adds the log probabilities that came after their text.
    fn add_late_logprobs(&mut self) {
        self.reply.logprobs.extend(self.reply.pending_logprobs.release(""));
        if self.reply.text_flow == TextFlow::Streamed {
            self.output.add_logprobs(&mut self.reply.logprobs);
        }
    }

    /// Some servers ignore the request for log probabilities, which only their reply shows.
    fn report_missing_logprobs(&mut self) {
        if self.route.wants_logprobs && self.reply.pending_logprobs.are_missing() {
            self.output.downstream.add_notices(&[Notice::new("logprobs", Fate::Dropped, NO_LOGPROBS)]);
        }
    }

    /// Counts a step against the limits on one reply.
    fn check_limits(&mut self, step: &Step) -> Result<(), Error> {
        self.bytes += size_of_step(step);
        let max_bytes = self.route.serving_model.vendor.max_reply_bytes;
        let is_one_call_too_many = matches!(step, Step::Call(_)) && self.reply.unchecked_calls.len() == MAX_OPEN_CALLS;
        if self.bytes > max_bytes || is_one_call_too_many {
            let limits = format!("{max_bytes} bytes (limits.vendor_event_size) or {MAX_OPEN_CALLS} calls");
            let message = format!("the vendor's reply passed the limit of {limits}");
            return Err(Error::vendor(ErrorKind::VendorGarbled, message));
        }
        Ok(())
    }
}

fn size_of_step(step: &Step) -> usize {
    match step {
        Step::Text(text) | Step::Reasoning(text) => text.len(),
        Step::Logprobs(tokens) => tokens.iter().map(Logprob::weight).sum(),
        Step::MessageStart(_) | Step::ReasoningPart => ITEM_BYTES,
        Step::ReasoningEnd(payload) => ITEM_BYTES + payload.len(),
        Step::Hosted(item) => {
            ITEM_BYTES + item.0.iter().map(|(name, value)| name.len() + value.get().len()).sum::<usize>()
        }
        Step::Call(call) => call.name.len() + call.input.get().len() + json::bytes(&call.fields).len(),
        Step::Fields(fields) => json::bytes(fields).len(),
        Step::Citation(citation) => ITEM_BYTES + citation.title.len() + citation.url.len(),
        Step::Passage(passage) => ITEM_BYTES + passage.filename.len() + passage.text.len(),
        Step::Thread(_) | Step::Phase(_) | Step::MessageEnd | Step::Refusal | Step::BadCall(_) => 0,
        Step::ThreadLog(_) | Step::Question => 0,
        Step::Usage(_) | Step::EffectiveSettings(_) | Step::End(_) => 0,
    }
}

/// Roughly what an item costs beside its content.
const ITEM_BYTES: usize = 256;
const AGENT_WAITS: &str = "The agent has paused with a question, and the next message answers it.";
const NO_LOGPROBS: &str = "The vendor was asked for log probabilities, and sent none.";
