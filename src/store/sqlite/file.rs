//! Opens the database file, and leaves alone any that this release cannot read.

use std::path::Path;

use rusqlite::{Connection, TransactionBehavior};

use super::upgrade;
use crate::store::{FORMAT_VERSION, OldFormat, StoreError, private_files};

const APPLICATION_ID: i32 = i32::from_be_bytes(*b"rbrg");

pub(super) fn open(path: &Path, old_format: OldFormat) -> Result<Connection, StoreError> {
    // SQLite would let other users read a file that it creates. It gives the journal the permissions of the file.
    private_files::open(path)?;
    let mut connection = Connection::open(path)?;
    connection.execute_batch("PRAGMA secure_delete = ON; PRAGMA foreign_keys = OFF;")?;
    connection.set_prepared_statement_cache_capacity(64);
    check_format(&mut connection, old_format)?;
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 8388608;
         PRAGMA temp_store = MEMORY;",
    )?;
    if old_format == OldFormat::Upgrade {
        upgrade::finish(&mut connection)?;
    } else if upgrade::is_unfinished(&connection)? {
        return Err(StoreError::OldFormat);
    }
    Ok(connection)
}

/// Creates today's tables in a file that is new or has format 1, and marks one of format 2 as upgraded.
fn check_format(connection: &mut Connection, old_format: OldFormat) -> Result<(), StoreError> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let pragma = |name| transaction.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
    match (pragma("application_id")?, pragma("user_version")?, pragma("schema_version")?) {
        (APPLICATION_ID, FORMAT_VERSION, _) => return Ok(()),
        (APPLICATION_ID, 2, _) if old_format == OldFormat::Refuse => return Ok(()),
        (APPLICATION_ID, 2, _) => {
            // The rows that belong to no history are counted under an id of zeros, which must never expire.
            transaction.execute("UPDATE histories SET used_at = -1 WHERE id = zeroblob(16)", [])?;
            transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
            return Ok(transaction.commit()?);
        }
        (APPLICATION_ID, 1, _) if old_format == OldFormat::Refuse => return Err(StoreError::OldFormat),
        (APPLICATION_ID, 1, _) => upgrade::begin(&transaction)?,
        (APPLICATION_ID, version, _) => return Err(StoreError::newer_format(version)),
        (0, 0, 0) => {
            transaction.execute("CREATE TABLE sealing_key (bytes BLOB NOT NULL)", [])?;
            transaction.execute("INSERT INTO sealing_key VALUES (?)", [rand::random::<[u8; 32]>()])?;
            transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        }
        _ => return Err(StoreError::Failed("it is another program's database; choose another file".to_owned())),
    }
    transaction.execute_batch(include_str!("schema.sql"))?;
    transaction.pragma_update(None, "user_version", FORMAT_VERSION)?;
    Ok(transaction.commit()?)
}
