//! Turns Chat Completions chunks, or one whole completion, into steps.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::{IncompleteReason, MAX_OPEN_CALLS, Usage};
use crate::tools::VendorCall;
use crate::vendors::common::framing::{Decoder, Progress, parse};
use crate::vendors::common::prose;
use crate::vendors::common::sse::{self, SseEvent};
use crate::vendors::{Fault, Step};

/// Servers disagree on the name.
pub(super) const REASONING_FIELDS: [&str; 2] = ["reasoning_content", "reasoning"];

#[derive(Default)]
pub(super) struct Choice {
    progress: Progress,
    /// The field in which the open reasoning came.
    reasoning: Option<&'static str>,
    calls: Vec<PartialCall>,
    call_bytes: usize,
    max_call_bytes: usize,
    incomplete: Option<IncompleteReason>,
    usage: Option<Usage>,
}

#[derive(Default)]
struct PartialCall {
    index: Option<u64>,
    id: Option<String>,
    name: String,
    arguments: String,
}

/// What is rare is boxed, so that each chunk is small to move.
#[derive(Deserialize)]
struct Chunk<'a> {
    #[serde(borrow)]
    choices: Option<Vec<ChunkChoice<'a>>>,
    usage: Option<Box<Value>>,
    error: Option<Box<Value>>,
}

#[derive(Deserialize)]
struct ChunkChoice<'a> {
    #[serde(borrow)]
    delta: Option<Delta<'a>>,
    #[serde(borrow)]
    message: Option<Box<Delta<'a>>>,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Delta<'a> {
    content: Option<Value>,
    refusal: Option<String>,
    reasoning_content: Option<Box<Value>>,
    reasoning: Option<Box<Value>>,
    #[serde(borrow)]
    tool_calls: Option<Vec<CallDelta<'a>>>,
    annotations: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct CallDelta<'a> {
    index: Option<u64>,
    id: Option<String>,
    #[serde(borrow)]
    function: Option<FunctionDelta<'a>>,
}

#[derive(Default, Deserialize)]
struct FunctionDelta<'a> {
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

impl Decoder for Choice {
    fn event(&mut self, event: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.whole(event.data, steps)
    }

    fn whole(&mut self, json: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault> {
        let chunk: Chunk = parse(json)?;
        if let Some(error) = chunk.error {
            return Err(Fault::reported(&error));
        }
        let usage = chunk.usage.and_then(|usage| prose::usage(&usage, ["prompt_tokens", "completion_tokens"]));
        self.usage = usage.or(self.usage);
        let is_trailer = self.progress == Progress::Lingering;
        // Some servers give a finish reason with each call, and some repeat the whole message at the end.
        if let Some(choice) =
            chunk.choices.into_iter().flatten().next().filter(|choice| !is_trailer || choice.delta.is_some())
        {
            let is_whole = choice.delta.is_none();
            choice
                .delta
                .or_else(|| choice.message.map(|message| *message))
                .map_or(Ok(()), |delta| self.delta(delta, is_whole, steps))?;
            self.finish_reason(choice.finish_reason.as_deref().unwrap_or_default())?;
        }
        if is_trailer && usage.is_some() {
            self.conclude(steps);
        }
        Ok(())
    }

    fn progress(&self) -> Progress {
        self.progress
    }

    fn conclude(&mut self, steps: &mut Vec<Step>) {
        self.end_reasoning(steps);
        let calls = self.calls.drain(..).map(|call| VendorCall::from_text(call.id, call.name, &call.arguments));
        steps.extend(calls.map(Step::Call).chain(self.usage.map(Step::Usage)).chain([Step::End(self.incomplete)]));
        self.progress = Progress::Done;
    }
}

impl Choice {
    pub(super) fn new(max_call_bytes: usize) -> Self {
        Self { max_call_bytes, ..Self::default() }
    }

    fn delta(&mut self, delta: Delta<'_>, is_whole: bool, steps: &mut Vec<Step>) -> Result<(), Fault> {
        // Some servers put the same reasoning in both fields.
        let thoughts = [delta.reasoning_content, delta.reasoning].map(|thought| text(thought.map(|thought| *thought)));
        if let Some((field, thought)) = REASONING_FIELDS.into_iter().zip(thoughts).find(|(_, text)| !text.is_empty()) {
            self.reasoning = Some(field);
            steps.push(Step::Reasoning(thought));
        }
        steps.extend(delta.refusal.iter().filter(|words| !words.is_empty()).map(|_| Step::Refusal));
        for words in [text(delta.content), delta.refusal.unwrap_or_default()] {
            if !words.is_empty() {
                self.end_reasoning(steps);
                steps.push(Step::Text(words));
            }
        }
        let citations =
            delta.annotations.iter().flatten().filter_map(|note| prose::citation(&note["url_citation"], 0, false));
        steps.extend(citations.map(Step::Citation));
        delta.tool_calls.into_iter().flatten().try_for_each(|call| self.call(call, is_whole))
    }

    /// `index` and `id` are hints: servers leave either out, and some give every call the same.
    fn call(&mut self, delta: CallDelta<'_>, is_whole: bool) -> Result<(), Fault> {
        let FunctionDelta { name, arguments } = delta.function.unwrap_or_default();
        let (id, name) = (delta.id.filter(|id| !id.is_empty()), name.unwrap_or_default());
        let arguments = arguments.map_or(String::new(), |arguments| {
            serde_json::from_str(arguments.get()).unwrap_or_else(|_| arguments.get().to_owned())
        });
        let has_id = |call: &PartialCall| id.is_some() && call.id == id;
        let at_index = |call: &PartialCall| delta.index.is_none() || call.index == delta.index;
        let candidate = self.calls.iter().rposition(|call| at_index(call) && has_id(call));
        let candidate = candidate.or_else(|| self.calls.iter().rposition(at_index));
        let goes_on = |at: &usize| {
            let call = &self.calls[*at];
            let is_twin = || arguments.starts_with('{') && serde_json::from_str::<&RawValue>(&call.arguments).is_ok();
            let is_same = call.name == name && (id.is_none() || has_id(call)) && !is_twin();
            !is_whole && (name.is_empty() || call.name.is_empty() || is_same)
        };
        let at = candidate.filter(goes_on).unwrap_or(self.calls.len());

        self.call_bytes += name.len() + arguments.len() + id.as_ref().map_or(0, String::len);
        if at > MAX_OPEN_CALLS || self.call_bytes > self.max_call_bytes {
            return Err(sse::TooLarge.into());
        } else if at == self.calls.len() {
            self.calls.push(PartialCall { index: delta.index, id, ..PartialCall::default() });
        }
        let call = &mut self.calls[at];
        call.arguments += &arguments;
        if call.name.is_empty() {
            call.name = name;
        }
        Ok(())
    }

    fn finish_reason(&mut self, reason: &str) -> Result<(), Fault> {
        self.incomplete = match reason {
            "" => return Ok(()),
            "length" | "model_length" => Some(IncompleteReason::MaxOutputTokens),
            "content_filter" => Some(IncompleteReason::ContentFilter),
            "error" | "abort" | "insufficient_system_resource" => {
                return Err(Fault::reported(&format!("it finished with the reason {reason}").into()));
            }
            _ => None,
        };
        self.progress = Progress::Lingering;
        Ok(())
    }

    fn end_reasoning(&mut self, steps: &mut Vec<Step>) {
        steps.extend(self.reasoning.take().map(|field| Step::ReasoningEnd(field.to_owned())));
    }
}

/// A string, or the text parts that some servers send in its place.
fn text(content: Option<Value>) -> String {
    match content {
        Some(Value::String(text)) => text,
        Some(Value::Array(parts)) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        _ => String::new(),
    }
}
