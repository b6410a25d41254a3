//! A deleted response is hidden at once. Its content goes when no later response and no conversation needs it.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use super::{JobStatus, Services};
use crate::model::{ConversationId, Error, TurnId};
use crate::store::{Commit, Conversation, Expect, Key, Kind, Record, Row, StoreError};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Response(TurnId),
    Conversation(ConversationId),
}

impl Services<'_> {
    /// Deletes a response, and a background one's log. One that is still running is cancelled first.
    pub(crate) async fn delete_response(self, id: TurnId) -> Result<(), Error> {
        if let JobStatus::Running { .. } = self.status(id).await? {
            self.cancel(id).await?;
        }
        if let Some(record) = self.store.response(self.tenant, id).await? {
            self.prune(record.history, Target::Response(id)).await?;
        }
        let keys = self.store.rows(self.tenant, id).await?.into_iter().map(|(key, _)| key);
        let removes: Vec<Key> = keys.filter(|key| key.is(Kind::Events) || key.is(Kind::JobFailure)).collect();
        if !removes.is_empty() {
            self.commit(Commit { removes, ..Commit::to(id) }).await?;
        }
        Ok(())
    }

    /// Removes the target from a history, and with it all that only the target needed.
    pub(super) async fn prune(self, history: TurnId, target: Target) -> Result<(), StoreError> {
        let mut retries = 0;
        loop {
            let rows = self.store.rows(self.tenant, history).await?;
            match self.commit(pruning(history, &rows, target)?).await {
                Err(StoreError::Conflict(_)) if retries < MAX_RETRIES => retries += 1,
                result => return result,
            }
        }
    }
}

/// Works out the change from all of a history's rows. It fails if any of them has changed by then.
fn pruning(history: TurnId, rows: &[(Key, Bytes)], target: Target) -> Result<Commit, StoreError> {
    let mut commit = Commit { expects_rows: Some(rows.len()), ..Commit::to(history) };
    let mut turns: HashMap<TurnId, Record> = HashMap::new();
    let mut conversations: Vec<(ConversationId, Conversation)> = Vec::new();
    for (key, value) in rows {
        if key.is(Kind::Turn) {
            turns.insert(TurnId::from_bytes(key.id()), serde_json::from_slice(value)?);
        } else if key.is(Kind::Conversation) {
            conversations.push((ConversationId::from_bytes(key.id()), serde_json::from_slice(value)?));
            commit.expects.push((*key, Expect::Equal(value.clone())));
        }
    }
    if let Target::Response(id) = target
        && let Some(record) = turns.get_mut(&id)
    {
        record.hidden = true;
    }

    let remaining = conversations.iter().filter(|(id, _)| target != Target::Conversation(*id));
    let named_heads = remaining.filter(|(_, conversation)| conversation.named).filter_map(|(_, named)| named.head);
    let needed = take_needed(&mut turns, named_heads);
    let unneeded = turns;

    let mut released_blobs: HashSet<_> = unneeded.values().flat_map(Record::blobs).collect();
    let mut kept_blobs: HashSet<_> = needed.values().flat_map(Record::blobs).collect();
    for (id, mut conversation) in conversations {
        let old_head = conversation.head;
        while let Some(record) = conversation.head.and_then(|head| unneeded.get(&head)) {
            conversation.head = record.parent;
        }
        let has_own_turn =
            conversation.head.and_then(|head| needed.get(&head)).is_some_and(|head| head.conversation == id);
        if target == Target::Conversation(id) || !(conversation.named || has_own_turn) {
            commit.removes.extend([Key::conversation(id), Key::metadata(id)]);
            commit.retires.extend(old_head);
            released_blobs.extend(conversation.blobs());
            continue;
        }
        if conversation.head != old_head {
            commit.puts.push(Row::new(Key::conversation(id), &conversation));
        }
        kept_blobs.extend(conversation.blobs());
    }
    commit.releases = released_blobs.difference(&kept_blobs).copied().collect();

    if let Target::Response(id) = target {
        commit.puts.extend(needed.get(&id).map(Row::of_turn));
        commit.retires.push(id);
    }
    for id in unneeded.into_keys() {
        commit.retires.push(id);
        commit.removes.extend([Key::turn(id), Key::system_messages(id), Key::reply_state(id)]);
    }
    if needed.is_empty() {
        commit.removes.extend(rows.iter().map(|(key, _)| *key).filter(|key| key.is(Kind::Idempotency)));
    }
    Ok(commit)
}

/// Takes out the turns that a client can still name, the given heads, and the ancestors of both.
fn take_needed(turns: &mut HashMap<TurnId, Record>, heads: impl Iterator<Item = TurnId>) -> HashMap<TurnId, Record> {
    let visible = turns.values().filter(|record| !record.hidden).map(|record| record.id);
    let mut wanted: Vec<TurnId> = visible.chain(heads).collect();
    let mut needed = HashMap::new();
    while let Some(id) = wanted.pop() {
        if let Some(record) = turns.remove(&id) {
            wanted.extend(record.parent);
            needed.insert(id, record);
        }
    }
    needed
}

const MAX_RETRIES: u32 = 8;
