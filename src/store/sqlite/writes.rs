//! A commit as SQL. The caller provides the transaction.

use std::collections::HashMap;

use rusqlite::Connection;

use super::{reads, sql};
use crate::model::{Digest, TurnId, now_millis};
use crate::store::commit::Touch;
use crate::store::storage::{blob_size, millis, row_size};
use crate::store::{Commit, Key, Label, Row, Scan, StoreError};

/// Returns why the commit must not be made, if anything speaks against it.
pub(super) fn refusal(
    connection: &Connection,
    tenant: &str,
    commit: &Commit,
) -> Result<Option<StoreError>, StoreError> {
    for (key, expect) in &commit.expects {
        let query = "SELECT value FROM entries WHERE tenant = ? AND key = ?";
        let value = || sql::one(connection, query, (tenant, key.0), |row| sql::bytes(row, 0));
        let children = |limit| Ok(reads::keys(connection, tenant, Scan::first(Label::child_of(*key), limit))?.len());
        if !expect.is_met(value, children)? {
            return Ok(Some(StoreError::Conflict(*key)));
        }
    }
    let query = "SELECT weight FROM histories WHERE tenant = ? AND id = ?";
    let weight = sql::one(connection, query, (tenant, commit.history.to_bytes()), |row| sql::unsigned(row, 0))?;
    Ok(commit.is_too_large(weight.unwrap_or(0)).then_some(StoreError::TooLarge))
}

/// Makes the commit, and returns the tenant's size afterwards.
pub(super) fn write(connection: &Connection, tenant: &str, commit: &Commit) -> Result<u64, StoreError> {
    let mut change =
        Change { connection, tenant, commit, growth: 0, weights: HashMap::new(), blob_uses: HashMap::new() };
    for key in commit.removes.iter().chain(commit.puts.iter().map(|row| &row.key)) {
        change.remove(*key)?;
    }
    for row in &commit.puts {
        change.insert(row)?;
    }
    change.update_blobs()?;
    change.update_histories()?;
    let upsert = "INSERT INTO tenants VALUES (?1, ?2) ON CONFLICT DO UPDATE SET size = size + ?2 RETURNING size";
    Ok(sql::one(connection, upsert, (tenant, change.growth), |row| sql::unsigned(row, 0))?.unwrap_or(0))
}

/// A commit that is being written, and what it has added to each count so far.
struct Change<'a> {
    connection: &'a Connection,
    tenant: &'a str,
    commit: &'a Commit,
    growth: i64,
    weights: HashMap<TurnId, i64>,
    blob_uses: HashMap<Digest, i64>,
}

struct RemovedRow {
    history: TurnId,
    weight: i64,
    labels: Vec<u8>,
    blobs: Vec<u8>,
    value_bytes: u32,
}

impl Change<'_> {
    fn remove(&mut self, key: Key) -> Result<(), StoreError> {
        let Self { connection, tenant, .. } = *self;
        let query = "SELECT history, weight, labels, blobs, length(value) FROM entries WHERE tenant = ? AND key = ?";
        let removed = sql::one(connection, query, (tenant, key.0), |row| {
            Ok(RemovedRow {
                history: TurnId::from_bytes(row.get(0)?),
                weight: row.get(1)?,
                labels: row.get(2)?,
                blobs: row.get(3)?,
                value_bytes: row.get(4)?,
            })
        })?;
        let Some(removed) = removed else { return Ok(()) };
        sql::execute(connection, "DELETE FROM entries WHERE tenant = ? AND key = ?", (tenant, key.0))?;
        let (labels, _) = removed.labels.as_chunks::<16>();
        for label in labels {
            let delete = "DELETE FROM labels WHERE tenant = ? AND label = ? AND key = ?";
            sql::execute(connection, delete, (tenant, label, key.0))?;
        }
        for digest in removed.blobs.as_chunks().0 {
            *self.blob_uses.entry(Digest(*digest)).or_default() -= 1;
        }
        *self.weights.entry(removed.history).or_default() -= removed.weight;
        self.growth -= row_size(removed.value_bytes as usize, labels.len()).cast_signed();
        Ok(())
    }

    fn insert(&mut self, row: &Row) -> Result<(), StoreError> {
        let Self { connection, tenant, commit, .. } = *self;
        let history = commit.history_of(row);
        let labels = commit.labels_of(row);
        let columns = (
            tenant,
            row.key.0,
            history.to_bytes(),
            row.parent.map(|parent| parent.0),
            row.weight.cast_signed(),
            row.due_in.map(|due_in| (now_millis() + millis(due_in)).cast_signed()),
            labels.iter().flat_map(|label| label.0).collect::<Vec<u8>>(),
            row.blobs.iter().flat_map(|digest| digest.0).collect::<Vec<u8>>(),
            row.value.as_ref(),
        );
        sql::execute(connection, "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", columns)?;
        for label in &labels {
            sql::execute(connection, "INSERT INTO labels VALUES (?, ?, ?)", (tenant, label.0, row.key.0))?;
        }
        for digest in &row.blobs {
            *self.blob_uses.entry(*digest).or_default() += 1;
        }
        *self.weights.entry(history).or_default() += row.weight.cast_signed();
        self.growth += row_size(row.value.len(), labels.len()).cast_signed();
        Ok(())
    }

    fn update_blobs(&mut self) -> Result<(), StoreError> {
        let Self { connection, tenant, commit, .. } = *self;
        for blob in &commit.blobs {
            let name = (tenant, blob.digest.0);
            if sql::value::<bool>(connection, "SELECT 1 FROM blobs WHERE tenant = ? AND digest = ?", name)?.is_none() {
                let columns = (tenant, blob.digest.0, blob.bytes.as_ref());
                sql::execute(connection, "INSERT INTO blobs VALUES (?, ?, ?)", columns)?;
                self.growth += blob_size(blob.bytes.len()).cast_signed();
            }
        }
        for (digest, added) in self.blob_uses.iter().filter(|(_, added)| **added != 0) {
            let name = (tenant, digest.0);
            let upsert =
                "INSERT INTO blob_uses VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET uses = uses + ?3 RETURNING uses";
            if sql::value::<i64>(connection, upsert, (tenant, digest.0, added))? <= Some(0) {
                sql::execute(connection, "DELETE FROM blob_uses WHERE tenant = ? AND digest = ?", name)?;
                let query = "SELECT length(bytes) FROM blobs WHERE tenant = ? AND digest = ?";
                let bytes = sql::value::<u32>(connection, query, name)?;
                sql::execute(connection, "DELETE FROM blobs WHERE tenant = ? AND digest = ?", name)?;
                self.growth -= bytes.map_or(0, |bytes| blob_size(bytes as usize).cast_signed());
            }
        }
        Ok(())
    }

    fn update_histories(&mut self) -> Result<(), StoreError> {
        let Self { connection, tenant, commit, .. } = *self;
        let used_at = match commit.touch {
            Touch::At(time) => time,
            Touch::Now | Touch::Never => now_millis(),
        };
        self.weights.entry(commit.history).or_default();
        for (history, added) in &self.weights {
            let is_used = *history == commit.history && commit.touch != Touch::Never;
            let upsert = "INSERT INTO histories VALUES (?1, ?2, ?3, ?4)
                          ON CONFLICT DO UPDATE SET weight = weight + ?4, used_at = iif(?5, ?3, used_at) RETURNING weight";
            let columns = (tenant, history.to_bytes(), used_at.cast_signed(), added, is_used);
            if sql::value::<i64>(connection, upsert, columns)? <= Some(0) {
                let delete = "DELETE FROM histories WHERE tenant = ? AND id = ?";
                sql::execute(connection, delete, (tenant, history.to_bytes()))?;
            }
        }
        Ok(())
    }
}
