//! Rows as records, whichever store holds them.

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::{Commit, Conversation, Expect, Key, Lock, Record, Row, Store, StoreError};
use crate::model::{ConversationId, Tenant, TurnId};

pub(crate) enum Leased {
    Held(Box<Lease>),
    Busy,
    Missing,
}

/// The right to change a conversation. Dropping it frees the conversation.
pub(crate) struct Lease {
    pub(crate) id: ConversationId,
    pub(crate) conversation: Conversation,
    stored: Bytes,
    _lock: Option<Lock>,
}

impl dyn Store + '_ {
    pub(crate) async fn read<T: DeserializeOwned>(&self, tenant: &Tenant, key: Key) -> Result<Option<T>, StoreError> {
        Ok(self.row(tenant, key).await?.as_deref().map(serde_json::from_slice).transpose()?)
    }

    pub(crate) async fn turn(&self, tenant: &Tenant, id: TurnId) -> Result<Option<Record>, StoreError> {
        self.read(tenant, Key::turn(id)).await
    }

    /// Returns a turn if a client may name it.
    pub(crate) async fn response(&self, tenant: &Tenant, id: TurnId) -> Result<Option<Record>, StoreError> {
        Ok(self.turn(tenant, id).await?.filter(|record| !record.hidden))
    }

    /// Returns the turn and all its ancestors, oldest first. If any of them is missing, it returns nothing.
    pub(crate) async fn lineage(&self, tenant: &Tenant, id: TurnId) -> Result<Vec<Record>, StoreError> {
        self.chain(tenant, Key::turn(id))
            .await?
            .iter()
            .rev()
            .map(|record| Ok(serde_json::from_slice(record)?))
            .collect()
    }

    /// Locks a conversation, and reads it.
    pub(crate) async fn lease(&self, tenant: &Tenant, id: ConversationId) -> Result<Leased, StoreError> {
        let Some(lock) = self.lock(tenant, Key::conversation(id)).await? else { return Ok(Leased::Busy) };
        self.read_conversation(tenant, id, Some(lock)).await
    }

    /// Reads a conversation as [`Self::lease`] does. Without a lock, it is for looking only.
    pub(crate) async fn read_conversation(
        &self,
        tenant: &Tenant,
        id: ConversationId,
        lock: Option<Lock>,
    ) -> Result<Leased, StoreError> {
        let Some(stored) = self.row(tenant, Key::conversation(id)).await? else { return Ok(Leased::Missing) };
        let conversation = serde_json::from_slice(&stored)?;
        Ok(Leased::Held(Box::new(Lease { id, conversation, stored, _lock: lock })))
    }
}

impl Lease {
    /// Makes a commit depend on the conversation being as it was read, since a lock can lapse.
    pub(crate) fn guard(&self, commit: Commit) -> Commit {
        commit.expect(Key::conversation(self.id), Expect::Equal(self.stored.clone()))
    }

    /// Stores the conversation as it stands now.
    pub(crate) fn saved(&self) -> Commit {
        self.guard(Commit::to(self.conversation.history)).put(Row::new(Key::conversation(self.id), &self.conversation))
    }
}
