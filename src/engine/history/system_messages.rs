//! The system and developer messages of a history, kept together so that a turn need not read its ancestors.

use std::borrow::Cow;
use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::Indexed;
use crate::model::{Blob, Digest, Item, Message, Tenant};
use crate::store::{Store, StoreError};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SystemMessages {
    /// Those before the first other item. Applications rewrite them each turn, so they are no part of the transcript.
    leading: Vec<Message>,
    /// The distinct ones inside the transcript.
    later: Vec<Message>,
}

impl SystemMessages {
    /// Moves the leading messages out of a history that starts at its start.
    pub(super) fn take_leading(input: &mut Vec<Indexed>) -> Self {
        let leading: Vec<Message> = leading(input).cloned().collect();
        input.drain(..leading.len());
        Self { leading, later: Vec::new() }
    }

    pub(crate) async fn load(store: &dyn Store, tenant: &Tenant, digest: Option<Digest>) -> Result<Self, StoreError> {
        let Some(digest) = digest else { return Ok(Self::default()) };
        Ok(serde_json::from_slice(&store.blob(tenant, digest).await?.ok_or(StoreError::Gone)?)?)
    }

    /// Removes from a continuation its first `repeated` items, and leading messages that only restate the last ones.
    pub(super) fn drop_repeats(&mut self, input: &mut Vec<Indexed>, repeated: usize) {
        let opening: Vec<Message> = leading(input).cloned().collect();
        let mut held = self.in_force().into_iter().rev();
        let restates = opening.iter().rev().all(|message| held.next() == Some(message.content.text()));
        let dropped = if restates { repeated.max(opening.len()) } else { repeated };
        // An input that repeats the history from its start has the right to a new opening, as in a replay.
        if repeated > opening.len() && !self.holds_all(opening.iter()) {
            self.leading = opening;
        }
        let in_force: HashSet<_> = self.texts().collect();
        let is_news =
            |item: &Item| item.as_system_message().is_some_and(|message| !in_force.contains(&message.content.text()));
        let mut at = 0;
        input.retain(|(_, item)| {
            at += 1;
            at > dropped || is_news(item)
        });
    }

    pub(super) fn add_later(&mut self, items: &[Item]) {
        self.later.extend(items.iter().filter_map(Item::as_system_message).cloned());
        let mut seen = HashSet::new();
        self.later.reverse();
        self.later.retain(|message| seen.insert(message.content.text().into_owned()));
        self.later.reverse();
    }

    /// Each text once, where it was last said, since the later of two instructions wins.
    pub(crate) fn in_force(&self) -> Vec<Cow<'_, str>> {
        let restated: HashSet<_> = self.later.iter().map(|message| message.content.text()).collect();
        let leading = self.opening().filter(|text| !restated.contains(text));
        leading.chain(self.later.iter().map(|message| message.content.text())).collect()
    }

    pub(crate) fn leading(&self) -> &[Message] {
        &self.leading
    }

    /// The same instructions, for a history that starts afresh.
    pub(crate) fn restarted(&self) -> Self {
        let restated: HashSet<_> = self.later.iter().map(|message| message.content.text()).collect();
        let stays = |message: &&Message| !restated.contains(&message.content.text());
        Self { leading: self.leading.iter().filter(stays).chain(&self.later).cloned().collect(), later: Vec::new() }
    }

    /// The texts that the fingerprint leaves out.
    pub(crate) fn opening(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.leading.iter().map(|message| message.content.text())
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
    input.iter().map_while(|(_, item)| item.as_system_message())
}
