//! What each kind of store provides. It knows rows, labels, blobs and locks, and no policy.

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::{Commit, Expect, Key, Label, Row, StoreError};
use crate::model::{Blob, Digest, Tenant, TurnId};

/// Each call is atomic, and sees one tenant's data.
///
/// A history exists while it has rows, and a blob while rows list it. Each row also has its history's label.
#[async_trait]
pub(super) trait Storage: Send + Sync {
    async fn rows(&self, tenant: &Tenant, keys: &[Key]) -> Result<Vec<Option<StoredRow>>, StoreError>;

    /// Returns the key, its row's parent, and so on, up to `limit` keys. A missing row ends the list.
    async fn ancestry(&self, tenant: &Tenant, key: Key, limit: usize) -> Result<Vec<Key>, StoreError>;

    async fn keys(&self, tenant: &Tenant, scans: &[Scan]) -> Result<Vec<Vec<Key>>, StoreError>;

    async fn blob(&self, tenant: &Tenant, digest: Digest) -> Result<Option<Bytes>, StoreError>;

    /// Writes all of it durably, or nothing. Returns the sizes that it knows afterwards, the tenant's among them.
    ///
    /// After [`StoreError::InDoubt`] the same commit may be passed again, and is made at most once.
    async fn commit(&self, tenant: &Tenant, commit: &Commit) -> Result<Sizes, StoreError>;

    /// Lists histories, starting with the one that has been unused for longest.
    async fn least_used(&self, tenant: &Tenant, limit: usize) -> Result<Vec<HistoryUse>, StoreError>;

    /// Lists the rows whose time has come, earliest first.
    async fn due(&self, tenant: &Tenant, limit: usize) -> Result<Vec<Key>, StoreError>;

    /// Returns the size of every tenant that has stored something, also of those that are no longer configured.
    async fn sizes(&self, configured: &[Tenant]) -> Result<Sizes, StoreError>;

    async fn lock(&self, tenant: &Tenant, key: Key) -> Result<Option<Lock>, StoreError>;

    async fn is_locked(&self, tenant: &Tenant, key: Key) -> Result<bool, StoreError>;

    async fn flush_lock_releases(&self) {}

    async fn secret(&self) -> Result<Digest, StoreError>;

    async fn check_writable(&self, tenant: &Tenant) -> Result<(), StoreError>;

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
    /// How long its history has been unused. Zero for a row that has a due time.
    pub(super) idle: Duration,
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

pub(super) struct HistoryUse {
    pub(super) id: TurnId,
    pub(super) idle: Duration,
    /// The sum of its rows' weights.
    pub(super) weight: u64,
}

#[derive(Clone, Default)]
pub(super) struct Sizes {
    /// The sum of each tenant's rows and blobs, by [`row_size`] and [`blob_size`].
    pub(super) tenants: HashMap<Tenant, u64>,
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

impl Sizes {
    pub(super) fn of_tenant(tenant: &Tenant, size: u64) -> Self {
        Self { tenants: [(tenant.clone(), size)].into(), measured: None }
    }

    pub(super) fn update(&mut self, newer: Self) {
        self.tenants.extend(newer.tenants);
        self.measured = newer.measured;
    }

    pub(super) fn total(&self) -> u64 {
        self.measured.unwrap_or_else(|| self.tenants.values().sum())
    }
}

/// Estimates the room that a row takes, with its indexes. `labels` counts its history's too.
pub(super) fn row_size(value_bytes: usize, labels: usize) -> u64 {
    (value_bytes + 300 + 100 * labels) as u64
}

pub(super) fn blob_size(bytes: usize) -> u64 {
    (bytes + 300) as u64
}

pub(super) fn millis(duration: Duration) -> u64 {
    // Far enough to mean never, and small enough that Redis's floating point holds a time stamp plus this exactly.
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX).min(1 << 46)
}

/// Makes each call once, for a tenant that no configuration can have, and leaves nothing behind.
pub(super) async fn exercise(storage: &dyn Storage) -> Result<(), StoreError> {
    let tenant = &Tenant::named("\0check");
    let id = TurnId::mint();
    let key = Key::turn(id);
    let blob = Blob::new("check");
    let row = Row { blobs: vec![blob.digest], ..Row::new(key, &"check") };
    let mut commit = Commit { blobs: vec![blob.clone()], ..Commit::to(id) }.expect(key, Expect::Absent).put(row);
    commit.weigh();

    storage.check_writable(tenant).await?;
    storage.secret().await?;
    storage.sizes(&[]).await?;
    let lock = storage.lock(tenant, key).await?;
    storage.is_locked(tenant, key).await?;
    storage.commit(tenant, &commit).await?;
    storage.ancestry(tenant, key, 1).await?;
    storage.keys(tenant, &[Scan::first(Label::history(id), 1), Scan::last(Label::history(id), 1)]).await?;
    storage.blob(tenant, blob.digest).await?;
    storage.least_used(tenant, 1).await?;
    storage.due(tenant, 1).await?;
    let has_row = storage.rows(tenant, &[key]).await?.iter().all(Option::is_some);
    storage.commit(tenant, &Commit::removing(id, vec![key])).await?;
    drop(lock);
    storage.flush_lock_releases().await;
    if has_row { Ok(()) } else { Err(StoreError::Failed("a row that was written could not be read".to_owned())) }
}
