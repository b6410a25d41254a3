//! The default store: one SQLite file, synced before a turn is acknowledged.

mod file;
mod tables;
mod worker;

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use self::tables::{Bounds, Tables};
use self::worker::Worker;
use super::lease::Leases;
use super::{Claim, Commit, Leased, Record, Store, StoreError, Swept, Thread, millis};
use crate::config::StoreSettings;
use crate::digest::Digest;
use crate::id::{ConversationId, Tenant, TurnId};

pub(super) struct Sqlite {
    worker: Worker,
    bounds: Bounds,
    leases: Leases,
}

impl Sqlite {
    pub(super) fn open(path: &Path, settings: &StoreSettings) -> Result<Self, StoreError> {
        let cannot_open = |cause| StoreError::Failed(format!("cannot open the store {}: {cause}", path.display()));
        Ok(Self {
            worker: Worker::spawn(file::open(path).map_err(cannot_open)?)?,
            bounds: Bounds { retention: millis(settings.retention), max_size: settings.max_size },
            leases: Leases::default(),
        })
    }

    async fn run<T: Send + 'static>(
        &self,
        tenant: &Tenant,
        operation: impl FnOnce(Tables<'_>, &str) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (tenant, bounds) = (tenant.clone(), self.bounds);
        self.worker.run(move |connection| operation(Tables::new(connection, bounds), tenant.name())).await
    }
}

#[async_trait]
impl Store for Sqlite {
    async fn turn(&self, tenant: &Tenant, id: TurnId) -> Result<Option<Record>, StoreError> {
        self.run(tenant, move |tables, tenant| tables.record(tenant, id)).await
    }

    async fn lineage(&self, tenant: &Tenant, id: TurnId) -> Result<Vec<Record>, StoreError> {
        self.run(tenant, move |tables, tenant| super::walk_lineage(id, |id| tables.record(tenant, id))).await
    }

    async fn blob(&self, tenant: &Tenant, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        self.run(tenant, move |tables, tenant| tables.blob(tenant, digest)).await
    }

    async fn lease(&self, tenant: &Tenant, id: ConversationId) -> Result<Leased, StoreError> {
        self.leases.acquire(tenant, id, self.run(tenant, move |tables, tenant| tables.head(tenant, id))).await
    }

    async fn take(
        &self,
        tenant: &Tenant,
        claims: Vec<Claim>,
        hold: Duration,
    ) -> Result<Option<(usize, Thread)>, StoreError> {
        self.run(tenant, move |tables, tenant| tables.take(tenant, &claims, millis(hold))).await
    }

    async fn put_back(&self, tenant: &Tenant, thread: TurnId) -> Result<(), StoreError> {
        self.run(tenant, move |tables, tenant| tables.put_back(tenant, thread)).await
    }

    async fn commit(&self, tenant: &Tenant, commit: Commit) -> Result<Vec<Thread>, StoreError> {
        self.run(tenant, move |tables, tenant| tables.commit(tenant, &commit)).await
    }

    async fn sweep(&self) -> Result<Swept, StoreError> {
        let bounds = self.bounds;
        self.worker.run(move |connection| Tables::new(connection, bounds).sweep()).await
    }

    async fn ping(&self) -> Result<(), StoreError> {
        let bounds = self.bounds;
        self.worker.run(move |connection| Tables::new(connection, bounds).size().map(drop)).await
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(cause: rusqlite::Error) -> Self {
        Self::Failed(cause.to_string())
    }
}
