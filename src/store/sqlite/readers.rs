//! Connections for reads. In WAL mode a read waits neither for the writer nor for its syncs.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use rusqlite::{Connection, OpenFlags};
use tokio::sync::Semaphore;

use crate::store::StoreError;
use crate::sync::lock;

pub(super) struct Readers {
    path: Arc<PathBuf>,
    /// Each is opened when it is first needed.
    idle: Arc<Mutex<Vec<Connection>>>,
    permits: Arc<Semaphore>,
}

impl Readers {
    pub(super) fn new(path: &Path) -> Self {
        Self { path: Arc::new(path.to_owned()), idle: Arc::default(), permits: Arc::new(Semaphore::new(MAX_READERS)) }
    }

    /// Runs queries on one snapshot of the file.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let permit = self.permits.clone().acquire_owned().await;
        let path = self.path.clone();
        let idle = self.idle.clone();
        let read = move || {
            let _permit = permit;
            let reused = lock(&idle).pop();
            let mut connection = reused.map_or_else(|| open(&path), Ok)?;
            let result = work(&*connection.transaction()?);
            lock(&idle).push(connection);
            result
        };
        tokio::task::spawn_blocking(read).await?
    }
}

fn open(path: &Path) -> Result<Connection, StoreError> {
    let connection =
        Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    // Each write empties a reader's cache anyway.
    connection.pragma_update(None, "cache_size", -256)?;
    Ok(connection)
}

const MAX_READERS: usize = 4;
