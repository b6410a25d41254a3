//! The store's operations as SQL. The caller provides the transaction.

use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use rusqlite::types::FromSql;
use rusqlite::{Connection, OptionalExtension, Params};

use crate::json;
use crate::model::{Blob, Digest, TurnId, now_millis};
use crate::store::{Commit, FoundThread, Key, SWEEP_BATCH, StoreError, Swept, Thread, ThreadQuery};

pub(super) struct Bounds {
    retention: u64,
    max_size: u64,
    page_size: u64,
    /// What a commit may fill. Above `max_size` only until the sweep has caught up with a lowered cap.
    ceiling: AtomicU64,
}

impl Bounds {
    pub(super) fn new(connection: &Connection, retention: u64, max_size: u64) -> Result<Self, StoreError> {
        let page_size = connection.pragma_query_value(None, "page_size", |row| row.get::<_, u32>(0))?.into();
        let bounds = Self { retention, max_size, page_size, ceiling: AtomicU64::default() };
        Tables::new(connection, &bounds).lower_ceiling()?;
        Ok(bounds)
    }
}

pub(super) struct Tables<'a> {
    connection: &'a Connection,
    bounds: &'a Bounds,
    now: i64,
    /// Histories last used at or before this time have expired, swept or not.
    cutoff: i64,
}

type IdBytes = [u8; 16];

impl<'a> Tables<'a> {
    pub(super) fn new(connection: &'a Connection, bounds: &'a Bounds) -> Self {
        let now = now_millis().cast_signed();
        Self { connection, bounds, now, cutoff: now - bounds.retention.cast_signed() }
    }

    /// Returns a row's value and parent.
    pub(super) fn row(&self, tenant: &str, key: Key) -> Result<Option<(Bytes, Option<Key>)>, StoreError> {
        let sql = "SELECT value, parent FROM entries JOIN histories ON id = history WHERE key = ? AND tenant = ? AND used_at > ?";
        let read =
            |row: &rusqlite::Row<'_>| Ok((row.get::<_, Vec<u8>>(0)?.into(), row.get::<_, Option<_>>(1)?.map(Key)));
        Ok(self.connection.prepare_cached(sql)?.query_row((key.0, tenant, self.cutoff), read).optional()?)
    }

    pub(super) fn rows(&self, tenant: &str, history: TurnId) -> Result<Vec<(Key, Bytes)>, StoreError> {
        let sql =
            "SELECT key, value FROM entries JOIN histories ON id = history WHERE id = ? AND tenant = ? AND used_at > ?";
        let read = |row: &rusqlite::Row<'_>| Ok((Key(row.get(0)?), row.get::<_, Vec<u8>>(1)?.into()));
        let mut statement = self.connection.prepare_cached(sql)?;
        Ok(statement.query_map((history.to_bytes(), tenant, self.cutoff), read)?.collect::<Result<_, _>>()?)
    }

    pub(super) fn blob(&self, tenant: &str, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        let bytes: Option<Vec<u8>> =
            self.one("SELECT bytes FROM blobs WHERE tenant = ? AND digest = ?", (tenant, digest.0))?;
        Ok(bytes.map(Bytes::from))
    }

    pub(super) fn find_threads(&self, tenant: &str, queries: &[ThreadQuery]) -> Result<Vec<FoundThread>, StoreError> {
        let mut found = Vec::new();
        for (index, query) in queries.iter().enumerate() {
            if let Some((json, is_taken)) = self.find_thread(tenant, query)? {
                found.push(FoundThread { query: index, thread: serde_json::from_str(&json)?, is_taken });
            }
        }
        Ok(found)
    }

    /// Returns a thread's JSON, and whether it is taken.
    fn find_thread(&self, tenant: &str, query: &ThreadQuery) -> Result<Option<(String, bool)>, StoreError> {
        let (sql, name) = match query {
            ThreadQuery::Turn(turn) => (
                "SELECT thread, retire_at IS NOT NULL FROM threads JOIN histories h ON h.id = history
                 WHERE turn = ? AND tenant = ? AND used_at > ?",
                turn.to_bytes().to_vec(),
            ),
            ThreadQuery::Alias(alias) => (
                "SELECT thread, FALSE FROM threads JOIN histories h ON h.id = history
                 WHERE alias = ? AND retire_at IS NULL AND tenant = ? AND used_at > ? ORDER BY turn DESC LIMIT 1",
                alias.0.to_vec(),
            ),
        };
        let mut statement = self.connection.prepare_cached(sql)?;
        Ok(statement.query_row((name, tenant, self.cutoff), |row| row.try_into()).optional()?)
    }

    pub(super) fn take(&self, tenant: &str, thread: TurnId, hold: u64) -> Result<bool, StoreError> {
        let sql = "UPDATE threads SET retire_at = ? WHERE turn = ? AND retire_at IS NULL
                   AND EXISTS (SELECT 1 FROM histories WHERE id = history AND tenant = ? AND used_at > ?)
                   RETURNING history";
        let retire_at = self.now + hold.cast_signed();
        let Some(history) = self.one(sql, (retire_at, thread.to_bytes(), tenant, self.cutoff))? else {
            return Ok(false);
        };
        self.touch(tenant, TurnId::from_bytes(history))?;
        Ok(true)
    }

    pub(super) fn put_back(&self, tenant: &str, thread: TurnId) -> Result<(), StoreError> {
        let sql = "UPDATE threads SET retire_at = NULL
                   WHERE turn = ? AND (SELECT tenant FROM histories WHERE id = history) = ?";
        self.execute(sql, (thread.to_bytes(), tenant)).map(drop)
    }

    pub(super) fn commit(&self, tenant: &str, commit: &Commit) -> Result<Vec<Thread>, StoreError> {
        let history = commit.history.to_bytes();
        self.touch(tenant, commit.history)?;
        self.check(tenant, commit)?;
        for key in &commit.removes {
            self.execute("DELETE FROM entries WHERE key = ?", [key.0])?;
        }
        for row in &commit.puts {
            let sql = "INSERT INTO entries (key, history, parent, value) VALUES (?1, ?2, ?3, ?4)
                       ON CONFLICT DO UPDATE SET history = ?2, parent = ?3, value = ?4";
            self.execute(sql, (row.key.0, history, row.parent.map(|parent| parent.0), row.value.as_ref()))?;
        }
        commit.blobs.iter().try_for_each(|blob| self.add_blob(tenant, history, blob))?;
        for digest in &commit.releases {
            let sql = "DELETE FROM blob_uses WHERE history = ? AND blob = (SELECT id FROM blobs WHERE tenant = ? AND digest = ?)";
            self.execute(sql, (history, tenant, digest.0))?;
        }
        if let Some(continued) = commit.continued {
            self.execute("DELETE FROM threads WHERE turn = ?", [continued.to_bytes()])?;
        }
        if let Some(thread) = &commit.thread {
            self.execute(
                "INSERT INTO threads (turn, history, key, alias, thread) VALUES (?, ?, ?, ?, ?)",
                (thread.turn.to_bytes(), history, thread.key.0, thread.alias.map(|alias| alias.0), json::text(thread)),
            )?;
        }

        let mut retired = Vec::new();
        for thread in &commit.retires {
            retired.extend(self.threads("DELETE FROM threads WHERE turn = ? RETURNING thread", [thread.to_bytes()])?);
        }
        if !commit.removes.is_empty() && self.count_rows(history)? == 0 {
            retired.extend(self.remove_history(history)?);
        }
        while commit.removes.is_empty() && self.size()? > self.bounds.ceiling.load(Ordering::Relaxed) {
            let oldest = self.one("SELECT id FROM histories WHERE id != ? ORDER BY used_at LIMIT 1", [history])?;
            retired.extend(self.remove_history(oldest.ok_or(StoreError::TooLarge)?)?);
        }
        Ok(retired)
    }

    fn check(&self, tenant: &str, commit: &Commit) -> Result<(), StoreError> {
        for (key, expect) in &commit.expects {
            if !expect.is_met_by(self.row(tenant, *key)?.as_ref().map(|(value, _)| value.as_ref())) {
                return Err(StoreError::Conflict(*key));
            }
        }
        match commit.expects_rows {
            Some(rows) if rows != self.count_rows(commit.history.to_bytes())? => {
                Err(StoreError::Conflict(Key::turn(commit.history)))
            }
            _ => Ok(()),
        }
    }

    fn count_rows(&self, history: IdBytes) -> Result<usize, StoreError> {
        Ok(self.one::<u32>("SELECT count(*) FROM entries WHERE history = ?", [history])?.unwrap_or(0) as usize)
    }

    fn add_blob(&self, tenant: &str, history: IdBytes, blob: &Blob) -> Result<(), StoreError> {
        let id = match self.one("SELECT id FROM blobs WHERE tenant = ? AND digest = ?", (tenant, blob.digest.0))? {
            Some(id) => id,
            None => {
                let row = (tenant, blob.digest.0, blob.bytes.as_ref());
                self.execute("INSERT INTO blobs (tenant, digest, bytes) VALUES (?, ?, ?)", row)?;
                self.connection.last_insert_rowid()
            }
        };
        self.execute("INSERT OR IGNORE INTO blob_uses (history, blob) VALUES (?, ?)", (history, id)).map(drop)
    }

    pub(super) fn sweep(&self) -> Result<Swept, StoreError> {
        let batch = SWEEP_BATCH as u32;
        let mut threads = self.threads(
            "DELETE FROM threads WHERE turn IN (SELECT turn FROM threads WHERE retire_at <= ? LIMIT ?) RETURNING thread",
            (self.now, batch),
        )?;
        let abandoned = threads.len();
        let mut removed = 0;
        while removed < SWEEP_BATCH {
            let cutoff = if self.size()? > self.bounds.max_size { i64::MAX } else { self.cutoff };
            let sql = "SELECT id FROM histories WHERE used_at <= ? ORDER BY used_at LIMIT 1";
            let Some(history) = self.one(sql, [cutoff])? else { break };
            threads.extend(self.remove_history(history)?);
            removed += 1;
        }
        self.lower_ceiling()?;
        Ok(Swept { threads, more: removed.max(abandoned) == SWEEP_BATCH })
    }

    fn lower_ceiling(&self) -> Result<(), StoreError> {
        let ceiling = self.size()?.max(self.bounds.max_size);
        self.bounds.ceiling.store(ceiling, Ordering::Relaxed);
        Ok(())
    }

    /// Returns the bytes of the pages in use. Freed pages are reused, so the file levels off near the cap.
    pub(super) fn size(&self) -> Result<u64, StoreError> {
        let pragma = |sql| Ok::<_, StoreError>(self.one::<u32>(sql, [])?.map_or(0, u64::from));
        Ok(pragma("PRAGMA page_count")?.saturating_sub(pragma("PRAGMA freelist_count")?) * self.bounds.page_size)
    }

    /// Marks a history as just used, and creates it if need be.
    fn touch(&self, tenant: &str, history: TurnId) -> Result<(), StoreError> {
        let sql =
            "INSERT INTO histories (id, tenant, used_at) VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET used_at = ?3";
        self.execute(sql, (history.to_bytes(), tenant, self.now)).map(drop)
    }

    fn remove_history(&self, history: IdBytes) -> Result<Vec<Thread>, StoreError> {
        let threads = self.threads("DELETE FROM threads WHERE history = ? RETURNING thread", [history])?;
        self.execute("DELETE FROM histories WHERE id = ?", [history])?;
        Ok(threads)
    }

    fn threads(&self, sql: &str, params: impl Params) -> Result<Vec<Thread>, StoreError> {
        // One unreadable row must not block every sweep and eviction after it.
        Ok(self.all::<String>(sql, params)?.iter().filter_map(|thread| serde_json::from_str(thread).ok()).collect())
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<usize, StoreError> {
        Ok(self.connection.prepare_cached(sql)?.execute(params)?)
    }

    fn one<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>, StoreError> {
        Ok(self.connection.prepare_cached(sql)?.query_row(params, |row| row.get(0)).optional()?)
    }

    fn all<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>, StoreError> {
        Ok(self.connection.prepare_cached(sql)?.query_map(params, |row| row.get(0))?.collect::<Result<_, _>>()?)
    }
}
