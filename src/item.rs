//! What a transcript is made of, free of any wire format. The serialized form is part of the store's format.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indexmap::IndexMap;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::digest::Digest;
use crate::id::TurnId;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Item {
    Message(Message),
    Call(Call),
    Output(Output),
    Reasoning(Reasoning),
    Hosted(Hosted),
}

impl Item {
    /// Whether the model produced it.
    pub(crate) fn is_reply(&self) -> bool {
        matches!(self, Self::Call(_) | Self::Message(Message { role: Role::Assistant, .. }))
    }

    /// Whether it accompanies a reply. Clients drop such items at will, and most vendors cannot take them back.
    pub(crate) fn is_aside(&self) -> bool {
        matches!(self, Self::Reasoning(_) | Self::Hosted(_))
    }

    pub(crate) fn is_from_user(&self) -> bool {
        matches!(self, Self::Message(Message { role: Role::User, .. }))
    }

    /// The item as a system or developer message.
    pub(crate) fn as_guidance(&self) -> Option<&Message> {
        match self {
            Self::Message(message @ Message { role: Role::System | Role::Developer, .. }) => Some(message),
            _ => None,
        }
    }

    pub(crate) fn as_call(&self) -> Option<&Call> {
        match self {
            Self::Call(call) => Some(call),
            _ => None,
        }
    }

    /// The turn of ours that produced it, where the client kept the id.
    pub(crate) fn origin(&self) -> Option<TurnId> {
        match self {
            Self::Message(message) => message.origin,
            Self::Call(call) => TurnId::of_item(&call.call_id).map(|(turn, _)| turn),
            Self::Output(_) => None,
            Self::Reasoning(reasoning) => reasoning.origin,
            Self::Hosted(hosted) => TurnId::of_item(hosted.text("id")).map(|(turn, _)| turn),
        }
    }

    pub(crate) fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        let content = match self {
            Self::Message(Message { content, .. }) | Self::Output(Output { content, .. }) => Some(content),
            _ => None,
        };
        content.into_iter().flat_map(Content::attachments)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Message {
    pub(crate) role: Role,
    pub(crate) content: Content,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<TurnId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) citations: Vec<Citation>,
    /// Set on the summary that stands for a compacted history. Clients see only this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sealed: Option<String>,
}

impl Message {
    pub(crate) fn new(role: Role, content: Content) -> Self {
        Self { role, content, origin: None, citations: Vec::new(), sealed: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    System,
    Developer,
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) call_id: String,
    pub(crate) tool: ToolName,
    /// JSON text, or the raw input of a custom tool.
    pub(crate) arguments: String,
}

/// A tool as the client knows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ToolName {
    pub(crate) kind: ToolKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
}

impl ToolName {
    pub(crate) fn search() -> Self {
        Self { kind: ToolKind::Search, namespace: None, name: "tool_search".to_owned() }
    }
}

impl fmt::Display for ToolName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.namespace.iter().try_for_each(|namespace| write!(f, "{namespace}."))?;
        f.write_str(&self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToolKind {
    Function,
    Custom,
    Search,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Output {
    pub(crate) call_id: String,
    pub(crate) content: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reasoning {
    pub(crate) text: String,
    /// The mark of the backend that made it, a dot, and what that backend needs to take it back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sealed: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<TurnId>,
}

impl Reasoning {
    pub(crate) fn seal(maker: &str, payload: &str) -> String {
        format!("{maker}.{payload}")
    }

    /// What stands where the mark would, if it is sealed at all.
    pub(crate) fn maker(&self) -> Option<&str> {
        self.sealed.as_ref().map(|sealed| sealed.split_once('.').map_or("", |(maker, _)| maker))
    }

    /// `None` unless this maker sealed it.
    pub(crate) fn payload_for(&self, maker: &str) -> Option<&str> {
        self.sealed.as_ref()?.strip_prefix(maker)?.strip_prefix('.')
    }
}

/// An item that the bridge does not look into, such as a web search that the vendor ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hosted(pub(crate) IndexMap<String, Box<RawValue>>);

impl Hosted {
    /// Empty unless the field is a plain string.
    pub(crate) fn text(&self, field: &str) -> &str {
        self.0.get(field).and_then(|value| serde_json::from_str(value.get()).ok()).unwrap_or_default()
    }

    /// Whether the client acts on it, as on a shell call.
    pub(crate) fn awaits_client(&self) -> bool {
        !self.text("call_id").is_empty() || self.text("type") == "mcp_approval_request"
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Content(pub(crate) Vec<Part>);

impl Content {
    /// The text parts, one to a line.
    pub(crate) fn text(&self) -> Cow<'_, str> {
        if let [Part::Text(text)] = self.0.as_slice() {
            return Cow::Borrowed(text);
        }
        let texts = self.0.iter().filter_map(|part| match part {
            Part::Text(text) => Some(text.as_str()),
            Part::Attachment(_) => None,
        });
        Cow::Owned(texts.collect::<Vec<_>>().join("\n"))
    }

    pub(crate) fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        self.0.iter().filter_map(|part| match part {
            Part::Attachment(attachment) => Some(attachment),
            Part::Text(_) => None,
        })
    }
}

impl From<String> for Content {
    fn from(text: String) -> Self {
        Self(vec![Part::Text(text)])
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Part {
    Text(String),
    Attachment(Attachment),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attachment {
    /// Of the bytes, or of the URL.
    pub(crate) digest: Digest,
    pub(crate) filename: String,
    pub(crate) media_type: String,
    /// Where to fetch it. Without one, its bytes are a blob.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) url: Option<String>,
    /// How closely to look at an image, if the client said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) detail: Option<String>,
}

impl Attachment {
    pub(crate) fn is_image(&self) -> bool {
        self.media_type.starts_with("image/")
    }

    pub(crate) fn data_url(&self, bytes: &[u8]) -> String {
        format!("data:{};base64,{}", self.media_type, BASE64_STANDARD.encode(bytes))
    }
}

/// A source that an answer draws on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Citation {
    pub(crate) title: String,
    pub(crate) url: String,
    /// The characters of the text that it supports, where the vendor says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) span: Option<(usize, usize)>,
    /// A Responses server's own annotation, to show in place of a link.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) native: Option<serde_json::Map<String, serde_json::Value>>,
}

impl Citation {
    /// Annotations need a URL, and this file has none.
    pub(crate) fn of_file(name: &str) -> Self {
        let url = format!("urn:knowledge:{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
        Self { title: name.to_owned(), url, span: None, native: None }
    }
}

/// An open call as the vendor's model made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SentCall {
    pub(crate) call_id: String,
    pub(crate) vendor_id: Option<String>,
    pub(crate) vendor_name: String,
}

/// The calls of one round.
pub(crate) const MAX_OPEN_CALLS: usize = 256;
