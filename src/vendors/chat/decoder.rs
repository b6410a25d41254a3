//! Turns Chat Completions chunks, or one whole completion, into steps.

use std::borrow::Cow;

use serde_json::{Value, json};

use super::calls::{CallDelta, Calls};
use super::ending::Ending;
use super::lenient::{Lenient, Object};
use super::logprobs::AnswerTokens;
use super::vendor_fields::MessageFields;
use crate::json::Json;
use crate::model::{Citation, IncompleteReason, Usage, shortened};
use crate::vendors::common::framing::{Decoder, Progress, scan};
use crate::vendors::common::sse::SseEvent;
use crate::vendors::common::think::{Split, ThinkSplitter};
use crate::vendors::common::truncation::MinInputTokens;
use crate::vendors::common::{text_decoder, usage};
use crate::vendors::fault::reason;
use crate::vendors::{Fault, Step};

/// Servers disagree on the name.
pub(super) const REASONING_FIELDS: [&str; 4] = ["reasoning_content", "reasoning", "reasoning_text", "thinking"];
/// OpenRouter's list of reasoning blocks, with their signatures.
pub(super) const REASONING_DETAILS: &str = "reasoning_details";
/// Stands for Mistral's reasoning, which is a part of `content`.
pub(super) const THINKING_PART: &str = "content";

pub(super) struct ChatDecoder<'a> {
    progress: Progress,
    calls: Calls<'a>,
    fields: MessageFields,
    think_tags: ThinkSplitter,
    tokens: AnswerTokens,
    /// Where the open reasoning came: the name of a field, or a tag.
    reasoning: Option<&'static str>,
    has_text: bool,
    has_deltas: bool,
    /// The worst that any choice has given.
    ending: Option<Ending>,
    usage: Option<Usage>,
    /// Whether the latest chunk had usage and no content, as only the last one of a stream does.
    has_closing_usage: bool,
    /// The limit that was sent, if any.
    max_tokens: Option<u64>,
    pub(super) min_input: MinInputTokens,
    /// The latest list of sources for the whole answer, as JSON. Perplexity repeats it in every chunk.
    sources: String,
}

/// How the calls and the text of a chunk relate to those before it.
#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Delta,
    Message,
}

impl Decoder for ChatDecoder<'_> {
    fn decode_event(&mut self, event: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let chunk = scan(event.data)?;
        let chunk = chunk.root().object().ok_or_else(Fault::garbled)?;
        let follows_ending = self.progress == Progress::AwaitingUsage;
        let has_usage = self.read_envelope(&chunk)?;

        let before = (steps.len(), self.calls.budget());
        for choice in choices(&chunk) {
            let first_step = steps.len();
            self.read_streamed_choice(&choice, steps)?;
            self.tokens.add(&choice, !self.calls.is_empty(), first_step, steps)?;
        }
        let has_content = before != (steps.len(), self.calls.budget());
        self.has_closing_usage = !has_content && (has_usage || self.has_closing_usage);

        if follows_ending && self.has_closing_usage && has_usage {
            self.conclude(steps)?;
        }
        Ok(())
    }

    fn decode_body(&mut self, body: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault> {
        let completion = scan(body)?;
        let completion = completion.root().object().ok_or_else(Fault::garbled)?;
        self.read_envelope(&completion)?;
        // Only one choice is ever asked for. GitHub Copilot gives the text in one, and each call in another.
        for choice in choices(&completion) {
            let message = choice.object("message");
            let is_whole = message.is_some();
            if let Some(message) = message.or_else(|| choice.object("delta")) {
                let first_step = steps.len();
                self.read_message(&message, Shape::Message, steps)?;
                self.tokens.add(&choice, !self.calls.is_empty(), first_step, steps)?;
            }
            self.read_ending(&choice)?;
            if is_whole {
                self.progress = Progress::AwaitingUsage;
            }
        }
        if self.progress == Progress::Open && completion.get("choices").is_none() {
            // Some servers answer 200 with an error of their own shape.
            return Err(Fault::reported(&completion.value()));
        }
        Ok(())
    }

    fn progress(&self) -> Progress {
        self.progress
    }

    /// Snowflake gives no finish reason. Usage after the last word shows that the model had finished all the same.
    fn note_done_marker(&mut self) {
        if self.has_closing_usage && (self.has_text || !self.calls.is_empty()) {
            self.progress = Progress::AwaitingUsage;
        }
    }

    fn conclude(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.min_input.check(self.usage)?;
        steps.extend(self.tokens.finish());
        let buffered = self.think_tags.finish();
        self.add_split(buffered, steps);
        self.end_reasoning(steps);
        self.check_calls_came()?;
        steps.extend(sources(&self.sources).map(Step::Citation));
        steps.push(Step::Fields(self.fields.take()));
        steps.extend(self.calls.take().map(Step::Call));
        steps.extend(self.usage.map(Step::Usage));
        steps.push(Step::End(self.incomplete()));
        self.progress = Progress::Done;
        Ok(())
    }
}

impl<'a> ChatDecoder<'a> {
    pub(super) fn new(tool_names: Vec<&'a str>, max_tokens: Option<u64>, max_bytes: usize) -> Self {
        Self {
            progress: Progress::Open,
            calls: Calls::new(tool_names, max_bytes),
            fields: MessageFields::new(max_bytes),
            think_tags: ThinkSplitter::default(),
            tokens: AnswerTokens::new(max_bytes),
            reasoning: None,
            has_text: false,
            has_deltas: false,
            ending: None,
            usage: None,
            has_closing_usage: false,
            max_tokens,
            min_input: MinInputTokens::default(),
            sources: String::new(),
        }
    }

    /// Reads what stands beside the choices. Returns whether that includes usage.
    fn read_envelope(&mut self, chunk: &Object<'_>) -> Result<bool, Fault> {
        let groq = chunk.object("x_groq");
        check_error(chunk)?;
        groq.iter().try_for_each(check_error)?;
        if chunk.text("object") == "error" {
            return Err(Fault::reported(&chunk.value()));
        }
        if let Some(sources) = chunk.get("search_results").or_else(|| chunk.get("citations")) {
            sources.get().clone_into(&mut self.sources);
        }
        Ok(self.read_usage(chunk) || groq.is_some_and(|groq| self.read_usage(&groq)))
    }

    fn read_usage(&mut self, holder: &Object<'_>) -> bool {
        // Some servers fill the field with zeros until they know.
        let usage = holder.get("usage").and_then(|usage| usage::read(&usage.value())).filter(|usage| usage.total() > 0);
        self.usage = usage.or(self.usage);
        usage.is_some()
    }

    fn read_streamed_choice(&mut self, choice: &Object<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let had_ended = self.ending.is_some();
        if let Some(delta) = choice.object("delta") {
            self.has_deltas = true;
            self.read_message(&delta, Shape::Delta, steps)?;
        }
        self.read_ending(choice)?;
        let Some(message) = choice.object("message") else { return Ok(()) };
        if !self.has_deltas && !had_ended {
            return self.read_message(&message, Shape::Message, steps);
        }
        // Some servers repeat the whole message at the end. Only what the deltas never brought is new.
        if self.ending.is_some() && !self.has_text {
            self.read_content(&message, steps);
        }
        if self.ending.is_some() && self.calls.is_empty() {
            self.read_calls(&message, Shape::Message)?;
        }
        Ok(())
    }

    fn read_message(&mut self, message: &Object<'_>, shape: Shape, steps: &mut Vec<Step>) -> Result<(), Fault> {
        if let Some((field, text)) = reasoning_in(message) {
            // A server that has a field for reasoning leaves no tags in the answer, unless the model meant them.
            self.think_tags.disable();
            self.add_reasoning(field, text.into_owned(), steps);
        }
        self.read_content(message, steps);
        for annotation in message.list("annotations") {
            let annotation = annotation.value();
            let citation = text_decoder::citation(annotation.get("url_citation").unwrap_or(&annotation), 0, false);
            steps.extend(citation.map(Step::Citation));
        }
        self.fields.add(message)?;
        self.read_calls(message, shape)
    }

    /// Reads `content`, which is a string or a list of parts, and then `refusal`.
    fn read_content(&mut self, message: &Object<'_>, steps: &mut Vec<Step>) {
        for part in message.list("content") {
            let Some(typed) = part.object().filter(|part| part.get("type").or(part.get("text")).is_some()) else {
                self.add_text(part.text().into_owned(), steps);
                continue;
            };
            match typed.text("type").as_ref() {
                "thinking" => self.add_reasoning(THINKING_PART, texts(typed.list("thinking")), steps),
                "refusal" => self.add_refusal(&typed, steps),
                _ => self.add_text(typed.text("text").into_owned(), steps),
            }
        }
        self.add_refusal(message, steps);
    }

    fn read_calls(&mut self, message: &Object<'_>, shape: Shape) -> Result<(), Fault> {
        let mut entries = message.list("tool_calls").peekable();
        // A gateway that fills both fields means one call.
        let legacy = message.get("function_call").filter(|_| entries.peek().is_none());
        for entry in entries.chain(legacy) {
            let delta = match entry.object() {
                Some(entry) => CallDelta::read(&entry),
                None if matches!(entry.text().as_ref(), "" | "false") => continue,
                // To go on would lose a call.
                None => return Err(Fault::garbled()),
            };
            match shape {
                Shape::Delta => self.calls.add_delta(delta)?,
                Shape::Message => self.calls.add_whole(delta)?,
            }
        }
        Ok(())
    }

    /// Reads a choice's finish reason. Some servers give one with each call, so more may follow it.
    fn read_ending(&mut self, choice: &Object<'_>) -> Result<(), Fault> {
        check_error(choice)?;
        // Moonshot puts the usage here.
        self.read_usage(choice);
        // OpenRouter may say `stop` where the model's own reason says more.
        for field in ["finish_reason", "native_finish_reason"] {
            let reason = choice.text(field);
            let Some(ending) = Ending::of(&reason) else { return Ok(()) };
            if ending == Ending::Failed {
                let message = format!("it finished with the reason {}", shortened(&reason, 64));
                return Err(Fault::reported(&json!({"code": reason, "message": message})));
            }
            self.ending = self.ending.max(Some(ending));
            self.progress = Progress::AwaitingUsage;
        }
        Ok(())
    }

    fn add_text(&mut self, text: String, steps: &mut Vec<Step>) {
        let split = self.think_tags.feed(text);
        self.add_split(split, steps);
    }

    fn add_split(&mut self, split: Split, steps: &mut Vec<Step>) {
        if let Some((tag, text)) = split.reasoning {
            self.add_reasoning(tag.open, text, steps);
        }
        if !split.answer.is_empty() {
            self.end_reasoning(steps);
            self.has_text = true;
            steps.push(Step::Text(split.answer));
        }
    }

    fn add_refusal(&mut self, holder: &Object<'_>, steps: &mut Vec<Step>) {
        let Some(text) = holder.get("refusal").and_then(Json::string).filter(|text| !text.is_empty()) else { return };
        self.end_reasoning(steps);
        self.has_text = true;
        steps.extend([Step::Refusal, Step::Text(text.into_owned())]);
    }

    fn add_reasoning(&mut self, place: &'static str, text: String, steps: &mut Vec<Step>) {
        if !text.is_empty() {
            self.reasoning = Some(place);
            steps.push(Step::Reasoning(text));
        }
    }

    fn end_reasoning(&mut self, steps: &mut Vec<Step>) {
        steps.extend(self.reasoning.take().map(|place| Step::ReasoningEnd(place.to_owned())));
    }

    /// Fails a reply whose ending speaks of a call that is not there, so that the model is asked again.
    fn check_calls_came(&self) -> Result<(), Fault> {
        let is_lost = match self.ending {
            Some(Ending::MalformedCall) => true,
            Some(Ending::Called) => self.calls.is_empty() && !self.has_text,
            _ => false,
        };
        if is_lost { Err(Fault::unreadable_call()) } else { Ok(()) }
    }

    fn incomplete(&self) -> Option<IncompleteReason> {
        let is_at_limit = self.usage.zip(self.max_tokens).is_some_and(|(usage, limit)| usage.output >= limit);
        match self.ending {
            Some(Ending::Cut) => Some(IncompleteReason::MaxOutputTokens),
            Some(Ending::Filtered) => Some(IncompleteReason::ContentFilter),
            None if is_at_limit => Some(IncompleteReason::MaxOutputTokens),
            _ => None,
        }
    }
}

fn choices<'a>(chunk: &Object<'a>) -> impl Iterator<Item = Object<'a>> {
    chunk.list("choices").filter_map(Json::object)
}

/// Fails if `holder` has an error. Servers also write `false`, `""` and `{}` for none.
fn check_error(holder: &Object<'_>) -> Result<(), Fault> {
    match holder.get("error").map(Json::value) {
        Some(error) if error != false && !reason(&error).is_empty() => Err(Fault::reported(&error)),
        _ => Ok(()),
    }
}

/// Returns a message's reasoning, and the field that has it. Some servers put the same text in two.
fn reasoning_in<'a>(message: &Object<'a>) -> Option<(&'static str, Cow<'a, str>)> {
    let fields = REASONING_FIELDS.into_iter().chain([REASONING_DETAILS]);
    fields.filter_map(|field| Some((field, message.get(field)?))).find_map(|(field, value)| {
        let text = value.string().unwrap_or_else(|| texts(value.list()).into());
        (!text.is_empty()).then_some((field, text))
    })
}

/// Joins the texts of parts, each of which is a string or an object with a `text` or a `summary`.
fn texts<'a>(parts: impl Iterator<Item = Json<'a>>) -> String {
    parts.filter_map(|part| part.member("text").or(part.member("summary")).unwrap_or(part).string()).collect()
}

/// Reads a list of sources, each of which is a URL or an object that has one.
fn sources(json: &str) -> impl Iterator<Item = Citation> {
    let sources: Vec<Value> = serde_json::from_str(json).unwrap_or_default();
    sources.into_iter().filter_map(|source| match source {
        Value::String(url) => text_decoder::citation(&json!({"url": url}), 0, false),
        object => text_decoder::citation(&object, 0, false),
    })
}
