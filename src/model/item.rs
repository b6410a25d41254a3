//! One part of a history, free of any wire format. The serialized form is part of the store's format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Attachment, Call, Content, Hosted, Message, Output, Part, Reasoning, Role, ServerItem, ToolKind, TurnId};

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

    /// Whether it is the client's answer to a call: an output, or an approval.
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

    /// Whether the item at this index is the incomplete one, in an output that was cut short.
    pub(crate) fn is_cut_item(output: &[Self], index: usize) -> bool {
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

    /// Makes the item's id. `suffix` is its index in the turn's output, or another mark for an item of the input.
    pub(crate) fn id(&self, turn: TurnId, suffix: impl fmt::Display) -> String {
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
        turn.item_id(prefix, suffix)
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
