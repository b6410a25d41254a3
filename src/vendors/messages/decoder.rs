//! Reads a Messages reply, as a stream of blocks or as one body.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::{Error, ErrorKind, IncompleteReason, MAX_OPEN_CALLS, Usage, quoted};
use crate::tools::VendorCall;
use crate::vendors::common::budget::ByteBudget;
use crate::vendors::common::framing::{self, Decoder, Progress};
use crate::vendors::common::sse::SseEvent;
use crate::vendors::{Fault, Step};

/// These start the state of a reasoning item, and say which type of block it was.
pub(super) const SIGNED: &str = "signed:";
pub(super) const REDACTED: &str = "redacted:";

pub(super) struct MessagesDecoder {
    open: OpenBlock,
    /// They wait for the stop reason, since a reply that was cut short may end in half a call.
    calls: Vec<VendorCall>,
    stop_reason: Option<String>,
    counts: Option<Counts>,
    /// For calls and signatures.
    budget: ByteBudget,
    progress: Progress,
}

enum OpenBlock {
    /// No block, or one that needs nothing at its end.
    Plain,
    Thinking {
        signature: String,
    },
    Call {
        id: Option<String>,
        name: String,
        first_input: String,
        input: String,
    },
}

/// An event, or a whole message.
#[derive(Deserialize)]
struct Event<'a> {
    r#type: Option<String>,
    #[serde(borrow)]
    message: Option<Box<Event<'a>>>,
    #[serde(borrow)]
    content: Option<Vec<Block<'a>>>,
    #[serde(borrow)]
    content_block: Option<Block<'a>>,
    #[serde(borrow)]
    delta: Option<Block<'a>>,
    stop_reason: Option<String>,
    usage: Option<Value>,
    error: Option<Value>,
}

/// A block, or a delta of a block or of the message.
#[derive(Deserialize)]
struct Block<'a> {
    r#type: Option<String>,
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    data: Option<String>,
    id: Option<String>,
    name: Option<String>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    partial_json: Option<String>,
    stop_reason: Option<String>,
}

/// The counts as this API has them. `uncached` leaves out what was read from the cache or written to it.
#[derive(Default)]
struct Counts {
    uncached: u64,
    cache_read: u64,
    cache_write: u64,
    output: u64,
    thinking: u64,
}

impl Decoder for MessagesDecoder {
    fn decode_event(&mut self, event: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let mut event = read(event.data)?;
        match event.r#type.take().as_deref() {
            Some("message_start") => self.count(event.message.and_then(|message| message.usage)),
            Some("content_block_start") => self.start_block(event.content_block.ok_or_else(Fault::garbled)?, steps)?,
            Some("content_block_delta") => self.add(event.delta.ok_or_else(Fault::garbled)?, steps)?,
            Some("content_block_stop") => self.stop_block(steps)?,
            Some("message_delta") => {
                self.stop_reason = event.delta.and_then(|delta| delta.stop_reason).or(self.stop_reason.take());
                self.count(event.usage);
            }
            Some("message_stop") => self.end(steps)?,
            _ => {}
        }
        Ok(())
    }

    fn decode_body(&mut self, body: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault> {
        let message = read(body)?;
        for block in message.content.ok_or_else(Fault::garbled)? {
            self.start_block(block, steps)?;
        }
        self.stop_reason = message.stop_reason;
        self.count(message.usage);
        self.end(steps)
    }

    fn progress(&self) -> Progress {
        self.progress
    }
}

fn read(json: &[u8]) -> Result<Event<'_>, Fault> {
    let event: Event<'_> = framing::parse(json)?;
    match &event.error {
        Some(error) => Err(Fault::reported(error)),
        None => Ok(event),
    }
}

impl MessagesDecoder {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self {
            open: OpenBlock::Plain,
            calls: Vec::new(),
            stop_reason: None,
            counts: None,
            budget: ByteBudget::new(max_bytes),
            progress: Progress::Open,
        }
    }

    fn start_block(&mut self, mut block: Block<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.stop_block(steps)?;
        match block.r#type.as_deref() {
            Some("text") => {}
            Some("thinking") => self.open = OpenBlock::Thinking { signature: String::new() },
            Some("redacted_thinking") => {
                steps.push(Step::ReasoningEnd(format!("{REDACTED}{}", block.data.take().unwrap_or_default())));
            }
            Some("tool_use") => {
                let id = block.id.take();
                let name = block.name.take().ok_or_else(Fault::garbled)?;
                let first_input = block.input.map_or("", RawValue::get).to_owned();
                self.budget.charge(id.as_ref().map_or(0, String::len) + name.len() + first_input.len())?;
                self.open = OpenBlock::Call { id, name, first_input, input: String::new() };
            }
            _ => return Ok(()),
        }
        self.add(block, steps)
    }

    /// Takes what a delta, or the start of a block, adds to the open block.
    fn add(&mut self, more: Block<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        steps.extend(more.text.filter(|text| !text.is_empty()).map(Step::Text));
        steps.extend(more.thinking.filter(|text| !text.is_empty()).map(Step::Reasoning));
        let (collected, piece) = match &mut self.open {
            OpenBlock::Plain => return Ok(()),
            OpenBlock::Thinking { signature } => (signature, more.signature.unwrap_or_default()),
            OpenBlock::Call { input, .. } => (input, more.partial_json.unwrap_or_default()),
        };
        collected.push_str(&piece);
        Ok(self.budget.charge(piece.len())?)
    }

    fn stop_block(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        match std::mem::replace(&mut self.open, OpenBlock::Plain) {
            OpenBlock::Plain => {}
            OpenBlock::Thinking { signature } => steps.push(Step::ReasoningEnd(format!("{SIGNED}{signature}"))),
            OpenBlock::Call { .. } if self.calls.len() == MAX_OPEN_CALLS => {
                let message = format!("the vendor's reply has more than {MAX_OPEN_CALLS} calls");
                return Err(Fault::unknown(Error::vendor(ErrorKind::VendorGarbled, message)));
            }
            OpenBlock::Call { id, name, first_input, input } => {
                self.calls.push(VendorCall::from_text(id, name, if input.is_empty() { &first_input } else { &input }));
            }
        }
        Ok(())
    }

    /// Takes running totals. A later event may leave out a count, or have a zero in its place.
    fn count(&mut self, usage: Option<Value>) {
        let Some(usage) = usage else { return };
        let counts = self.counts.get_or_insert_default();
        for (count, path) in [
            (&mut counts.uncached, "/input_tokens"),
            (&mut counts.cache_read, "/cache_read_input_tokens"),
            (&mut counts.cache_write, "/cache_creation_input_tokens"),
            (&mut counts.output, "/output_tokens"),
            (&mut counts.thinking, "/output_tokens_details/thinking_tokens"),
        ] {
            *count = usage.pointer(path).and_then(Value::as_u64).filter(|new| *new > 0).unwrap_or(*count);
        }
    }

    fn end(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.stop_block(steps)?;
        let incomplete = match self.stop_reason.as_deref().ok_or_else(Fault::cut_short)? {
            "end_turn" | "stop_sequence" | "tool_use" => None,
            "max_tokens" | "model_context_window_exceeded" => Some(IncompleteReason::MaxOutputTokens),
            "refusal" => Some(IncompleteReason::ContentFilter),
            "schema_enforcement_failed" => {
                let error = Error::new(ErrorKind::JsonRejected, "the vendor rejected its model's JSON");
                return Err(Fault::unknown(error.at("text.format").detail("It does not match the schema.")));
            }
            other => {
                let error =
                    Error::vendor(ErrorKind::VendorFailed, "the vendor's model stopped before its answer's end");
                return Err(Fault::unknown(error.detail(format!("stop_reason is {}", quoted(other)))));
            }
        };
        if incomplete.is_none() {
            steps.extend(self.calls.drain(..).map(Step::Call));
        }
        steps.extend(self.counts.take().map(|counts| Step::Usage(counts.into_usage())));
        steps.push(Step::End(incomplete));
        self.progress = Progress::Done;
        Ok(())
    }
}

impl Counts {
    fn into_usage(self) -> Usage {
        Usage {
            input: self.uncached.saturating_add(self.cache_read).saturating_add(self.cache_write),
            cached: self.cache_read,
            cache_write: self.cache_write,
            output: self.output,
            reasoning: self.thinking,
            estimated: false,
        }
    }
}
