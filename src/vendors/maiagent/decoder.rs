//! Turns a MaiAgent reply into steps.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::{Citation, Error, ErrorKind, VendorFields};
use crate::tools::VendorCall;
use crate::vendors::common::framing::{Decoder, Progress, parse};
use crate::vendors::common::sse::SseEvent;
use crate::vendors::fault::reason;
use crate::vendors::{Fault, Step};

#[derive(Default)]
pub(super) struct CompletionDecoder {
    /// The conversation that the message was sent to.
    expected: Option<String>,
    named_conversation: bool,
    text: String,
    /// Id, name and input of each call.
    calls: Vec<(Option<String>, String, String)>,
    cited: HashSet<String>,
    done: bool,
}

/// One event of a stream, or a whole plain reply.
///
/// Sources disagree on whether streams are camel-cased, so both spellings are read. Rare fields are boxed.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Frame<'a> {
    #[serde(alias = "conversation_id", borrow)]
    conversation_id: Option<&'a RawValue>,
    content: Option<String>,
    done: Option<bool>,
    #[serde(alias = "content_payload", borrow)]
    content_payload: Option<&'a RawValue>,
    citations: Option<Box<Value>>,
    #[serde(alias = "citation_nodes")]
    citation_nodes: Option<Box<Value>>,
    error: Option<Box<Value>>,
    detail: Option<Box<Value>>,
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

impl Decoder for CompletionDecoder {
    fn decode_event(&mut self, event: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.read_frame(parse(event.data)?, steps)
    }

    fn decode_body(&mut self, body: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault> {
        let mut frame: Frame = parse(body)?;
        // One of MaiAgent's pages shows a whole reply without `done`.
        if frame.done.is_none() && (frame.content.is_some() || frame.content_payload.is_some()) {
            frame.done = Some(true);
        }
        self.read_frame(frame, steps)
    }

    fn progress(&self) -> Progress {
        if self.done { Progress::Done } else { Progress::Open }
    }
}

impl CompletionDecoder {
    pub(super) fn new(conversation: Option<&str>) -> Self {
        Self { expected: conversation.map(str::to_owned), ..Self::default() }
    }

    fn read_frame(&mut self, frame: Frame<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let is_failure = |error: &Value| *error != false && !reason(error).is_empty();
        // Django REST framework names its errors `detail`.
        let detail = frame.detail.filter(|_| frame.done.is_none());
        if let Some(error) = frame.error.or(detail)
            && is_failure(&error)
        {
            return Err(Fault::reported(&error));
        }
        let done = frame.done == Some(true);
        if !self.named_conversation {
            self.read_conversation(frame.conversation_id, steps)?;
        }
        self.read_text(frame.content.unwrap_or_default(), done, steps);
        if let Some(payload) = frame.content_payload {
            self.read_calls(payload, done, steps)?;
        }
        self.read_citations(frame.citations.as_deref(), frame.citation_nodes.as_deref(), steps);
        self.done = done;
        if done {
            steps.push(Step::End(None));
        }
        Ok(())
    }

    fn read_conversation(&mut self, id: Option<&RawValue>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let id = id.and_then(|id| serde_json::from_str::<String>(id.get()).ok());
        let Some(id) = id.filter(|id| (1..=MAX_ID_BYTES).contains(&id.len())) else { return Ok(()) };
        if self.expected.as_ref().is_some_and(|expected| *expected != id) {
            // An answer from a fresh conversation has not seen the history.
            let error = Error::vendor(ErrorKind::VendorGarbled, "MaiAgent answered in another conversation");
            return Err(Fault::unknown(error).lost_if(self.text.is_empty() && self.calls.is_empty()));
        }
        self.named_conversation = true;
        steps.push(Step::Thread(id));
        Ok(())
    }

    fn read_text(&mut self, mut content: String, done: bool, steps: &mut Vec<Step>) {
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

    fn read_calls(&mut self, payload: &RawValue, done: bool, steps: &mut Vec<Step>) -> Result<(), Fault> {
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
            Err(_) if payload.get().contains(CALL_TYPE) => return Err(Fault::garbled()),
            Err(_) => Vec::new(),
        };
        let is_call =
            |item: &&RawValue| serde_json::from_str(item.get()).is_ok_and(|item: Typed| item.r#type == CALL_TYPE);
        for item in items.into_iter().filter(is_call) {
            let call: ToolCall = serde_json::from_str(item.get()).map_err(|_| Fault::garbled())?;
            let id =
                call.tool_call_id.and_then(|id| id.as_str().filter(|id| id.len() <= MAX_ID_BYTES).map(str::to_owned));
            let input = input_object(call.input);
            let identity = (id.clone(), call.name.clone(), input.get().to_owned());
            // Likewise, the last event is documented as not repeating the calls.
            if done && self.calls.contains(&identity) {
                continue;
            }
            if !done {
                self.calls.push(identity);
            }
            steps.push(Step::Call(VendorCall {
                id,
                name: call.name,
                namespace: None,
                input,
                fields: VendorFields::new(),
            }));
        }
        Ok(())
    }

    /// Cites each file once. `citations` lists files, and `citationNodes` the passages in them.
    fn read_citations(&mut self, files: Option<&Value>, nodes: Option<&Value>, steps: &mut Vec<Step>) {
        let files = files.and_then(Value::as_array).into_iter().flatten();
        let nodes = nodes.and_then(Value::as_array).into_iter().flatten();
        steps.extend(nodes.clone().filter_map(super::knowledge::cited_passage).map(Step::Passage));
        let passages = nodes.filter_map(|node| node.get("chatbotTextNode").or_else(|| node.get("chatbot_text_node")));
        for source in files.chain(passages) {
            let field = |name| source.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
            let link = field("file").filter(|url| url.starts_with("https://") || url.starts_with("http://"));
            let Some(title) = field("filename").or(link) else { continue };
            if self.cited.insert(link.unwrap_or(title).to_owned()) {
                self.cited.insert(title.to_owned());
                let linked = |url: &str| Citation::link(title, url.to_owned());
                steps.push(Step::Citation(link.map_or_else(|| Citation::of_file(title), linked)));
            }
        }
    }
}

/// Reads a call's `input`. It is documented as an object, but nothing, or an object written as text, is taken too.
fn input_object(input: Option<&RawValue>) -> Box<RawValue> {
    let Some(input) = input else { return crate::json::raw(&serde_json::Map::new()) };
    if let Ok(text) = serde_json::from_str::<String>(input.get())
        && let Ok(inner) = serde_json::from_str(&text)
    {
        return inner;
    }
    input.to_owned()
}

const CALL_TYPE: &str = "client_tool_call";
const MAX_ID_BYTES: usize = 200;
