//! The store's reads as SQL.

use std::ops::Range;

use bytes::Bytes;
use rusqlite::{Connection, MAIN_DB};

use super::sql;
use crate::model::{Digest, Tenant, TurnId};
use crate::store::keep::LastUse;
use crate::store::state::{BlobState, Header, HistoryState, Query, State, row_size};
use crate::store::storage::{HistoryScan, HistoryUse, Sizes};
use crate::store::{Key, Label, Scan, StoreError, StoredRow};

pub(super) fn row(connection: &Connection, tenant: &str, key: Key) -> Result<Option<StoredRow>, StoreError> {
    let query = "SELECT value, history, parent FROM entries WHERE tenant = ? AND key = ?";
    sql::one(connection, query, (tenant, key.0), |row| {
        let history = TurnId::from_bytes(row.get(1)?);
        Ok(StoredRow { value: sql::bytes(row, 0)?, history, parent: row.get::<_, Option<_>>(2)?.map(Key) })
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

pub(super) fn blob_part(
    connection: &Connection,
    tenant: &str,
    digest: Digest,
    range: Range<usize>,
) -> Result<Option<Bytes>, StoreError> {
    let query = "SELECT rowid FROM blobs WHERE tenant = ? AND digest = ?";
    let Some(row) = sql::value(connection, query, (tenant, digest.0))? else { return Ok(None) };
    // SQL's `substr` would load the whole blob first.
    let mut part = vec![0; range.len()];
    connection.blob_open(MAIN_DB, c"blobs", c"bytes", row, true)?.read_at_exact(&mut part, range.start)?;
    Ok(Some(part.into()))
}

pub(super) fn load(connection: &Connection, tenant: &str, query: Query, mut state: State) -> Result<State, StoreError> {
    let size = sql::one(connection, "SELECT size FROM tenants WHERE name = ?", [tenant], |row| sql::unsigned(row, 0))?;
    state.size = size.unwrap_or(0);
    for key in query.rows {
        state.rows.insert(key, header(connection, tenant, key)?);
    }
    for id in query.histories {
        let query = "SELECT weight, used_at FROM histories WHERE tenant = ? AND id = ?";
        let history = sql::one(connection, query, (tenant, id.to_bytes()), |row| {
            let position = u64::try_from(row.get::<_, i64>(1)?).ok();
            Ok(HistoryState { weight: row.get(0)?, last_use: position.map(LastUse::at_position) })
        })?;
        state.histories.insert(id, history.unwrap_or_default());
    }
    for digest in query.blobs {
        let query = "SELECT (SELECT uses FROM blob_uses WHERE tenant = ?1 AND digest = ?2),
                            (SELECT length(bytes) FROM blobs WHERE tenant = ?1 AND digest = ?2)";
        let blob = sql::one(connection, query, (tenant, digest.0), |row| {
            let length = row.get::<_, Option<u32>>(1)?.map(u64::from);
            Ok(BlobState { uses: row.get::<_, Option<i64>>(0)?.unwrap_or(0), length })
        })?;
        state.blobs.insert(digest, blob.unwrap_or_default());
    }
    Ok(state)
}

fn header(connection: &Connection, tenant: &str, key: Key) -> Result<Option<Header>, StoreError> {
    let query =
        "SELECT history, parent, weight, labels, blobs, length(value) FROM entries WHERE tenant = ? AND key = ?";
    sql::one(connection, query, (tenant, key.0), |row| {
        let labels: Vec<Label> = sql::bytes(row, 3)?.as_chunks().0.iter().copied().map(Label).collect();
        Ok(Header {
            history: TurnId::from_bytes(row.get(0)?),
            parent: row.get::<_, Option<_>>(1)?.map(Key),
            weight: sql::unsigned(row, 2)?,
            size: row_size(sql::unsigned(row, 5)? as usize, labels.len()),
            labels,
            blobs: sql::bytes(row, 4)?.as_chunks().0.iter().copied().map(Digest).collect(),
        })
    })
}

pub(super) fn histories(
    connection: &Connection,
    tenant: &str,
    scan: &HistoryScan,
) -> Result<Vec<HistoryUse>, StoreError> {
    let order = if scan.is_descending { "DESC" } else { "ASC" };
    let query = format!(
        "SELECT id, used_at, weight FROM histories WHERE tenant = ? AND used_at BETWEEN ? AND ? ORDER BY used_at {order} LIMIT ?"
    );
    let params = (tenant, scan.positions.start().cast_signed(), scan.positions.end().cast_signed(), scan.limit as i64);
    sql::all(connection, &query, params, |row| {
        Ok(HistoryUse::new(TurnId::from_bytes(row.get(0)?), sql::unsigned(row, 1)?, row.get(2)?))
    })
}

pub(super) fn due(connection: &Connection, tenant: &str, now: u64, limit: usize) -> Result<Vec<Key>, StoreError> {
    let query = "SELECT key FROM entries WHERE tenant = ? AND due_at <= ? ORDER BY due_at LIMIT ?";
    sql::all(connection, query, (tenant, now.cast_signed(), limit as i64), |row| row.get(0).map(Key))
}

pub(super) fn sizes(connection: &Connection) -> Result<Sizes, StoreError> {
    let mut sizes = Sizes { measured: Some(bytes_in_use(connection)?), ..Sizes::default() };
    for name in sql::all(connection, "SELECT name FROM tenants", [], |row| row.get::<_, String>(0))? {
        let state = load(connection, &name, Query::usage(), State::default())?;
        sizes.tenants.insert(Tenant::named(&name), state.usage());
    }
    Ok(sizes)
}

/// Returns the bytes of the pages in use. Freed pages are reused, so the file levels off near the cap.
pub(super) fn bytes_in_use(connection: &Connection) -> Result<u64, StoreError> {
    let pragma = |pragma| Ok::<_, StoreError>(sql::value::<u32>(connection, pragma, [])?.map_or(0, u64::from));
    let pages = pragma("PRAGMA page_count")?.saturating_sub(pragma("PRAGMA freelist_count")?);
    Ok(pages * pragma("PRAGMA page_size")?)
}
