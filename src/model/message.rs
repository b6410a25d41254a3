//! A message and its speaker. The serialized form is part of the store's format.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::{Citation, Content, Logprob, TurnId};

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
