//! The default store: one SQLite file, synced before a turn is acknowledged. Several processes may share it.

mod file;
mod locks;
mod readers;
mod reads;
mod sql;
mod upgrade;
mod writer;
mod writes;

use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use rusqlite::{Connection, ErrorCode};

use self::locks::Locks;
use self::readers::Readers;
use self::writer::Writer;
use super::state::{Query, State};
use super::storage::{HistoryScan, HistoryUse, Sizes, Storage};
use super::{Commit, Finding, Key, Lock, OldFormat, Scan, StoreError, StoredRow};
use crate::model::{Digest, Tenant};
use crate::sync::lock;

pub(super) struct Sqlite {
    writer: Writer,
    readers: Readers,
    locks: Locks,
    secret: Digest,
    /// The latest write that failed because the disk was full, and when. It is cleared once a probe has been written.
    full: Mutex<Option<(StoreError, Instant)>>,
}

impl Sqlite {
    pub(super) fn open(path: &Path, old_format: OldFormat) -> Result<Self, StoreError> {
        Self::open_file(path, old_format).map_err(|cause| match cause {
            StoreError::OldFormat => cause,
            _ => StoreError::Failed(format!("cannot open the store {}: {cause}", path.display())),
        })
    }

    fn open_file(path: &Path, old_format: OldFormat) -> Result<Self, StoreError> {
        let connection = file::open(path, old_format)?;
        let secret = connection.query_row("SELECT bytes FROM sealing_key", [], |row| row.get(0).map(Digest))?;
        Ok(Self {
            writer: Writer::spawn(connection)?,
            readers: Readers::new(path),
            locks: Locks::beside(path)?,
            secret,
            full: Mutex::default(),
        })
    }

    async fn read<T: Send + 'static>(
        &self,
        tenant: &Tenant,
        operation: impl FnOnce(&Connection, &str) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let tenant = tenant.clone();
        self.readers.run(move |connection| operation(connection, tenant.name())).await
    }

    /// Fails while the disk is full.
    /// Small writes may still fit then, so it takes a large one to show that there is room.
    async fn check_room(&self) -> Result<(), StoreError> {
        match lock(&self.full).as_mut() {
            None => return Ok(()),
            Some((cause, at)) if at.elapsed() < PROBE_INTERVAL => return Err(cause.clone()),
            Some((_, at)) => *at = Instant::now(),
        }
        for sql in ["INSERT INTO write_probe VALUES (zeroblob(1 << 20))", "DELETE FROM write_probe"] {
            self.writer.run(move |connection| sql::execute(connection, sql, [])).await?;
        }
        *lock(&self.full) = None;
        Ok(())
    }
}

#[async_trait]
impl Storage for Sqlite {
    async fn rows(&self, tenant: &Tenant, keys: &[Key]) -> Result<Vec<Option<StoredRow>>, StoreError> {
        let keys = keys.to_vec();
        self.read(tenant, move |connection, tenant| {
            keys.iter().map(|key| reads::row(connection, tenant, *key)).collect()
        })
        .await
    }

    async fn ancestry(&self, tenant: &Tenant, key: Key, limit: usize) -> Result<Vec<Key>, StoreError> {
        self.read(tenant, move |connection, tenant| reads::ancestry(connection, tenant, key, limit)).await
    }

    async fn keys(&self, tenant: &Tenant, scans: &[Scan]) -> Result<Vec<Vec<Key>>, StoreError> {
        let scans = scans.to_vec();
        self.read(tenant, move |connection, tenant| {
            scans.iter().map(|scan| reads::keys(connection, tenant, *scan)).collect()
        })
        .await
    }

    async fn blob(&self, tenant: &Tenant, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        self.read(tenant, move |connection, tenant| reads::blob(connection, tenant, digest)).await
    }

    async fn blob_part(
        &self,
        tenant: &Tenant,
        digest: Digest,
        range: Range<usize>,
    ) -> Result<Option<Bytes>, StoreError> {
        self.read(tenant, move |connection, tenant| reads::blob_part(connection, tenant, digest, range)).await
    }

    async fn state(&self, tenant: &Tenant, query: Query) -> Result<State, StoreError> {
        self.read(tenant, move |connection, tenant| reads::load(connection, tenant, query, State::default())).await
    }

    async fn commit(&self, tenant: &Tenant, commit: &Commit, now: u64) -> Result<Sizes, StoreError> {
        if commit.is_use {
            self.check_room().await?;
        }
        let tenant = tenant.clone();
        let commit = commit.clone();
        let written = self.writer.run(move |connection| {
            // A refusal has written nothing, so the rest of the batch need not start over for it.
            let usage = writes::commit(connection, tenant.name(), &commit, now)?;
            let measured = Some(reads::bytes_in_use(connection)?);
            Ok(usage.map(|usage| Sizes { measured, ..Sizes::of_tenant(&tenant, usage) }))
        });
        written.await.inspect_err(|cause| {
            if let StoreError::Full(_) = cause {
                *lock(&self.full) = Some((cause.clone(), Instant::now()));
            }
        })?
    }

    async fn histories(&self, tenant: &Tenant, scan: HistoryScan) -> Result<Vec<HistoryUse>, StoreError> {
        self.read(tenant, move |connection, tenant| reads::histories(connection, tenant, &scan)).await
    }

    async fn due(&self, tenant: &Tenant, now: u64, limit: usize) -> Result<Vec<Key>, StoreError> {
        self.read(tenant, move |connection, tenant| reads::due(connection, tenant, now, limit)).await
    }

    async fn sizes(&self, _: &[Tenant]) -> Result<Sizes, StoreError> {
        self.readers.run(reads::sizes).await
    }

    async fn lock(&self, tenant: &Tenant, key: Key) -> Result<Option<Lock>, StoreError> {
        self.locks.acquire(tenant, key).await
    }

    async fn is_locked(&self, tenant: &Tenant, key: Key) -> Result<bool, StoreError> {
        self.locks.is_held(tenant, key).await
    }

    async fn secret(&self) -> Result<Digest, StoreError> {
        Ok(self.secret)
    }

    async fn check_writable(&self, _: &Tenant) -> Result<(), StoreError> {
        self.check_room().await
    }

    /// SQLite overwrites what is deleted from the file, but the journal keeps older copies of its pages.
    async fn scrub(&self) -> Result<(), StoreError> {
        self.writer.empty_journal().await
    }

    async fn describe(&self) -> Result<Vec<Finding>, StoreError> {
        let size = bytesize::ByteSize(self.readers.run(reads::bytes_in_use).await?);
        Ok(vec![Finding::Fine(format!("it holds {size}, and each write is synced to disk"))])
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(cause: rusqlite::Error) -> Self {
        // A disk quota or a limit on a file's size shows as an I/O error.
        match cause.sqlite_error_code() {
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => Self::Full(cause.to_string()),
            Some(ErrorCode::DatabaseBusy) => Self::Unavailable(cause.to_string()),
            _ => Self::Failed(cause.to_string()),
        }
    }
}

impl From<std::io::Error> for StoreError {
    fn from(cause: std::io::Error) -> Self {
        Self::Failed(cause.to_string())
    }
}

impl From<tokio::task::JoinError> for StoreError {
    fn from(cause: tokio::task::JoinError) -> Self {
        Self::Failed(cause.to_string())
    }
}

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
