//! Upgrades a file of format 1. Each batch of histories moves in one transaction, so a new start goes on after a crash.

use std::time::{Duration, Instant};

use rusqlite::{Connection, TransactionBehavior};

use super::{sql, writes};
use crate::model::{Blob, Digest, TurnId};
use crate::store::format1::{OldHistory, OldRow, OldThread};
use crate::store::{Key, StoreError};

/// Sets the old tables aside. From then on the old release can no longer use the file.
pub(super) fn begin(transaction: &Connection) -> Result<(), StoreError> {
    for table in OLD_TABLES {
        transaction.execute(&format!("ALTER TABLE {table} RENAME TO format1_{table}"), [])?;
    }
    Ok(())
}

pub(super) fn is_unfinished(connection: &Connection) -> Result<bool, StoreError> {
    Ok(connection.table_exists(None, "format1_histories")?)
}

/// Moves the histories that are still in the old tables, if there are such tables.
pub(super) fn finish(connection: &mut Connection) -> Result<(), StoreError> {
    loop {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        if !is_unfinished(&transaction)? {
            return Ok(());
        }
        let has_more = move_batch(&transaction)?;
        if !has_more {
            for table in OLD_TABLES {
                transaction.execute(&format!("DROP TABLE format1_{table}"), [])?;
            }
            overwrite_free_pages(&transaction)?;
        }
        transaction.commit()?;
    }
}

/// Returns whether histories may be left.
fn move_batch(transaction: &Connection) -> Result<bool, StoreError> {
    let started = Instant::now();
    while started.elapsed() < BATCH_TIME {
        let Some((tenant, history)) = read_next(transaction)? else { return Ok(false) };
        // The old rows go first, so that the new ones reuse their pages. A trigger removes the unused blobs.
        for delete in [
            "DELETE FROM format1_entries WHERE history = ?",
            "DELETE FROM format1_threads WHERE history = ?",
            "DELETE FROM format1_blob_uses WHERE history = ?",
            "DELETE FROM format1_histories WHERE id = ?",
        ] {
            sql::execute(transaction, delete, [history.id.to_bytes()])?;
        }
        let used_at = history.used_at;
        writes::commit(transaction, &tenant, &history.upgraded(), used_at)??;
    }
    Ok(true)
}

fn read_next(transaction: &Connection) -> Result<Option<(String, OldHistory)>, StoreError> {
    let query = "SELECT id, tenant, used_at FROM format1_histories LIMIT 1";
    let next = sql::one(transaction, query, [], |row| Ok((row.get(0)?, row.get(1)?, sql::unsigned(row, 2)?)))?;
    let Some((id, tenant, used_at)) = next else { return Ok(None) };

    let query = "SELECT key, parent, CAST(value AS BLOB) FROM format1_entries WHERE history = ?";
    let rows = sql::all(transaction, query, [id], |row| {
        Ok(OldRow { key: Key(row.get(0)?), parent: row.get::<_, Option<_>>(1)?.map(Key), value: sql::bytes(row, 2)? })
    })?;
    let query = "SELECT CAST(thread AS BLOB), retire_at IS NOT NULL FROM format1_threads WHERE history = ?";
    let threads =
        sql::all(transaction, query, [id], |row| Ok(OldThread { json: sql::bytes(row, 0)?, is_taken: row.get(1)? }))?;
    let query = "SELECT digest, bytes FROM format1_blob_uses JOIN format1_blobs ON id = blob WHERE history = ?";
    let blobs =
        sql::all(transaction, query, [id], |row| Ok(Blob { digest: Digest(row.get(0)?), bytes: sql::bytes(row, 1)? }))?;
    Ok(Some((tenant, OldHistory { id: TurnId::from_bytes(id), used_at, rows, threads, blobs })))
}

/// Fills the free pages with zeros, since format 1 left in them what had been deleted.
///
/// `VACUUM` would do that too, but needs room for two more copies of the file.
fn overwrite_free_pages(transaction: &Connection) -> Result<(), StoreError> {
    while sql::value::<u32>(transaction, "PRAGMA freelist_count", [])? > Some(0) {
        sql::execute(transaction, "INSERT INTO write_probe VALUES (zeroblob(64 << 10))", [])?;
    }
    sql::execute(transaction, "DELETE FROM write_probe", []).map(drop)
}

const OLD_TABLES: [&str; 5] = ["blob_uses", "blobs", "threads", "entries", "histories"];
const BATCH_TIME: Duration = Duration::from_millis(200);
