//! The store's operations on maps.

use std::collections::BTreeSet;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use crate::model::{Blob, Digest, Tenant, TurnId, now_millis};
use crate::store::{Commit, FoundThread, Key, Row, SWEEP_BATCH, StoreError, Swept, Thread, ThreadQuery};

#[derive(Default)]
pub(super) struct Tables {
    retention: u64,
    max_size: u64,
    size: u64,
    histories: HashMap<TurnId, History>,
    /// The histories by last use.
    recency: BTreeSet<(Use, TurnId)>,
    uses: u64,
    rows: HashMap<Key, Entry>,
    threads: HashMap<TurnId, Box<Thread>>,
    aliases: BTreeSet<([u8; 32], TurnId)>,
    /// When each taken thread is to be retired.
    taken: HashMap<TurnId, u64>,
    /// Each blob and how many histories use it.
    blobs: HashMap<(Tenant, Digest), (Bytes, usize)>,
}

/// A time, and a serial number that orders uses within one millisecond.
type Use = (u64, u64);

struct History {
    tenant: Tenant,
    used: Use,
    /// Of its rows and blobs, as if it shared none.
    size: u64,
    rows: Vec<Key>,
    threads: Vec<TurnId>,
    blobs: HashSet<Digest>,
}

struct Entry {
    history: TurnId,
    parent: Option<Key>,
    value: Bytes,
}

impl Tables {
    pub(super) fn new(retention: u64, max_size: u64) -> Self {
        Self { retention, max_size, ..Self::default() }
    }

    pub(super) fn row(&self, tenant: &Tenant, key: Key) -> Option<(Bytes, Option<Key>)> {
        self.rows.get(&key).filter(|row| self.is_live(tenant, row.history)).map(|row| (row.value.clone(), row.parent))
    }

    pub(super) fn rows(&self, tenant: &Tenant, history: TurnId) -> Vec<(Key, Bytes)> {
        let keys = self.histories.get(&history).into_iter().flat_map(|history| &history.rows);
        keys.filter_map(|key| Some((*key, self.row(tenant, *key)?.0))).collect()
    }

    pub(super) fn blob(&self, tenant: &Tenant, digest: Digest) -> Option<Bytes> {
        self.blobs.get(&(tenant.clone(), digest)).map(|(bytes, _)| bytes.clone())
    }

    pub(super) fn find_threads(&self, tenant: &Tenant, queries: &[ThreadQuery]) -> Vec<FoundThread> {
        let mut found = Vec::new();
        for (index, query) in queries.iter().enumerate() {
            let thread = match query {
                ThreadQuery::Turn(turn) => self.thread(tenant, *turn),
                ThreadQuery::Alias(alias) => self.newest_free_thread(tenant, alias),
            };
            if let Some(thread) = thread {
                let is_taken = self.taken.contains_key(&thread.turn);
                found.push(FoundThread { query: index, thread: thread.clone(), is_taken });
            }
        }
        found
    }

    pub(super) fn take(&mut self, tenant: &Tenant, turn: TurnId, hold: u64) -> bool {
        let Some(thread) = self.thread(tenant, turn).filter(|_| !self.taken.contains_key(&turn)) else { return false };
        self.touch(tenant, thread.history);
        self.taken.insert(turn, now_millis() + hold);
        true
    }

    pub(super) fn put_back(&mut self, tenant: &Tenant, thread: TurnId) {
        if self.thread(tenant, thread).is_some() {
            self.taken.remove(&thread);
        }
    }

    pub(super) fn commit(&mut self, tenant: &Tenant, mut commit: Commit) -> Result<Vec<Thread>, StoreError> {
        let id = commit.history;
        let mut seen = HashSet::default();
        let has_blob =
            |blob: &Blob| self.histories.get(&id).is_some_and(|history| history.blobs.contains(&blob.digest));
        commit.blobs.retain(|blob| !has_blob(blob) && seen.insert(blob.digest));
        self.check(tenant, &commit)?;

        let history = self.touch(tenant, id);
        history.size += commit.blobs.iter().map(|blob| row_size(&blob.bytes)).sum::<u64>();
        history.blobs.extend(seen);
        history.threads.extend(commit.thread.as_ref().map(|thread| thread.turn));
        for blob in commit.blobs {
            self.add_blob(tenant, blob);
        }
        for digest in commit.releases {
            if self.touch(tenant, id).blobs.remove(&digest) {
                self.touch(tenant, id).size -= self.release_blob(tenant, digest);
            }
        }
        for key in &commit.removes {
            self.remove_row(*key);
        }
        for row in commit.puts {
            self.put(id, row);
        }
        if let Some(continued) = commit.continued {
            self.remove_thread(continued);
        }
        if let Some(thread) = commit.thread {
            self.size += THREAD_SIZE + thread.details_size();
            self.aliases.extend(thread.alias.map(|alias| (alias.0, thread.turn)));
            self.threads.insert(thread.turn, Box::new(thread));
        }

        let mut retired: Vec<Thread> = commit.retires.iter().filter_map(|thread| self.remove_thread(*thread)).collect();
        if !commit.removes.is_empty() && self.histories.get(&id).is_some_and(|history| history.rows.is_empty()) {
            retired.extend(self.remove_history(id));
        }
        while self.size > self.max_size
            && let Some((_, oldest)) = self.recency.iter().find(|(_, other)| *other != id)
        {
            retired.extend(self.remove_history(*oldest));
        }
        Ok(retired)
    }

    pub(super) fn sweep(&mut self) -> Swept {
        let now = now_millis();
        let expired = self.recency.iter().take_while(|((used_at, _), _)| used_at + self.retention <= now);
        let expired: Vec<TurnId> = expired.take(SWEEP_BATCH).map(|(_, id)| *id).collect();
        let abandoned = self.taken.iter().filter(|(_, retire_at)| **retire_at <= now);
        let abandoned: Vec<TurnId> = abandoned.take(SWEEP_BATCH).map(|(id, _)| *id).collect();
        let mut threads: Vec<Thread> = abandoned.iter().filter_map(|id| self.remove_thread(*id)).collect();
        threads.extend(expired.iter().flat_map(|id| self.remove_history(*id)));
        Swept { threads, more: expired.len().max(abandoned.len()) == SWEEP_BATCH }
    }

    fn check(&self, tenant: &Tenant, commit: &Commit) -> Result<(), StoreError> {
        let own = |key: &Key| self.rows.get(key).filter(|row| row.history == commit.history);
        for (key, expect) in &commit.expects {
            let row = own(key).or_else(|| self.rows.get(key).filter(|row| self.is_live(tenant, row.history)));
            if !expect.is_met_by(row.map(|row| &*row.value)) {
                return Err(StoreError::Conflict(*key));
            }
        }
        let history = self.histories.get(&commit.history);
        let rows = history.map_or(0, |history| history.rows.len());
        let size = history.map_or(0, |history| history.size);
        if commit.expects_rows.is_some_and(|expected| expected != rows) {
            return Err(StoreError::Conflict(Key::turn(commit.history)));
        }
        let values = commit.puts.iter().map(|row| &row.value).chain(commit.blobs.iter().map(|blob| &blob.bytes));
        let replaced = commit.puts.iter().filter_map(|row| own(&row.key)).map(|row| row_size(&row.value));
        let is_too_large =
            size + values.map(|value| row_size(value)).sum::<u64>() > self.max_size + replaced.sum::<u64>();
        if is_too_large && commit.removes.is_empty() { Err(StoreError::TooLarge) } else { Ok(()) }
    }

    fn is_live(&self, tenant: &Tenant, history: TurnId) -> bool {
        let history = self.histories.get(&history);
        history.is_some_and(|history| history.tenant == *tenant && history.used.0 + self.retention > now_millis())
    }

    fn thread(&self, tenant: &Tenant, turn: TurnId) -> Option<&Thread> {
        self.threads.get(&turn).map(Box::as_ref).filter(|thread| self.is_live(tenant, thread.history))
    }

    fn newest_free_thread(&self, tenant: &Tenant, alias: &Digest) -> Option<&Thread> {
        let all = (alias.0, TurnId::from_bytes([0; 16]))..=(alias.0, TurnId::from_bytes([u8::MAX; 16]));
        let newest_first = self.aliases.range(all).rev().map(|(_, turn)| *turn);
        newest_first.filter(|turn| !self.taken.contains_key(turn)).find_map(|turn| self.thread(tenant, turn))
    }

    /// Marks a history as just used, and creates it if need be.
    fn touch(&mut self, tenant: &Tenant, id: TurnId) -> &mut History {
        self.uses += 1;
        let used = (now_millis(), self.uses);
        let history = self.histories.entry(id).or_insert_with(|| {
            self.size += HISTORY_SIZE;
            History {
                tenant: tenant.clone(),
                used,
                size: 0,
                rows: Vec::new(),
                threads: Vec::new(),
                blobs: HashSet::default(),
            }
        });
        self.recency.remove(&(history.used, id));
        self.recency.insert((used, id));
        history.used = used;
        history
    }

    fn put(&mut self, id: TurnId, Row { key, parent, value }: Row) {
        self.remove_row(key);
        let Some(history) = self.histories.get_mut(&id) else { return };
        history.rows.push(key);
        history.size += row_size(&value);
        self.size += row_size(&value);
        // A copy has no spare capacity.
        self.rows.insert(key, Entry { history: id, parent, value: Bytes::copy_from_slice(&value) });
    }

    fn remove_row(&mut self, key: Key) {
        let Some(row) = self.rows.remove(&key) else { return };
        self.size -= row_size(&row.value);
        if let Some(history) = self.histories.get_mut(&row.history) {
            history.size -= row_size(&row.value);
            // The row that changes is usually the latest.
            if let Some(at) = history.rows.iter().rposition(|other| *other == key) {
                history.rows.swap_remove(at);
            }
        }
    }

    fn add_blob(&mut self, tenant: &Tenant, blob: Blob) {
        let (_, users) = self.blobs.entry((tenant.clone(), blob.digest)).or_insert_with(|| {
            self.size += row_size(&blob.bytes);
            // A copy, because a slice would keep its whole request body alive.
            (Bytes::copy_from_slice(&blob.bytes), 0)
        });
        *users += 1;
    }

    /// Notes that a history no longer uses a blob, and returns the blob's size.
    fn release_blob(&mut self, tenant: &Tenant, digest: Digest) -> u64 {
        let key = (tenant.clone(), digest);
        let Some((bytes, users)) = self.blobs.get_mut(&key) else { return 0 };
        let size = row_size(bytes);
        *users -= 1;
        if *users == 0 {
            self.blobs.remove(&key);
            self.size -= size;
        }
        size
    }

    fn remove_history(&mut self, id: TurnId) -> Vec<Thread> {
        let Some(history) = self.histories.remove(&id) else { return Vec::new() };
        self.recency.remove(&(history.used, id));
        self.size -= HISTORY_SIZE;
        for key in history.rows {
            self.remove_row(key);
        }
        for digest in history.blobs {
            self.release_blob(&history.tenant, digest);
        }
        history.threads.into_iter().filter_map(|thread| self.remove_thread(thread)).collect()
    }

    fn remove_thread(&mut self, id: TurnId) -> Option<Thread> {
        let thread = self.threads.remove(&id)?;
        self.size -= THREAD_SIZE + thread.details_size();
        self.taken.remove(&id);
        if let Some(alias) = thread.alias {
            self.aliases.remove(&(alias.0, id));
        }
        if let Some(history) = self.histories.get_mut(&thread.history) {
            history.threads.retain(|other| *other != id);
        }
        Some(*thread)
    }
}

fn row_size(bytes: &[u8]) -> u64 {
    bytes.len() as u64 + ROW_OVERHEAD
}

/// Estimates of what the tables above spend beside the content.
const ROW_OVERHEAD: u64 = 250;
const HISTORY_SIZE: u64 = 600;
const THREAD_SIZE: u64 = 600;
