//! The system and developer messages that a turn's input follows. They are stored apart from the other items.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::input::InputItem;
use crate::model::{Blob, Message};

/// Part of the store's format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct SystemMessages {
    /// Those before the first other item. Applications rewrite them each turn, so they are no part of the transcript.
    pub(crate) leading: Vec<Message>,
    /// Those inside the transcript. Only the blobs of format 1 have any.
    pub(crate) later: Vec<Message>,
    /// The index by which each leading message is listed, once one has been deleted from a conversation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    indexes: Vec<usize>,
}

impl SystemMessages {
    pub(crate) fn with_leading(leading: Vec<Message>) -> Self {
        Self { leading, ..Self::default() }
    }

    /// Moves the leading messages out of an input.
    pub(crate) fn take_leading(input: &mut Vec<InputItem>) -> Self {
        let leading: Vec<Message> = input.iter().map_while(|next| next.item.as_system_message()).cloned().collect();
        input.drain(..leading.len());
        Self::with_leading(leading)
    }

    /// Returns the leading messages, each with the index by which it is listed.
    pub(crate) fn into_indexed(self) -> impl Iterator<Item = (usize, Message)> {
        let indexes = self.indexes;
        let indexed = move |(nth, message)| (indexes.get(nth).copied().unwrap_or(nth), message);
        self.leading.into_iter().enumerate().map(indexed)
    }

    /// Removes the leading message that is listed by this index. The others keep theirs.
    pub(crate) fn remove_leading(&mut self, index: usize) {
        let kept = std::mem::take(self).into_indexed().filter(|(other, _)| *other != index);
        (self.indexes, self.leading) = kept.unzip();
    }

    /// Makes the blob of the leading messages, if there are any.
    pub(crate) fn blob(&self) -> Option<Blob> {
        let blob = || {
            let leading = Self { leading: self.leading.clone(), later: Vec::new(), indexes: self.indexes.clone() };
            Blob::new(crate::json::bytes(&leading))
        };
        (!self.leading.is_empty()).then(blob)
    }

    /// Returns the leading messages and then the later ones.
    pub(super) fn all(&self) -> impl DoubleEndedIterator<Item = &Message> {
        self.leading.iter().chain(&self.later)
    }
}

/// Keeps each text once, where it was last said, since the later of two instructions wins.
pub(super) fn without_restated<'a>(messages: impl DoubleEndedIterator<Item = &'a Message>) -> Vec<&'a Message> {
    let mut seen = HashSet::new();
    let mut kept: Vec<&Message> = messages.rev().filter(|message| seen.insert(message.content.text())).collect();
    kept.reverse();
    kept
}
