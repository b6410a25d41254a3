//! What a transcript is made of, free of any wire format. The serialized form is part of the store's format.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::digest::Digest;
use crate::id::TurnId;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Item {
    Message(Message),
    Call(Call),
    Output(Output),
}

impl Item {
    /// Whether the model produced it.
    pub(crate) fn is_reply(&self) -> bool {
        matches!(self, Self::Call(_) | Self::Message(Message { role: Role::Assistant, .. }))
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
        }
    }

    pub(crate) fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        let content = match self {
            Self::Message(Message { content, .. }) | Self::Output(Output { content, .. }) => Some(content),
            Self::Call(_) => None,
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
}

impl Message {
    pub(crate) fn new(role: Role, content: Content) -> Self {
        Self { role, content, origin: None, citations: Vec::new() }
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
}

/// A source that an answer draws on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Citation {
    pub(crate) title: String,
    pub(crate) url: String,
}

/// An open call as the vendor's model made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SentCall {
    pub(crate) call_id: String,
    pub(crate) vendor_id: Option<String>,
    pub(crate) vendor_name: String,
}
