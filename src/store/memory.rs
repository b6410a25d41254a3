//! The `memory:` store, which lasts as long as the process.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

use super::lease::Leases;
use super::{Claim, Commit, Leased, Record, SWEEP_BATCH, Store, StoreError, Swept, Thread, millis};
use crate::config::StoreSettings;
use crate::digest::{Blob, Digest};
use crate::id::{ConversationId, Tenant, TurnId, now_millis};
use crate::json;

pub(super) struct Memory {
    tables: Mutex<Tables>,
    leases: Leases,
}

#[derive(Default)]
struct Tables {
    retention: u64,
    max_size: u64,
    size: u64,
    histories: HashMap<TurnId, History>,
    /// The histories by last use.
    recency: BTreeSet<(Use, TurnId)>,
    uses: u64,
    /// Each turn's history and serialized record.
    turns: HashMap<TurnId, (TurnId, Box<[u8]>)>,
    heads: HashMap<ConversationId, TurnId>,
    threads: HashMap<TurnId, Thread>,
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
    /// Of its records and blobs, as if it shared none.
    size: u64,
    turns: Vec<(TurnId, ConversationId)>,
    threads: Vec<TurnId>,
    blobs: HashSet<Digest>,
}

impl Memory {
    pub(super) fn new(settings: &StoreSettings) -> Self {
        let tables = Tables { retention: millis(settings.retention), max_size: settings.max_size, ..Tables::default() };
        Self { tables: Mutex::new(tables), leases: Leases::default() }
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Store for Memory {
    async fn turn(&self, tenant: &Tenant, id: TurnId) -> Result<Option<Record>, StoreError> {
        self.tables().record(tenant, id)
    }

    async fn lineage(&self, tenant: &Tenant, id: TurnId) -> Result<Vec<Record>, StoreError> {
        let tables = self.tables();
        super::walk_lineage(id, |id| tables.record(tenant, id))
    }

    async fn blob(&self, tenant: &Tenant, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        Ok(self.tables().blobs.get(&(tenant.clone(), digest)).map(|(bytes, _)| bytes.clone()))
    }

    async fn lease(&self, tenant: &Tenant, id: ConversationId) -> Result<Leased, StoreError> {
        let head = async {
            let tables = self.tables();
            Ok(tables.heads.get(&id).copied().filter(|head| tables.serialized(tenant, *head).is_some()))
        };
        self.leases.acquire(tenant, id, head).await
    }

    async fn take(
        &self,
        tenant: &Tenant,
        claims: Vec<Claim>,
        hold: Duration,
    ) -> Result<Option<(usize, Thread)>, StoreError> {
        let mut tables = self.tables();
        let found =
            claims.iter().enumerate().find_map(|(index, claim)| Some((index, tables.claimed(tenant, claim)?.clone())));
        if let Some((_, thread)) = &found {
            tables.taken.insert(thread.turn, now_millis() + millis(hold));
            tables.touch(tenant, thread.history);
        }
        Ok(found)
    }

    async fn put_back(&self, tenant: &Tenant, thread: TurnId) -> Result<(), StoreError> {
        let mut tables = self.tables();
        if tables.threads.get(&thread).is_some_and(|thread| tables.is_live(tenant, thread.history)) {
            tables.taken.remove(&thread);
        }
        Ok(())
    }

    async fn commit(&self, tenant: &Tenant, commit: Commit) -> Result<Vec<Thread>, StoreError> {
        self.tables().commit(tenant, commit)
    }

    async fn sweep(&self) -> Result<Swept, StoreError> {
        let mut tables = self.tables();
        let now = now_millis();
        let expired = tables.recency.iter().take_while(|((used_at, _), _)| used_at + tables.retention <= now);
        let expired: Vec<TurnId> = expired.take(SWEEP_BATCH).map(|(_, id)| *id).collect();
        let abandoned = tables.taken.iter().filter(|(_, retire_at)| **retire_at <= now);
        let abandoned: Vec<TurnId> = abandoned.take(SWEEP_BATCH).map(|(id, _)| *id).collect();

        let mut threads: Vec<Thread> = abandoned.iter().filter_map(|id| tables.remove_thread(*id)).collect();
        threads.extend(expired.iter().flat_map(|id| tables.remove_history(*id)));
        Ok(Swept { threads, more: expired.len().max(abandoned.len()) == SWEEP_BATCH })
    }

    async fn ping(&self) -> Result<(), StoreError> {
        Ok(())
    }
}

impl Tables {
    fn is_live(&self, tenant: &Tenant, history: TurnId) -> bool {
        let history = self.histories.get(&history);
        history.is_some_and(|history| history.tenant == *tenant && history.used.0 + self.retention > now_millis())
    }

    fn serialized(&self, tenant: &Tenant, id: TurnId) -> Option<&[u8]> {
        self.turns.get(&id).filter(|(history, _)| self.is_live(tenant, *history)).map(|(_, record)| &**record)
    }

    fn record(&self, tenant: &Tenant, id: TurnId) -> Result<Option<Record>, StoreError> {
        Ok(self.serialized(tenant, id).map(serde_json::from_slice).transpose()?)
    }

    fn claimed(&self, tenant: &Tenant, claim: &Claim) -> Option<&Thread> {
        let free = |id: &TurnId| {
            self.threads.get(id).filter(|thread| !self.taken.contains_key(id) && self.is_live(tenant, thread.history))
        };
        match claim {
            Claim::Own { turn, key } => free(turn).filter(|thread| thread.key == *key),
            Claim::Alias(alias) => {
                let all = (alias.0, TurnId::from_bytes([0; 16]))..=(alias.0, TurnId::from_bytes([u8::MAX; 16]));
                self.aliases.range(all).rev().find_map(|(_, id)| free(id))
            }
        }
    }

    fn commit(&mut self, tenant: &Tenant, commit: Commit) -> Result<Vec<Thread>, StoreError> {
        let Commit { history: id, record, joins, mut blobs, continued, thread } = commit;
        if let Some(Record { parent: Some(parent), conversation, .. }) = &record {
            if !self.turns.contains_key(parent) {
                return Err(StoreError::ParentGone);
            }
            if joins && self.heads.get(conversation) != Some(parent) {
                return Err(StoreError::HeadMoved);
            }
        }
        let record = record.map(|record| (record.id, record.conversation, json::bytes(&record)));
        let record_size = record.as_ref().map_or(0, |(.., bytes)| row_size(bytes));
        let existing = self.histories.get(&id);
        let mut seen = HashSet::new();
        blobs.retain(|blob| {
            !existing.is_some_and(|history| history.blobs.contains(&blob.digest)) && seen.insert(blob.digest)
        });
        let added = record_size + blobs.iter().map(|blob| row_size(&blob.bytes)).sum::<u64>();
        if existing.map_or(0, |history| history.size) + added > self.max_size {
            return Err(StoreError::TooLarge);
        }

        let history = self.touch(tenant, id);
        history.size += added;
        history.blobs.extend(seen);
        history.turns.extend(record.as_ref().map(|(turn, conversation, _)| (*turn, *conversation)));
        history.threads.extend(thread.as_ref().map(|thread| thread.turn));
        if let Some((turn, conversation, bytes)) = record {
            self.size += record_size;
            self.turns.insert(turn, (id, bytes.into()));
            self.heads.insert(conversation, turn);
        }
        blobs.into_iter().for_each(|blob| self.add_blob(tenant, blob));
        continued.and_then(|continued| self.remove_thread(continued));
        if let Some(thread) = thread {
            self.size += THREAD_SIZE;
            self.aliases.extend(thread.alias.map(|alias| (alias.0, thread.turn)));
            self.threads.insert(thread.turn, thread);
        }

        let mut retired = Vec::new();
        while self.size > self.max_size
            && let Some((_, oldest)) = self.recency.iter().find(|(_, other)| *other != id)
        {
            retired.extend(self.remove_history(*oldest));
        }
        Ok(retired)
    }

    /// Marks a history as just used, and creates it if need be.
    fn touch(&mut self, tenant: &Tenant, id: TurnId) -> &mut History {
        self.uses += 1;
        let used = (now_millis(), self.uses);
        let history = self.histories.entry(id).or_insert_with(|| {
            self.size += ROW_OVERHEAD;
            let (turns, threads, blobs) = Default::default();
            History { tenant: tenant.clone(), used, size: 0, turns, threads, blobs }
        });
        self.recency.remove(&(history.used, id));
        self.recency.insert((used, id));
        history.used = used;
        history
    }

    fn add_blob(&mut self, tenant: &Tenant, blob: Blob) {
        let (_, users) = self.blobs.entry((tenant.clone(), blob.digest)).or_insert_with(|| {
            self.size += row_size(&blob.bytes);
            // A copy, because a slice would keep its whole request body alive.
            (Bytes::copy_from_slice(&blob.bytes), 0)
        });
        *users += 1;
    }

    fn remove_history(&mut self, id: TurnId) -> Vec<Thread> {
        let Some(history) = self.histories.remove(&id) else { return Vec::new() };
        self.recency.remove(&(history.used, id));
        self.size -= ROW_OVERHEAD;
        for (turn, conversation) in history.turns {
            // The conversation may have moved on to a history that was stored afresh.
            if self.heads.get(&conversation) == Some(&turn) {
                self.heads.remove(&conversation);
            }
            self.size -= self.turns.remove(&turn).map_or(0, |(_, record)| row_size(&record));
        }
        for digest in history.blobs {
            let key = (history.tenant.clone(), digest);
            match self.blobs.get_mut(&key) {
                Some((_, users @ 2..)) => *users -= 1,
                _ => self.size -= self.blobs.remove(&key).map_or(0, |(bytes, _)| row_size(&bytes)),
            }
        }
        history.threads.into_iter().filter_map(|thread| self.remove_thread(thread)).collect()
    }

    fn remove_thread(&mut self, id: TurnId) -> Option<Thread> {
        let thread = self.threads.remove(&id)?;
        self.size -= THREAD_SIZE;
        self.taken.remove(&id);
        if let Some(alias) = thread.alias {
            self.aliases.remove(&(alias.0, id));
        }
        if let Some(history) = self.histories.get_mut(&thread.history) {
            history.threads.retain(|other| *other != id);
        }
        Some(thread)
    }
}

fn row_size(bytes: &[u8]) -> u64 {
    bytes.len() as u64 + ROW_OVERHEAD
}

/// Estimates of what the tables above spend beside the content.
const ROW_OVERHEAD: u64 = 400;
const THREAD_SIZE: u64 = 800;
