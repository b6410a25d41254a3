//! The response object. One serializer serves the plain body and every lifecycle event.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Number, Value, json};

use super::listing::{Files, listed, listed_id};
use super::output::{ItemStatus, OutputItem};
use crate::digest::Digest;
use crate::error::Error;
use crate::id::{ConversationId, TurnId};
use crate::item::Item;
use crate::outcome::{Outcome, Usage};

/// What a response repeats of its request. The serialized form is part of the store's format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) model: String,
    pub(crate) store: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) background: bool,
    pub(crate) parallel_tool_calls: bool,
    pub(crate) truncation: Truncation,
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub(super) metadata: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) previous_response_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) tool_choice: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) format: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) temperature: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) top_p: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) presence_penalty: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) frequency_penalty: Option<Number>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) top_logprobs: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_output_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) max_tool_calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) safety_identifier: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) prompt_cache_key: Option<String>,
}

impl Settings {
    /// The fields by which an application tells its end users apart.
    pub(crate) fn end_user(&self) -> Digest {
        let fields = [&self.user, &self.safety_identifier, &self.prompt_cache_key];
        Digest::of(fields.map(|field| field.as_deref().unwrap_or_default().as_bytes()))
    }

    pub(crate) fn may_truncate(&self) -> bool {
        self.truncation == Truncation::Auto
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Truncation {
    Auto,
    #[default]
    Disabled,
}

/// The part of a response that is fixed before the vendor answers.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Envelope {
    pub(crate) id: TurnId,
    pub(crate) created_at: u64,
    pub(crate) conversation: Option<ConversationId>,
    pub(crate) instructions: Option<String>,
    pub(crate) tools: Arc<RawValue>,
    pub(crate) settings: Settings,
}

/// All that it takes to send a response again.
#[derive(Serialize, Deserialize)]
pub(crate) struct Finished {
    pub(crate) envelope: Envelope,
    pub(crate) output: Vec<Item>,
    pub(crate) outcome: Outcome,
}

impl Finished {
    pub(crate) fn response(&self) -> Response<'_> {
        Response { envelope: &self.envelope, status: Status::Ended(self.outcome), output: Cow::Borrowed(&self.output) }
    }
}

pub(crate) struct Response<'a> {
    pub(crate) envelope: &'a Envelope,
    pub(super) status: Status<'a>,
    pub(crate) output: Cow<'a, [Item]>,
}

#[derive(Clone, Copy)]
pub(super) enum Status<'a> {
    InProgress,
    Ended(Outcome),
    Failed(&'a Error),
}

impl Status<'_> {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::InProgress => "in_progress",
            Self::Ended(Outcome { shortfall: None, .. }) => "completed",
            Self::Ended(_) => "incomplete",
            Self::Failed(_) => "failed",
        }
    }
}

impl Response<'_> {
    /// As the compaction route shows it. Its `usage` may not be null.
    pub(crate) fn compacted(&self) -> Value {
        let Envelope { id, created_at, .. } = *self.envelope;
        let usage = if let Status::Ended(outcome) = self.status { outcome.usage } else { None };
        let kept = self.output.iter().enumerate().filter(|(_, item)| !item.is_aside());
        let output: Value =
            kept.map(|(index, item)| listed(&listed_id(id, item, index), item, &[], &Files::new())).collect();
        let usage = UsageBody::from(usage.unwrap_or_default());
        json!({"id": id, "object": "response.compaction", "created_at": created_at, "output": output, "usage": usage})
    }

    /// Only the last item can have been cut short.
    pub(super) fn item(&self, index: usize) -> Option<OutputItem<'_>> {
        let item = self.output.get(index)?;
        let is_whole = index + 1 < self.output.len()
            || matches!(self.status, Status::Ended(Outcome { shortfall: None, .. }))
            || item.is_aside();
        let status = if is_whole { ItemStatus::Completed } else { ItemStatus::Incomplete };
        Some(OutputItem { turn: self.envelope.id, index, item, status })
    }
}

impl Serialize for Response<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Envelope { id, created_at, conversation, instructions, tools, settings } = self.envelope;
        let (outcome, error) = match self.status {
            Status::InProgress => (None, None),
            Status::Ended(outcome) => (Some(outcome), None),
            Status::Failed(error) => (None, Some(error.stream_body())),
        };
        let shortfall = outcome.and_then(|outcome| outcome.shortfall);
        let completed_at = outcome.filter(|_| shortfall.is_none()).map(|outcome| outcome.at);
        let output: Vec<_> = (0..self.output.len()).filter_map(|index| self.item(index)).collect();
        let or = |number: &Option<Number>, default: u8| number.clone().unwrap_or_else(|| default.into());

        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", id)?;
        map.serialize_entry("object", "response")?;
        map.serialize_entry("created_at", created_at)?;
        map.serialize_entry("completed_at", &completed_at)?;
        map.serialize_entry("status", self.status.name())?;
        map.serialize_entry("model", &settings.model)?;
        map.serialize_entry("output", &output)?;
        map.serialize_entry("error", &error.map(|error| json!({"code": error.code, "message": error.message})))?;
        map.serialize_entry("incomplete_details", &shortfall.map(|reason| json!({"reason": reason})))?;
        map.serialize_entry("usage", &outcome.and_then(|outcome| outcome.usage).map(UsageBody::from))?;
        map.serialize_entry("conversation", &conversation.map(|id| Conversation { id }))?;
        map.serialize_entry("previous_response_id", &settings.previous_response_id)?;
        map.serialize_entry("instructions", instructions)?;
        map.serialize_entry("tools", tools)?;
        match &settings.tool_choice {
            Some(choice) => map.serialize_entry("tool_choice", choice)?,
            None => map.serialize_entry("tool_choice", "auto")?,
        }
        map.serialize_entry("parallel_tool_calls", &settings.parallel_tool_calls)?;
        map.serialize_entry("text", &Text { format: settings.format.as_ref().unwrap_or(&PLAIN_TEXT) })?;
        map.serialize_entry("truncation", &settings.truncation)?;
        map.serialize_entry("reasoning", &())?;
        map.serialize_entry("temperature", &or(&settings.temperature, 1))?;
        map.serialize_entry("top_p", &or(&settings.top_p, 1))?;
        map.serialize_entry("presence_penalty", &or(&settings.presence_penalty, 0))?;
        map.serialize_entry("frequency_penalty", &or(&settings.frequency_penalty, 0))?;
        map.serialize_entry("top_logprobs", &settings.top_logprobs.unwrap_or(0))?;
        map.serialize_entry("max_output_tokens", &settings.max_output_tokens)?;
        map.serialize_entry("max_tool_calls", &settings.max_tool_calls)?;
        map.serialize_entry("store", &settings.store)?;
        map.serialize_entry("background", &settings.background)?;
        map.serialize_entry("service_tier", "default")?;
        map.serialize_entry("metadata", &settings.metadata)?;
        map.serialize_entry("user", &settings.user)?;
        map.serialize_entry("safety_identifier", &settings.safety_identifier)?;
        map.serialize_entry("prompt_cache_key", &settings.prompt_cache_key)?;
        map.end()
    }
}

#[derive(Serialize)]
struct Text<'a> {
    format: &'a Value,
}

static PLAIN_TEXT: LazyLock<Value> = LazyLock::new(|| json!({"type": "text"}));

#[derive(Serialize)]
struct Conversation {
    id: ConversationId,
}

#[derive(Serialize)]
pub(super) struct UsageBody {
    input_tokens: u64,
    input_tokens_details: InputDetails,
    output_tokens: u64,
    output_tokens_details: OutputDetails,
    total_tokens: u64,
}

#[derive(Serialize)]
struct InputDetails {
    cached_tokens: u64,
    /// OpenAI's types require it.
    cache_write_tokens: u64,
}

#[derive(Serialize)]
struct OutputDetails {
    reasoning_tokens: u64,
}

impl From<Usage> for UsageBody {
    fn from(usage: Usage) -> Self {
        Self {
            input_tokens: usage.input,
            input_tokens_details: InputDetails { cached_tokens: usage.cached, cache_write_tokens: 0 },
            output_tokens: usage.output,
            output_tokens_details: OutputDetails { reasoning_tokens: usage.reasoning },
            total_tokens: usage.input.saturating_add(usage.output),
        }
    }
}
