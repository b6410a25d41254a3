//! What each kind of store provides. It knows rows, labels, blobs and locks, and no policy.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::keep::LastUse;
use super::state::{Query, State, StoredBytes};
use super::{Commit, HISTORIES_AT_ONCE, Key, Label, StoreError};
use crate::model::{Digest, Tenant, TurnId, now_millis};

/// Each call is atomic, and sees one tenant's data. Each `now` is a time on the store's clock.
#[async_trait]
pub(super) trait Storage: Send + Sync {
    async fn rows(&self, tenant: &Tenant, keys: &[Key]) -> Result<Vec<Option<StoredRow>>, StoreError>;

    /// Returns the key, its row's parent, and so on, up to `limit` keys. A missing row ends the list.
    async fn ancestry(&self, tenant: &Tenant, key: Key, limit: usize) -> Result<Vec<Key>, StoreError>;

    async fn keys(&self, tenant: &Tenant, scans: &[Scan]) -> Result<Vec<Vec<Key>>, StoreError>;

    async fn blob(&self, tenant: &Tenant, digest: Digest) -> Result<Option<Bytes>, StoreError>;

    /// Returns a part of a blob. The range is not empty, and lies within it.
    async fn blob_part(
        &self,
        tenant: &Tenant,
        digest: Digest,
        range: Range<usize>,
    ) -> Result<Option<Bytes>, StoreError>;

    async fn state(&self, tenant: &Tenant, query: Query) -> Result<State, StoreError>;

    /// Checks the commit's expectations, and applies all of its `Changes` durably, or none. Returns the sizes that it
    /// knows afterwards, the tenant's among them.
    ///
    /// After [`StoreError::InDoubt`] the same commit may be passed again, and is made at most once.
    async fn commit(&self, tenant: &Tenant, commit: &Commit, now: u64) -> Result<Sizes, StoreError>;

    async fn histories(&self, tenant: &Tenant, scan: HistoryScan) -> Result<Vec<HistoryUse>, StoreError>;

    /// Lists the rows whose time has come, earliest first.
    async fn due(&self, tenant: &Tenant, now: u64, limit: usize) -> Result<Vec<Key>, StoreError>;

    /// Returns the size of every tenant that has stored something, also of those that are no longer configured.
    async fn sizes(&self, configured: &[Tenant]) -> Result<Sizes, StoreError>;

    /// Returns the milliseconds since 1970, by one clock for all replicas.
    async fn system_time(&self) -> Result<u64, StoreError> {
        Ok(now_millis())
    }

    async fn lock(&self, tenant: &Tenant, key: Key) -> Result<Option<Lock>, StoreError>;

    async fn is_locked(&self, tenant: &Tenant, key: Key) -> Result<bool, StoreError>;

    async fn flush_lock_releases(&self) {}

    async fn secret(&self) -> Result<Digest, StoreError>;

    async fn check_writable(&self, tenant: &Tenant) -> Result<(), StoreError>;

    /// Returns once all that has been read so far would survive a crash and a failover.
    async fn confirm_reads(&self, _tenant: &Tenant) -> Result<(), StoreError> {
        Ok(())
    }

    async fn scrub(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Reports on the settings that decide whether stored turns last.
    async fn describe(&self) -> Result<Vec<Finding>, StoreError>;
}

pub(crate) type Lock = Box<dyn Send + Sync>;

pub(crate) struct StoredRow {
    pub(crate) value: Bytes,
    pub(crate) history: TurnId,
    pub(crate) parent: Option<Key>,
}

/// A search for the keys of rows with one label, in the order of the keys.
#[derive(Clone, Copy)]
pub(crate) struct Scan {
    pub(crate) label: Label,
    /// The scan starts beyond this key, in its direction.
    pub(crate) after: Option<Key>,
    pub(crate) is_descending: bool,
    pub(crate) limit: usize,
}

/// A search for histories, in the order of their positions.
pub(super) struct HistoryScan {
    pub(super) positions: RangeInclusive<u64>,
    pub(super) is_descending: bool,
    pub(super) limit: usize,
}

#[derive(Clone, Copy)]
pub(super) struct HistoryUse {
    pub(super) id: TurnId,
    pub(super) last_use: LastUse,
    /// The sum of its rows' weights.
    pub(super) weight: u64,
}

#[derive(Clone, Default)]
pub(super) struct Sizes {
    pub(super) tenants: HashMap<Tenant, StoredBytes>,
    /// What the store really takes, if it can measure that.
    pub(super) measured: Option<u64>,
}

/// One line of `check --live` about the store.
pub(crate) enum Finding {
    Fine(String),
    Warning(String),
    Failure(String),
}

impl Scan {
    pub(crate) fn first(label: Label, limit: usize) -> Self {
        Self { label, after: None, is_descending: false, limit }
    }

    pub(crate) fn last(label: Label, limit: usize) -> Self {
        Self { label, after: None, is_descending: true, limit }
    }
}

impl HistoryScan {
    pub(super) fn oldest(positions: RangeInclusive<u64>) -> Self {
        Self { positions, is_descending: false, limit: HISTORIES_AT_ONCE }
    }
}

impl HistoryUse {
    pub(super) fn new(id: TurnId, position: u64, weight: i64) -> Self {
        Self { id, last_use: LastUse::at_position(position), weight: weight.max(0).cast_unsigned() }
    }
}

impl Sizes {
    pub(super) fn of_tenant(tenant: &Tenant, usage: StoredBytes) -> Self {
        Self { tenants: [(tenant.clone(), usage)].into(), measured: None }
    }

    pub(super) fn update(&mut self, newer: Self) {
        self.tenants.extend(newer.tenants);
        self.measured = newer.measured;
    }

    /// Returns the size that counts toward `max_size`.
    pub(super) fn total(&self) -> u64 {
        match self.measured {
            Some(measured) => measured.saturating_sub(self.tenants.values().map(|usage| usage.records).sum()),
            None => self.sum_of_tenants(),
        }
    }

    pub(super) fn sum_of_tenants(&self) -> u64 {
        self.tenants.values().map(|usage| usage.content).sum()
    }
}

pub(super) fn millis(duration: Duration) -> u64 {
    // Far enough to mean never, and small enough that Redis's floating point holds a time stamp plus this exactly.
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX).min(1 << 46)
}
