//! The response object. One serializer serves the plain body and every lifecycle event.

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use super::event::stream_error;
use super::listing;
use super::output::{ItemStatus, OutputItem};
use crate::model::{EffectiveSettings, Error, FinishedTurn, Item, Outcome, Settings, TurnHeader, Usage};
use crate::services::ShownItem;

pub(super) struct Response<'a> {
    pub(super) header: &'a TurnHeader,
    pub(super) status: Status<'a>,
    pub(super) output: &'a [Item],
}

#[derive(Clone, Copy)]
pub(super) enum Status<'a> {
    /// How a background response starts.
    Queued,
    InProgress,
    Ended(Outcome),
    Failed(&'a Error),
}

impl Status<'_> {
    /// The type of the event that announces this status.
    pub(super) fn event_kind(self) -> &'static str {
        self.name_and_event_kind().1
    }

    fn name_and_event_kind(self) -> (&'static str, &'static str) {
        match self {
            Self::Queued => ("queued", "response.queued"),
            Self::InProgress => ("in_progress", "response.in_progress"),
            Self::Ended(Outcome { incomplete: None, .. }) => ("completed", "response.completed"),
            Self::Ended(outcome) if outcome.is_cancelled() => ("cancelled", "response.incomplete"),
            Self::Ended(_) => ("incomplete", "response.incomplete"),
            Self::Failed(_) => ("failed", "response.failed"),
        }
    }
}

impl<'a> Response<'a> {
    pub(super) fn of(turn: &'a FinishedTurn) -> Self {
        Self { header: &turn.header, status: Status::Ended(turn.outcome), output: &turn.output }
    }

    fn items(&self) -> Vec<OutputItem<'a>> {
        let is_completed = matches!(self.status, Status::Ended(Outcome { incomplete: None, .. }));
        let item = |(index, item)| {
            let is_cut = !is_completed && Item::is_cut_item(self.output, index);
            OutputItem::new(self.header.id, index, item, ItemStatus::at_end(is_cut))
        };
        self.output.iter().enumerate().map(item).collect()
    }
}

impl Serialize for Response<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let TurnHeader { id, created_at, conversation, instructions, tools, settings } = self.header;
        let (outcome, error) = match self.status {
            Status::Queued | Status::InProgress => (None, None),
            Status::Ended(outcome) => (Some(outcome), None),
            Status::Failed(error) => (None, Some(stream_error(error))),
        };
        let incomplete = outcome.filter(|outcome| !outcome.is_cancelled()).and_then(|outcome| outcome.incomplete);
        let completed_at = outcome.filter(|outcome| outcome.incomplete.is_none()).map(|outcome| outcome.at);

        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", id)?;
        map.serialize_entry("object", "response")?;
        map.serialize_entry("created_at", created_at)?;
        map.serialize_entry("completed_at", &completed_at)?;
        map.serialize_entry("status", self.status.name_and_event_kind().0)?;
        map.serialize_entry("model", &settings.model)?;
        map.serialize_entry("output", &self.items())?;
        map.serialize_entry("error", &error.map(|error| json!({"code": error.code, "message": error.message})))?;
        map.serialize_entry("incomplete_details", &incomplete.map(|reason| json!({"reason": reason})))?;
        map.serialize_entry("usage", &outcome.and_then(|outcome| outcome.usage).map(UsageBody::from))?;
        map.serialize_entry("conversation", &conversation.map(|id| json!({"id": id})))?;
        map.serialize_entry("instructions", instructions)?;
        map.serialize_entry("tools", tools)?;
        serialize_settings(settings, &mut map)?;
        serialize_effective_settings(
            outcome.map_or_else(|| requested(settings), |outcome| outcome.effective_settings),
            &mut map,
        )?;
        map.end()
    }
}

/// Writes what a response repeats of its request, with OpenAI's defaults for what the request left out.
fn serialize_settings<M: SerializeMap>(settings: &Settings, map: &mut M) -> Result<(), M::Error> {
    let echoed = [
        ("previous_response_id", Value::Null),
        ("tool_choice", json!("auto")),
        ("temperature", json!(1)),
        ("top_p", json!(1)),
        ("presence_penalty", json!(0)),
        ("frequency_penalty", json!(0)),
        ("top_logprobs", json!(0)),
        ("max_output_tokens", Value::Null),
        ("max_tool_calls", Value::Null),
        ("metadata", json!({})),
    ];
    for (name, default) in &echoed {
        map.serialize_entry(name, settings.echo.get(*name).unwrap_or(default))?;
    }
    let plain_text = json!({"type": "text"});
    let format = settings.echo.get("format").unwrap_or(&plain_text);
    map.serialize_entry("text", &TextBody { format, verbosity: settings.echo.get("verbosity") })?;
    map.serialize_entry("parallel_tool_calls", &settings.parallel_tool_calls)?;
    map.serialize_entry("truncation", &settings.truncation)?;
    map.serialize_entry("store", &settings.store)?;
    map.serialize_entry("background", &settings.background)?;
    map.serialize_entry("user", &settings.user)?;
    map.serialize_entry("safety_identifier", &settings.safety_identifier)?;
    map.serialize_entry("prompt_cache_key", &settings.prompt_cache_key)
}

/// Returns what the request asked for, which a response shows until the vendor has answered.
fn requested(settings: &Settings) -> EffectiveSettings {
    settings
        .echo
        .get("requested")
        .and_then(|requested| EffectiveSettings::deserialize(requested).ok())
        .unwrap_or_default()
}

fn serialize_effective_settings<M: SerializeMap>(
    effective_settings: EffectiveSettings,
    map: &mut M,
) -> Result<(), M::Error> {
    let EffectiveSettings { service_tier, effort, summary } = effective_settings;
    let has_reasoning = effort.is_some() || summary.is_some();
    map.serialize_entry("reasoning", &has_reasoning.then(|| json!({"effort": effort, "summary": summary})))?;
    map.serialize_entry("service_tier", &service_tier.unwrap_or_default())
}

/// Shows a turn as the compaction route does. Its `usage` may not be null.
pub(super) fn compaction(turn: &FinishedTurn) -> Value {
    let TurnHeader { id, created_at, .. } = *turn.header;
    let mut output = Vec::new();
    for (index, item) in turn.output.iter().enumerate().filter(|(_, item)| !item.is_auxiliary()) {
        let shown = ShownItem { id: item.id(id, index), item: item.clone(), answers: None, files: Default::default() };
        output.push(listing::item(&shown));
    }
    let usage = UsageBody::from(turn.outcome.usage.unwrap_or_default());
    json!({"id": id, "object": "response.compaction", "created_at": created_at, "output": output, "usage": usage})
}

#[derive(Serialize)]
struct TextBody<'a> {
    format: &'a Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    verbosity: Option<&'a Value>,
}

#[derive(Serialize)]
struct UsageBody {
    input_tokens: u64,
    input_tokens_details: InputDetails,
    output_tokens: u64,
    output_tokens_details: OutputDetails,
    total_tokens: u64,
    /// Our own field. A stream's headers may leave before it is known whether the vendor counts.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    estimated: bool,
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
            input_tokens_details: InputDetails { cached_tokens: usage.cached, cache_write_tokens: usage.cache_write },
            output_tokens: usage.output,
            output_tokens_details: OutputDetails { reasoning_tokens: usage.reasoning },
            total_tokens: usage.total(),
            estimated: usage.estimated,
        }
    }
}
