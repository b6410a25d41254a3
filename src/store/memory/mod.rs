//! The `memory:` store, which lasts as long as the process.

mod tables;

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use self::tables::Tables;
use super::lock::Locks;
use super::{Commit, FoundThread, Key, Lock, Store, StoreError, Swept, Thread, ThreadQuery, millis};
use crate::config::StoreSettings;
use crate::model::{Digest, Tenant, TurnId};
use crate::sync::lock;

pub(super) struct Memory {
    tables: Mutex<Tables>,
    locks: Locks,
    secret: Digest,
}

impl Memory {
    pub(super) fn new(settings: &StoreSettings, secret: Digest) -> Self {
        let tables = Mutex::new(Tables::new(millis(settings.retention), settings.max_size));
        Self { tables, locks: Locks::default(), secret }
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        lock(&self.tables)
    }
}

#[async_trait]
impl Store for Memory {
    async fn row(&self, tenant: &Tenant, key: Key) -> Result<Option<Bytes>, StoreError> {
        Ok(self.tables().row(tenant, key).map(|(value, _)| value))
    }

    async fn chain(&self, tenant: &Tenant, key: Key) -> Result<Vec<Bytes>, StoreError> {
        let tables = self.tables();
        super::walk_chain(key, |key| Ok(tables.row(tenant, key)))
    }

    async fn rows(&self, tenant: &Tenant, history: TurnId) -> Result<Vec<(Key, Bytes)>, StoreError> {
        Ok(self.tables().rows(tenant, history))
    }

    async fn blob(&self, tenant: &Tenant, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        Ok(self.tables().blob(tenant, digest))
    }

    async fn lock(&self, tenant: &Tenant, key: Key) -> Result<Option<Lock>, StoreError> {
        Ok(self.locks.acquire(tenant, key))
    }

    async fn is_locked(&self, tenant: &Tenant, key: Key) -> Result<bool, StoreError> {
        Ok(self.locks.is_held(tenant, key))
    }

    async fn secret(&self) -> Result<Digest, StoreError> {
        Ok(self.secret)
    }

    async fn find_threads(&self, tenant: &Tenant, queries: Vec<ThreadQuery>) -> Result<Vec<FoundThread>, StoreError> {
        Ok(self.tables().find_threads(tenant, &queries))
    }

    async fn take(&self, tenant: &Tenant, thread: TurnId, hold: Duration) -> Result<bool, StoreError> {
        Ok(self.tables().take(tenant, thread, millis(hold)))
    }

    async fn put_back(&self, tenant: &Tenant, thread: TurnId) -> Result<(), StoreError> {
        self.tables().put_back(tenant, thread);
        Ok(())
    }

    async fn commit(&self, tenant: &Tenant, commit: Commit) -> Result<Vec<Thread>, StoreError> {
        self.tables().commit(tenant, commit)
    }

    async fn sweep(&self) -> Result<Swept, StoreError> {
        Ok(self.tables().sweep())
    }

    async fn ping(&self) -> Result<(), StoreError> {
        Ok(())
    }
}
