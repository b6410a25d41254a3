//! Reads one reply of the vendor, and passes on what need not wait for its check.

use super::Sink;
use super::pacer::{Pacer, Wait};
use super::retirement::Custody;
use crate::backend::{Fault, Run, Step};
use crate::catalog::Model;
use crate::error::Error;
use crate::item::MAX_OPEN_CALLS;
use crate::item::{Citation, Reasoning};
use crate::outcome::{Shortfall, Usage};
use crate::tools::VendorCall;

#[derive(Default)]
pub(super) struct Attempt {
    pub(super) flow: Flow,
    /// The text that was not streamed.
    pub(super) held: String,
    pub(super) calls: Vec<VendorCall>,
    pub(super) citations: Vec<Citation>,
    pub(super) usage: Option<Usage>,
    pub(super) shortfall: Option<Shortfall>,
    pub(super) is_refusal: bool,
    bytes: usize,
}

/// What becomes of the reply's text.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Flow {
    #[default]
    Held,
    Streamed,
    /// Streamed if it starts as an object. A server that ignores the format is likelier to start with words or a fence.
    StreamedIfJson,
}

impl Attempt {
    pub(super) async fn read(
        run: &mut dyn Run,
        flow: Flow,
        lender: &Model,
        custody: &mut Custody,
        pacer: &mut Pacer<'_, '_, impl Sink>,
    ) -> Result<Self, Fault> {
        let mut reply = Self { flow, ..Self::default() };
        let (mut wait, mut steps) = (Wait::FirstByte, Vec::new());
        loop {
            // Steps that came before a fault count, so that what the client sees does not depend on chunking.
            let read = pacer.wait(wait, run.next(&mut steps)).await.map_err(Fault::unknown)?;
            if steps.iter().any(|step| matches!(step, Step::Text(_) | Step::Reasoning(_) | Step::Call(_))) {
                pacer.report.first_token();
            }
            for step in steps.drain(..) {
                reply.charge(&step, lender.vendor.max_reply_bytes).map_err(Fault::unknown)?;
                match step {
                    Step::Thread(state) => {
                        pacer.report.vendor_thread(&state);
                        custody.hold(state);
                    }
                    Step::Text(delta) => reply.text(&delta, pacer),
                    Step::Reasoning(delta) => pacer.emit(|emitter, sink| emitter.reasoning(&delta, sink)),
                    Step::ReasoningEnd(payload) => {
                        pacer.emit(|emitter, sink| {
                            emitter.end_reasoning(Some(Reasoning::seal(&lender.maker, &payload)), sink)
                        });
                    }
                    Step::Hosted(item) => pacer.emit(|emitter, sink| emitter.hosted(item, sink)),
                    Step::Refusal => reply.is_refusal = true,
                    Step::Call(call) => reply.calls.push(call),
                    Step::Citation(citation) => reply.citations.push(citation),
                    Step::Usage(usage) => reply.usage = Some(usage),
                    Step::End(shortfall) => return Ok(Self { shortfall, ..reply }),
                }
            }
            pacer.flush_output().await.map_err(Fault::unknown)?;
            read?;
            pacer.report.accepted = true;
            wait = Wait::Idle;
        }
    }

    fn text(&mut self, mut delta: &str, pacer: &mut Pacer<'_, '_, impl Sink>) {
        if self.flow == Flow::StreamedIfJson {
            delta = delta.trim_start();
            self.flow = match delta.chars().next() {
                None => return,
                Some('{') => Flow::Streamed,
                Some(_) => Flow::Held,
            };
        }
        if self.flow == Flow::Streamed {
            pacer.emit(|emitter, sink| emitter.text(delta, sink));
        } else {
            self.held.push_str(delta);
        }
    }

    fn charge(&mut self, step: &Step, max_bytes: usize) -> Result<(), Error> {
        self.bytes += match step {
            Step::Text(text) | Step::Reasoning(text) => text.len(),
            Step::ReasoningEnd(payload) => ITEM_BYTES + payload.len(),
            Step::Hosted(item) => {
                ITEM_BYTES + item.0.iter().map(|(name, value)| name.len() + value.get().len()).sum::<usize>()
            }
            Step::Call(call) => call.name.len() + call.input.get().len(),
            Step::Citation(citation) => ITEM_BYTES + citation.title.len() + citation.url.len(),
            Step::Thread(_) | Step::Refusal | Step::Usage(_) | Step::End(_) => 0,
        };
        if self.bytes > max_bytes || (matches!(step, Step::Call(_)) && self.calls.len() == MAX_OPEN_CALLS) {
            let message = format!(
                "the vendor's reply passed the limit of {max_bytes} bytes (limits.vendor_event_size) or {MAX_OPEN_CALLS} calls"
            );
            return Err(Error::vendor("vendor_garbled", message));
        }
        Ok(())
    }
}

/// Roughly what an item costs beside its content.
const ITEM_BYTES: usize = 256;
