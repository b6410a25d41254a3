//! The `chat.completion` object, and the parts that it shares with a stream's chunks.

use serde_json::{Value, json};

use crate::model::{
    Call, Citation, FinishedTurn, IncompleteReason, Item, Logprob, Message, ToolKind, TurnHeader, Usage,
};

pub(super) const ID_PREFIX: &str = "chatcmpl-";

/// How a request wants its answer written.
#[derive(Clone, Copy, Default)]
pub(crate) struct Style {
    /// A call is a `function_call`, as in the legacy form.
    pub(super) legacy_calls: bool,
    /// A stream ends with a chunk that has the usage.
    pub(super) include_usage: bool,
    /// A choice has a `logprobs` object, even if the answer has no text.
    pub(super) has_logprobs: bool,
    /// The call of a custom tool is written as a function's, with its input as the arguments.
    pub(super) calls_are_functions: bool,
    /// Of the choice that the turn gives.
    pub(super) index: u8,
}

pub(super) fn completion(turn: &FinishedTurn, style: Style) -> Value {
    of_choices(&turn.header, &[choice(turn, style)], turn.outcome.usage)
}

pub(super) fn of_choices(header: &TurnHeader, choices: &[Value], counts: Option<Usage>) -> Value {
    let mut completion = json!({
        "id": header.id.with_prefix(ID_PREFIX),
        "object": "chat.completion",
        "created": header.created_at,
        "model": header.settings.model,
        "choices": choices,
        "usage": counts.map(usage),
    });
    if let Some(metadata) = header.settings.echo.get("metadata") {
        completion["metadata"] = metadata.clone();
    }
    completion
}

pub(super) fn choice(turn: &FinishedTurn, style: Style) -> Value {
    json!({
        "index": style.index,
        "message": message(turn, style),
        "logprobs": logprobs(turn, style),
        "finish_reason": finish_reason(turn, style),
    })
}

fn message(turn: &FinishedTurn, style: Style) -> Value {
    let mut texts = Vec::new();
    let mut refusal = None;
    let mut thoughts = Vec::new();
    let mut cited = Vec::new();
    let mut calls = Vec::new();
    let mut offset = 0;
    for item in &turn.output {
        match item {
            Item::Message(message) if message.is_refusal => refusal = Some(message.content.text()),
            Item::Message(message) => {
                cited.extend(annotations(message, offset));
                let text = message.content.text();
                offset += text.chars().count() + PARAGRAPH_BREAK.len();
                texts.push(text);
            }
            Item::Reasoning(reasoning) if !reasoning.text.is_empty() => thoughts.push(reasoning.text.as_str()),
            Item::Call(call) => calls.push(call),
            _ => {}
        }
    }
    // Some clients index `content`, so it is always there. Beside calls or a refusal it may be null.
    let content = (!texts.is_empty() || (calls.is_empty() && refusal.is_none())).then(|| texts.join(PARAGRAPH_BREAK));
    let mut message = json!({"role": "assistant", "content": content, "refusal": refusal, "annotations": cited});
    if !thoughts.is_empty() {
        message["reasoning_content"] = thoughts.join(PARAGRAPH_BREAK).into();
    }
    match calls.first() {
        Some(call) if style.legacy_calls => message["function_call"] = function_call(call),
        Some(_) => message["tool_calls"] = calls.into_iter().map(|call| tool_call(call, style)).collect(),
        None => {}
    }
    message
}

fn logprobs(turn: &FinishedTurn, style: Style) -> Option<Value> {
    let tokens = |is_refusal: bool| {
        let of_items = turn.output.iter().flat_map(|item| match item {
            Item::Message(message) if message.is_refusal == is_refusal => message.logprobs.as_slice(),
            _ => &[],
        });
        Some(of_items.collect::<Vec<&Logprob>>()).filter(|tokens| !tokens.is_empty())
    };
    let content = tokens(false);
    let refusal = tokens(true);
    (style.has_logprobs || content.is_some() || refusal.is_some())
        .then(|| json!({"content": content, "refusal": refusal}))
}

/// `offset` is the number of characters that stand before the message in the answer.
pub(super) fn annotations(message: &Message, offset: usize) -> Vec<Value> {
    let text = message.content.text();
    let length = if message.citations.is_empty() { 0 } else { text.chars().count() };
    let annotation = |citation: &Citation| {
        let (start_index, end_index) = citation.span_in(length);
        let link = json!({"url": citation.url, "title": citation.title, "start_index": offset + start_index, "end_index": offset + end_index});
        json!({"type": "url_citation", "url_citation": link})
    };
    message.citations.iter().map(annotation).collect()
}

pub(super) fn tool_call(call: &Call, style: Style) -> Value {
    if call.tool.kind == ToolKind::Custom && !style.calls_are_functions {
        return json!({"id": call.call_id, "type": "custom", "custom": {"name": call.tool.name, "input": call.arguments}});
    }
    json!({"id": call.call_id, "type": "function", "function": function_call(call)})
}

pub(super) fn function_call(call: &Call) -> Value {
    json!({"name": call.tool.name, "arguments": call.arguments})
}

pub(super) fn finish_reason(turn: &FinishedTurn, style: Style) -> &'static str {
    let has_call = turn.output.iter().any(|item| item.as_call().is_some());
    match turn.outcome.incomplete {
        Some(IncompleteReason::MaxOutputTokens | IncompleteReason::Cancelled) => "length",
        Some(IncompleteReason::ContentFilter) => "content_filter",
        None if has_call && style.legacy_calls => "function_call",
        None if has_call => "tool_calls",
        None => "stop",
    }
}

pub(super) fn usage(usage: Usage) -> Value {
    let mut object = json!({
        "prompt_tokens": usage.input,
        "completion_tokens": usage.output,
        "total_tokens": usage.total(),
        "prompt_tokens_details": {"cached_tokens": usage.cached},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning},
    });
    if usage.cache_write > 0 {
        object["prompt_tokens_details"]["cache_write_tokens"] = usage.cache_write.into();
    }
    // Our own field. A stream's headers may leave before it is known whether the vendor counts.
    if usage.estimated {
        object["estimated"] = true.into();
    }
    object
}

/// Stands between two items whose text goes into one field.
pub(super) const PARAGRAPH_BREAK: &str = "\n\n";
