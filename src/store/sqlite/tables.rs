//! The store's operations as SQL. The caller provides the transaction.

use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use rusqlite::types::FromSql;
use rusqlite::{Connection, OptionalExtension, Params, params};

use crate::json;
use crate::model::{Blob, Digest, TurnId, now_millis};
use crate::store::{Claim, Commit, Key, SWEEP_BATCH, StoreError, Swept, Thread};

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
        Tables::new(connection, &bounds).lower_ceiling().map(|()| bounds)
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

    /// Its value and parent.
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

    pub(super) fn take(
        &self,
        tenant: &str,
        claims: &[Claim],
        hold: u64,
    ) -> Result<Option<(usize, Thread)>, StoreError> {
        for (index, claim) in claims.iter().enumerate() {
            let Some(thread) = self.claimed(tenant, claim)? else { continue };
            let thread: Thread = serde_json::from_str(&thread)?;
            let retire_at = self.now + hold.cast_signed();
            self.execute("UPDATE threads SET retire_at = ? WHERE turn = ?", (retire_at, thread.turn.to_bytes()))?;
            self.touch(tenant, thread.history)?;
            return Ok(Some((index, thread)));
        }
        Ok(None)
    }

    fn claimed(&self, tenant: &str, claim: &Claim) -> Result<Option<String>, StoreError> {
        match claim {
            Claim::Own { turn, key } => self.one(
                "SELECT thread FROM threads JOIN histories h ON h.id = history
                 WHERE turn = ? AND key = ? AND retire_at IS NULL AND tenant = ? AND used_at > ?",
                params![turn.to_bytes(), key.0, tenant, self.cutoff],
            ),
            Claim::Alias(alias) => self.one(
                "SELECT thread FROM threads JOIN histories h ON h.id = history
                 WHERE alias = ? AND retire_at IS NULL AND tenant = ? AND used_at > ? ORDER BY turn DESC LIMIT 1",
                params![alias.0, tenant, self.cutoff],
            ),
        }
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
        let (abandoned, mut removed) = (threads.len(), 0);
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
        self.size().map(|size| self.bounds.ceiling.store(size.max(self.bounds.max_size), Ordering::Relaxed))
    }

    /// The bytes of the pages in use. Freed pages are reused, so the file levels off near the cap.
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
