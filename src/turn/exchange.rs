//! The talk with the vendor: continue a thread or rebuild one, then correct the reply until it keeps its promises.

use std::sync::Arc;

use super::caches::aside;
use super::files::Files;
use super::pacer::{Pacer, Wait};
use super::plan::Plan;
use super::promises::{Breach, Kept};
use super::report::Continuity;
use super::{Bridge, Sink};
use crate::backend::{Delivery, Fault, Prompt, Step};
use crate::digest::Blob;
use crate::error::Error;
use crate::history::{MAX_OPEN_CALLS, Taken};
use crate::item::{Citation, Item};
use crate::tools::VendorCall;

pub(super) struct Exchange<'a, 'e, S> {
    bridge: &'a Bridge,
    plan: &'a Arc<Plan>,
    pacer: Pacer<'a, 'e, S>,
}

/// A verified reply, ready to commit.
pub(super) struct Answer {
    pub(super) output: Vec<Item>,
    /// The calls in `output`, as the model made them.
    pub(super) calls: Vec<VendorCall>,
    /// `None` if the vendor named no conversation.
    pub(super) thread_state: Option<String>,
    pub(super) fetched: Vec<Blob>,
}

#[derive(Default)]
struct Attempt {
    /// The text that was not streamed.
    held: String,
    calls: Vec<VendorCall>,
    citations: Vec<Citation>,
    thread_state: Option<String>,
    bytes: usize,
}

impl<'a, 'e, S: Sink> Exchange<'a, 'e, S> {
    pub(super) fn new(bridge: &'a Bridge, plan: &'a Arc<Plan>, pacer: Pacer<'a, 'e, S>) -> Self {
        Self { bridge, plan, pacer }
    }

    /// Afterwards `taken` holds the thread only if the answer continues it.
    pub(super) async fn converse(mut self, taken: &mut Option<Taken>) -> Result<Answer, Error> {
        let plan = self.plan;
        let files = Files::new(self.bridge, plan);
        let mut reply = self.open(taken, &files).await?;
        let mut citations = Vec::new();
        loop {
            let streamed = !self.pacer.emitter.streamed().is_empty();
            let verdict;
            (verdict, reply) = self.verify(reply).await?;
            let breach = match verdict {
                Ok(kept) => return Ok(self.answer(kept, reply, citations, &files)),
                Err(breach) => breach,
            };
            let state = match reply.thread_state {
                Some(state) if self.pacer.report.corrections < MAX_CORRECTIONS => state,
                _ => return Err(self.gave_up(&breach)),
            };
            if streamed && self.pacer.report.corrections == 0 {
                citations = reply.citations;
            }
            self.pacer.report.corrections += 1;
            let prompt = Prompt { instructions: None, corrections: &breach.faults, ..plan.opening_prompt(&[], &files) };
            reply = self.ask(&prompt, Some(&state)).await.map_err(|fault| fault.error)?;
        }
    }

    async fn open(&mut self, taken: &mut Option<Taken>, files: &Files<'_>) -> Result<Attempt, Error> {
        let Some(held) = taken else { return self.start_thread(files).await.map_err(|fault| fault.error) };
        let thread = held.thread.turn;
        let mut result = self.continue_thread(held, files).await;
        if result.as_ref().is_err_and(|fault| fault.delivery == Delivery::ThreadLost) {
            *taken = None;
            result = self.start_thread(files).await;
        }
        // If the rebuilt message is refused too, the key or the target is at fault and the old thread may still be good.
        if result.as_ref().is_err_and(|fault| fault.delivery == Delivery::Refused) {
            self.bridge.store.put_back(&self.plan.tenant, thread).await?;
        }
        result.map_err(|fault| fault.error)
    }

    async fn continue_thread(&mut self, taken: &Taken, files: &Files<'_>) -> Result<Attempt, Fault> {
        let (plan, thread) = (self.plan, &taken.thread);
        self.pacer.report.thread(Continuity::Continued, Some(&thread.state));
        let (seen, unseen) = plan.history.items.split_at(taken.seen());
        let instructions = (thread.instructions != plan.instructions_digest()).then_some(plan.instructions.as_str());
        let prompt = Prompt { instructions, seen, sent_calls: &thread.calls, ..plan.opening_prompt(unseen, files) };
        self.ask(&prompt, Some(&thread.state)).await
    }

    async fn start_thread(&mut self, files: &Files<'_>) -> Result<Attempt, Fault> {
        let Plan { tenant, history, .. } = self.plan.as_ref();
        self.pacer.report.thread(if history.has_past() { Continuity::Rebuilt } else { Continuity::New }, None);
        let items = history.whole(self.bridge.store.as_ref(), tenant).await.map_err(Fault::refused)?;
        self.ask(&self.plan.opening_prompt(&items, files), None).await
    }

    async fn ask(&mut self, prompt: &Prompt<'_>, thread: Option<&str>) -> Result<Attempt, Fault> {
        let mut run = self.plan.model.backend().run(prompt, thread).map_err(Fault::refused)?;
        self.pacer.report.notices.extend(run.notices());
        let streams_text = prompt.corrections.is_empty() && !self.plan.promises.holds_text();
        let mut reply = Attempt { thread_state: thread.map(str::to_owned), ..Attempt::default() };
        let (mut wait, mut steps) = (Wait::FirstByte, Vec::new());
        loop {
            // Steps that came before a fault count, so that what the client sees does not depend on chunking.
            let read = self.pacer.wait(wait, run.next(&mut steps)).await.map_err(Fault::unknown)?;
            let mut unflushed = false;
            for step in steps.drain(..) {
                reply.charge(&step).map_err(Fault::unknown)?;
                match step {
                    Step::Thread(state) => {
                        self.pacer.report.vendor_thread = Some(reply.thread_state.insert(state).clone())
                    }
                    Step::Text(delta) if streams_text => {
                        self.pacer.text(&delta);
                        unflushed = true;
                    }
                    Step::Text(delta) => reply.held.push_str(&delta),
                    Step::Call(call) => reply.calls.push(call),
                    Step::Citation(citation) => reply.citations.push(citation),
                    Step::End => return Ok(reply),
                }
            }
            if unflushed {
                self.pacer.flush().await.map_err(Fault::unknown)?;
            }
            read?;
            wait = Wait::Idle;
        }
    }

    async fn verify(&mut self, reply: Attempt) -> Result<(Result<Kept, Breach>, Attempt), Error> {
        let plan = self.plan.clone();
        let is_costly = plan.promises.checks_schema(&plan.offer, &reply.calls);
        let verify = move || Ok((plan.promises.verify(&plan.offer, &reply.held, &reply.calls), reply));
        if is_costly { aside(verify).await } else { verify() }
    }

    fn answer(&self, mut kept: Kept, reply: Attempt, mut citations: Vec<Citation>, files: &Files<'_>) -> Answer {
        let corrected = self.pacer.report.corrections > 0 && !self.plan.promises.holds_text();
        // Beside a corrected call, text is only an apology. Without a call it is the answer.
        if corrected && !kept.calls.is_empty() {
            kept.text.clear();
        } else {
            citations.extend(reply.citations);
        }
        if !kept.text.is_empty() && !self.pacer.emitter.streamed().is_empty() {
            kept.text.insert_str(0, "\n\n");
        }
        let output = self.pacer.emitter.output(&kept.text, citations, kept.calls);
        Answer { output, calls: reply.calls, thread_state: reply.thread_state, fetched: files.fetched().clone() }
    }

    fn gave_up(&self, breach: &Breach) -> Error {
        let corrections = self.pacer.report.corrections;
        let error = |message: String| Error::invalid(breach.param, message).coded("promise_not_kept");
        if breach.call_missing {
            let hint = self.plan.model.backend().profile().missing_call_hint;
            return error(format!("the model made no call, even after {corrections} corrections. {hint}"));
        }
        error(format!("the model's reply was still wrong after {corrections} corrections"))
            .detail(breach.faults.join(" "))
    }
}

impl Attempt {
    fn charge(&mut self, step: &Step) -> Result<(), Error> {
        self.bytes += match step {
            Step::Text(text) => text.len(),
            Step::Call(call) => call.name.len() + call.input.get().len(),
            Step::Citation(citation) => citation.title.len() + citation.url.len(),
            Step::Thread(_) | Step::End => 0,
        };
        if self.bytes > MAX_REPLY_BYTES || (matches!(step, Step::Call(_)) && self.calls.len() == MAX_OPEN_CALLS) {
            let message =
                format!("the vendor's reply passed the limit of {MAX_REPLY_BYTES} bytes or {MAX_OPEN_CALLS} calls");
            return Err(Error::vendor("vendor_garbled", message));
        }
        Ok(())
    }
}

const MAX_CORRECTIONS: u32 = 2;
const MAX_REPLY_BYTES: usize = 16 << 20;
