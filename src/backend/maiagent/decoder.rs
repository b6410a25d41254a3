//! Turns the bytes of a MaiAgent reply into steps, without I/O. Strict about the end marker and tolerant of the rest.

use std::collections::HashSet;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::api;
use crate::backend::sse::{self, SseDecoder, SseEvent};
use crate::backend::{Delivery, Fault, Step};
use crate::error::Error;
use crate::item::Citation;
use crate::tools::VendorCall;

pub(super) struct Decoder {
    framing: Framing,
    reply: Reply,
}

enum Framing {
    Events(SseDecoder),
    /// One JSON object, collected so far.
    Whole(Vec<u8>),
}

#[derive(Default)]
struct Reply {
    /// The conversation that the message was sent to.
    expected: Option<String>,
    named_conversation: bool,
    text: String,
    /// Id, name and input of each call.
    calls: Vec<(Option<String>, String, String)>,
    cited: HashSet<String>,
    done: bool,
}

/// Sources disagree on whether streams are camel-cased, so both spellings are read.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Frame<'a> {
    #[serde(alias = "conversation_id", borrow)]
    conversation_id: Option<&'a RawValue>,
    content: Option<String>,
    done: Option<bool>,
    #[serde(alias = "content_payload", borrow)]
    content_payload: Option<&'a RawValue>,
    citations: Option<Value>,
    #[serde(alias = "citation_nodes")]
    citation_nodes: Option<Value>,
    error: Option<Value>,
    detail: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolCall<'a> {
    #[serde(alias = "tool_call_id")]
    tool_call_id: Option<Value>,
    name: String,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
}

impl Decoder {
    pub(super) fn new(is_event_stream: bool, conversation: Option<&str>) -> Self {
        Self {
            framing: if is_event_stream { Framing::Events(SseDecoder::default()) } else { Framing::Whole(Vec::new()) },
            reply: Reply { expected: conversation.map(str::to_owned), ..Reply::default() },
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.reply.done
    }

    pub(super) fn feed(&mut self, chunk: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault> {
        match &mut self.framing {
            Framing::Events(events) => events.feed(chunk, &mut |event| self.reply.event(event, steps)),
            Framing::Whole(body) if body.len() + chunk.len() > sse::MAX_EVENT_BYTES => Err(sse::TooLarge.into()),
            Framing::Whole(body) => {
                body.extend_from_slice(chunk);
                Ok(())
            }
        }
    }

    /// The body has ended.
    pub(super) fn finish(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        match &mut self.framing {
            Framing::Events(events) => events.finish(&mut |event| self.reply.event(event, steps))?,
            Framing::Whole(body) => self.reply.frame(body, steps)?,
        }
        if self.reply.done { Ok(()) } else { Err(cut_short()) }
    }
}

impl Reply {
    fn event(&mut self, event: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        match event {
            _ if self.done => Ok(()),
            SseEvent { name: b"error", data } => {
                Err(reported(&serde_json::from_slice(data).unwrap_or_else(|_| String::from_utf8_lossy(data).into())))
            }
            SseEvent { name, data } if FILLERS.iter().any(|filler| [name, data].contains(&filler.as_bytes())) => Ok(()),
            SseEvent { data, .. } => self.frame(data, steps),
        }
    }

    fn frame(&mut self, json: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault> {
        let frame: Frame =
            serde_json::from_slice(json).map_err(|cause| if cause.is_eof() { cut_short() } else { garbled() })?;
        let is_failure = |error: &Value| *error != false && !api::reason(error).is_empty();
        if let Some(error) = frame.error.or(frame.detail.filter(|_| frame.done.is_none())).filter(is_failure) {
            return Err(reported(&error));
        }
        let done = frame.done == Some(true);
        if !self.named_conversation {
            self.conversation(frame.conversation_id, steps)?;
        }
        self.text(frame.content.unwrap_or_default(), done, steps);
        if let Some(payload) = frame.content_payload {
            self.calls(payload, done, steps)?;
        }
        self.citations(frame.citations, frame.citation_nodes, steps);
        self.done = done;
        steps.extend(done.then_some(Step::End));
        Ok(())
    }

    fn conversation(&mut self, id: Option<&RawValue>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let id = id.and_then(|id| serde_json::from_str::<String>(id.get()).ok());
        let Some(id) = id.filter(|id| (1..=MAX_ID_BYTES).contains(&id.len())) else { return Ok(()) };
        if self.expected.as_ref().is_some_and(|expected| *expected != id) {
            // An answer from a fresh conversation has not seen the history.
            let error = Error::vendor("vendor_garbled", "MaiAgent answered in another conversation");
            let untouched = self.text.is_empty() && self.calls.is_empty();
            return Err(Fault { error, delivery: if untouched { Delivery::ThreadLost } else { Delivery::Unknown } });
        }
        self.named_conversation = true;
        steps.push(Step::Thread(id));
        Ok(())
    }

    fn text(&mut self, mut content: String, done: bool, steps: &mut Vec<Step>) {
        // The last event is documented as empty. Should it hold the whole answer, only the unsent end is new.
        if done && content.starts_with(&self.text) {
            content.drain(..self.text.len());
        }
        if !content.is_empty() {
            if !done {
                self.text.push_str(&content);
            }
            steps.push(Step::Text(content));
        }
    }

    fn calls(&mut self, payload: &RawValue, done: bool, steps: &mut Vec<Step>) -> Result<(), Fault> {
        #[derive(Deserialize)]
        struct Payload<'a> {
            #[serde(borrow)]
            items: Vec<&'a RawValue>,
        }
        #[derive(Deserialize)]
        struct Typed {
            r#type: String,
        }

        let items = match serde_json::from_str(payload.get()) {
            Ok(Payload { items }) => items,
            // Skipping it would turn a call into an empty answer.
            Err(_) if payload.get().contains(CALL_TYPE) => return Err(garbled()),
            Err(_) => Vec::new(),
        };
        let is_call =
            |item: &&RawValue| serde_json::from_str(item.get()).is_ok_and(|item: Typed| item.r#type == CALL_TYPE);
        for item in items.into_iter().filter(is_call) {
            let call: ToolCall = serde_json::from_str(item.get()).map_err(|_| garbled())?;
            let id =
                call.tool_call_id.and_then(|id| id.as_str().filter(|id| id.len() <= MAX_ID_BYTES).map(str::to_owned));
            let input = input_object(call.input);
            let identity = (id.clone(), call.name.clone(), input.get().to_owned());
            // Likewise, the last event is documented as not repeating the calls.
            if done && self.calls.contains(&identity) {
                continue;
            }
            self.calls.extend((!done).then_some(identity));
            steps.push(Step::Call(VendorCall { id, name: call.name, input }));
        }
        Ok(())
    }

    /// `citations` lists files and `citationNodes` the passages in them. Each file is cited once.
    fn citations(&mut self, files: Option<Value>, nodes: Option<Value>, steps: &mut Vec<Step>) {
        let files = files.iter().filter_map(Value::as_array).flatten();
        let nodes = nodes.iter().filter_map(Value::as_array).flatten();
        let passages = nodes.filter_map(|node| node.get("chatbotTextNode").or_else(|| node.get("chatbot_text_node")));
        for source in files.chain(passages) {
            let field = |name| source.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
            let link = field("file").filter(|url| url.starts_with("https://") || url.starts_with("http://"));
            let Some(title) = field("filename").or(link) else { continue };
            if self.cited.insert(link.unwrap_or(title).to_owned()) {
                self.cited.insert(title.to_owned());
                let unlinked = || format!("urn:knowledge:{}", utf8_percent_encode(title, NON_ALPHANUMERIC));
                steps.push(Step::Citation(Citation {
                    title: title.to_owned(),
                    url: link.map_or_else(unlinked, str::to_owned),
                }));
            }
        }
    }
}

/// `input` is documented as an object. Nothing, or an object written as text, is read as one.
fn input_object(input: Option<&RawValue>) -> Box<RawValue> {
    let Some(input) = input else { return crate::json::raw(&serde_json::Map::new()) };
    let text = serde_json::from_str::<String>(input.get()).ok();
    text.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_else(|| input.to_owned())
}

pub(super) fn cut_short() -> Fault {
    Fault::unknown(Error::vendor("vendor_disconnected", "MaiAgent's reply ended before its end marker"))
}

fn garbled() -> Fault {
    Fault::unknown(Error::vendor("vendor_garbled", "MaiAgent's reply is not the JSON that it documents"))
}

fn reported(error: &Value) -> Fault {
    Fault::unknown(Error::vendor("vendor_error", "MaiAgent reported a failure").detail(api::reason(error)))
}

/// Event names and data that say nothing.
const FILLERS: [&str; 6] = ["ping", "keepalive", "keep-alive", "heartbeat", "null", "[DONE]"];
const CALL_TYPE: &str = "client_tool_call";
const MAX_ID_BYTES: usize = 200;
