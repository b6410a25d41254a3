//! What a transcript is made of, free of any wire format. The serialized form is part of the store's format.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Attachment, Citation, Content, Digest, Hosted, Logprob, Part, ServerItem, TurnId};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Item {
    Message(Message),
    Call(Call),
    Output(Output),
    Reasoning(Reasoning),
    Hosted(Hosted),
    Server(ServerItem),
}

impl Item {
    /// Whether the model produced it.
    pub(crate) fn is_reply(&self) -> bool {
        self.is_open_call() || matches!(self, Self::Message(Message { role: Role::Assistant, .. }))
    }

    /// Whether the model's turn stops at it until the client answers: with an output, or with an approval.
    pub(crate) fn is_open_call(&self) -> bool {
        match self {
            Self::Server(item) => item.is_approval_request(),
            item => item.as_call().is_some(),
        }
    }

    /// Whether it is such an answer.
    pub(crate) fn answers_call(&self) -> bool {
        match self {
            Self::Server(item) => item.as_approval().is_some(),
            item => matches!(item, Self::Output(_)),
        }
    }

    /// Whether it only accompanies a reply. Clients drop such items at will, and most vendors cannot take them back.
    pub(crate) fn is_auxiliary(&self) -> bool {
        match self {
            Self::Reasoning(_) | Self::Hosted(_) => true,
            Self::Server(_) => !self.is_open_call() && !self.answers_call(),
            Self::Message(_) | Self::Call(_) | Self::Output(_) => false,
        }
    }

    pub(crate) fn is_from_user(&self) -> bool {
        matches!(self, Self::Message(Message { role: Role::User, .. }))
    }

    pub(crate) fn as_user_message(&self) -> Option<&Message> {
        match self {
            Self::Message(message @ Message { role: Role::User, .. }) => Some(message),
            _ => None,
        }
    }

    /// Returns the item if it is a system or developer message.
    pub(crate) fn as_system_message(&self) -> Option<&Message> {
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

    pub(crate) fn as_server_item(&self) -> Option<&ServerItem> {
        match self {
            Self::Server(item) => Some(item),
            _ => None,
        }
    }

    /// The turn of ours that produced it, where the client kept the id.
    pub(crate) fn origin(&self) -> Option<TurnId> {
        match self {
            Self::Message(message) => message.origin,
            Self::Call(call) => TurnId::of_item(&call.call_id).map(|(turn, _)| turn),
            Self::Output(_) => None,
            Self::Server(item) => TurnId::of_item(&item.id).map(|(turn, _)| turn),
            Self::Reasoning(reasoning) => reasoning.origin,
            Self::Hosted(hosted) => TurnId::of_item(hosted.text("id")).map(|(turn, _)| turn),
        }
    }

    /// Whether it is a summary that takes the place of everything before it.
    pub(crate) fn replaces_history(&self) -> bool {
        matches!(self, Self::Message(Message { replaces_history: true, .. }))
    }

    pub(crate) fn attachments_mut(&mut self) -> impl Iterator<Item = &mut Attachment> {
        let parts = match self {
            Self::Message(Message { content, .. }) | Self::Output(Output { content, .. }) => content.0.as_mut_slice(),
            _ => &mut [],
        };
        parts.iter_mut().filter_map(|part| match part {
            Part::Attachment(attachment) => Some(attachment),
            Part::Text(_) => None,
        })
    }

    /// Whether the item at this index is the one that was cut, if this output was.
    pub(crate) fn is_cut_with(output: &[Self], index: usize) -> bool {
        index + 1 == output.len() && !output[index].is_auxiliary()
    }

    /// Returns the id that the item came with, if it keeps that.
    pub(crate) fn own_id(&self) -> Option<&str> {
        match self {
            Self::Hosted(hosted) => Some(hosted.text("id")).filter(|id| !id.is_empty()),
            Self::Server(item) => Some(item.id.as_str()).filter(|id| !id.is_empty()),
            _ => None,
        }
    }

    /// Makes the item's id. `place` is its index in the turn's output, or another mark for an item of the input.
    pub(crate) fn id(&self, turn: TurnId, place: impl fmt::Display) -> String {
        if let Some(id) = self.own_id() {
            return id.to_owned();
        }
        let prefix = match self {
            Self::Message(Message { encrypted_summary: Some(_), .. }) => "cmp",
            Self::Message(_) => "msg",
            Self::Call(call) => match call.tool.kind {
                ToolKind::Function | ToolKind::Server => "fc",
                ToolKind::Custom => "ctc",
                ToolKind::Search => "tsc",
            },
            Self::Output(_) => "fco",
            Self::Reasoning(_) => "rs",

            Self::Hosted(_) => "item",
            Self::Server(item) => item.id_prefix(),
        };
        turn.item_id(prefix, place)
    }

    /// Estimates its bytes, without those of its files.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Message(Message { content, .. }) | Self::Output(Output { content, .. }) => content.text_size(),
            Self::Call(call) => call.arguments.len(),
            other => serde_json::to_vec(other).map_or(0, |json| json.len()),
        }
    }

    pub(crate) fn attachments(&self) -> impl Iterator<Item = &Attachment> {
        let content = match self {
            Self::Message(Message { content, .. }) | Self::Output(Output { content, .. }) => Some(content),
            Self::Server(item) => item.content(),
            _ => None,
        };
        content.into_iter().flat_map(Content::attachments)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Message {
    pub(crate) role: Role,
    pub(crate) content: Content,
    /// Who spoke, if the client said. A system or developer message has its name in its text instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<TurnId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) citations: Vec<Citation>,
    /// Those of the text's tokens, if the request asked for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) logprobs: Vec<Logprob>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) phase: Option<Phase>,
    /// Whether the text says why the model will not answer.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_refusal: bool,
    /// Set on the summary that stands for a compacted history. Clients see only this.
    #[serde(rename = "sealed", default, skip_serializing_if = "Option::is_none")]
    pub(crate) encrypted_summary: Option<String>,
    /// Set on a summary that the bridge made by itself. The client may still send what came before it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) replaces_history: bool,
}

impl Message {
    pub(crate) fn new(role: Role, content: Content) -> Self {
        Self {
            role,
            content,
            name: None,
            origin: None,
            citations: Vec::new(),
            logprobs: Vec::new(),
            phase: None,
            is_refusal: false,
            encrypted_summary: None,
            replaces_history: false,
        }
    }

    /// Makes a message with its speaker's name. Instructions are merged as text, so theirs goes into the text.
    pub(crate) fn named(role: Role, name: Option<String>, content: Content) -> Self {
        match (role, name) {
            (Role::System | Role::Developer, Some(name)) => Self::new(role, content.labelled(&name)),
            (_, name) => Self { name, ..Self::new(role, content) },
        }
    }

    /// Returns the content, with the speaker's name before it if there is one.
    pub(crate) fn labelled_content(&self) -> Cow<'_, Content> {
        match &self.name {
            Some(name) => Cow::Owned(self.content.labelled(name)),
            None => Cow::Borrowed(&self.content),
        }
    }
}

/// What an assistant's message is for, where the model says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    /// A remark on the way to the answer.
    Commentary,
    FinalAnswer,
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
    /// What made the call, such as a program that the vendor runs as a hosted item.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) caller: Option<Box<serde_json::Value>>,
}

impl Call {
    /// Makes an id from the call itself, for a client that keeps none.
    pub(crate) fn derived_id(tool: &ToolName, arguments: &str) -> String {
        let digest = Digest::of([tool.name.as_bytes(), Self::canonical_arguments(arguments).as_bytes()]);
        format!("call_{}", digest.short())
    }

    /// Writes arguments in one form, since clients rewrite their spacing and order. Stored keys depend on this form.
    pub(crate) fn canonical_arguments(arguments: &str) -> String {
        let mut parsed: serde_json::Value = serde_json::from_str(arguments).unwrap_or_else(|_| arguments.into());
        parsed.sort_all_objects();
        parsed.to_string()
    }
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
    /// Names the tool that searches the vector stores.
    pub(crate) fn file_search() -> Self {
        Self { kind: ToolKind::Server, namespace: None, name: "file_search".to_owned() }
    }

    pub(crate) fn search() -> Self {
        Self { kind: ToolKind::Search, namespace: None, name: "tool_search".to_owned() }
    }
}

impl fmt::Display for ToolName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(namespace) = &self.namespace {
            write!(f, "{namespace}.")?;
        }
        f.write_str(&self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToolKind {
    Function,
    Custom,
    Search,
    /// The bridge runs it. Its namespace is the label of its MCP server.
    Server,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Output {
    pub(crate) call_id: String,
    pub(crate) content: Content,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reasoning {
    /// Its parts, with an empty line between them.
    pub(crate) text: String,
    /// The byte in the text at which each part after the first starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) part_starts: Vec<usize>,
    /// The owner tag of the backend that made it, a dot, and what that backend needs to take it back.
    #[serde(rename = "sealed", default, skip_serializing_if = "Option::is_none")]
    pub(crate) vendor_state: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<TurnId>,
}

impl Reasoning {
    const PART_BREAK: &str = "\n\n";

    /// Ends the last part, if there is one, so that more text belongs to the next.
    pub(crate) fn start_part(&mut self) {
        if !self.last_part().is_empty() {
            self.text.push_str(Self::PART_BREAK);
            self.part_starts.push(self.text.len());
        }
    }

    /// Returns the parts that have text.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &str> {
        let starts = [0].into_iter().chain(self.part_starts.iter().copied());
        let ends = self.part_starts.iter().map(|start| start.saturating_sub(Self::PART_BREAK.len()));
        let spans = starts.zip(ends.chain([self.text.len()]));
        spans.filter_map(|(start, end)| self.text.get(start..end)).filter(|part| !part.is_empty())
    }

    pub(crate) fn last_part(&self) -> &str {
        let start = self.part_starts.last().copied().unwrap_or(0);
        self.text.get(start..).unwrap_or_default()
    }

    /// Makes the value of `vendor_state`.
    pub(crate) fn tagged(owner_tag: &str, payload: &str) -> String {
        format!("{owner_tag}.{payload}")
    }

    /// Returns the tag of the backend that made it, if it has one.
    pub(crate) fn owner_tag(&self) -> Option<&str> {
        let (owner_tag, _) = self.vendor_state.as_ref()?.split_once('.')?;
        Some(owner_tag)
    }

    /// Returns what the backend with this tag attached, and `None` for any other backend.
    pub(crate) fn payload_for(&self, owner_tag: &str) -> Option<&str> {
        self.vendor_state.as_ref()?.strip_prefix(owner_tag)?.strip_prefix('.')
    }
}

/// An open call as the vendor's model made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SentCall {
    pub(crate) call_id: String,
    pub(crate) vendor_id: Option<String>,
    pub(crate) vendor_name: String,
}

/// The most calls that one round may have.
pub(crate) const MAX_OPEN_CALLS: usize = 256;
