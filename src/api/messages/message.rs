//! The `message` object, and the parts that it shares with a stream's events.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::thinking::{self, Display};
use crate::json;
use crate::model::{Call, Citation, FinishedTurn, IncompleteReason, Item, ToolKind, TurnHeader, Usage};

/// How a request wants its answer written.
pub(crate) struct Style {
    pub(super) thinking: Display,
    pub(super) stop_sequences: Vec<String>,
    pub(super) is_warm_up: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "message")]
pub(super) struct MessageObject<'a> {
    id: String,
    role: &'static str,
    model: &'a str,
    content: Vec<Block<'a>>,
    #[serde(flatten)]
    stop: Stop<'a>,
    usage: Value,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Block<'a> {
    Text {
        text: String,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        citations: Vec<Value>,
    },
    Thinking {
        thinking: &'a str,
        signature: &'a str,
    },
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: Box<RawValue>,
    },
}

/// Why an answer has ended. All is null at the start of a stream.
#[derive(Default, Serialize)]
pub(super) struct Stop<'a> {
    stop_reason: Option<&'static str>,
    stop_sequence: Option<&'a str>,
}

impl<'a> MessageObject<'a> {
    /// Makes the object with which a stream starts. The counts of tokens follow at its end.
    pub(super) fn empty(header: &'a TurnHeader) -> Self {
        Self {
            id: header.id.with_prefix("msg_"),
            role: "assistant",
            model: &header.settings.model,
            content: Vec::new(),
            stop: Stop::default(),
            usage: usage(None),
        }
    }

    pub(super) fn of(turn: &'a FinishedTurn, style: &'a Style) -> Self {
        Self {
            content: content(turn, style),
            stop: Stop::of(turn, style),
            usage: usage(turn.outcome.usage),
            ..Self::empty(&turn.header)
        }
    }
}

impl Block<'_> {
    pub(super) fn empty_text() -> Self {
        Self::Text { text: String::new(), citations: Vec::new() }
    }
}

fn content<'a>(turn: &'a FinishedTurn, style: &Style) -> Vec<Block<'a>> {
    let mut blocks = Vec::new();
    let mut has_text = false;
    for item in &turn.output {
        match item {
            Item::Message(message) if !message.content.joined().is_empty() => {
                if !matches!(blocks.last(), Some(Block::Text { .. })) {
                    blocks.push(Block::empty_text());
                }
                if let Some(Block::Text { text, citations }) = blocks.last_mut() {
                    text.push_str(if has_text { PARAGRAPH_BREAK } else { "" });
                    text.push_str(&message.content.text());
                    citations.extend(message.citations.iter().map(citation));
                }
                has_text = true;
            }
            Item::Reasoning(reasoning) if style.thinking != Display::Off => blocks.push(Block::Thinking {
                thinking: if style.thinking == Display::Shown { &reasoning.text } else { "" },
                signature: thinking::signature(reasoning, style.thinking),
            }),
            Item::Call(call) => {
                let input = RawValue::from_string(input(call).into_owned()).unwrap_or_default();
                blocks.push(Block::ToolUse { id: &call.call_id, name: &call.tool.name, input });
            }
            _ => {}
        }
    }
    // Many programs read the first block without looking whether there is one.
    if blocks.is_empty() {
        blocks.push(Block::empty_text());
    }
    blocks
}

/// Returns a call's input as a JSON object. A model's own `client_tools` may have a custom tool, whose input is text.
pub(super) fn input(call: &Call) -> Cow<'_, str> {
    match call.tool.kind {
        ToolKind::Custom => json::text(&json!({"input": call.arguments})).into(),
        ToolKind::Function | ToolKind::Search | ToolKind::Server => call.arguments.as_str().into(),
    }
}

/// Writes a source as the one kind of citation that needs no document in the request.
pub(super) fn citation(citation: &Citation) -> Value {
    json!({
        "type": "web_search_result_location",
        "url": citation.url,
        "title": citation.title,
        "cited_text": "",
        "encrypted_index": "",
    })
}

impl<'a> Stop<'a> {
    pub(super) fn of(turn: &FinishedTurn, style: &'a Style) -> Self {
        let sequence = turn.outcome.stop_sequence.and_then(|index| style.stop_sequences.get(index));
        let has_call = turn.output.iter().any(|item| item.as_call().is_some());
        let has_refusal = turn.output.iter().any(|item| matches!(item, Item::Message(message) if message.is_refusal));
        let reason = match turn.outcome.incomplete {
            Some(IncompleteReason::MaxOutputTokens | IncompleteReason::Cancelled) => "max_tokens",
            Some(IncompleteReason::ContentFilter) => "refusal",
            None if style.is_warm_up => "max_tokens",
            None if has_call => "tool_use",
            None if sequence.is_some() => "stop_sequence",
            None if has_refusal => "refusal",
            None => "end_turn",
        };
        Self { stop_reason: Some(reason), stop_sequence: sequence.map(String::as_str) }
    }
}

/// Writes the counts. The SDKs fail without them, so unknown ones are zeros. Here the input leaves out what was cached.
pub(super) fn usage(usage: Option<Usage>) -> Value {
    let usage = usage.unwrap_or_default();
    let mut object = json!({
        "input_tokens": usage.input.saturating_sub(usage.cached).saturating_sub(usage.cache_write),
        "cache_read_input_tokens": usage.cached,
        "cache_creation_input_tokens": usage.cache_write,
        "output_tokens": usage.output,
        "output_tokens_details": {"thinking_tokens": usage.reasoning},
    });
    // Our own field. A stream's headers may leave before it is known whether the vendor counts.
    if usage.estimated {
        object["estimated"] = true.into();
    }
    object
}

/// Stands between two messages of one answer, and between two parts of its reasoning.
pub(super) const PARAGRAPH_BREAK: &str = "\n\n";
