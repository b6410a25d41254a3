//! Collects the fields that a server puts on a message or a call beyond OpenAI's, such as signatures, to send back.

use serde_json::Value;

use super::decoder::{REASONING_DETAILS, REASONING_FIELDS};
use super::lenient::{Lenient, Object};
use crate::model::VendorFields;
use crate::vendors::common::budget::{ByteBudget, TooLarge};

/// The fields of one reply's message, from all its chunks.
pub(super) struct MessageFields {
    fields: VendorFields,
    budget: ByteBudget,
}

impl MessageFields {
    pub(super) fn new(max_bytes: usize) -> Self {
        Self { fields: VendorFields::new(), budget: ByteBudget::new(max_bytes) }
    }

    /// Adds the fields of a message, or of one delta of it.
    pub(super) fn add(&mut self, message: &Object<'_>) -> Result<(), TooLarge> {
        for (name, json) in message.members() {
            let name = name.as_ref();
            if READ_FIELDS.contains(&name) || REASONING_FIELDS.contains(&name) || OUTPUT_FIELDS.contains(&name) {
                continue;
            }
            let value = json.value();
            if has_text(&value) {
                self.budget.charge(name.len() + json.get().len())?;
                merge(self.fields.entry(name).or_insert(Value::Null), value);
            }
        }
        Ok(())
    }

    pub(super) fn take(&mut self) -> VendorFields {
        let mut fields = std::mem::take(&mut self.fields);
        // Gemini marks the chunks that are thoughts. The mark would make a thought of the whole answer.
        if let Some(Value::Object(google)) = fields.get_mut("extra_content").and_then(|extra| extra.get_mut("google")) {
            google.remove("thought");
        }
        if let Some(Value::Array(details)) = fields.get_mut(REASONING_DETAILS) {
            details.retain(|detail| !lacks_its_signature(detail));
        }
        fields.retain(|_, value| has_text(value));
        fields
    }
}

/// Returns the fields of an entry of `tool_calls`. Those of its `function` stand under that name.
pub(super) fn of_call(entry: &Object<'_>) -> VendorFields {
    let mut fields = VendorFields::new();
    for (name, json) in entry.members().filter(|(name, _)| !CALL_FIELDS.contains(&name.as_ref())) {
        let mut value = json.value();
        if let Some(function) = value.as_object_mut().filter(|_| name == "function") {
            function.retain(|name, _| !CALL_FIELDS.contains(&name.as_str()));
        }
        if has_text(&value) {
            fields.insert(name.into_owned(), value);
        }
    }
    fields
}

/// Adds what a later chunk brings to what the earlier ones have.
pub(super) fn merge_fields(known: &mut VendorFields, more: VendorFields) {
    for (name, value) in more {
        merge(known.entry(name).or_insert(Value::Null), value);
    }
}

fn merge(known: &mut Value, more: Value) {
    match (known, more) {
        (Value::Object(known), Value::Object(more)) => merge_fields(known, more),
        (Value::Array(blocks), Value::Array(more)) => {
            for block in more {
                add_block(blocks, block);
            }
        }
        (_, Value::Null) => {}
        (Value::String(_), Value::String(more)) if more.is_empty() => {}
        // A signature comes whole, and the last one counts.
        (known, more) => *known = more,
    }
}

/// Adds an entry to a list. Reasoning comes as many entries with a few words each, and is signed as one.
fn add_block(blocks: &mut Vec<Value>, block: Value) {
    let is_repeat = blocks.last() == Some(&block);
    let continued = blocks.last_mut().filter(|last| continues(last, &block));
    match (continued, block) {
        (Some(Value::Object(last)), Value::Object(block)) => {
            for (name, value) in block {
                let is_text = BLOCK_TEXTS.contains(&name.as_str());
                match (last.entry(name).or_insert(Value::Null), value) {
                    (Value::String(text), Value::String(more)) if is_text => text.push_str(&more),
                    (known, value) => merge(known, value),
                }
            }
        }
        (_, _) if is_repeat => {}
        (_, block) => blocks.push(block),
    }
}

fn continues(last: &Value, block: &Value) -> bool {
    let is_streamed = matches!(block["type"].as_str(), Some("reasoning.text" | "reasoning.summary" | "thinking"));
    is_streamed && last["type"] == block["type"] && last["index"] == block["index"] && !has_text(&last["signature"])
}

/// Anthropic's models refuse such a block, wherever they are served.
fn lacks_its_signature(detail: &Value) -> bool {
    let is_anthropics = detail["format"].as_str().is_some_and(|format| format.starts_with("anthropic"));
    is_anthropics && detail["type"] == "reasoning.text" && !has_text(&detail["signature"])
}

/// Whether a value has any text in it. Flags, counters and empty placeholders only describe the reply.
fn has_text(value: &Value) -> bool {
    match value {
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => items.iter().any(has_text),
        Value::Object(members) => members.values().any(has_text),
        Value::Null | Value::Bool(_) | Value::Number(_) => false,
    }
}

/// The fields of a message that the decoder reads.
const READ_FIELDS: [&str; 6] = ["role", "content", "refusal", "annotations", "tool_calls", "function_call"];
/// The fields that servers write and do not take back. `channel` and `executed_tools` are Groq's.
const OUTPUT_FIELDS: [&str; 7] = ["audio", "images", "citations", "channel", "executed_tools", "content_list", "name"];
const CALL_FIELDS: [&str; 5] = ["index", "id", "type", "name", "arguments"];
const BLOCK_TEXTS: [&str; 3] = ["text", "summary", "thinking"];
