//! Writes a history as the `messages` of a Chat Completions request.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Value, json};

use super::decoder::{REASONING_FIELDS, THINKING_PART};
use crate::json::verbatim;
use crate::model::{Attachment, Content, Item, Part, Role, Text, VendorFields};
use crate::vendors::common::inline::Inlined;
use crate::vendors::common::rounds::{AnsweredCall, Piece, Reply, Round, Rounds};
use crate::vendors::common::think::TAGS;
use crate::vendors::{Dialect, ReturnedReasoning, SystemPlacement};

pub(super) struct MessageWriter<'a> {
    pub(super) dialect: &'a Dialect,
    pub(super) owner_tag: &'a str,
    pub(super) files: &'a Inlined,
}

#[derive(Default, Serialize)]
pub(super) struct Message<'a> {
    role: &'static str,
    content: Option<MessageContent<'a>>,
    #[serde(flatten)]
    fields: VendorFields,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<ToolCall<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
}

/// A string wherever that will do, since servers without vision refuse parts.
#[derive(Serialize)]
#[serde(untagged)]
enum MessageContent<'a> {
    Text(#[serde(serialize_with = "verbatim::text")] Cow<'a, Text>),
    Parts(Vec<Value>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct ToolCall<'a> {
    id: &'a str,
    function: Function<'a>,
    #[serde(flatten)]
    fields: VendorFields,
}

#[derive(Serialize)]
struct Function<'a> {
    name: &'a str,
    arguments: &'a str,
    #[serde(flatten)]
    fields: VendorFields,
}

impl MessageWriter<'_> {
    pub(super) fn write<'r>(&self, history: &'r Rounds<'_>) -> Vec<Message<'r>> {
        let mut messages = Vec::with_capacity(2 * history.rounds.len() + 1);
        if !history.instructions.is_empty() {
            messages.push(Message::own_text("system", &history.instructions));
        }
        for round in &history.rounds {
            match round {
                Round::Message(Role::User, content) => self.add_user(&mut messages, self.content(content)),
                Round::Message(_, content) => messages.push(Message::text("system", content.joined())),
                Round::Reply(reply) => self.add_reply(&mut messages, reply),
            }
        }
        messages
    }

    /// Adds the user's words. Many chat templates refuse two such messages in a row, and some one after a result.
    fn add_user<'r>(&self, messages: &mut Vec<Message<'r>>, content: MessageContent<'r>) {
        let joins = self.dialect.alternate_roles || self.dialect.system_messages != Some(SystemPlacement::InPlace);
        match messages.last_mut() {
            Some(Message { role: "user", content: Some(earlier), .. }) if joins => return earlier.append(content),
            Some(Message { role: "tool", .. }) if self.dialect.alternate_roles => {
                messages.push(Message::own_text("assistant", ASSISTANTS_FILLER));
            }
            _ => {}
        }
        messages.push(Message { role: "user", content: Some(content), ..Message::default() });
    }

    fn add_reply<'r>(&self, messages: &mut Vec<Message<'r>>, reply: &'r Reply<'_>) {
        let Some(message) = self.assistant(reply) else { return };
        if self.dialect.alternate_roles && messages.last().is_none_or(|last| !matches!(last.role, "user" | "tool")) {
            messages.push(Message::own_text("user", USERS_FILLER));
        }
        messages.push(message);

        // A tool's message holds only text, so its files follow in a user's.
        let mut files = Vec::new();
        for call in &reply.calls {
            messages.push(Message { tool_call_id: Some(&call.id), ..Message::text("tool", call.result.joined()) });
            for file in call.result.attachments() {
                files.push(text_part(&format!("Attached to the result of {} ({}):", call.name, call.id)));
                files.push(self.file_part(file));
            }
        }
        if !files.is_empty() {
            self.add_user(messages, MessageContent::Parts(files));
        }
    }

    fn assistant<'r>(&self, reply: &'r Reply<'_>) -> Option<Message<'r>> {
        let texts = reply.pieces.iter().filter_map(|piece| match piece {
            Piece::Text(text, _) => Some(MessageContent::Text(Cow::Borrowed(text))),
            Piece::Auxiliary(_) => None,
        });
        let content = texts.reduce(|mut joined, more| {
            joined.append(more);
            joined
        });
        if content.is_none() && reply.calls.is_empty() {
            return None;
        }
        let mut message = Message {
            role: "assistant",
            content,
            fields: reply.fields.cloned().unwrap_or_default(),
            tool_calls: reply.calls.iter().map(ToolCall::of).collect(),
            tool_call_id: None,
        };
        if let Some((place, reasoning)) = self.reasoning(reply) {
            message.add_reasoning(place, reasoning);
        }
        if self.dialect.return_reasoning == ReturnedReasoning::Always {
            message.fields.entry("reasoning_content").or_insert_with(|| "".into());
        }
        message.fields.retain(|name, _| !self.dialect.omits_from_messages(name));

        if let Some(first) = message.tool_calls.first_mut() {
            for (name, value) in &self.dialect.foreign_call_fields {
                if !message.fields.contains_key(name) && !first.fields.contains_key(name) {
                    first.fields.insert(name.clone(), value.clone());
                }
            }
        }
        Some(message)
    }

    /// Returns the reasoning that this server is to get back with a reply, and the place where it came.
    fn reasoning<'r>(&self, reply: &'r Reply<'_>) -> Option<(&'r str, String)> {
        match self.dialect.return_reasoning {
            ReturnedReasoning::Never => return None,
            ReturnedReasoning::WithCalls if reply.calls.is_empty() => return None,
            ReturnedReasoning::WithCalls | ReturnedReasoning::Always => {}
        }
        let mut place = None;
        let mut texts = Vec::new();
        for piece in &reply.pieces {
            if let Piece::Auxiliary(Item::Reasoning(reasoning)) = piece
                && let Some(payload) = reasoning.payload_for(self.owner_tag)
                && !reasoning.text.is_empty()
            {
                place = Some(payload);
                texts.push(reasoning.text.as_str());
            }
        }
        Some((place?, texts.join(PARAGRAPH_BREAK)))
    }

    fn content<'c>(&self, content: &'c Content) -> MessageContent<'c> {
        if content.attachments().next().is_none() {
            return MessageContent::Text(content.joined());
        }
        let parts = content.0.iter().map(|part| match part {
            Part::Text(text) => text_part(text),
            Part::Attachment(file) => self.file_part(file),
        });
        MessageContent::Parts(parts.collect())
    }

    fn file_part(&self, file: &Attachment) -> Value {
        if file.is_image() {
            let mut image = json!({"url": self.files.data_url(file)});
            if let Some(detail) = file.detail.as_deref() {
                image["detail"] = if detail == ORIGINAL_DETAIL { "high" } else { detail }.into();
            }
            json!({"type": "image_url", "image_url": image})
        } else if file.is_text() {
            text_part(&self.files.text(file))
        } else if file.is_pdf() && self.dialect.document_urls {
            json!({"type": "document_url", "document_url": self.files.data_url(file)})
        } else {
            json!({"type": "file", "file": {"filename": file.filename, "file_data": self.files.data_url(file)}})
        }
    }
}

impl<'a> Message<'a> {
    fn text(role: &'static str, text: Cow<'a, Text>) -> Self {
        Self { role, content: Some(MessageContent::Text(text)), ..Self::default() }
    }

    fn own_text(role: &'static str, text: &str) -> Self {
        Self::text(role, Cow::Owned(text.into()))
    }

    /// Estimates the bytes of its JSON, without files.
    pub(super) fn size(&self) -> usize {
        let text = if let Some(MessageContent::Text(text)) = &self.content { text.size() } else { 0 };
        let calls = self.tool_calls.iter().map(|call| FRAME_BYTES + call.function.arguments.len());
        FRAME_BYTES + text + calls.sum::<usize>()
    }

    /// Puts reasoning where the server had put it: in a field, in a part of the content, or between tags.
    fn add_reasoning(&mut self, place: &str, text: String) {
        let mut content = if REASONING_FIELDS.contains(&place) {
            self.fields.insert(place.to_owned(), text.into());
            return;
        } else if place == THINKING_PART {
            MessageContent::Parts(vec![json!({"type": "thinking", "thinking": [text_part(&text)]})])
        } else if let Some(tag) = TAGS.iter().find(|tag| tag.open == place) {
            MessageContent::Text(Cow::Owned(format!("{}{text}{}", tag.open, tag.close).into()))
        } else {
            // It came in a list of blocks, which is among the fields already.
            return;
        };
        if let Some(answer) = self.content.take() {
            content.append(answer);
        }
        self.content = Some(content);
    }
}

impl MessageContent<'_> {
    fn append(&mut self, more: Self) {
        if let (Self::Text(text), Self::Text(more)) = (&mut *self, &more) {
            text.to_mut().push_str(PARAGRAPH_BREAK);
            text.to_mut().push_str(more);
            return;
        }
        let mut parts = std::mem::replace(self, Self::Parts(Vec::new())).into_parts();
        parts.extend(more.into_parts());
        *self = Self::Parts(parts);
    }

    fn into_parts(self) -> Vec<Value> {
        match self {
            Self::Text(text) => vec![text_part(&text)],
            Self::Parts(parts) => parts,
        }
    }
}

impl<'a> ToolCall<'a> {
    fn of(call: &'a AnsweredCall<'_>) -> Self {
        let mut fields = call.fields.cloned().unwrap_or_default();
        let of_function = match fields.remove("function") {
            Some(Value::Object(fields)) => fields,
            _ => VendorFields::new(),
        };
        let function = Function { name: &call.name, arguments: &call.arguments, fields: of_function };
        Self { id: &call.id, function, fields }
    }
}

fn text_part(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

pub(super) const ORIGINAL_DETAIL: &str = "original";
/// The names and ids around a message or a call.
const FRAME_BYTES: usize = 128;
const PARAGRAPH_BREAK: &str = "\n\n";
/// These stand in for a missing turn that a chat template requires.
const ASSISTANTS_FILLER: &str = "OK.";
const USERS_FILLER: &str = "…";
