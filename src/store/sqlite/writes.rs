//! A commit as SQL. The caller provides the transaction.

use rusqlite::Connection;

use super::{reads, sql};
use crate::store::changes::{BlobAction, BlobChange, Changes, HistoryAction, HistoryChange, NewRow};
use crate::store::state::{Header, State, StoredBytes};
use crate::store::{Commit, Key, Label, Scan, StoreError};

/// Makes the commit, and returns what the tenant has stored afterwards.
///
/// The inner error is a refusal, which has written nothing.
pub(super) fn commit(
    connection: &Connection,
    tenant: &str,
    commit: &Commit,
    now: u64,
) -> Result<Result<StoredBytes, StoreError>, StoreError> {
    for (key, expect) in &commit.expects {
        let query = "SELECT value FROM entries WHERE tenant = ? AND key = ?";
        let value = || sql::one(connection, query, (tenant, key.0), |row| sql::bytes(row, 0));
        let children = |limit| Ok(reads::keys(connection, tenant, Scan::first(Label::child_of(*key), limit))?.len());
        if !expect.is_met(value, children)? {
            return Ok(Err(StoreError::Conflict(*key)));
        }
    }
    let mut state = State::default();
    while let Some(query) = state.missing_for(commit) {
        state = reads::load(connection, tenant, query, state)?;
    }
    match Changes::of(commit, &state, now) {
        Ok(changes) => Tables { connection, tenant }.apply(&changes).map(|()| Ok(changes.usage)),
        Err(refusal) => Ok(Err(refusal)),
    }
}

/// One tenant's part of the tables.
#[derive(Clone, Copy)]
struct Tables<'a> {
    connection: &'a Connection,
    tenant: &'a str,
}

impl Tables<'_> {
    fn apply(self, changes: &Changes<'_>) -> Result<(), StoreError> {
        changes.removed.iter().try_for_each(|(key, header)| self.remove(*key, header))?;
        changes.inserted.iter().try_for_each(|row| self.insert(row))?;
        changes.blobs.iter().try_for_each(|change| self.change_blob(change))?;
        changes.histories.iter().try_for_each(|change| self.change_history(change))?;
        let upsert = "INSERT INTO tenants VALUES (?1, ?2) ON CONFLICT DO UPDATE SET size = size + ?2";
        self.execute(upsert, (self.tenant, changes.growth))
    }

    fn remove(self, key: Key, header: &Header) -> Result<(), StoreError> {
        self.execute("DELETE FROM entries WHERE tenant = ? AND key = ?", (self.tenant, key.0))?;
        let delete = "DELETE FROM labels WHERE tenant = ? AND label = ? AND key = ?";
        header.labels.iter().try_for_each(|label| self.execute(delete, (self.tenant, label.0, key.0)))
    }

    fn insert(self, NewRow { key, header, due_at, value }: &NewRow<'_>) -> Result<(), StoreError> {
        let columns = (
            self.tenant,
            key.0,
            header.history.to_bytes(),
            header.parent.map(|parent| parent.0),
            header.weight.cast_signed(),
            due_at.map(u64::cast_signed),
            header.labels.iter().flat_map(|label| label.0).collect::<Vec<u8>>(),
            header.blobs.iter().flat_map(|digest| digest.0).collect::<Vec<u8>>(),
            &value[..],
        );
        self.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", columns)?;
        let insert = "INSERT INTO labels VALUES (?, ?, ?)";
        header.labels.iter().try_for_each(|label| self.execute(insert, (self.tenant, label.0, key.0)))
    }

    fn change_blob(self, change: &BlobChange<'_>) -> Result<(), StoreError> {
        let name = (self.tenant, change.digest.0);
        match change.action {
            BlobAction::Count => {}
            BlobAction::Write(bytes) => {
                self.execute("INSERT INTO blobs VALUES (?, ?, ?)", (self.tenant, change.digest.0, &bytes[..]))?;
            }
            BlobAction::Remove => {
                self.execute("DELETE FROM blobs WHERE tenant = ? AND digest = ?", name)?;
                return self.execute("DELETE FROM blob_uses WHERE tenant = ? AND digest = ?", name);
            }
        }
        let upsert = "INSERT INTO blob_uses VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET uses = uses + ?3";
        self.execute(upsert, (self.tenant, change.digest.0, change.uses.added))
    }

    fn change_history(self, change: &HistoryChange) -> Result<(), StoreError> {
        let id = change.id.to_bytes();
        let position = match change.action {
            HistoryAction::Count => NO_POSITION,
            HistoryAction::MoveTo(position) => position.cast_signed(),
            HistoryAction::Remove => {
                return self.execute("DELETE FROM histories WHERE tenant = ? AND id = ?", (self.tenant, id));
            }
        };
        let upsert = "INSERT INTO histories VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET used_at = ?3, weight = weight + ?4";
        self.execute(upsert, (self.tenant, id, position, change.weight.added))
    }

    fn execute(self, statement: &str, params: impl rusqlite::Params) -> Result<(), StoreError> {
        sql::execute(self.connection, statement, params).map(drop)
    }
}

const NO_POSITION: i64 = -1;
