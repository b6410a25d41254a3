//! Items as the wire shows them.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::listed_id;
use crate::id::TurnId;
use crate::item::{Call, Citation, Hosted, Item, Message, Reasoning, ToolKind};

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
        listed_id(self.turn, self.item, self.index)
    }

    fn message<M: SerializeMap>(&self, message: &Message, map: &mut M) -> Result<(), M::Error> {
        if let Some(sealed) = &message.sealed {
            map.serialize_entry("type", "compaction")?;
            return map.serialize_entry("encrypted_content", sealed);
        }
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

    /// The text goes out as a summary, since the two specifications name the events of raw reasoning differently.
    fn reasoning<M: SerializeMap>(&self, reasoning: &Reasoning, map: &mut M) -> Result<(), M::Error> {
        let part = Some(SummaryPart { text: &reasoning.text });
        let part = part.filter(|part| self.status != ItemStatus::InProgress && !part.text.is_empty());
        map.serialize_entry("type", "reasoning")?;
        map.serialize_entry("summary", part.as_slice())?;
        reasoning.sealed.iter().try_for_each(|sealed| map.serialize_entry("encrypted_content", sealed))
    }
}

impl Serialize for OutputItem<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Item::Hosted(Hosted(fields)) = self.item {
            return fields.serialize(serializer);
        }
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id())?;
        match self.item {
            Item::Message(message) => self.message(message, &mut map)?,
            Item::Call(call) => self.call(call, &mut map)?,
            Item::Reasoning(reasoning) => self.reasoning(reasoning, &mut map)?,
            Item::Output(_) | Item::Hosted(_) => {}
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
        // Without offsets, an empty span at the end keeps clients from replacing text with the link.
        let end = if citations.is_empty() { 0 } else { text.chars().count() };
        let annotate = |Citation { title, url, span, native }: &'a _| {
            let (start_index, end_index) = span.filter(|(from, to)| from <= to && *to <= end).unwrap_or((end, end));
            native.as_ref().map_or(Annotation::UrlCitation { url, title, start_index, end_index }, Annotation::Native)
        };
        Self { text, annotations: citations.iter().map(annotate).collect(), logprobs: [] }
    }
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "summary_text")]
pub(super) struct SummaryPart<'a> {
    pub(super) text: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Annotation<'a> {
    UrlCitation {
        url: &'a str,
        title: &'a str,
        start_index: usize,
        end_index: usize,
    },
    #[serde(untagged)]
    Native(&'a Map<String, Value>),
}
