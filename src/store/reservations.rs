//! Decides beforehand whether the store can keep something. A commit itself is never refused for a size limit.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::state::{Query, StoredBytes};
use super::{Store, StoreError};
use crate::model::{Tenant, TurnId};
use crate::observe::METRICS;
use crate::sync::lock;

/// What is about to be stored.
pub(crate) struct Addition {
    pub(crate) kind: AdditionKind,
    /// The history that it adds to, if that exists.
    pub(crate) history: Option<TurnId>,
    pub(crate) bytes: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AdditionKind {
    Response,
    /// A part of a conversation, or the answer to an idempotency key.
    Kept,
    File,
}

/// While it is held, the addition counts against its tenant's share, and this process removes nothing from its history.
pub(crate) struct Reservation {
    reservations: Arc<Reservations>,
    tenant: Tenant,
    history: Option<TurnId>,
    bytes: u64,
}

/// The reservations that are held in this process.
#[derive(Default)]
pub(super) struct Reservations {
    /// The bytes that will not be evictable.
    bytes: Mutex<HashMap<Tenant, u64>>,
    histories: Mutex<HashMap<TurnId, usize>>,
}

impl Store {
    /// Whether any limit applies to this tenant. Otherwise an addition's bytes do not matter.
    pub(crate) fn limits_size_of(&self, tenant: &Tenant) -> bool {
        self.shares.of(tenant).is_some()
    }

    /// Reserves room, or fails if there would be none even after evicting all that may be evicted.
    pub(crate) async fn reserve(&self, tenant: &Tenant, addition: Addition) -> Result<Reservation, StoreError> {
        let kept_bytes = if addition.kind == AdditionKind::Response { 0 } else { addition.bytes };
        let (reservation, reserved_by_others) = self.shared.reservations.add(tenant, addition.history, kept_bytes);
        let Some(share) = self.shares.of(tenant).filter(|_| addition.bytes > 0) else { return Ok(reservation) };
        // Loading the status counts the files of an older format, which the usage must include.
        self.status().await?;
        let mut query = Query::usage();
        query.histories.extend(addition.history);
        let state = self.storage().state(tenant, query).await?;

        let usage = state.usage();
        let wanted = addition.bytes + reserved_by_others;
        if addition.kind == AdditionKind::File && usage.files + wanted > share / 2 {
            METRICS.store_refused(tenant.name());
            return Err(StoreError::NoRoomForFiles(share / 2));
        }
        let history = addition.history.map(|id| state.history(id)).unwrap_or_default();
        let is_in_kept_history = history.last_use.is_some_and(|last_use| !last_use.keep.is_evictable());
        let own_weight = if is_in_kept_history { 0 } else { history.weight.cast_unsigned() };
        let must_stay = (usage.kept + usage.files + own_weight).min(usage.content) + wanted;

        let has_room = if addition.kind == AdditionKind::Response && !is_in_kept_history {
            must_stay <= share || self.can_borrow(tenant, wanted)
        } else {
            // The last tenth is left for responses, which can be evicted.
            must_stay <= share - share / 10
        };
        if !has_room {
            let StoredBytes { kept, files, .. } = usage;
            tracing::warn!(tenant = tenant.name(), share, kept, files, wanted, "no room in the store");
            METRICS.store_refused(tenant.name());
            return Err(StoreError::NoRoom(share));
        }
        Ok(reservation)
    }

    /// A tenant with no `max_size` of its own may pass its share with responses, while the store has room.
    fn can_borrow(&self, tenant: &Tenant, bytes: u64) -> bool {
        let total = lock(&self.shared.sizes).total();
        !self.shares.has_own_limit(tenant) && self.max_size().is_some_and(|max_size| total + bytes <= max_size)
    }
}

impl Reservations {
    pub(super) fn is_in_use(&self, history: TurnId) -> bool {
        lock(&self.histories).contains_key(&history)
    }

    /// Also returns the bytes that the tenant had reserved before.
    fn add(self: &Arc<Self>, tenant: &Tenant, history: Option<TurnId>, bytes: u64) -> (Reservation, u64) {
        if let Some(history) = history {
            *lock(&self.histories).entry(history).or_default() += 1;
        }
        let mut reserved = lock(&self.bytes);
        let reserved = reserved.entry(tenant.clone()).or_default();
        let reserved_before = *reserved;
        *reserved += bytes;
        (Reservation { reservations: self.clone(), tenant: tenant.clone(), history, bytes }, reserved_before)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(reserved) = lock(&self.reservations.bytes).get_mut(&self.tenant) {
            *reserved -= self.bytes;
        }
        let Some(history) = self.history else { return };
        let mut histories = lock(&self.reservations.histories);
        match histories.get_mut(&history) {
            Some(holders) if *holders > 1 => *holders -= 1,
            _ => _ = histories.remove(&history),
        }
    }
}
