//! Locks that all processes on one file see. Each is a locked file, which the system frees when its process dies.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use tokio::task::spawn_blocking;

use crate::model::{Digest, Tenant};
use crate::store::{Key, Lock, StoreError, private_files};

pub(super) struct Locks {
    directory: PathBuf,
}

struct Guard {
    path: PathBuf,
    _file: File,
}

impl Locks {
    /// Opens the directory of locks for a database, and removes the files that a crash has left there.
    pub(super) fn beside(database: &Path) -> io::Result<Self> {
        let mut directory = fs::canonicalize(database)?.into_os_string();
        directory.push("-locks");
        private_files::create_directory(directory.as_ref())?;
        for entry in fs::read_dir(&directory)? {
            drop(acquire(entry?.path())?);
        }
        Ok(Self { directory: directory.into() })
    }

    pub(super) async fn acquire(&self, tenant: &Tenant, key: Key) -> Result<Option<Lock>, StoreError> {
        let path = self.path(tenant, key);
        let guard = spawn_blocking(|| acquire(path)).await??;
        Ok(guard.map(|guard| Box::new(guard) as Lock))
    }

    pub(super) async fn is_held(&self, tenant: &Tenant, key: Key) -> Result<bool, StoreError> {
        let path = self.path(tenant, key);
        let is_held = || match File::open(path) {
            Ok(file) => is_refused(file.try_lock_shared()),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(cause) => Err(cause),
        };
        Ok(spawn_blocking(is_held).await??)
    }

    fn path(&self, tenant: &Tenant, key: Key) -> PathBuf {
        self.directory.join(Digest::of([tenant.name().as_bytes(), &key.0]).to_string())
    }
}

fn acquire(path: PathBuf) -> io::Result<Option<Guard>> {
    loop {
        // Windows cannot lock a file that is open only for appending.
        let file = File::options().create(true).read(true).append(true).open(&path)?;
        if is_refused(file.try_lock())? {
            return Ok(None);
        }
        // The last holder may have removed the file after it was opened here, and a lock on that excludes nobody.
        if !has_been_removed(&file)? {
            return Ok(Some(Guard { path, _file: file }));
        }
    }
}

fn is_refused(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

#[cfg(unix)]
fn has_been_removed(file: &File) -> io::Result<bool> {
    Ok(std::os::unix::fs::MetadataExt::nlink(&file.metadata()?) == 0)
}

/// Elsewhere this cannot be asked. Each commit's expectations still guard what the lock does.
#[cfg(not(unix))]
fn has_been_removed(_: &File) -> io::Result<bool> {
    Ok(false)
}

impl Drop for Guard {
    fn drop(&mut self) {
        // A file that stays is only reused, or removed at the next start.
        fs::remove_file(&self.path).ok();
    }
}
