//! What the bridge remembers of a conversation at Dify, and how it ends one.

use std::fmt;

use serde_json::json;

use crate::json;
use crate::model::Error;
use crate::vendors::common::api::{Api, JSON};
use crate::vendors::common::ids;

/// It is stored as words in this order, so that is part of the store's format.
#[derive(Clone, Default)]
pub(super) struct Conversation {
    /// Empty until Dify has named it.
    pub(super) id: String,
    /// Dify shows a conversation and its files only to this name. It is random, so it tells nothing about a person.
    pub(super) user: String,
    /// The answer that may still be running, or empty.
    pub(super) task: String,
}

impl Conversation {
    pub(super) fn new() -> Self {
        Self { user: format!("bridge-{}", ids::random_hex()), ..Self::default() }
    }

    pub(super) fn parse(state: &str) -> Self {
        let mut words = state.split(' ');
        let mut word = || words.next().unwrap_or_default().to_owned();
        Self { id: word(), user: word(), task: word() }
    }

    /// Stops the answer and deletes the conversation. Closing the stream would do neither.
    pub(super) async fn retire(&self, api: &Api) -> Result<(), Error> {
        let body = json::bytes(&json!({"user": self.user}));
        if !self.task.is_empty() {
            // Whether anything was running does not matter to the deletion.
            api.post(&format!("chat-messages/{}/stop", self.task), JSON, body.clone()).await.ok();
        }
        api.delete_with(&format!("conversations/{}", self.id), body).await
    }
}

impl fmt::Display for Conversation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.id, self.user, self.task)
    }
}
