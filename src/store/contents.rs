//! Reads the keys and conversations of histories, to find what keeps them and which of their rows a conversation needs.

use std::cmp::Reverse;

use foldhash::HashSet;

use super::keep::Keep;
use super::storage::{HistoryUse, millis};
use super::{Conversation, IDEMPOTENCY_LIFETIME, KEYS_AT_ONCE, Key, Kind, Label, Scan, Store, StoreError, parse};
use crate::model::{ConversationId, Tenant, TurnId};

pub(super) struct HistoryContents {
    pub(super) history: HistoryUse,
    /// The keys of all its rows, in the order in which they can be removed.
    pub(super) keys: Vec<Key>,
    /// Those that a client has created or named, each with its last turn.
    pub(super) conversations: Vec<(ConversationId, Option<TurnId>)>,
}

impl Store {
    pub(super) async fn contents(
        &self,
        tenant: &Tenant,
        histories: &[HistoryUse],
    ) -> Result<Vec<HistoryContents>, StoreError> {
        let first_rows = |history: &HistoryUse| Scan::first(Label::history(history.id), FEW_ROWS);
        let found = self.keys_of_each(tenant, &histories.iter().map(first_rows).collect::<Vec<_>>()).await?;
        let mut all = Vec::with_capacity(histories.len());
        for (&history, mut keys) in histories.iter().zip(found) {
            if keys.len() == FEW_ROWS {
                keys = self.all_keys(tenant, Label::history(history.id)).await?;
            }
            keys.sort_unstable_by_key(removal_order);
            all.push(HistoryContents { history, keys, conversations: Vec::new() });
        }

        let mut conversations = Vec::new();
        for (index, contents) in all.iter().enumerate() {
            let keys = contents.keys.iter().filter(|key| key.is(Kind::Conversation));
            conversations.extend(keys.map(|key| (index, *key)));
        }
        for batch in conversations.chunks(KEYS_AT_ONCE) {
            let keys: Vec<Key> = batch.iter().map(|(_, key)| *key).collect();
            for (&(index, key), row) in batch.iter().zip(self.rows(tenant, &keys).await?) {
                if let Some(conversation) = row.and_then(|row| parse::<Conversation>(&row.value).ok()) {
                    all[index].add_if_named(ConversationId::from_bytes(key.id()), &conversation);
                }
            }
        }
        Ok(all)
    }

    /// Lists the keys of the rows that none of a history's conversations needs.
    pub(super) async fn keys_no_conversation_needs(
        &self,
        tenant: &Tenant,
        contents: &HistoryContents,
    ) -> Result<Vec<Key>, StoreError> {
        // Most rows are named after their turn or conversation, and the others by a digest of the turn's id.
        let mut needed_ids = HashSet::default();
        let mut walked = HashSet::default();
        for &(conversation, head) in &contents.conversations {
            needed_ids.insert(conversation.to_bytes());
            let mut next = head.map(Key::turn);
            // Branches share their ancestors.
            while let Some(key) = next.filter(|key| !walked.contains(key)) {
                let turns = self.storage().ancestry(tenant, key, FEW_ROWS).await?;
                next = turns.last().copied().filter(|_| turns.len() == FEW_ROWS);
                walked.extend(turns.iter().copied().filter(|turn| Some(*turn) != next));
                for turn in turns.into_iter().map(Key::turn_id) {
                    needed_ids.extend([Key::turn(turn), Key::reply_state(turn), Key::server_calls(turn)].map(Key::id));
                }
            }
        }
        let is_needed = |key: &Key| {
            let is_of_needed_turn = needed_ids.contains(&key.id()) && !key.is_any(&ONLY_FOR_RESPONSES);
            is_of_needed_turn || key.is_any(&WITHOUT_KNOWN_TURN)
        };
        Ok(contents.keys.iter().filter(|key| !is_needed(key)).copied().collect())
    }
}

impl HistoryContents {
    /// Returns the strongest reason to keep the history, whatever its conversations' retention.
    pub(super) fn keep(&self, now: u64) -> Keep {
        if self.conversations.is_empty() { self.keep_without_conversations(now) } else { Keep::Conversation }
    }

    pub(super) fn keep_without_conversations(&self, now: u64) -> Keep {
        let is_recent = now < self.history.last_use.at + millis(IDEMPOTENCY_LIFETIME);
        // A background response has its key beside its log, which may be another history.
        let has_key =
            self.history.last_use.keep == Keep::IdempotencyKey || self.keys.iter().any(|key| key.is(Kind::Idempotency));
        if is_recent && has_key { Keep::IdempotencyKey } else { Keep::Responses }
    }

    /// Lists the keys of the named conversations' own rows.
    pub(super) fn keys_of_conversations(&self) -> Vec<Key> {
        let ids: HashSet<[u8; 16]> = self.conversations.iter().map(|(id, _)| id.to_bytes()).collect();
        self.keys.iter().filter(|key| ids.contains(&key.id())).copied().collect()
    }

    fn add_if_named(&mut self, id: ConversationId, conversation: &Conversation) {
        let has_metadata = self.keys.binary_search_by_key(&removal_order(&Key::metadata(id)), removal_order).is_ok();
        if conversation.named || has_metadata {
            self.conversations.push((id, conversation.head));
        }
    }
}

/// The newest turns come first, and each before its own other rows. So no turn is left without what it needs.
fn removal_order(key: &Key) -> (Reverse<[u8; 16]>, Key) {
    (Reverse(key.id()), *key)
}

const FEW_ROWS: usize = 64;
const ONLY_FOR_RESPONSES: [Kind; 3] = [Kind::Events, Kind::JobFailure, Kind::Ending];
/// A conversation may need any of these, and their keys do not say which.
const WITHOUT_KNOWN_TURN: [Kind; 3] = [Kind::DeletedItems, Kind::Approval, Kind::LoggedRound];
