//! The talk with one vendor: continue a thread or rebuild one, then correct the reply until it keeps its promises.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use super::attempt::{Attempt, Flow};
use super::caches::aside;
use super::files::Files;
use super::pacer::Pacer;
use super::plan::Plan;
use super::promises::{Breach, Kept};
use super::report::Continuity;
use super::retirement::Custody;
use super::route::Route;
use super::witness;
use super::{Bridge, Sink};
use crate::backend::{Delivery, Fault, Prompt, Rejected};
use crate::digest::Blob;
use crate::error::Error;
use crate::history::Taken;
use crate::inspector::Lane;
use crate::item::{Citation, Item};
use crate::outcome::{Outcome, Usage};
use crate::telemetry::METRICS;
use crate::tools::VendorCall;

pub(super) struct Exchange<'x, 'p, 'e, S> {
    bridge: &'x Bridge,
    plan: &'x Plan,
    route: &'x Arc<Route>,
    files: &'x Files<'x>,
    pacer: &'x mut Pacer<'p, 'e, S>,
    custody: Custody,
    corrections: u32,
    usage: Option<Usage>,
}

/// A verified reply, ready to commit.
pub(super) struct Answer {
    pub(super) route: Arc<Route>,
    pub(super) output: Vec<Item>,
    pub(super) outcome: Outcome,
    /// The calls in `output`, as the model made them.
    pub(super) calls: Vec<VendorCall>,
    pub(super) custody: Custody,
    pub(super) fetched: Vec<Blob>,
}

impl<'x, 'p, 'e, S: Sink> Exchange<'x, 'p, 'e, S> {
    pub(super) fn new(files: &'x Files<'x>, route: &'x Arc<Route>, pacer: &'x mut Pacer<'p, 'e, S>) -> Self {
        let custody = Custody::new(&route.lender.vendor);
        Self { bridge: files.bridge, plan: files.plan, route, files, pacer, custody, corrections: 0, usage: None }
    }

    /// Afterwards `taken` holds the thread only if the answer continues it.
    pub(super) async fn converse(mut self, taken: &mut Option<Taken>) -> Result<Answer, Fault> {
        let (plan, route) = (self.plan, self.route);
        let (mut reply, whole_history) = self.open(taken).await?;
        let mut citations = Vec::new();
        while reply.shortfall.is_none() {
            let verdict;
            (verdict, reply) = self.verify(reply).await?;
            let breach = match verdict {
                Ok(kept) => {
                    witness::calls_read(&self.pacer.report.tap, &reply.calls, &kept.calls);
                    return Ok(self.answer(Some(kept), reply, citations));
                }
                Err(breach) => breach,
            };
            if reply.is_refusal {
                return Err(Fault::unknown(
                    Error::invalid("input", "the model refused").coded("refusal").detail(reply.held),
                ));
            }
            let was_streamed = reply.flow == Flow::Streamed;
            let can_ask = self.custody.state().is_some() || !route.scope.remembers;
            if !can_ask || self.corrections == MAX_CORRECTIONS || (was_streamed && breach.param == "text.format") {
                return Err(Fault::unknown(self.gave_up(&breach)));
            }
            let text = if was_streamed { self.pacer.emitter.streamed().to_owned() } else { reply.held };
            if was_streamed && !text.is_empty() {
                citations = reply.citations;
            }
            self.corrections += 1;
            self.pacer.report.corrections += 1;
            self.pacer.report.tap.note(
                Lane::Decision,
                format_args!("Correction {} for {}", self.corrections, breach.param),
                || breach.faults.join("\n"),
            );
            let rejected = Rejected { text, calls: reply.calls, faults: breach.faults };
            let prompt = route.opening_prompt(plan, &whole_history, self.files);
            let demands = &route.promises.demands;
            reply =
                self.ask(&Prompt { instructions_heard: true, rejected: Some(&rejected), demands, ..prompt }).await?;
        }
        Ok(self.answer(None, reply, citations))
    }

    /// The first reply, and the items that a correction must bring again.
    async fn open(&mut self, taken: &mut Option<Taken>) -> Result<(Attempt, Cow<'x, [Item]>), Fault> {
        let remembers = self.route.scope.remembers;
        let Some(held) = taken.take() else { return self.start_thread(None).await };
        let mut result = match remembers {
            true => self.continue_thread(&held).await.map(|reply| (reply, Cow::default())),
            false => self.start_thread(None).await,
        };
        let was_lost = result.as_ref().is_err_and(|fault| fault.delivery == Delivery::ThreadLost);
        let mut lost = Custody::new(&self.route.lender.vendor);
        if was_lost {
            std::mem::swap(&mut lost, &mut self.custody);
            result = self.start_thread(result.err().map(|fault| fault.error)).await;
        }
        match &result {
            Ok(_) if !was_lost => *taken = Some(held),
            // If a rebuilt message is refused too, the key or the target is at fault and the old thread may still be good.
            Err(fault) if fault.delivery == Delivery::Refused || !remembers => {
                self.bridge.store.put_back(&self.plan.tenant, held.thread.turn).await.map_err(Error::from)?;
                lost.release();
                self.custody.release();
            }
            _ => {}
        }
        result
    }

    async fn continue_thread(&mut self, taken: &Taken) -> Result<Attempt, Fault> {
        let (plan, thread) = (self.plan, &taken.thread);
        self.pacer.report.thread(Continuity::Continued, Some(&thread.state));
        self.custody.hold(thread.state.clone());
        let (seen, unseen) = plan.history.items.split_at(taken.seen());
        witness::continued(&self.pacer.report.tap, unseen.len());
        let instructions_heard = thread.instructions == plan.instructions_digest();
        let prompt = self.route.opening_prompt(plan, unseen, self.files);
        self.ask(&Prompt { instructions_heard, seen, sent_calls: &thread.calls, ..prompt }).await
    }

    /// `lost` is what the vendor said of the thread that was taken, if one was.
    async fn start_thread(&mut self, lost: Option<Error>) -> Result<(Attempt, Cow<'x, [Item]>), Fault> {
        let (plan, remembers) = (self.plan, self.route.scope.remembers);
        let continuity = match (plan.history.has_past(), remembers) {
            (false, _) => Continuity::New,
            (true, true) => Continuity::Rebuilt,
            (true, false) => Continuity::Continued,
        };
        self.pacer.report.thread(continuity, None);
        if self.pacer.report.tap.is_open() {
            Box::pin(witness::started(&self.pacer.report.tap, self.bridge, plan, self.route, lost.as_ref())).await;
        }
        let items = plan.history.whole(self.bridge.store.as_ref(), &plan.tenant).await?;
        let reply = self.ask(&self.route.opening_prompt(plan, &items, self.files)).await?;
        Ok((reply, if remembers { Cow::default() } else { items }))
    }

    async fn ask(&mut self, prompt: &Prompt<'_>) -> Result<Attempt, Fault> {
        let Route { lender, promises, scope, .. } = self.route.as_ref();
        let flow = match prompt.rejected {
            None if !promises.holds_text() && self.plan.compaction.is_none() => Flow::Streamed,
            None if promises.trusts_json() && prompt.stream => Flow::StreamedIfJson,
            _ => Flow::Held,
        };
        let thread = self.custody.state().map(str::to_owned);
        let mut run = lender.backend().run(prompt, thread.as_deref())?;
        self.pacer.report.notices.extend(run.notices());
        let started = Instant::now();
        let reply = Attempt::read(run.as_mut(), flow, lender, &mut self.custody, self.pacer).await;
        METRICS.vendor_answered(&lender.vendor.name, started.elapsed());
        // Where nothing is kept, a second try cannot say anything twice.
        let reply = reply.map_err(|fault| match fault.delivery {
            Delivery::Unknown if !scope.remembers => {
                let is_gone = matches!(fault.error.code, "vendor_disconnected" | "vendor_timeout");
                Fault { unavailable: fault.unavailable || is_gone, ..fault.retryable() }
            }
            _ => fault,
        });
        let reply = reply.map_err(|fault| fault.scrubbed(lender.vendor.key.as_ref()))?;
        self.usage = self.usage.into_iter().chain(reply.usage).reduce(|sum, usage| sum + usage);
        Ok(reply)
    }

    async fn verify(&mut self, mut reply: Attempt) -> Result<(Result<Kept, Breach>, Attempt), Error> {
        let route = self.route.clone();
        let is_streamed_json = reply.flow == Flow::Streamed && route.promises.holds_text();
        if is_streamed_json {
            self.pacer.emitter.streamed().clone_into(&mut reply.held);
        }
        let is_costly = route.promises.checks_schema(&route.offer, &reply.calls);
        let verify =
            move || Ok((route.promises.verify(&route.offer, &reply.held, is_streamed_json, &reply.calls), reply));
        if is_costly { aside(verify).await } else { verify() }
    }

    /// Without `kept` the reply was cut short: its text stands unchecked, and its calls may be half written.
    fn answer(self, kept: Option<Kept>, mut reply: Attempt, mut citations: Vec<Citation>) -> Answer {
        let (mut text, calls) = kept.map_or((reply.held, None), |kept| (kept.text, Some(kept.calls)));
        let has_calls = calls.as_ref().is_some_and(|calls| !calls.is_empty());
        // Beside a corrected call, text is only an apology. Without a call it is the answer.
        if self.corrections > 0 && has_calls && !self.route.promises.holds_text() {
            text.clear();
        } else {
            citations.extend(reply.citations);
        }
        if !text.is_empty() && !self.pacer.emitter.streamed().is_empty() {
            text.insert_str(0, "\n\n");
        }
        reply.calls.retain(|_| has_calls);
        Answer {
            route: self.route.clone(),
            output: self.pacer.emitter.output(&text, citations, calls),
            outcome: Outcome { at: crate::id::now_millis() / 1000, shortfall: reply.shortfall, usage: self.usage },
            calls: reply.calls,
            custody: self.custody,
            fetched: self.files.fetched().clone(),
        }
    }

    fn gave_up(&self, breach: &Breach) -> Error {
        let corrections = self.corrections;
        let error = |message: String| Error::invalid(breach.param, message).coded("promise_not_kept");
        if breach.call_missing {
            let hint = self.route.lender.backend().profile().missing_call_hint;
            return error(format!("the model made no call, even after {corrections} corrections. {hint}"));
        }
        error(format!("the model's reply was still wrong after {corrections} corrections"))
            .detail(breach.faults.join(" "))
    }
}

const MAX_CORRECTIONS: u32 = 2;
