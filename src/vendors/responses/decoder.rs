//! Turns a Responses stream, or one whole response, into steps.
//!
//! Servers leave out deltas, or `done` events, or the items of the last event, and some change ids between them. So an
//! item counts from wherever it shows first, and copies are matched by kind and order.

use std::borrow::Cow;
use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use crate::model::{Hosted, IncompleteReason};
use crate::tools::VendorCall;
use crate::vendors::common::api;
use crate::vendors::common::framing::{Decoder, Progress, parse};
use crate::vendors::common::prose::{self, Layout, Prose};
use crate::vendors::common::sse::SseEvent;
use crate::vendors::{Fault, Prompt, Step};

/// The payload of reasoning whose own text the server showed.
pub(super) const PLAIN_TEXT: &str = "text";
/// Starts the payload of reasoning that came encrypted.
pub(super) const ENCRYPTED: &str = "encrypted.";

pub(in crate::vendors) struct Output {
    text: Prose,
    thought: Prose,
    /// Whether the open reasoning is the text itself, rather than a summary. The first kind to come counts.
    thought_is_plain: Option<bool>,
    /// Unknown items break clients that did not ask for them.
    passes_hosted: bool,
    named_conversation: bool,
    /// The limit that was sent, if any.
    pub(super) max_tokens: Option<u64>,
    /// How many items of each type have finished.
    finished: HashMap<String, usize>,
    progress: Progress,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow, default)]
    r#type: Cow<'a, str>,
    #[serde(default)]
    delta: Value,
    #[serde(default)]
    item: Value,
    #[serde(default)]
    response: Value,
    error: Option<Value>,
}

impl Decoder for Output {
    fn event(&mut self, SseEvent { data, .. }: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let event: Event = parse(data)?;
        match (event.r#type.strip_prefix("response.").unwrap_or(&event.r#type), event.delta) {
            ("output_text.delta" | "refusal.delta", Value::String(delta)) if !delta.is_empty() => {
                self.end_thought(None, steps);
                self.text.delta(delta, steps);
            }
            ("reasoning_summary_text.delta", Value::String(delta)) => self.think(false, delta, steps),
            ("reasoning_text.delta" | "reasoning.delta", Value::String(delta)) => self.think(true, delta, steps),
            ("reasoning_summary_part.added", _) => self.thought.begin(&Value::Null),
            ("output_item.added", _) if event.item["type"] == "message" => self.text.begin(&event.item),
            ("output_item.done", _) => self.item(&event.item, steps)?,
            ("created" | "in_progress", _) => self.conversation(&event.response, steps),
            (status @ ("completed" | "incomplete" | "failed"), _) => self.end(status, &event.response, steps)?,
            ("error", _) => {
                return Err(Fault::reported(
                    &event.error.unwrap_or_else(|| serde_json::from_slice(data).unwrap_or_default()),
                ));
            }
            ("", _) => event.error.iter().try_for_each(|error| Err(Fault::reported(error)))?,
            _ => {}
        }
        Ok(())
    }

    fn whole(&mut self, body: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault> {
        let response: Value = parse(body)?;
        let status = if response["error"].is_null() { response["status"].as_str() } else { Some("failed") };
        self.end(status.unwrap_or_default(), &response, steps)
    }

    fn progress(&self) -> Progress {
        self.progress
    }
}

impl Output {
    pub(in crate::vendors) fn new(prompt: &Prompt<'_>) -> Self {
        Self::for_reply(Layout::of(prompt), !prompt.tools.set.hosted.is_empty())
    }

    pub(super) fn for_reply(layout: Layout, passes_hosted: bool) -> Self {
        let mut text = Prose::answer(layout);
        text.keeps_files = passes_hosted;
        Self {
            text,
            thought: Prose::reasoning(),
            thought_is_plain: None,
            passes_hosted,
            named_conversation: false,
            max_tokens: None,
            finished: HashMap::new(),
            progress: Progress::Open,
        }
    }

    fn end(&mut self, status: &str, response: &Value, steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.conversation(response, steps);
        // Some servers name the last event `completed` whatever its status.
        let stated =
            response["status"].as_str().filter(|stated| matches!(*stated, "incomplete" | "failed" | "cancelled"));
        let usage = prose::usage(&response["usage"], prose::TOKENS);
        let has_call = response["output"].as_array().into_iter().flatten().any(|item| item["type"] == "function_call");
        let incomplete = match (stated.unwrap_or(status), response["incomplete_details"]["reason"].as_str()) {
            // llama.cpp calls an answer complete that the limit has cut.
            ("completed", _)
                if !has_call && usage.zip(self.max_tokens).is_some_and(|(usage, limit)| usage.output == limit) =>
            {
                Some(IncompleteReason::MaxOutputTokens)
            }
            ("completed", _) => None,
            ("incomplete", Some("content_filter")) => Some(IncompleteReason::ContentFilter),
            ("incomplete", _) => Some(IncompleteReason::MaxOutputTokens),
            ("failed" | "cancelled", _) => return Err(Fault::reported(&response["error"])),
            _ => return Err(Fault::cut_short()),
        };
        let mut seen = std::mem::take(&mut self.finished);
        for item in response["output"].as_array().into_iter().flatten() {
            match seen.get_mut(item["type"].as_str().unwrap_or_default()) {
                Some(count @ 1..) => *count -= 1,
                _ => self.item(item, steps)?,
            }
        }
        self.end_thought(None, steps);
        steps.extend(usage.map(Step::Usage));
        steps.push(Step::End(incomplete));
        self.progress = Progress::Done;
        Ok(())
    }

    fn item(&mut self, item: &Value, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let kind = item["type"].as_str().filter(|kind| kind.len() <= 64).ok_or_else(Fault::garbled)?;
        *self.finished.entry(kind.to_owned()).or_default() += 1;
        if kind != "reasoning" {
            self.end_thought(None, steps);
        }
        match (kind, item.as_object()) {
            ("message", _) => drop(self.text.finish(item, &item["content"], steps)),
            ("reasoning", _) => {
                let has_text = item["content"].as_array().is_some_and(|parts| !parts.is_empty());
                let is_plain = *self.thought_is_plain.get_or_insert(has_text);
                self.thought.finish(item, &item[if is_plain { "content" } else { "summary" }], steps);
                self.end_thought(item["encrypted_content"].as_str().filter(|content| !content.is_empty()), steps);
            }
            ("function_call", _) => {
                let (id, name) = (item["call_id"].as_str(), item["name"].as_str().ok_or_else(Fault::garbled)?);
                let arguments = match &item["arguments"] {
                    Value::String(text) => text.clone(),
                    Value::Null => String::new(),
                    object => object.to_string(),
                };
                steps.push(Step::Call(VendorCall::from_text(id.map(str::to_owned), name.to_owned(), &arguments)));
            }
            (_, Some(fields)) if self.passes_hosted => {
                let fields = fields.iter().map(|(name, value)| (name.clone(), crate::json::raw(value)));
                steps.push(Step::Hosted(Hosted(fields.collect())));
            }
            _ => {}
        }
        Ok(())
    }

    fn think(&mut self, is_plain: bool, delta: String, steps: &mut Vec<Step>) {
        if *self.thought_is_plain.get_or_insert(is_plain) == is_plain {
            self.thought.delta(delta, steps);
        }
    }

    /// llama.cpp finishes its reasoning item only after the answer, so the first word of that ends it too.
    fn end_thought(&mut self, encrypted: Option<&str>, steps: &mut Vec<Step>) {
        let payload = match (encrypted, self.thought_is_plain.take()) {
            (Some(content), _) => format!("{ENCRYPTED}{content}"),
            _ if !self.thought.has_begun() => return,
            (None, Some(true)) => PLAIN_TEXT.to_owned(),
            (None, _) => String::new(),
        };
        self.thought.restart();
        steps.push(Step::ReasoningEnd(payload));
    }

    fn conversation(&mut self, response: &Value, steps: &mut Vec<Step>) {
        if let Some(id) = api::id(&response["conversation"]["id"]).filter(|_| !self.named_conversation) {
            self.named_conversation = true;
            steps.push(Step::Thread(id.to_owned()));
        }
    }
}
