//! The store's operations as SQL. The caller provides the transaction.

use bytes::Bytes;
use rusqlite::types::FromSql;
use rusqlite::{Connection, OptionalExtension, Params, params};

use crate::digest::{Blob, Digest};
use crate::id::{ConversationId, TurnId, now_millis};
use crate::json;
use crate::store::{Claim, Commit, Record, SWEEP_BATCH, StoreError, Swept, Thread};

#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub(super) retention: u64,
    pub(super) max_size: u64,
}

pub(super) struct Tables<'a> {
    connection: &'a Connection,
    max_size: u64,
    now: i64,
    /// Histories last used at or before this time have expired, swept or not.
    cutoff: i64,
}

type IdBytes = [u8; 16];

impl<'a> Tables<'a> {
    pub(super) fn new(connection: &'a Connection, bounds: Bounds) -> Self {
        let now = now_millis().cast_signed();
        Self { connection, max_size: bounds.max_size, now, cutoff: now - bounds.retention.cast_signed() }
    }

    pub(super) fn record(&self, tenant: &str, id: TurnId) -> Result<Option<Record>, StoreError> {
        let record: Option<String> = self.one(
            "SELECT record FROM turns t JOIN histories h ON h.id = history WHERE t.id = ? AND tenant = ? AND used_at > ?",
            params![id.to_bytes(), tenant, self.cutoff],
        )?;
        Ok(record.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub(super) fn blob(&self, tenant: &str, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        let bytes: Option<Vec<u8>> =
            self.one("SELECT bytes FROM blobs WHERE tenant = ? AND digest = ?", (tenant, digest.0))?;
        Ok(bytes.map(Bytes::from))
    }

    pub(super) fn head(&self, tenant: &str, id: ConversationId) -> Result<Option<TurnId>, StoreError> {
        let head = self.one(
            "SELECT head FROM conversations c JOIN histories h ON h.id = history
             WHERE c.id = ? AND tenant = ? AND used_at > ?",
            params![id.to_bytes(), tenant, self.cutoff],
        )?;
        Ok(head.map(TurnId::from_bytes))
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
        if let Some(record) = &commit.record {
            self.add_record(record, commit.joins)?;
        }
        commit.blobs.iter().try_for_each(|blob| self.add_blob(tenant, history, blob))?;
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
        while self.size()? > self.max_size {
            let oldest = self.one("SELECT id FROM histories WHERE id != ? ORDER BY used_at LIMIT 1", [history])?;
            retired.extend(self.remove_history(oldest.ok_or(StoreError::TooLarge)?)?);
        }
        Ok(retired)
    }

    fn add_record(&self, record: &Record, joins: bool) -> Result<(), StoreError> {
        let (id, history, conversation) =
            (record.id.to_bytes(), record.history.to_bytes(), record.conversation.to_bytes());
        let parent = record.parent.map(TurnId::to_bytes);
        if parent.is_some() && self.one::<bool>("SELECT 1 FROM turns WHERE id = ?", [parent])?.is_none() {
            return Err(StoreError::ParentGone);
        }
        self.execute("INSERT INTO turns (id, history, record) VALUES (?, ?, ?)", (id, history, json::text(record)))?;
        let moved = if joins {
            self.execute("UPDATE conversations SET head = ? WHERE id = ? AND head = ?", (id, conversation, parent))?
        } else {
            self.execute(
                "REPLACE INTO conversations (id, history, head) VALUES (?, ?, ?)",
                (conversation, history, id),
            )?
        };
        if moved == 1 { Ok(()) } else { Err(StoreError::HeadMoved) }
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
        let expired: Vec<IdBytes> =
            self.all("SELECT id FROM histories WHERE used_at <= ? LIMIT ?", (self.cutoff, batch))?;
        let more = expired.len().max(threads.len()) == SWEEP_BATCH;
        for history in expired {
            threads.extend(self.remove_history(history)?);
        }
        Ok(Swept { threads, more })
    }

    /// The bytes of the pages in use. Freed pages are reused, so the file levels off near the cap.
    pub(super) fn size(&self) -> Result<u64, StoreError> {
        let pragma = |sql| Ok::<_, StoreError>(self.one::<u32>(sql, [])?.map_or(0, u64::from));
        Ok(pragma("PRAGMA page_count")?.saturating_sub(pragma("PRAGMA freelist_count")?) * pragma("PRAGMA page_size")?)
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
