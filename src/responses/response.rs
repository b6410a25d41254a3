//! The response object. One serializer serves the plain body and every lifecycle event.

use std::borrow::Cow;
use std::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_json::{Map, Number, Value, json};

use crate::error::Error;
use crate::id::{ConversationId, TurnId};
use crate::item::{Call, Citation, Item, Message, ToolKind};

/// What a response repeats of its request. The serialized form is part of the store's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) model: String,
    pub(crate) store: bool,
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
    pub(crate) fn end_user(&self) -> [&str; 3] {
        [&self.user, &self.safety_identifier, &self.prompt_cache_key].map(|field| field.as_deref().unwrap_or_default())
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
pub(crate) struct Envelope {
    pub(crate) id: TurnId,
    pub(crate) created_at: u64,
    pub(crate) conversation: Option<ConversationId>,
    pub(crate) instructions: Option<String>,
    pub(crate) tools: Arc<RawValue>,
    pub(crate) settings: Settings,
}

pub(crate) struct Response<'a> {
    pub(super) envelope: &'a Envelope,
    pub(super) status: Status<'a>,
    pub(super) output: Cow<'a, [Item]>,
}

#[derive(Clone, Copy)]
pub(super) enum Status<'a> {
    InProgress,
    Completed { at: u64 },
    Failed(&'a Error),
}

impl Serialize for Response<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Envelope { id, created_at, conversation, instructions, tools, settings } = self.envelope;
        let (status, item_status, completed_at, error) = match self.status {
            Status::InProgress => ("in_progress", ItemStatus::InProgress, None, None),
            Status::Completed { at } => ("completed", ItemStatus::Completed, Some(at), None),
            Status::Failed(error) => ("failed", ItemStatus::Incomplete, None, Some(error.stream_body())),
        };
        let output = self.output.iter().enumerate();
        let output: Vec<_> =
            output.map(|(index, item)| OutputItem { turn: *id, index, item, status: item_status }).collect();
        let or = |number: &Option<Number>, default: u8| number.clone().unwrap_or_else(|| default.into());

        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", id)?;
        map.serialize_entry("object", "response")?;
        map.serialize_entry("created_at", created_at)?;
        map.serialize_entry("completed_at", &completed_at)?;
        map.serialize_entry("status", status)?;
        map.serialize_entry("model", &settings.model)?;
        map.serialize_entry("output", &output)?;
        map.serialize_entry("error", &error.map(|error| json!({"code": error.code, "message": error.message})))?;
        map.serialize_entry("incomplete_details", &())?;
        map.serialize_entry("usage", &())?;
        map.serialize_entry("conversation", &conversation.map(|id| Conversation { id }))?;
        map.serialize_entry("previous_response_id", &settings.previous_response_id)?;
        map.serialize_entry("instructions", instructions)?;
        map.serialize_entry("tools", tools)?;
        match &settings.tool_choice {
            Some(choice) => map.serialize_entry("tool_choice", choice)?,
            None => map.serialize_entry("tool_choice", "auto")?,
        }
        map.serialize_entry("parallel_tool_calls", &settings.parallel_tool_calls)?;
        map.serialize_entry("text", &json!({"format": settings.format.as_ref().unwrap_or(&json!({"type": "text"}))}))?;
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
        map.serialize_entry("background", &false)?;
        map.serialize_entry("service_tier", "default")?;
        map.serialize_entry("metadata", &settings.metadata)?;
        map.serialize_entry("user", &settings.user)?;
        map.serialize_entry("safety_identifier", &settings.safety_identifier)?;
        map.serialize_entry("prompt_cache_key", &settings.prompt_cache_key)?;
        map.end()
    }
}

#[derive(Serialize)]
struct Conversation {
    id: ConversationId,
}

#[derive(Clone, Copy)]
pub(super) struct OutputItem<'a> {
    pub(super) turn: TurnId,
    pub(super) index: usize,
    pub(super) item: &'a Item,
    pub(super) status: ItemStatus,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ItemStatus {
    /// As announced: its text or arguments are still to come.
    InProgress,
    Completed,
    Incomplete,
}

impl OutputItem<'_> {
    pub(super) fn id(&self) -> String {
        let prefix = match self.item.as_call().map(|call| call.tool.kind) {
            None => "msg",
            Some(ToolKind::Function) => "fc",
            Some(ToolKind::Custom) => "ctc",
            Some(ToolKind::Search) => "tsc",
        };
        self.turn.item_id(prefix, self.index)
    }

    fn message<M: SerializeMap>(&self, message: &Message, map: &mut M) -> Result<(), M::Error> {
        let text = message.content.text();
        let part = (self.status != ItemStatus::InProgress).then(|| TextPart::new(&text, &message.citations));
        map.serialize_entry("type", "message")?;
        map.serialize_entry("role", "assistant")?;
        map.serialize_entry("content", part.as_slice())
    }

    fn call<M: SerializeMap>(&self, call: &Call, map: &mut M) -> Result<(), M::Error> {
        map.serialize_entry("call_id", &call.call_id)?;
        let (kind, arguments_field) = match call.tool.kind {
            ToolKind::Function => ("function_call", "arguments"),
            ToolKind::Custom => ("custom_tool_call", "input"),
            ToolKind::Search => {
                map.serialize_entry("type", "tool_search_call")?;
                map.serialize_entry("execution", "client")?;
                return map.serialize_entry("arguments", &serde_json::from_str::<Value>(&call.arguments).ok());
            }
        };
        map.serialize_entry("type", kind)?;
        map.serialize_entry("name", &call.tool.name)?;
        if let Some(namespace) = &call.tool.namespace {
            map.serialize_entry("namespace", namespace)?;
        }
        map.serialize_entry(arguments_field, if self.status == ItemStatus::InProgress { "" } else { &call.arguments })
    }
}

impl Serialize for OutputItem<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id())?;
        match self.item {
            Item::Message(message) => self.message(message, &mut map)?,
            Item::Call(call) => self.call(call, &mut map)?,
            Item::Output(_) => {}
        }
        map.serialize_entry("status", &self.status)?;
        map.end()
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "output_text")]
pub(super) struct TextPart<'a> {
    text: &'a str,
    pub(super) annotations: Vec<Annotation<'a>>,
    logprobs: [(); 0],
}

impl<'a> TextPart<'a> {
    pub(super) fn new(text: &'a str, citations: &'a [Citation]) -> Self {
        // Citations come without offsets. An empty span at the end keeps clients from replacing text with the link.
        let end = if citations.is_empty() { 0 } else { text.chars().count() };
        let annotate = |Citation { title, url }: &'a _| Annotation { url, title, start_index: end, end_index: end };
        Self { text, annotations: citations.iter().map(annotate).collect(), logprobs: [] }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "url_citation")]
pub(super) struct Annotation<'a> {
    url: &'a str,
    title: &'a str,
    start_index: usize,
    end_index: usize,
}
