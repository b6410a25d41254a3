//! The system and developer messages of a history, kept together so that a turn need not read its ancestors.

use std::borrow::Cow;
use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::Indexed;
use crate::digest::{Blob, Digest};
use crate::id::Tenant;
use crate::item::{Item, Message};
use crate::store::{Store, StoreError};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Guidance {
    /// Those before the first other item. Applications rewrite them each turn, so they are no part of the transcript.
    pub(crate) leading: Vec<Message>,
    /// The distinct ones inside the transcript.
    pub(crate) later: Vec<Message>,
}

impl Guidance {
    /// Moves the leading messages out of a history that starts at its start.
    pub(super) fn of_whole_history(input: &mut Vec<Indexed>) -> Self {
        let leading: Vec<Message> = leading(input).cloned().collect();
        input.drain(..leading.len());
        Self { leading, later: Vec::new() }
    }

    pub(super) async fn load(store: &dyn Store, tenant: &Tenant, digest: Option<Digest>) -> Result<Self, StoreError> {
        let Some(digest) = digest else { return Ok(Self::default()) };
        Ok(serde_json::from_slice(&store.blob(tenant, digest).await?.ok_or(StoreError::ParentGone)?)?)
    }

    /// Removes from a continuation its first `repeated` items and the leading messages that are in force already.
    pub(super) fn drop_repeats(&mut self, input: &mut Vec<Indexed>, repeated: usize) {
        let leading_count = leading(input).count();
        let starts_over = repeated > leading_count;
        if starts_over && !self.holds_all(leading(input)) {
            self.leading = leading(input).cloned().collect();
        }
        let in_force: HashSet<_> = self.texts().collect();
        let mut at = 0;
        input.retain(|(_, item)| {
            at += 1;
            match item.as_guidance() {
                Some(message) => at > repeated.max(leading_count) || !in_force.contains(&message.content.text()),
                None => at > repeated,
            }
        });
    }

    pub(super) fn add_later(&mut self, items: &[Item]) {
        let mut messages = items.iter().filter_map(Item::as_guidance).peekable();
        if messages.peek().is_some() {
            let mut in_force: HashSet<String> = self.texts().map(Into::into).collect();
            self.later.extend(messages.filter(|message| in_force.insert(message.content.text().into())).cloned());
        }
    }

    pub(crate) fn blob(&self) -> Option<Blob> {
        self.texts().next().map(|_| Blob::new(crate::json::bytes(self)))
    }

    fn holds_all<'a>(&self, mut messages: impl Iterator<Item = &'a Message>) -> bool {
        let in_force: HashSet<_> = self.texts().collect();
        messages.all(|message| in_force.contains(&message.content.text()))
    }

    fn texts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.leading.iter().chain(&self.later).map(|message| message.content.text())
    }
}

fn leading(input: &[Indexed]) -> impl Iterator<Item = &Message> {
    input.iter().map_while(|(_, item)| item.as_guidance())
}
