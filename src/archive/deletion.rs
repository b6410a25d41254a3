//! A deleted response is hidden at once. Its content goes when no later response and no conversation needs it.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use serde_json::{Value, json};

use super::{Archive, Standing};
use crate::error::Error;
use crate::id::{ConversationId, TurnId};
use crate::store::{Commit, Conversation, Expect, Key, Kind, Record, Row, StoreError};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Response(TurnId),
    Conversation(ConversationId),
}

impl Archive<'_> {
    pub(crate) async fn delete_response(self, id: TurnId) -> Result<Value, Error> {
        if let Standing::Running(_) = self.standing(id).await? {
            self.cancel(id).await?;
        }
        if let Some(record) = self.store.response(self.tenant, id).await? {
            self.prune(record.history, Target::Response(id)).await?;
        }
        let job = self.store.rows(self.tenant, id).await?.into_iter().map(|(key, _)| key);
        let removes: Vec<Key> = job.filter(|key| key.is(Kind::Events) || key.is(Kind::Verdict)).collect();
        if !removes.is_empty() {
            self.commit(Commit { removes, ..Commit::to(id) }).await?;
        }
        Ok(json!({"id": id, "object": "response.deleted", "deleted": true}))
    }

    pub(super) async fn prune(self, history: TurnId, target: Target) -> Result<(), StoreError> {
        let mut tries = 0;
        loop {
            match self.commit(pruning(history, &self.store.rows(self.tenant, history).await?, target)?).await {
                Err(StoreError::Conflict(_)) if tries < MAX_RETRIES => tries += 1,
                result => return result,
            }
        }
    }
}

fn pruning(history: TurnId, rows: &[(Key, Bytes)], target: Target) -> Result<Commit, StoreError> {
    let mut commit = Commit { expects_rows: Some(rows.len()), ..Commit::to(history) };
    let (mut turns, mut conversations) = (HashMap::new(), Vec::new());
    for (key, value) in rows {
        if key.is(Kind::Turn) {
            turns.insert(TurnId::from_bytes(key.id()), serde_json::from_slice::<Record>(value)?);
        } else if key.is(Kind::Conversation) {
            conversations.push((ConversationId::from_bytes(key.id()), serde_json::from_slice::<Conversation>(value)?));
            commit.expects.push((*key, Expect::Equal(value.clone())));
        }
    }
    let deleted = if let Target::Response(id) = target { Some(id) } else { None };
    deleted.and_then(|id| turns.get_mut(&id)).into_iter().for_each(|record| record.hidden = true);

    let stays = |id: ConversationId| target != Target::Conversation(id);
    let responses = turns.values().filter(|record| !record.hidden).map(|record| record.id);
    let heads = conversations.iter().filter(|(id, held)| held.named && stays(*id)).filter_map(|(_, held)| held.head);
    let (mut wanted, mut needed) = (responses.chain(heads).collect::<Vec<_>>(), HashMap::new());
    while let Some(id) = wanted.pop() {
        if let Some(record) = turns.remove(&id) {
            wanted.extend(record.parent);
            needed.insert(id, record);
        }
    }

    let unneeded = turns;
    let mut released: HashSet<_> = unneeded.values().flat_map(Record::blobs).collect();
    let mut kept: HashSet<_> = needed.values().flat_map(Record::blobs).collect();
    for (id, mut conversation) in conversations {
        let old_head = conversation.head;
        while let Some(record) = conversation.head.and_then(|head| unneeded.get(&head)) {
            conversation.head = record.parent;
        }
        let has_own_turn =
            conversation.head.and_then(|head| needed.get(&head)).is_some_and(|head| head.conversation == id);
        if !stays(id) || !(conversation.named || has_own_turn) {
            commit.removes.extend([Key::conversation(id), Key::metadata(id)]);
            commit.retires.extend(old_head);
            released.extend(conversation.blobs());
            continue;
        } else if conversation.head != old_head {
            commit.puts.push(Row::new(Key::conversation(id), &conversation));
        }
        kept.extend(conversation.blobs());
    }
    commit.releases = released.difference(&kept).copied().collect();
    commit.puts.extend(deleted.and_then(|id| needed.get(&id)).map(Row::of_turn));
    commit.retires.extend(unneeded.keys().copied().chain(deleted));
    commit.removes.extend(unneeded.into_keys().map(Key::turn));
    if needed.is_empty() {
        commit.removes.extend(rows.iter().map(|(key, _)| *key).filter(|key| key.is(Kind::Receipt)));
    }
    Ok(commit)
}

const MAX_RETRIES: u32 = 8;
