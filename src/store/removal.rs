//! Removes rows of histories for the store's own reasons, and reports each removal in the log and the metrics.

use super::commit::Move;
use super::contents::HistoryContents;
use super::keep::Keep;
use super::storage::HistoryUse;
use super::{Commit, KEYS_AT_ONCE, Key, Kind, Store, StoreError};
use crate::model::{ConversationId, Tenant};
use crate::observe::METRICS;

/// What is to become of one history.
pub(super) struct Removal {
    history: HistoryUse,
    keys: Vec<Key>,
    /// The named conversations that go.
    conversations: Vec<ConversationId>,
    /// What keeps the rest.
    keep: Keep,
}

#[derive(Clone, Copy)]
pub(super) enum Cause {
    Expired,
    Evicted,
}

impl Removal {
    pub(super) fn of(contents: &HistoryContents, keys: Vec<Key>, keep: Keep) -> Self {
        let ids = contents.conversations.iter().map(|(id, _)| *id);
        let conversations = ids.filter(|_| keep < Keep::Conversation).collect();
        Self { history: contents.history, keys, conversations, keep }
    }

    pub(super) fn of_all(contents: &HistoryContents) -> Self {
        Self::of(contents, contents.keys.clone(), Keep::Responses)
    }

    /// Removes nothing, and only corrects what keeps the history.
    pub(super) fn of_nothing(contents: &HistoryContents, keep: Keep) -> Self {
        Self::of(contents, Vec::new(), keep)
    }

    fn changes_anything(&self) -> bool {
        !self.keys.is_empty() || self.keep != self.history.last_use.keep
    }

    /// Reports that these of its keys have gone.
    fn report(&self, keys: &[Key], tenant: &Tenant, cause: Cause) {
        if keys.is_empty() {
            return;
        }
        let tenant = tenant.name();
        let reason = cause.name();
        let responses = keys.iter().filter(|key| key.is(Kind::Turn)).count();
        tracing::info!(tenant, reason, history = %self.history.id, responses, rows = keys.len(), "removed from the store");
        METRICS.removed(tenant, reason, "history", usize::from(keys.last() == self.keys.last()));
        METRICS.removed(tenant, reason, "response", responses);
        for conversation in self.conversations.iter().filter(|id| keys.contains(&Key::conversation(**id))) {
            tracing::info!(tenant, reason, %conversation, "removed from the store");
            METRICS.removed(tenant, reason, "conversation", 1);
        }
    }
}

impl Cause {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::Evicted => "evicted",
        }
    }
}

impl Store {
    /// Carries out removals in commits of a bounded size, and retires their threads.
    ///
    /// Returns false if it has stopped early, because one of the histories was used meanwhile.
    pub(super) async fn remove(&self, tenant: &Tenant, removals: &[Removal], cause: Cause) -> Result<bool, StoreError> {
        let mut batch = Batch::default();
        for removal in removals.iter().filter(|removal| removal.changes_anything()) {
            let mut keys = removal.keys.as_slice();
            while let Some((part, rest)) = keys.split_at_checked(KEYS_AT_ONCE - batch.keys.len())
                && !rest.is_empty()
            {
                batch.add(removal, part, removal.history.last_use.keep);
                if !self.remove_batch(tenant, std::mem::take(&mut batch), cause).await? {
                    return Ok(false);
                }
                keys = rest;
            }
            batch.add(removal, keys, removal.keep);
            batch.weight += if keys.is_empty() { 0 } else { removal.history.weight };
            if batch.weight >= BYTES_AT_ONCE && !self.remove_batch(tenant, std::mem::take(&mut batch), cause).await? {
                return Ok(false);
            }
        }
        self.remove_batch(tenant, batch, cause).await
    }

    async fn remove_batch(&self, tenant: &Tenant, batch: Batch<'_>, cause: Cause) -> Result<bool, StoreError> {
        if batch.moves.is_empty() {
            return Ok(true);
        }
        let (threads, removes): (Vec<Key>, Vec<Key>) = batch.keys.into_iter().partition(|key| key.is(Kind::Thread));
        let retires = threads.into_iter().map(Key::turn_id).collect();
        let mut commit = Commit { removes, retires, moves: batch.moves, ..Commit::outside_histories() };
        match self.commit_without_evicting(tenant, &mut commit).await {
            Ok(()) => batch.parts.iter().for_each(|(removal, keys)| removal.report(keys, tenant, cause)),
            Err(StoreError::Conflict(_)) => return Ok(false),
            Err(cause) => return Err(cause),
        }
        Ok(true)
    }
}

/// What one commit removes.
#[derive(Default)]
struct Batch<'a> {
    keys: Vec<Key>,
    moves: Vec<Move>,
    weight: u64,
    parts: Vec<(&'a Removal, &'a [Key])>,
}

impl<'a> Batch<'a> {
    fn add(&mut self, removal: &'a Removal, keys: &'a [Key], keep: Keep) {
        self.parts.push((removal, keys));
        self.keys.extend_from_slice(keys);
        self.moves.push(Move { history: removal.history.id, from: removal.history.last_use, keep });
    }
}

/// SQLite overwrites what it deletes, so its journal grows by all that one commit removes.
const BYTES_AT_ONCE: u64 = 4 << 20;
