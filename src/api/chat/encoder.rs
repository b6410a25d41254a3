//! Encodes a turn's events as `chat.completion.chunk`s.
//!
//! The SDKs join what is repeated, so the role, each call and the list of annotations are sent exactly once.

use serde::Serialize;
use serde_json::{Value, json};

use super::completion::{self, ID_PREFIX, PARAGRAPH_BREAK, Style};
use crate::api::common::Encoder;
use crate::api::common::sse::Frames;
use crate::json;
use crate::model::{Call, FinishedTurn, Item, Logprob, Message, TurnEvent, TurnHeader, Usage};
use crate::server::response::ErrorBody;

pub(super) struct ChatEncoder {
    style: Style,
    /// The JSON with which every chunk starts, up to its choices. It is known from the turn's first event.
    opening: String,
    has_reasoned: bool,
    /// Whether the next reasoning is that of a later item or part, and so starts a paragraph.
    needs_break: bool,
    /// Whether the message that has started is a refusal.
    is_refusal: bool,
    /// How many of its tokens have been sent.
    sent_logprobs: usize,
    /// How many characters of content the finished messages have, with the break that follows them.
    offset: usize,
    /// Those of all the messages, which go out together.
    annotations: Vec<Value>,
    calls: usize,
}

#[derive(Serialize)]
struct Choice<'a> {
    index: u8,
    delta: Delta<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    logprobs: Option<Logprobs<'a>>,
    finish_reason: Option<&'static str>,
}

#[derive(Serialize)]
struct Logprobs<'a> {
    content: Option<&'a [Logprob]>,
    refusal: Option<&'a [Logprob]>,
}

/// Each chunk has one kind of thing, since some clients read only the first that they find.
#[derive(Serialize)]
#[serde(untagged)]
enum Delta<'a> {
    Opening { role: &'static str, content: &'static str },
    Text { content: &'a str },
    Refusal { refusal: &'a str },
    Reasoning { reasoning_content: &'a str },
    Annotations { annotations: Vec<Value> },
    ToolCall { tool_calls: [Value; 1] },
    FunctionCall { function_call: Value },
    Empty {},
}

impl Encoder for ChatEncoder {
    fn encode(&mut self, event: TurnEvent<'_>, frames: &mut Frames) {
        match event {
            TurnEvent::Started(header) => {
                self.start(header);
                self.push(Delta::Opening { role: "assistant", content: "" }, frames);
            }
            // A comment would not reset LangChain's idle timer.
            TurnEvent::Heartbeat => self.push(Delta::Empty {}, frames),
            TurnEvent::ItemStarted { item, .. } => {
                self.needs_break = self.has_reasoned;
                self.sent_logprobs = 0;
                self.is_refusal = matches!(item, Item::Message(message) if message.is_refusal);
                if matches!(item, Item::Message(_)) && !self.is_refusal && self.offset > 0 {
                    self.push(Delta::Text { content: PARAGRAPH_BREAK }, frames);
                }
            }
            TurnEvent::ReasoningPartFinished(_) => self.needs_break = true,
            TurnEvent::TextDelta(text, []) if !self.is_refusal => self.push_plain_text(text, frames),
            TurnEvent::TextDelta(text, logprobs) => self.push_text(text, logprobs, frames),
            TurnEvent::ReasoningDelta(text) => self.push_reasoning(text, frames),
            TurnEvent::ItemFinished { item: Item::Message(message), .. } => self.finish_message(message, frames),
            TurnEvent::ItemFinished { item: Item::Call(call), .. } => self.push_call(call, frames),
            TurnEvent::ItemFinished { .. } => {}
            TurnEvent::Finished(turn) => self.push_ending(turn, frames),
            // Open WebUI and Dify notice an error only in a chunk without `choices`.
            TurnEvent::Failed { error, .. } => frames.push("error", &json!({"error": ErrorBody::of(error)})),
        }
    }

    fn body(&self, turn: &FinishedTurn) -> Vec<u8> {
        json::bytes(&completion::completion(turn, self.style))
    }
}

impl ChatEncoder {
    pub(super) fn new(style: Style) -> Self {
        Self {
            style,
            opening: String::new(),
            has_reasoned: false,
            needs_break: false,
            is_refusal: false,
            sent_logprobs: 0,
            offset: 0,
            annotations: Vec::new(),
            calls: 0,
        }
    }

    /// Takes from a turn's header what every chunk repeats.
    pub(super) fn start(&mut self, header: &TurnHeader) {
        let id = header.id.with_prefix(ID_PREFIX);
        let created = header.created_at;
        let model = json::text(&header.settings.model);
        self.opening = format!(r#"{{"id":"{id}","object":"{CHUNK}","created":{created},"model":{model},"choices":"#);
    }

    /// Nearly every chunk is such a one, and serde would escape its keys anew each time.
    fn push_plain_text(&self, text: &str, frames: &mut Frames) {
        frames.push_written(CHUNK, |chunk| {
            chunk.extend_from_slice(self.opening.as_bytes());
            chunk.extend_from_slice(br#"[{"index":"#);
            json::write(chunk, &self.style.index);
            chunk.extend_from_slice(br#","delta":{"content":"#);
            json::write(chunk, &text);
            chunk.extend_from_slice(br#"},"finish_reason":null}]}"#);
        });
    }

    fn push_text(&mut self, text: &str, tokens: &[Logprob], frames: &mut Frames) {
        let (delta, logprobs) = match self.is_refusal {
            true => (Delta::Refusal { refusal: text }, Logprobs { content: None, refusal: Some(tokens) }),
            false => (Delta::Text { content: text }, Logprobs { content: Some(tokens), refusal: None }),
        };
        let logprobs = (!tokens.is_empty()).then_some(logprobs);
        self.push_chunk(&[Choice { index: self.style.index, delta, logprobs, finish_reason: None }], None, frames);
        self.sent_logprobs += tokens.len();
    }

    fn finish_message(&mut self, message: &Message, frames: &mut Frames) {
        if let Some(unsent @ [_, ..]) = message.logprobs.get(self.sent_logprobs..) {
            self.push_text("", unsent, frames);
        }
        if !message.is_refusal {
            self.annotations.extend(completion::annotations(message, self.offset));
            self.offset += message.content.text().chars().count() + PARAGRAPH_BREAK.len();
        }
    }

    fn push_reasoning(&mut self, reasoning_content: &str, frames: &mut Frames) {
        if self.needs_break {
            self.push(Delta::Reasoning { reasoning_content: PARAGRAPH_BREAK }, frames);
        }
        self.push(Delta::Reasoning { reasoning_content }, frames);
        self.has_reasoned = true;
        self.needs_break = false;
    }

    fn push_annotations(&mut self, frames: &mut Frames) {
        let annotations = std::mem::take(&mut self.annotations);
        if !annotations.is_empty() {
            self.push(Delta::Annotations { annotations }, frames);
        }
    }

    fn push_call(&mut self, call: &Call, frames: &mut Frames) {
        self.push_annotations(frames);
        if self.style.legacy_calls {
            return self.push(Delta::FunctionCall { function_call: completion::function_call(call) }, frames);
        }
        let mut tool_call = completion::tool_call(call, self.style);
        tool_call["index"] = self.calls.into();
        self.calls += 1;
        self.push(Delta::ToolCall { tool_calls: [tool_call] }, frames);
    }

    fn push_ending(&mut self, turn: &FinishedTurn, frames: &mut Frames) {
        self.push_annotations(frames);
        let finish_reason = Some(completion::finish_reason(turn, self.style));
        self.push_chunk(
            &[Choice { index: self.style.index, delta: Delta::Empty {}, logprobs: None, finish_reason }],
            None,
            frames,
        );
        self.push_usage(turn.outcome.usage, frames);
    }

    /// Usage goes last, since a later chunk would reset it.
    pub(super) fn push_usage(&self, usage: Option<Usage>, frames: &mut Frames) {
        if let Some(usage) = usage.filter(|_| self.style.include_usage) {
            self.push_chunk(&[], Some(completion::usage(usage)), frames);
        }
    }

    fn push(&self, delta: Delta<'_>, frames: &mut Frames) {
        self.push_chunk(
            &[Choice { index: self.style.index, delta, logprobs: None, finish_reason: None }],
            None,
            frames,
        );
    }

    fn push_chunk(&self, choices: &[Choice<'_>], usage: Option<Value>, frames: &mut Frames) {
        frames.push_written(CHUNK, |chunk| {
            chunk.extend_from_slice(self.opening.as_bytes());
            json::write(chunk, &choices);
            if let Some(usage) = usage {
                chunk.extend_from_slice(br#","usage":"#);
                json::write(chunk, &usage);
            }
            chunk.push(b'}');
        });
    }
}

const CHUNK: &str = "chat.completion.chunk";
