//! Conversation leases for the embedded stores. They live in the process, so a crash leaves nothing locked.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use super::{Lease, Leased, StoreError};
use crate::id::{ConversationId, Tenant, TurnId};

#[derive(Clone, Default)]
pub(super) struct Leases(Arc<Mutex<HashSet<Key>>>);

type Key = (Tenant, ConversationId);

impl Leases {
    /// `head` is awaited only once the lease is held, so that it cannot be stale.
    pub(super) async fn acquire(
        &self,
        tenant: &Tenant,
        conversation: ConversationId,
        head: impl Future<Output = Result<Option<TurnId>, StoreError>>,
    ) -> Result<Leased, StoreError> {
        let key = (tenant.clone(), conversation);
        if !self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(key.clone()) {
            return Ok(Leased::Busy);
        }
        let _guard = Box::new(Guard { leases: self.clone(), key });
        Ok(head.await?.map_or(Leased::Missing, |head| Leased::Held(Lease { conversation, head, _guard })))
    }
}

struct Guard {
    leases: Leases,
    key: Key,
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.leases.0.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.key);
    }
}
