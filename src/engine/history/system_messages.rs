//! The system and developer messages of a history, stored apart so that a turn need not read its ancestors.
//!
//! The leading ones are a blob. The later ones are a chain of rows, to which a turn adds only what it brings.

use std::borrow::Cow;
use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::Indexed;
use crate::model::{Blob, Item, Message, Tenant, TurnId};
use crate::store::{Inherited, Key, Row, Store, StoreError};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct SystemMessages {
    /// Those before the first other item. Applications rewrite them each turn, so they are no part of the transcript.
    leading: Vec<Message>,
    /// The distinct ones inside the transcript. Only the first release's blobs have any.
    later: Vec<Message>,
    /// The index by which each leading message is listed, once one has been deleted from a conversation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    indexes: Vec<usize>,
}

impl SystemMessages {
    /// Moves the leading messages out of a history that starts at its start.
    pub(super) fn take_leading(input: &mut Vec<Indexed>) -> Self {
        let leading: Vec<Message> = leading(input).cloned().collect();
        input.drain(..leading.len());
        Self { leading, ..Self::default() }
    }

    pub(super) async fn load(store: &Store, tenant: &Tenant, inherited: &Inherited) -> Result<Self, StoreError> {
        let mut messages = Self::load_blob(store, tenant, inherited).await?;
        if let Some(last) = inherited.later_system_messages {
            for row in store.chain(tenant, Key::system_messages(last)).await? {
                messages.later.extend(serde_json::from_slice::<Vec<Message>>(&row)?);
            }
            messages.drop_restated();
        }
        Ok(messages)
    }

    pub(crate) async fn load_leading(
        store: &Store,
        tenant: &Tenant,
        inherited: &Inherited,
    ) -> Result<Self, StoreError> {
        Ok(Self { later: Vec::new(), ..Self::load_blob(store, tenant, inherited).await? })
    }

    async fn load_blob(store: &Store, tenant: &Tenant, inherited: &Inherited) -> Result<Self, StoreError> {
        let Some(digest) = inherited.system_messages else { return Ok(Self::default()) };
        Ok(serde_json::from_slice(&store.blob(tenant, digest).await?.ok_or(StoreError::Gone)?)?)
    }

    /// Returns the leading messages, each with the index by which it is listed.
    pub(crate) fn into_indexed(self) -> impl Iterator<Item = (usize, Message)> {
        let indexes = self.indexes;
        let indexed = move |(nth, message)| (indexes.get(nth).copied().unwrap_or(nth), message);
        self.leading.into_iter().enumerate().map(indexed)
    }

    /// Removes the leading message that is listed by this index. The others keep theirs.
    pub(crate) fn remove_leading(&mut self, index: usize) {
        (self.indexes, self.leading) = std::mem::take(self).into_indexed().filter(|(other, _)| *other != index).unzip();
    }

    /// Removes from a continuation its first `repeated` items, and leading messages that only restate the last ones.
    pub(super) fn drop_repeats(&mut self, input: &mut Vec<Indexed>, repeated: usize) {
        let opening: Vec<Message> = leading(input).cloned().collect();
        let mut held = self.in_force().into_iter().rev();
        let restates = opening.iter().rev().all(|message| held.next() == Some(message.content.text()));
        let dropped = if restates { repeated.max(opening.len()) } else { repeated };
        // An input that repeats the history from its start has the right to a new opening, as in a replay.
        if repeated > opening.len() && !self.holds_all(&opening) {
            self.leading = opening;
            self.indexes.clear();
        }

        let in_force: HashSet<_> = self.texts().collect();
        let rest = input.split_off(dropped);
        input.retain(|(_, item)| {
            item.as_system_message().is_some_and(|message| !in_force.contains(&message.content.text()))
        });
        input.extend(rest);
    }

    /// Adds the system messages among these items. Returns false if they only repeat the last ones.
    pub(super) fn add_later(&mut self, items: &[Item]) -> bool {
        let added: Vec<Message> = items.iter().filter_map(Item::as_system_message).cloned().collect();
        let is_repeat = self.later.ends_with(&added);
        self.later.extend(added);
        self.drop_restated();
        !is_repeat
    }

    /// Returns each text once, where it was last said, since the later of two instructions wins.
    pub(crate) fn in_force(&self) -> Vec<Cow<'_, str>> {
        self.messages_in_force().map(|message| message.content.text()).collect()
    }

    /// Returns where the later messages start in [`Self::in_force`].
    pub(crate) fn first_later_index(&self) -> usize {
        self.messages_in_force().count() - self.later.len()
    }

    pub(crate) fn leading(&self) -> &[Message] {
        &self.leading
    }

    pub(crate) fn later(&self) -> &[Message] {
        &self.later
    }

    /// Returns the same instructions, for a history that starts afresh.
    pub(crate) fn restarted(&self) -> Self {
        Self { leading: self.messages_in_force().cloned().collect(), ..Self::default() }
    }

    /// Returns the texts that the fingerprint leaves out.
    pub(crate) fn opening(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.leading.iter().map(|message| message.content.text())
    }

    /// Makes the blob of the leading messages, if there are any.
    pub(crate) fn blob(&self) -> Option<Blob> {
        if self.leading.is_empty() {
            return None;
        }
        Some(Blob::new(crate::json::bytes(&Self {
            leading: self.leading.clone(),
            later: Vec::new(),
            indexes: self.indexes.clone(),
        })))
    }

    fn messages_in_force(&self) -> impl Iterator<Item = &Message> {
        let restated: HashSet<_> = self.later.iter().map(|message| message.content.text()).collect();
        self.leading.iter().filter(move |message| !restated.contains(&message.content.text())).chain(&self.later)
    }

    /// Keeps only the last of equal later messages.
    fn drop_restated(&mut self) {
        let mut seen = HashSet::new();
        self.later.reverse();
        self.later.retain(|message| seen.insert(message.content.text().into_owned()));
        self.later.reverse();
    }

    fn holds_all(&self, messages: &[Message]) -> bool {
        let in_force: HashSet<_> = self.texts().collect();
        messages.iter().all(|message| in_force.contains(&message.content.text()))
    }

    fn texts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.leading.iter().chain(&self.later).map(|message| message.content.text())
    }
}

/// Makes a turn's row in the chain of later messages, unless it has none to add.
pub(super) fn row<'a>(
    turn: TurnId,
    previous: Option<TurnId>,
    messages: impl IntoIterator<Item = &'a Message>,
) -> Option<Row> {
    let messages: Vec<&Message> = messages.into_iter().collect();
    let row = Row::new(Key::system_messages(turn), &messages).with_parent(previous.map(Key::system_messages));
    (!messages.is_empty()).then_some(row)
}

fn leading(input: &[Indexed]) -> impl Iterator<Item = &Message> {
    input.iter().map_while(|(_, item)| item.as_system_message())
}
