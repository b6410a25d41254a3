//! Turns a Responses stream, or one whole response, into steps.
//!
//! Servers leave out deltas, or `done` events, or the items of the last event, and some change ids between them. So an
//! item counts from wherever it shows first, and copies are matched by kind and order.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::calls::{Calls, ItemAddress};
use super::ending;
use crate::model::{EffectiveSettings, Hosted, IncompleteReason};
use crate::vendors::common::api::Api;
use crate::vendors::common::budget::TooLarge;
use crate::vendors::common::framing::{Decoder, Progress, parse};
use crate::vendors::common::ids;
use crate::vendors::common::sse::SseEvent;
use crate::vendors::common::text_decoder::{Layout, TextDecoder};
use crate::vendors::common::truncation::MinInputTokens;
use crate::vendors::common::usage;
use crate::vendors::{Fault, Prompt, Step};

/// The payload of reasoning whose own text the server showed.
pub(super) const PLAIN_TEXT: &str = "text";
/// Starts the payload of reasoning that came encrypted.
pub(super) const ENCRYPTED: &str = "encrypted.";

pub(in crate::vendors) struct ResponseDecoder {
    answer: TextDecoder,
    reasoning: TextDecoder,
    /// The form of the open reasoning. Where a server sends both, the first to come counts.
    reasoning_form: Option<ReasoningForm>,
    summary_index: Option<u64>,
    calls: Calls,
    /// What events have said of the open message, in case its finished item lacks that.
    message: MessageEvents,
    /// Unknown items break clients that did not ask for them.
    passes_hosted: bool,
    has_named_conversation: bool,
    /// The limit that was sent, if any.
    pub(super) max_tokens: Option<u64>,
    pub(super) min_input: MinInputTokens,
    max_bytes: usize,
    /// How many items of each type have finished.
    finished: HashMap<String, usize>,
    /// The item that finished last, since some servers send that event twice.
    last_finished: Value,
    progress: Progress,
}

#[derive(Clone, Copy, PartialEq)]
enum ReasoningForm {
    Summary,
    Plain,
}

#[derive(Default)]
struct MessageEvents {
    parts: Vec<Value>,
    annotations: Vec<Value>,
    bytes: usize,
}

/// Any field may hold any value, so that an odd one garbles nothing.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Event<'a> {
    #[serde(borrow)]
    r#type: Option<&'a RawValue>,
    #[serde(borrow)]
    output_index: Option<&'a RawValue>,
    #[serde(borrow)]
    summary_index: Option<&'a RawValue>,
    delta: Value,
    logprobs: Value,
    item: Value,
    response: Value,
    error: Value,
}

impl Decoder for ResponseDecoder {
    fn decode_event(&mut self, SseEvent { name, data }: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let event: Event = parse(data)?;
        let kind = match event.r#type {
            Some(kind) => kind.get().trim_matches('"'),
            None => std::str::from_utf8(name).unwrap_or_default(),
        };
        let output_index = index(event.output_index);
        // Text deltas are most of a stream, so the fields that only other events have are read apart.
        let all_fields = || parse::<Value>(data);
        match (kind.strip_prefix("response.").unwrap_or(kind), event.delta) {
            ("output_text.delta", Value::String(delta)) => {
                self.answer.delta_logprobs(&event.logprobs, steps);
                self.add_text(delta, steps);
            }
            ("refusal.delta", Value::String(delta)) if !delta.is_empty() => {
                steps.push(Step::Refusal);
                self.add_text(delta, steps);
            }
            ("output_text.done" | "refusal.done" | "output_text.annotation.added", _) => {
                self.message.keep(all_fields()?, data.len(), self.max_bytes)?;
            }
            ("reasoning_summary_text.delta", Value::String(delta)) => {
                self.enter_summary_part(index(event.summary_index));
                self.add_reasoning(ReasoningForm::Summary, delta, steps);
            }
            ("reasoning_text.delta" | "reasoning.delta", Value::String(delta)) => {
                self.add_reasoning(ReasoningForm::Plain, delta, steps);
            }
            ("reasoning_summary_part.added", _) => self.reasoning.begin(&Value::Null),
            ("function_call_arguments.delta", Value::String(delta)) => {
                self.calls.add_delta(ItemAddress { item_id: &all_fields()?["item_id"], output_index }, delta)?;
            }
            ("function_call_arguments.done", _) => {
                let fields = all_fields()?;
                let address = ItemAddress { item_id: &fields["item_id"], output_index };
                self.calls.set_arguments(address, &fields["name"], &fields["arguments"])?;
            }
            ("output_item.added", _) => match item_type(&event.item) {
                "message" => self.answer.begin(&event.item),
                "function_call" => self.calls.announce(&event.item, output_index)?,
                _ => {}
            },
            ("output_item.done", _) => self.item_done(event.item, output_index, steps)?,
            ("created" | "in_progress", _) => self.name_conversation(&event.response, steps),
            (status @ ("completed" | "incomplete" | "failed" | "cancelled"), _) => {
                self.end(event.response, Some(status), steps)?;
            }
            // OpenRouter has given the last event this name.
            ("done", _) if event.response.is_object() => self.end(event.response, None, steps)?,
            _ if ending::is_error(&event.error) && matches!(kind, "" | "error" | "response.error") => {
                return Err(Fault::reported(&event.error));
            }
            ("error", _) => return Err(Fault::reported(&all_fields()?)),
            _ => {}
        }
        Ok(())
    }

    fn decode_body(&mut self, body: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.end(parse(body)?, None, steps)
    }

    fn progress(&self) -> Progress {
        self.progress
    }
}

impl ResponseDecoder {
    pub(in crate::vendors) fn new(api: &Api, prompt: &Prompt<'_>) -> Self {
        Self::with(Layout::of(prompt), !prompt.tools.set.hosted.is_empty(), api.max_event_bytes)
    }

    pub(super) fn with(layout: Layout, passes_hosted: bool, max_bytes: usize) -> Self {
        let mut answer = TextDecoder::answer(layout);
        answer.keeps_files = passes_hosted;
        Self {
            answer,
            reasoning: TextDecoder::reasoning(),
            reasoning_form: None,
            summary_index: None,
            calls: Calls::new(max_bytes),
            message: MessageEvents::default(),
            passes_hosted,
            has_named_conversation: false,
            max_tokens: None,
            min_input: MinInputTokens::default(),
            max_bytes,
            finished: HashMap::new(),
            last_finished: Value::Null,
            progress: Progress::Open,
        }
    }

    /// Reads the response of the last event, or the whole body.
    fn end(&mut self, mut response: Value, announced: Option<&str>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.name_conversation(&response, steps);
        let mut incomplete = ending::read(&response, announced)?;

        let mut listed_calls = Vec::new();
        let mut already_read = self.finished.clone();
        let output = response.get_mut("output").and_then(Value::as_array_mut).map(std::mem::take);
        for item in output.unwrap_or_default() {
            if self.is_call(&item) {
                listed_calls.push(item);
            } else if let Some(count @ 1..) = already_read.get_mut(item_type(&item)) {
                *count -= 1;
            } else {
                self.finish_item(item, steps);
            }
        }
        if !self.finished.contains_key("message") && !self.message.parts.is_empty() {
            self.finish_item(json!({"type": "message"}), steps);
        }
        self.end_reasoning(None, steps);

        let usage = usage::read(&response["usage"]);
        self.min_input.check(usage)?;
        // llama.cpp calls an answer complete that the limit has cut.
        let has_used_limit = usage.is_some_and(|usage| Some(usage.output) == self.max_tokens);
        if has_used_limit && listed_calls.is_empty() && self.calls.is_empty() {
            incomplete.get_or_insert(IncompleteReason::MaxOutputTokens);
        }
        if incomplete.is_none() {
            steps.extend(self.calls.complete(&listed_calls)?.into_iter().map(Step::Call));
        }
        steps.extend(usage.map(Step::Usage));
        steps.push(Step::EffectiveSettings(EffectiveSettings::read(&response["service_tier"], &response["reasoning"])));
        steps.push(Step::End(incomplete));
        self.progress = Progress::Done;
        Ok(())
    }

    fn item_done(&mut self, item: Value, output_index: Option<u64>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        if self.is_call(&item) {
            self.end_reasoning(None, steps);
            return self.calls.finish(&item, output_index);
        }
        if item["id"].is_null() || item != self.last_finished {
            self.last_finished = item.clone();
            self.finish_item(item, steps);
        }
        Ok(())
    }

    /// Whether the model waits for the result of this item, and the client could not be given it as a hosted one.
    fn is_call(&self, item: &Value) -> bool {
        match item_type(item) {
            "function_call" => true,
            "custom_tool_call" => !item["call_id"].as_str().is_some_and(Hosted::is_x_search_id),
            "message" | "reasoning" => false,
            "tool_search_call" => item["execution"] == "client",
            _ => !self.passes_hosted && CLIENT_CALLS.contains(&item_type(item)) && hosted(item).awaits_client(),
        }
    }

    /// Passes on what is still unsent of an item that is no call.
    fn finish_item(&mut self, mut item: Value, steps: &mut Vec<Step>) {
        let kind = item_type(&item).to_owned();
        if kind != "reasoning" {
            self.end_reasoning(None, steps);
        }
        match kind.as_str() {
            "message" => {
                std::mem::take(&mut self.message).fill_in(&mut item);
                self.answer.finish(&item, &item["content"], steps);
            }
            "reasoning" => {
                let has_text = item["content"].as_array().is_some_and(|parts| !parts.is_empty());
                let shown = if has_text { ReasoningForm::Plain } else { ReasoningForm::Summary };
                let parts = match self.reasoning_form.get_or_insert(shown) {
                    ReasoningForm::Plain => &item["content"],
                    ReasoningForm::Summary => &item["summary"],
                };
                self.reasoning.finish(&item, parts, steps);
                self.end_reasoning(item["encrypted_content"].as_str().filter(|content| !content.is_empty()), steps);
            }
            // We send the whole history, and a client that returned the vendor's summary of it would be refused.
            "" | "compaction" => return,
            _ if self.passes_hosted => steps.push(Step::Hosted(hosted(&item))),
            _ => return,
        }
        *self.finished.entry(kind).or_default() += 1;
    }

    fn add_text(&mut self, delta: String, steps: &mut Vec<Step>) {
        if !delta.is_empty() {
            // llama.cpp finishes its reasoning item only after the answer.
            self.end_reasoning(None, steps);
            self.answer.delta(delta, steps);
        }
    }

    /// Starts another part when the index changes, for servers that do not announce parts.
    fn enter_summary_part(&mut self, index: Option<u64>) {
        if std::mem::replace(&mut self.summary_index, index) != index {
            self.reasoning.begin(&Value::Null);
        }
    }

    fn add_reasoning(&mut self, form: ReasoningForm, delta: String, steps: &mut Vec<Step>) {
        if *self.reasoning_form.get_or_insert(form) == form {
            self.reasoning.delta(delta, steps);
        }
    }

    fn end_reasoning(&mut self, encrypted: Option<&str>, steps: &mut Vec<Step>) {
        let payload = match (encrypted, self.reasoning_form.take()) {
            (Some(content), _) => format!("{ENCRYPTED}{content}"),
            _ if !self.reasoning.has_begun() => return,
            (None, Some(ReasoningForm::Plain)) => PLAIN_TEXT.to_owned(),
            (None, _) => String::new(),
        };
        self.reasoning.restart();
        steps.push(Step::ReasoningEnd(payload));
    }

    fn name_conversation(&mut self, response: &Value, steps: &mut Vec<Step>) {
        if let Some(id) = ids::path_safe(&response["conversation"]["id"]).filter(|_| !self.has_named_conversation) {
            self.has_named_conversation = true;
            steps.push(Step::Thread(id.to_owned()));
        }
    }
}

impl MessageEvents {
    /// Keeps an event that has an annotation, or else a part's whole text.
    fn keep(&mut self, mut event: Value, bytes: usize, max_bytes: usize) -> Result<(), TooLarge> {
        self.bytes += bytes;
        if self.bytes > max_bytes {
            return Err(TooLarge);
        }
        match event.get_mut("annotation") {
            Some(annotation) => self.annotations.push(annotation.take()),
            None => self
                .parts
                .push(json!({"text": event["text"], "refusal": event["refusal"], "logprobs": event["logprobs"]})),
        }
        Ok(())
    }

    /// Gives a finished message the parts and the annotations that it lacks.
    fn fill_in(self, message: &mut Value) {
        let is_absent = |list: &Value| list.is_null() || list.as_array().is_some_and(Vec::is_empty);
        if is_absent(&message["content"]) {
            message["content"] = self.parts.into();
        }
        if let Some([part @ Value::Object(_)]) = message["content"].as_array_mut().map(Vec::as_mut_slice)
            && is_absent(&part["annotations"])
        {
            part["annotations"] = self.annotations.into();
        }
    }
}

/// Returns an item's type. Where that is missing its other fields tell, and otherwise it is empty.
fn item_type(item: &Value) -> &str {
    match item["type"].as_str() {
        Some(kind) => kind,
        None if item["role"] == "assistant" => "message",
        None if item["name"].is_string() && !item["arguments"].is_null() => "function_call",
        None => "",
    }
}

fn hosted(item: &Value) -> Hosted {
    let fields = item.as_object().into_iter().flatten();
    Hosted(fields.map(|(name, value)| (name.clone(), crate::json::raw(value))).collect())
}

/// Reads an index, which may be written as a string.
fn index(json: Option<&RawValue>) -> Option<u64> {
    json?.get().trim_matches('"').parse().ok()
}

/// The hosted calls that a client runs. A model that was trained on one may make it without being offered it.
const CLIENT_CALLS: [&str; 4] = ["shell_call", "local_shell_call", "apply_patch_call", "computer_call"];
