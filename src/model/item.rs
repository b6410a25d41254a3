//! What a transcript is made of, free of any wire format. The serialized form is part of the store's format.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::{Digest, FileId, Hosted, ServerItem, TurnId};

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

    /// Puts a speaker's name first, as in `Painter: Blue.` An unusual name is quoted, which keeps it to one line.
    pub(crate) fn labelled(&self, name: &str) -> Self {
        let is_plain = name.chars().all(|c| c.is_alphanumeric() || " _-.".contains(c));
        let label = if is_plain { format!("{name}:") } else { format!("{name:?}:") };
        let mut parts = self.0.clone();
        match parts.as_mut_slice() {
            [] => {}
            [Part::Text(text)] if text.trim().is_empty() => {}
            [Part::Text(text), ..] => *text = format!("{label} {text}"),
            [Part::Attachment(_), ..] => parts.insert(0, Part::Text(label)),
        }
        Self(parts)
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
    /// For a text file that is declared to be other than UTF-8, it ends in `;charset=NAME`.
    pub(crate) media_type: String,
    /// Where to fetch it. Without one, its bytes are a blob.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) url: Option<String>,
    /// The uploaded file that it is, if the client named one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) file_id: Option<FileId>,
    /// How closely to look at an image, if the client said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) detail: Option<String>,
}

impl Attachment {
    pub(crate) fn is_image(&self) -> bool {
        self.media_type.starts_with("image/")
    }

    pub(crate) fn is_text(&self) -> bool {
        let essence = self.media_type.split(';').next().unwrap_or_default();
        let is_code = ["json", "/xml", "yaml", "toml", "javascript"].iter().any(|end| essence.ends_with(end));
        essence.starts_with("text/") || is_code
    }

    pub(crate) fn charset(&self) -> Option<&str> {
        self.media_type.split_once(";charset=").map(|(_, charset)| charset)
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
    /// Whether it is shown as a file of a vector store, whose name is the title.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_file: bool,
}

impl Citation {
    /// Returns its start and end in a text of this many characters.
    ///
    /// Without usable offsets it is empty and at the end, which keeps clients from replacing text with the link.
    pub(crate) fn span_in(&self, length: usize) -> (usize, usize) {
        self.span.filter(|(start, end)| start <= end && *end <= length).unwrap_or((length, length))
    }

    /// Cites a file that has no link. Annotations need a URL, so it gets one that only names it.
    pub(crate) fn of_file(name: &str) -> Self {
        let url = format!("urn:knowledge:{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
        Self::link(name, url)
    }

    pub(crate) fn link(title: &str, url: String) -> Self {
        Self { title: title.to_owned(), url, span: None, native: None, is_file: false }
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
