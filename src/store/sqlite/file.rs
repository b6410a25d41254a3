//! Opens the database file, and leaves alone any that this release cannot read.

use std::fs::{DirBuilder, OpenOptions};
use std::io;
use std::path::Path;

use rusqlite::{Connection, TransactionBehavior};

use crate::store::{FORMAT_VERSION, StoreError};

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"rbrg");

pub(super) fn open(path: &Path) -> Result<Connection, StoreError> {
    create_private(path).map_err(|cause| StoreError::Failed(cause.to_string()))?;
    let mut connection = Connection::open(path)?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let pragma = |name| transaction.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    match (pragma("application_id")?, pragma("user_version")?, pragma("schema_version")?) {
        (APPLICATION_ID, FORMAT_VERSION, _) => {}
        (0, 0, 0) => {
            transaction.execute_batch(include_str!("schema.sql"))?;
            transaction.execute("INSERT INTO sealing_key VALUES (?)", [rand::random::<[u8; 32]>()])?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
            transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
        }
        (APPLICATION_ID, version, _) => return Err(StoreError::newer_format(version)),
        _ => return Err(StoreError::Failed("it is another program's database; choose another file".to_owned())),
    }
    transaction.commit()?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA foreign_keys = ON;
         PRAGMA temp_store = MEMORY;
         PRAGMA journal_size_limit = 8388608;",
    )?;
    connection.set_prepared_statement_cache_capacity(32);
    Ok(connection)
}

/// Creates the file for its owner alone, since it holds people's conversations.
/// SQLite gives its journal the same permissions.
fn create_private(path: &Path) -> io::Result<()> {
    let mut directory = DirBuilder::new();
    let mut file = OpenOptions::new();
    #[cfg(unix)]
    {
        std::os::unix::fs::DirBuilderExt::mode(&mut directory, 0o700);
        std::os::unix::fs::OpenOptionsExt::mode(&mut file, 0o600);
    }
    path.parent().map_or(Ok(()), |parent| directory.recursive(true).create(parent))?;
    file.create(true).append(true).open(path).map(drop)
}
