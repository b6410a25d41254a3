//! A history reduced to a few numbers, which one more entry extends. It is part of the store's format.

use serde::{Deserialize, Serialize};

use super::entry::Entry;
use crate::model::TurnId;

/// What some clients drop has digests of its own. A digest of zero means that the history has no such entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Fingerprint {
    /// The questions and replies in order, and the calls and outputs between two of them in any order.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) digest: u64,
    /// The latest of those.
    #[serde(skip_serializing_if = "is_zero")]
    pub(super) last: u64,
    /// The model's text beside its calls.
    #[serde(skip_serializing_if = "is_zero")]
    narration: u64,
    #[serde(skip_serializing_if = "is_zero")]
    server_results: u64,
    /// The system messages after the opening ones, and where they stand.
    #[serde(skip_serializing_if = "is_zero")]
    system_messages: u64,
    /// The turn that minted the latest call id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) minted_call: Option<TurnId>,
    /// If the history ends with text, the digest before that and the text's own. A call would make it narration.
    #[serde(skip_serializing_if = "Option::is_none")]
    open_text: Option<(u64, u64)>,
}

/// How a client's history compares with the one that was heard or stored.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Agreement {
    Same,
    LacksServerResults,
    Different,
}

impl Fingerprint {
    /// Makes the fingerprint of a history that is not known. No other agrees with it.
    pub(crate) fn unknown() -> Self {
        Self { digest: rand::random(), ..Self::default() }
    }

    /// Whether a stored history can stand for this one. If the `owner_is_known`, it may have more server results.
    pub(crate) fn is_stored_as(&self, stored: &Self, owner_is_known: bool) -> bool {
        let agreement = self.compare(stored);
        let agrees = agreement == Agreement::Same || (owner_is_known && agreement == Agreement::LacksServerResults);
        agrees && self.system_messages == stored.system_messages
    }

    pub(super) fn compare(&self, heard: &Self) -> Agreement {
        if self.digest != heard.digest || ![0, heard.narration].contains(&self.narration) {
            return Agreement::Different;
        }
        match self.server_results {
            results if results == heard.server_results => Agreement::Same,
            0 => Agreement::LacksServerResults,
            _ => Agreement::Different,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.digest == 0
    }

    pub(super) fn extended(mut self, entries: &[Entry]) -> Self {
        entries.iter().for_each(|entry| self.add(*entry));
        self
    }

    pub(super) fn add(&mut self, entry: Entry) {
        let open_text = self.open_text.take();
        self.last = match entry {
            Entry::ServerResult(digest) => {
                self.server_results = self.server_results.wrapping_add(digest);
                self.open_text = open_text;
                return;
            }
            Entry::Question(digest) => {
                self.digest = chain(self.digest, digest);
                digest
            }
            Entry::Text(digest) => {
                let (before, text) = open_text.unwrap_or((self.digest, 0));
                self.open_text = Some((before, text.wrapping_add(digest)));
                self.digest = chain(self.digest, digest);
                digest
            }
            Entry::Call(digest) => {
                let (before, text) = open_text.unwrap_or((self.digest, 0));
                self.narration = self.narration.wrapping_add(text);
                self.digest = before.wrapping_add(digest);
                digest
            }
            Entry::Output(digest) | Entry::Cleared(digest) => {
                self.digest = self.digest.wrapping_add(digest);
                digest
            }
        };
    }

    pub(super) fn add_system_message(&mut self, digest: u64) {
        self.system_messages = chain(chain(self.system_messages, self.digest), digest);
    }
}

/// Combines two digests so that their order counts. Each entry's is from SHA-256, so little mixing is needed.
fn chain(first: u64, second: u64) -> u64 {
    let product = (first.rotate_left(23) ^ second).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ (product >> 29)
}

fn is_zero(digest: &u64) -> bool {
    *digest == 0
}
