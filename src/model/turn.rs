//! A turn as its client sees it. The serialized forms are part of the store's format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{ConversationId, Digest, Item, Outcome, TurnId};

/// All that it takes to send a turn's answer, for the first time or again.
#[derive(Serialize, Deserialize)]
pub(crate) struct FinishedTurn {
    #[serde(rename = "envelope")]
    pub(crate) header: Arc<TurnHeader>,
    pub(crate) output: Vec<Item>,
    pub(crate) outcome: Outcome,
}

/// The part of a turn that is fixed before the vendor answers.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TurnHeader {
    pub(crate) id: TurnId,
    /// In seconds since 1970.
    pub(crate) created_at: u64,
    pub(crate) conversation: Option<ConversationId>,
    pub(crate) instructions: Option<String>,
    /// The turn's plain functions, as a tool list.
    pub(crate) tools: Arc<RawValue>,
    pub(crate) settings: Settings,
}

/// The request's settings that are stored with its turn.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Settings {
    pub(crate) model: String,
    /// Whether the turn's content may be stored.
    pub(crate) store: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) background: bool,
    pub(crate) parallel_tool_calls: bool,
    pub(crate) truncation: Truncation,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) safety_identifier: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) prompt_cache_key: Option<String>,
    /// What the front end repeats in its replies. The engine stores it without looking.
    #[serde(flatten)]
    pub(crate) echo: Map<String, Value>,
}

/// Whether a history that is too long for the vendor may lose its oldest turns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Truncation {
    Auto,
    #[default]
    Disabled,
}

impl FinishedTurn {
    /// Whether the item at this index was cut short.
    pub(crate) fn is_cut(&self, index: usize) -> bool {
        self.outcome.incomplete.is_some() && Item::is_cut_item(&self.output, index)
    }
}

impl Settings {
    /// Lists the ids under which the request names its end user.
    pub(crate) fn end_user_ids(&self) -> impl Iterator<Item = &str> {
        [&self.user, &self.safety_identifier].into_iter().flatten().map(String::as_str).filter(|id| !id.is_empty())
    }

    /// Hashes those ids, if it has any.
    pub(crate) fn named_end_user(&self) -> Option<Digest> {
        let ids = [&self.user, &self.safety_identifier].map(|id| id.as_deref().unwrap_or_default().as_bytes());
        self.end_user_ids().next().map(|_| Digest::of(ids))
    }

    /// Hashes the fields by which an application tells its end users apart. Requests that differ in it share no thread.
    pub(crate) fn thread_scope(&self) -> Digest {
        let fields = [&self.user, &self.safety_identifier, &self.prompt_cache_key];
        Digest::of(fields.map(|field| field.as_deref().unwrap_or_default().as_bytes()))
    }
}
