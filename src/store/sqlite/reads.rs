//! The store's reads as SQL.

use std::time::Duration;

use bytes::Bytes;
use rusqlite::Connection;

use super::sql;
use crate::model::{Digest, Tenant, TurnId, now_millis};
use crate::store::commit::NO_HISTORY;
use crate::store::storage::{HistoryUse, Sizes};
use crate::store::{Key, Scan, StoreError, StoredRow};

pub(super) fn row(connection: &Connection, tenant: &str, key: Key) -> Result<Option<StoredRow>, StoreError> {
    let query = "SELECT value, history, parent, used_at FROM entries e
                 JOIN histories h ON h.tenant = e.tenant AND h.id = history WHERE e.tenant = ? AND key = ?";
    sql::one(connection, query, (tenant, key.0), |row| {
        let history = TurnId::from_bytes(row.get(1)?);
        let idle = if history == NO_HISTORY { Duration::ZERO } else { idle_since(sql::unsigned(row, 3)?) };
        Ok(StoredRow { value: sql::bytes(row, 0)?, history, parent: row.get::<_, Option<_>>(2)?.map(Key), idle })
    })
}

pub(super) fn ancestry(connection: &Connection, tenant: &str, key: Key, limit: usize) -> Result<Vec<Key>, StoreError> {
    let mut keys = Vec::new();
    let mut next = Some(key);
    while let Some(key) = next.filter(|_| keys.len() < limit) {
        keys.push(key);
        let query = "SELECT parent FROM entries WHERE tenant = ? AND key = ? AND parent IS NOT NULL";
        next = sql::value(connection, query, (tenant, key.0))?.map(Key);
    }
    Ok(keys)
}

pub(super) fn keys(connection: &Connection, tenant: &str, scan: Scan) -> Result<Vec<Key>, StoreError> {
    let (query, edge) = if scan.is_descending {
        ("SELECT key FROM labels WHERE tenant = ? AND label = ? AND key < ? ORDER BY key DESC LIMIT ?", Key::HIGHEST)
    } else {
        ("SELECT key FROM labels WHERE tenant = ? AND label = ? AND key > ? ORDER BY key LIMIT ?", Key::NONE)
    };
    let after = scan.after.unwrap_or(edge);
    sql::all(connection, query, (tenant, scan.label.0, after.0, scan.limit as i64), |row| row.get(0).map(Key))
}

pub(super) fn blob(connection: &Connection, tenant: &str, digest: Digest) -> Result<Option<Bytes>, StoreError> {
    let query = "SELECT bytes FROM blobs WHERE tenant = ? AND digest = ?";
    sql::one(connection, query, (tenant, digest.0), |row| sql::bytes(row, 0))
}

pub(super) fn least_used(connection: &Connection, tenant: &str, limit: usize) -> Result<Vec<HistoryUse>, StoreError> {
    let query = "SELECT id, used_at, weight FROM histories WHERE tenant = ? AND id != ? ORDER BY used_at LIMIT ?";
    sql::all(connection, query, (tenant, NO_HISTORY.to_bytes(), limit as i64), |row| {
        let idle = idle_since(sql::unsigned(row, 1)?);
        Ok(HistoryUse { id: TurnId::from_bytes(row.get(0)?), idle, weight: sql::unsigned(row, 2)? })
    })
}

pub(super) fn due(connection: &Connection, tenant: &str, limit: usize) -> Result<Vec<Key>, StoreError> {
    let query = "SELECT key FROM entries WHERE tenant = ? AND due_at <= ? ORDER BY due_at LIMIT ?";
    sql::all(connection, query, (tenant, now_millis().cast_signed(), limit as i64), |row| row.get(0).map(Key))
}

pub(super) fn sizes(connection: &Connection) -> Result<Sizes, StoreError> {
    let tenants = sql::all(connection, "SELECT name, size FROM tenants", [], |row| {
        Ok((Tenant::named(&row.get::<_, String>(0)?), sql::unsigned(row, 1)?))
    })?;
    Ok(Sizes { tenants: tenants.into_iter().collect(), measured: Some(bytes_in_use(connection)?) })
}

/// Returns the bytes of the pages in use. Freed pages are reused, so the file levels off near the cap.
pub(super) fn bytes_in_use(connection: &Connection) -> Result<u64, StoreError> {
    let pragma = |pragma| Ok::<_, StoreError>(sql::value::<u32>(connection, pragma, [])?.map_or(0, u64::from));
    let pages = pragma("PRAGMA page_count")?.saturating_sub(pragma("PRAGMA freelist_count")?);
    Ok(pages * pragma("PRAGMA page_size")?)
}

fn idle_since(used_at: u64) -> Duration {
    Duration::from_millis(now_millis().saturating_sub(used_at))
}
