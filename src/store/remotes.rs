//! The rows that list what vendors keep for end users.
//! Each stays until its person is erased, or its vendor has deleted it.

use serde::{Deserialize, Serialize};

use super::{Commit, EndUsers, Key, Row, Store, StoreError};
use crate::model::{Digest, RemoteKind, Tenant, TurnId};

/// Something that a vendor keeps. Part of the store's format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Remote {
    pub(crate) backend: String,
    pub(crate) kind: RemoteKind,
    /// The vendor's id for it, and after a space whatever else the backend needs.
    pub(crate) state: String,
}

impl Remote {
    pub(crate) fn id(&self) -> &str {
        self.state.split(' ').next().unwrap_or_default()
    }

    /// Returns the key of its row. A contact's row is named after its end user instead.
    pub(crate) fn key(&self) -> Key {
        Key::remote(Digest::of([self.backend.as_bytes(), self.id().as_bytes()]))
    }

    pub(crate) fn row(&self) -> Row {
        Row::new(self.key(), self)
    }
}

impl Store {
    /// Stores the row of something that a vendor keeps for these end users.
    ///
    /// If one of them has been erased meanwhile, this fails, and queues the deletion of an upload or a contact.
    /// A conversation is retired by the turn that has it.
    pub(crate) async fn add_remote(&self, tenant: &Tenant, row: Row, end_users: &EndUsers) -> Result<(), StoreError> {
        let remote: Remote = super::parse(&row.value)?;
        // Memory has no room for what is never evicted, and loses its rows at a restart anyway.
        let commit = if self.shared.is_in_memory {
            Commit::to(TurnId::mint()).put(row)
        } else {
            Commit::outside_histories().put(row.lasting())
        };
        let written = self.commit(tenant, commit.for_end_users(end_users)).await;
        if written == Err(StoreError::Erased) && remote.kind != RemoteKind::Conversation {
            self.commit(tenant, Commit::outside_histories().put(remote.queued())).await?;
        }
        written
    }
}
