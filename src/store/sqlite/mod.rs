//! The default store: one SQLite file, synced before a turn is acknowledged.

mod file;
mod tables;
mod worker;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use self::tables::{Bounds, Tables};
use self::worker::Worker;
use super::lock::Locks;
use super::{Commit, FoundThread, Key, Lock, Store, StoreError, Swept, Thread, ThreadQuery, millis};
use crate::config::StoreSettings;
use crate::model::{Digest, Tenant, TurnId};

pub(super) struct Sqlite {
    worker: Worker,
    bounds: Arc<Bounds>,
    locks: Locks,
}

impl Sqlite {
    pub(super) fn open(path: &Path, settings: &StoreSettings) -> Result<Self, StoreError> {
        let cannot_open = |cause| StoreError::Failed(format!("cannot open the store {}: {cause}", path.display()));
        let connection = file::open(path).map_err(cannot_open)?;
        let bounds =
            Arc::new(Bounds::new(&connection, millis(settings.retention), settings.max_size).map_err(cannot_open)?);
        Ok(Self { worker: Worker::spawn(connection)?, bounds, locks: Locks::default() })
    }

    async fn run<T: Send + 'static>(
        &self,
        tenant: &Tenant,
        operation: impl Fn(Tables<'_>, &str) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let tenant = tenant.clone();
        let bounds = self.bounds.clone();
        self.worker.run(move |connection| operation(Tables::new(connection, &bounds), tenant.name())).await
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn row(&self, tenant: &Tenant, key: Key) -> Result<Option<Bytes>, StoreError> {
        self.run(tenant, move |tables, tenant| Ok(tables.row(tenant, key)?.map(|(value, _)| value))).await
    }

    async fn chain(&self, tenant: &Tenant, key: Key) -> Result<Vec<Bytes>, StoreError> {
        self.run(tenant, move |tables, tenant| super::walk_chain(key, |key| tables.row(tenant, key))).await
    }

    async fn rows(&self, tenant: &Tenant, history: TurnId) -> Result<Vec<(Key, Bytes)>, StoreError> {
        self.run(tenant, move |tables, tenant| tables.rows(tenant, history)).await
    }

    async fn blob(&self, tenant: &Tenant, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        self.run(tenant, move |tables, tenant| tables.blob(tenant, digest)).await
    }

    async fn lock(&self, tenant: &Tenant, key: Key) -> Result<Option<Lock>, StoreError> {
        Ok(self.locks.acquire(tenant, key))
    }

    async fn is_locked(&self, tenant: &Tenant, key: Key) -> Result<bool, StoreError> {
        Ok(self.locks.is_held(tenant, key))
    }

    async fn secret(&self) -> Result<Digest, StoreError> {
        self.worker
            .run(|connection| {
                Ok(connection.query_row("SELECT bytes FROM sealing_key", [], |row| row.get(0).map(Digest))?)
            })
            .await
    }

    async fn find_threads(&self, tenant: &Tenant, queries: Vec<ThreadQuery>) -> Result<Vec<FoundThread>, StoreError> {
        self.run(tenant, move |tables, tenant| tables.find_threads(tenant, &queries)).await
    }

    async fn take(&self, tenant: &Tenant, thread: TurnId, hold: Duration) -> Result<bool, StoreError> {
        self.run(tenant, move |tables, tenant| tables.take(tenant, thread, millis(hold))).await
    }

    async fn put_back(&self, tenant: &Tenant, thread: TurnId) -> Result<(), StoreError> {
        self.run(tenant, move |tables, tenant| tables.put_back(tenant, thread)).await
    }

    async fn commit(&self, tenant: &Tenant, commit: Commit) -> Result<Vec<Thread>, StoreError> {
        self.run(tenant, move |tables, tenant| tables.commit(tenant, &commit)).await
    }

    async fn sweep(&self) -> Result<Swept, StoreError> {
        let bounds = self.bounds.clone();
        self.worker.run(move |connection| Tables::new(connection, &bounds).sweep()).await
    }

    async fn ping(&self) -> Result<(), StoreError> {
        let bounds = self.bounds.clone();
        self.worker.run(move |connection| Tables::new(connection, &bounds).size().map(drop)).await
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(cause: rusqlite::Error) -> Self {
        Self::Failed(cause.to_string())
    }
}
