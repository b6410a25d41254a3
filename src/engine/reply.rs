//! Reads one reply of the vendor, and passes on what need not wait for its check.

use tokio::time::{Instant, timeout_at};

use super::catalog::Model;
use super::constraints::Violation;
use super::route::Route;
use super::stop::StopFilter;
use super::threads::ThreadGuard;
use super::turn::Turn;
use crate::json;
use crate::model::{
    Citation, Error, ErrorKind, InForce, IncompleteReason, MAX_OPEN_CALLS, Passage, Phase, Reasoning, ServerItemKind,
    Usage, VendorFields,
};
use crate::tools::VendorCall;
use crate::vendors::{Fault, Run, Step, vendor_id};

/// A reply of the vendor that has been read to its end, and not checked yet.
#[derive(Default)]
pub(super) struct VendorReply {
    pub(super) text_flow: TextFlow,
    /// The text that was not streamed.
    pub(super) held: String,
    /// What that text is for.
    pub(super) phase: Option<Phase>,
    pub(super) calls: Vec<VendorCall>,
    /// What the vendor put on its message.
    pub(super) fields: VendorFields,
    /// Those that no streamed message has taken.
    pub(super) citations: Vec<Citation>,
    /// What the vendor has retrieved for its model.
    pub(super) passages: Vec<Passage>,
    pub(super) usage: Option<Usage>,
    pub(super) in_force: InForce,
    pub(super) incomplete: Option<IncompleteReason>,
    pub(super) is_refusal: bool,
    /// What was wrong, if the vendor has checked the reply itself and thrown it away.
    pub(super) violation: Option<Violation>,
}

/// What becomes of a reply's text.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum TextFlow {
    #[default]
    Held,
    Streamed,
    /// Streamed if it starts as an object. A server that ignores the format is likelier to start with words or a fence.
    StreamedIfJson,
    /// Held, and the rest of the reply is left out: it serves the bridge, and is no part of the answer.
    Private,
}

pub(super) struct ReplyReader<'r, 't> {
    turn: &'r mut Turn<'t>,
    model: &'r Model,
    /// Whether citations are shown as files of vector stores.
    cites_files: bool,
    thread: &'r mut ThreadGuard,
    /// When the vendor's time for the whole turn is over.
    deadline: Instant,
    stop: StopFilter<'t>,
    reply: VendorReply,
    has_begun: bool,
    bytes: usize,
}

#[derive(PartialEq)]
enum Progress {
    Open,
    Ended,
}

impl<'r, 't> ReplyReader<'r, 't> {
    pub(super) fn new(
        turn: &'r mut Turn<'t>,
        route: &'r Route,
        thread: &'r mut ThreadGuard,
        deadline: Instant,
        text_flow: TextFlow,
    ) -> Self {
        let stop = StopFilter::new(&turn.plan.stop);
        let reply = VendorReply { text_flow, ..VendorReply::default() };
        let cites_files = route.requested_native_search().is_some();
        Self {
            turn,
            model: &route.serving_model,
            cites_files,
            thread,
            deadline,
            stop,
            reply,
            has_begun: false,
            bytes: 0,
        }
    }

    pub(super) async fn read(mut self, run: &mut dyn Run) -> Result<VendorReply, Fault> {
        let mut steps = Vec::new();
        loop {
            // Steps that came before a fault count, so that what the client sees does not depend on chunking.
            let read = self.wait_for(run.next(&mut steps)).await.map_err(Fault::unknown)?;
            let has_output =
                steps.iter().any(|step| matches!(step, Step::Text(_) | Step::Reasoning(_) | Step::Call(_)));
            if has_output {
                self.turn.report.first_token();
            }
            if has_output || read.is_ok() {
                self.has_begun = true;
                self.turn.downstream.facts.answered_by.get_or_insert_with(|| self.model.name.clone());
            }
            for step in steps.drain(..) {
                self.charge(&step).map_err(Fault::unknown)?;
                if self.take(step) == Progress::Ended {
                    return Ok(self.reply);
                }
            }
            self.turn.downstream.flush_output().await.map_err(Fault::unknown)?;
            read?;
        }
    }

    /// Waits for the vendor while its time lasts, the client stays, and the bridge keeps running.
    async fn wait_for<T>(&mut self, vendor: impl Future<Output = T>) -> Result<T, Error> {
        let timeouts = self.model.vendor.timeouts;
        let (silence, setting) =
            if self.has_begun { (timeouts.idle, "idle") } else { (timeouts.first_byte, "first_byte") };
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
        let in_time = timeout_at(deadline.min(now + silence), vendor);
        let before_shutdown = self.turn.engine.cut_off.run_until_cancelled(in_time);
        let outcome = self.turn.downstream.wait_for(before_shutdown).await?;
        outcome.ok_or_else(Error::shutting_down)?.map_err(|_| timed_out())
    }

    fn take(&mut self, step: Step) -> Progress {
        match step {
            Step::Thread(state) => {
                self.turn.report.vendor_conversation = Some(vendor_id(&state).to_owned());
                self.thread.set_state(state);
            }
            Step::Text(delta) => {
                let text = self.stop.feed(delta);
                self.add_text(&text);
                if self.stop.has_stopped() {
                    // The vendor's conversation holds words that the client will never see, so it cannot go on.
                    self.thread.retire();
                    self.reply.calls.clear();
                    return Progress::Ended;
                }
            }
            Step::Phase(phase) => self.reply.phase = Some(phase),
            Step::Refusal => self.reply.is_refusal = true,
            Step::InForce(in_force) => self.reply.in_force = in_force,
            Step::Call(call) => self.reply.calls.push(call),
            Step::Fields(fields) => self.reply.fields = fields,
            Step::Citation(citation) => self.reply.citations.push(Citation { is_file: self.cites_files, ..citation }),
            Step::Passage(passage) => self.reply.passages.push(passage),
            Step::Usage(usage) => self.reply.usage = Some(usage),
            Step::End(incomplete) => {
                let rest = self.stop.take_withheld();
                self.add_text(&rest);
                self.reply.incomplete = incomplete;
                return Progress::Ended;
            }
            step => self.add_to_output(step),
        }
        Progress::Open
    }

    fn add_to_output(&mut self, step: Step) {
        let Turn { output, downstream, .. } = &mut *self.turn;
        match (step, self.reply.text_flow) {
            (_, TextFlow::Private) => {}
            (Step::MessageStart(phase), TextFlow::Streamed) => {
                output.cite(&mut self.reply.citations);
                output.start_message(phase, *downstream);
            }
            (Step::MessageEnd, TextFlow::Streamed) => {
                output.cite(&mut self.reply.citations);
                output.end_message();
            }
            (Step::Reasoning(delta), _) => output.add_reasoning(&delta, *downstream),
            (Step::ReasoningPart, _) => output.end_reasoning_part(),
            (Step::ReasoningEnd(payload), _) => {
                output.end_reasoning(Some(Reasoning::tagged(&self.model.owner_tag, &payload)), *downstream);
            }
            (Step::Hosted(item), _) => output.add_hosted(item, *downstream),
            _ => {}
        }
    }

    fn add_text(&mut self, mut text: &str) {
        if self.reply.text_flow == TextFlow::StreamedIfJson {
            text = text.trim_start();
            self.reply.text_flow = match text.chars().next() {
                None => return,
                Some('{') => TextFlow::Streamed,
                Some(_) => TextFlow::Held,
            };
        }
        if self.reply.text_flow != TextFlow::Streamed {
            return self.reply.held.push_str(text);
        }
        if let Some(search) = self.turn.unsent_search.take_if(|_| !text.is_empty()) {
            self.turn.output.add_server_item(ServerItemKind::Search(search), self.turn.downstream);
        }
        if let Some(phase) = self.reply.phase.take() {
            self.turn.output.set_phase(phase);
        }
        if self.reply.is_refusal {
            self.turn.output.start_refusal();
        }
        self.turn.output.add_text(text, self.turn.downstream);
    }

    /// Counts a step against the limits on one reply.
    fn charge(&mut self, step: &Step) -> Result<(), Error> {
        self.bytes += match step {
            Step::Text(text) | Step::Reasoning(text) => text.len(),
            Step::MessageStart(_) | Step::ReasoningPart => ITEM_BYTES,
            Step::ReasoningEnd(payload) => ITEM_BYTES + payload.len(),
            Step::Hosted(item) => {
                ITEM_BYTES + item.0.iter().map(|(name, value)| name.len() + value.get().len()).sum::<usize>()
            }
            Step::Call(call) => call.name.len() + call.input.get().len() + json::bytes(&call.fields).len(),
            Step::Fields(fields) => json::bytes(fields).len(),
            Step::Citation(citation) => ITEM_BYTES + citation.title.len() + citation.url.len(),
            Step::Passage(passage) => ITEM_BYTES + passage.filename.len() + passage.text.len(),
            Step::Thread(_) | Step::Phase(_) | Step::MessageEnd | Step::Refusal => 0,
            Step::Usage(_) | Step::InForce(_) | Step::End(_) => 0,
        };
        let max_bytes = self.model.vendor.max_reply_bytes;
        let is_one_call_too_many = matches!(step, Step::Call(_)) && self.reply.calls.len() == MAX_OPEN_CALLS;
        if self.bytes > max_bytes || is_one_call_too_many {
            let limits = format!("{max_bytes} bytes (limits.vendor_event_size) or {MAX_OPEN_CALLS} calls");
            return Err(Error::vendor(
                ErrorKind::VendorGarbled,
                format!("the vendor's reply passed the limit of {limits}"),
            ));
        }
        Ok(())
    }
}

/// Roughly what an item costs beside its content.
const ITEM_BYTES: usize = 256;
