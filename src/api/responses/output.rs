//! Items as the wire shows them.

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::server_items;
use crate::model::{Call, Citation, Hosted, Item, Logprob, Message, Reasoning, ToolKind, TurnId, knowledge_file_id};

pub(super) struct OutputItem<'a> {
    pub(super) id: String,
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

impl ItemStatus {
    pub(super) fn at_end(is_cut: bool) -> Self {
        if is_cut { Self::Incomplete } else { Self::Completed }
    }
}

impl<'a> OutputItem<'a> {
    pub(super) fn new(turn: TurnId, index: usize, item: &'a Item, status: ItemStatus) -> Self {
        Self { id: item.id(turn, index), item, status }
    }

    fn message<M: SerializeMap>(&self, message: &Message, map: &mut M) -> Result<(), M::Error> {
        if let Some(encrypted) = &message.encrypted_summary {
            map.serialize_entry("type", "compaction")?;
            return map.serialize_entry("encrypted_content", encrypted);
        }
        let text = message.content.text();
        let part = (self.status != ItemStatus::InProgress).then(|| MessagePart::new(&text, message));
        map.serialize_entry("type", "message")?;
        map.serialize_entry("role", "assistant")?;
        // The schema does not allow null here.
        if let Some(phase) = &message.phase {
            map.serialize_entry("phase", phase)?;
        }
        map.serialize_entry("content", part.as_slice())
    }

    fn call<M: SerializeMap>(&self, call: &Call, map: &mut M) -> Result<(), M::Error> {
        map.serialize_entry("call_id", &call.call_id)?;
        let (kind, arguments_field) = match call.tool.kind {
            ToolKind::Function | ToolKind::Server => ("function_call", "arguments"),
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
        if let Some(caller) = &call.caller {
            map.serialize_entry("caller", caller)?;
        }
        map.serialize_entry(arguments_field, if self.status == ItemStatus::InProgress { "" } else { &call.arguments })
    }

    /// The text goes out as a summary, since the two specifications name the events of raw reasoning differently.
    fn reasoning<M: SerializeMap>(&self, reasoning: &Reasoning, map: &mut M) -> Result<(), M::Error> {
        let mut parts = Vec::new();
        if self.status != ItemStatus::InProgress {
            parts.extend(reasoning.parts().map(|text| SummaryPart { text }));
        }
        map.serialize_entry("type", "reasoning")?;
        map.serialize_entry("summary", &parts)?;
        if let Some(state) = &reasoning.vendor_state {
            map.serialize_entry("encrypted_content", state)?;
        }
        Ok(())
    }
}

impl Serialize for OutputItem<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.item {
            Item::Hosted(Hosted(fields)) => return fields.serialize(serializer),
            Item::Server(item) => return server_items::write(&self.id, item, self.status).serialize(serializer),
            _ => {}
        }
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id)?;
        match self.item {
            Item::Message(message) => self.message(message, &mut map)?,
            Item::Call(call) => self.call(call, &mut map)?,
            Item::Reasoning(reasoning) => self.reasoning(reasoning, &mut map)?,
            Item::Output(_) | Item::Hosted(_) | Item::Server(_) => {}
        }
        map.serialize_entry("status", &self.status)?;
        map.end()
    }
}

/// The one part of a message.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum MessagePart<'a> {
    OutputText { text: &'a str, annotations: Vec<Annotation<'a>>, logprobs: &'a [Logprob] },
    Refusal { refusal: &'a str },
}

impl<'a> MessagePart<'a> {
    /// Makes the part as it is announced, before any of its text.
    pub(super) fn empty(message: &Message) -> Self {
        if message.is_refusal { Self::Refusal { refusal: "" } } else { Self::text("", &[], &[]) }
    }

    pub(super) fn new(text: &'a str, message: &'a Message) -> Self {
        if message.is_refusal {
            Self::Refusal { refusal: text }
        } else {
            Self::text(text, &message.citations, &message.logprobs)
        }
    }

    fn text(text: &'a str, citations: &'a [Citation], logprobs: &'a [Logprob]) -> Self {
        let length = if citations.is_empty() { 0 } else { text.chars().count() };
        let annotate = |citation: &'a Citation| match &citation.native {
            Some(native) => Annotation::Native(native),
            None if citation.is_file => Annotation::FileCitation {
                file_id: knowledge_file_id(&citation.title),
                filename: &citation.title,
                index: citation.span_in(length).1,
            },
            None => {
                let (start_index, end_index) = citation.span_in(length);
                Annotation::UrlCitation { url: &citation.url, title: &citation.title, start_index, end_index }
            }
        };
        Self::OutputText { text, annotations: citations.iter().map(annotate).collect(), logprobs }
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
    FileCitation {
        file_id: String,
        filename: &'a str,
        index: usize,
    },
    #[serde(untagged)]
    Native(&'a Map<String, Value>),
}
