//! A conversation: a pointer to its latest turn, and the edits that its next turn will take over.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::items::ChunkOwner;
use super::{
    Chunk, Commit, DeletedItems, Expect, Inherited, Keep, Key, Label, Listed, Lock, Row, Store, StoreError, parse,
};
use crate::model::{ConversationId, Tenant, TurnId};

/// A conversation's items are those of its head's lineage, and then the pending ones. Part of the store's format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Conversation {
    pub(crate) history: TurnId,
    pub(crate) head: Option<TurnId>,
    /// Whether a client has created it or used its id. Otherwise it lasts only as long as its responses.
    /// A row of metadata counts too: see [`Store::is_named`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) named: bool,
    /// Set once items have been added that no turn has taken yet. They are in chunks.
    #[serde(rename = "waiting", default, skip_serializing_if = "Option::is_none")]
    pending: Option<PendingItems>,
    /// Set once an item of the head's lineage has been deleted. It replaces the head's own list.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) deleted: Option<DeletedItems>,
    /// What the next turn inherits in place of the head's, after an edit.
    #[serde(rename = "carried", default, skip_serializing_if = "Option::is_none")]
    pub(crate) inherited: Option<Inherited>,
    /// The end users for whom it was created, or whose files its pending items hold, until its next turn inherits them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) end_users: Vec<Label>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct PendingItems {
    next_index: usize,
    bytes: usize,
}

pub(crate) enum Leased {
    Held(Box<Lease>),
    Busy,
    Missing,
}

/// A conversation as it was read. If it came from [`Store::lease`], the conversation is locked until this is dropped.
pub(crate) struct Lease {
    pub(crate) id: ConversationId,
    pub(crate) conversation: Conversation,
    /// The pending items and the keys of their chunks, once [`Lease::load_pending`] has read them.
    pub(crate) pending: Vec<Listed>,
    pub(crate) pending_keys: Vec<Key>,
    stored: Bytes,
    _lock: Option<Lock>,
}

impl Conversation {
    pub(crate) fn new(history: TurnId, head: Option<TurnId>, named: bool) -> Self {
        Self { history, head, named, pending: None, deleted: None, inherited: None, end_users: Vec::new() }
    }

    /// Whether items or tools have been added, or items deleted, since its head.
    pub(crate) fn is_edited(&self) -> bool {
        self.pending.is_some() || self.deleted.is_some() || self.inherited.is_some()
    }

    /// Returns the index that the next pending item will have.
    pub(crate) fn pending_end(&self) -> usize {
        self.pending.map_or(0, |pending| pending.next_index)
    }

    pub(crate) fn pending_bytes(&self) -> usize {
        self.pending.map_or(0, |pending| pending.bytes)
    }

    /// Counts items as pending, and returns their rows.
    pub(crate) fn add_pending(&mut self, id: ConversationId, items: Vec<Listed>) -> Vec<Row> {
        if items.is_empty() {
            return Vec::new();
        }
        let pending = self.pending.get_or_insert_default();
        let count = items.len();
        let rows = chunk_owner(id).rows(pending.next_index, items.into_iter().map(Some));
        pending.next_index += count;
        pending.bytes += rows.iter().map(|row| row.value.len()).sum::<usize>();
        rows
    }

    /// Makes a participant's row, by which erasing these end users finds the conversation.
    pub(crate) fn participant(key: Key, end_users: Vec<Label>) -> Row {
        Row::new(key, &end_users).with_labels(end_users).with_labels([Label::owned_by(key)])
    }

    /// Makes the row of its metadata. A conversation that has one counts as named.
    pub(crate) fn metadata_row(id: ConversationId, metadata: &Map<String, Value>) -> Row {
        Row { keep: Keep::Conversation, ..Row::new(Key::metadata(id), metadata) }
    }

    pub(crate) fn row(&self, id: ConversationId) -> Row {
        let blobs = self.inherited.iter().flat_map(Inherited::blobs).collect();
        let keep = if self.named { Keep::Conversation } else { Keep::Responses };
        Row { blobs, keep, ..Row::new(Key::conversation(id), self) }
    }
}

impl Store {
    /// Locks a conversation, and reads it.
    pub(crate) async fn lease(&self, tenant: &Tenant, id: ConversationId) -> Result<Leased, StoreError> {
        let Some(lock) = self.lock(tenant, Key::conversation(id)).await? else { return Ok(Leased::Busy) };
        let Some(mut lease) = self.read_conversation(tenant, id).await? else { return Ok(Leased::Missing) };
        lease._lock = Some(lock);
        Ok(Leased::Held(lease))
    }

    /// Whether a client has created a conversation or used its id.
    ///
    /// Setting its metadata, or starting a turn on it, writes only the metadata's row, since its own may be leased.
    pub(crate) async fn is_named(&self, tenant: &Tenant, lease: &Lease) -> Result<bool, StoreError> {
        Ok(lease.conversation.named || self.row(tenant, Key::metadata(lease.id)).await?.is_some())
    }

    /// Reads a conversation without locking it.
    pub(crate) async fn read_conversation(
        &self,
        tenant: &Tenant,
        id: ConversationId,
    ) -> Result<Option<Box<Lease>>, StoreError> {
        let Some(stored) = self.value(tenant, Key::conversation(id)).await? else { return Ok(None) };
        let conversation = parse(&stored)?;
        let lease = Lease { id, conversation, pending: Vec::new(), pending_keys: Vec::new(), stored, _lock: None };
        Ok(Some(Box::new(lease)))
    }
}

impl Lease {
    pub(crate) async fn load_pending(&mut self, store: &Store, tenant: &Tenant) -> Result<(), StoreError> {
        if self.conversation.pending.is_some() {
            (self.pending_keys, self.pending) = store.all_chunks(tenant, Key::conversation(self.id)).await?;
        }
        Ok(())
    }

    /// Makes a commit depend on the conversation being as it was read, since a lock can lapse.
    pub(crate) fn guard(&self, commit: Commit) -> Commit {
        let (key, expect) = self.unchanged();
        commit.expect(key, expect)
    }

    pub(crate) fn unchanged(&self) -> (Key, Expect) {
        (Key::conversation(self.id), Expect::Equal(self.stored.clone()))
    }

    /// Makes the commit that stores the conversation as it stands now.
    pub(crate) fn saved(&self) -> Commit {
        self.guard(Commit::to(self.conversation.history)).put(self.conversation.row(self.id))
    }

    /// Makes the commit that stores the conversation without the pending item at this index, which is in this chunk.
    pub(crate) fn without_pending(&mut self, mut chunk: Chunk, index: usize) -> Commit {
        let removed = index.checked_sub(chunk.first_index).and_then(|nth| chunk.items.get_mut(nth)?.take());
        if let Some(pending) = &mut self.conversation.pending {
            pending.bytes = pending.bytes.saturating_sub(crate::json::bytes(&removed).len());
        }
        let mut commit = self.saved();
        commit.removes.push(Key::chunk(Key::conversation(self.id), chunk.first_index));
        if chunk.items.iter().any(Option::is_some) {
            commit.puts.extend(chunk_owner(self.id).rows(chunk.first_index, chunk.items));
        }
        commit
    }
}

fn chunk_owner(id: ConversationId) -> ChunkOwner {
    ChunkOwner { key: Key::conversation(id), scope: id.to_bytes() }
}
