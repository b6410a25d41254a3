//! Checks that the store works, for the readiness probe, for `check --live`, and before a turn.

use super::keep::Keep;
use super::storage::{HistoryScan, Storage};
use super::{Commit, Expect, Finding, Key, Label, Row, Scan, Store, StoreError};
use crate::model::{Blob, Tenant, TurnId};

impl Store {
    /// Fails if the store would take no writes for this tenant. That saves a vendor turn which could not be kept.
    pub(crate) async fn check_writable(&self, tenant: &Tenant) -> Result<(), StoreError> {
        self.storage().check_writable(tenant).await.inspect_err(StoreError::count)
    }

    /// Fails unless the store can serve every tenant.
    pub(crate) async fn check_ready(&self) -> Result<(), StoreError> {
        let checks = self.tenants().map(|tenant| self.check_writable(tenant));
        futures_util::future::try_join_all(checks).await.map(drop)
    }

    /// Reports on the settings that decide whether stored turns last.
    pub(crate) async fn describe(&self) -> Result<Vec<Finding>, StoreError> {
        self.storage().describe().await
    }

    /// Tries every operation once, and reports on the store's settings.
    pub(crate) async fn diagnose(&self) -> Result<Vec<Finding>, StoreError> {
        exercise(self.storage()).await?;
        self.describe().await
    }
}

/// Makes each call once, for the store's own tenant, and leaves nothing behind.
async fn exercise(storage: &dyn Storage) -> Result<(), StoreError> {
    let tenant = &Tenant::of_store();
    let id = TurnId::mint();
    let key = Key::turn(id);
    let blob = Blob::new("check");
    let row = Row { blobs: vec![blob.digest], ..Row::new(key, &"check") };
    let commit = Commit { blobs: vec![blob.clone()], ..Commit::to(id) }.expect(key, Expect::Absent).put(row);
    let now = storage.system_time().await?;

    storage.check_writable(tenant).await?;
    storage.secret().await?;
    storage.sizes(&[]).await?;
    let lock = storage.lock(tenant, key).await?;
    storage.is_locked(tenant, key).await?;
    storage.commit(tenant, &commit, now).await?;
    storage.ancestry(tenant, key, 1).await?;
    storage.keys(tenant, &[Scan::first(Label::history(id), 1), Scan::last(Label::history(id), 1)]).await?;
    storage.blob(tenant, blob.digest).await?;
    storage.blob_part(tenant, blob.digest, 0..1).await?;
    storage.histories(tenant, HistoryScan::oldest(Keep::Responses.positions())).await?;
    storage.due(tenant, now, 1).await?;
    let has_row = storage.rows(tenant, &[key]).await?.iter().all(Option::is_some);
    storage.commit(tenant, &Commit::removing(id, vec![key]), now).await?;
    drop(lock);
    storage.flush_lock_releases().await;
    if has_row { Ok(()) } else { Err(StoreError::Failed("a row that was written could not be read".to_owned())) }
}
