//! The `memory:` store, which lasts as long as the process.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::changes::{BlobAction, BlobChange, Changes, HistoryAction, HistoryChange, NewRow};
use super::keep::LastUse;
use super::state::{BlobState, Header, HistoryState, Query, State};
use super::storage::{HistoryScan, HistoryUse, Sizes, Storage};
use super::{Commit, Finding, Key, Label, Lock, Scan, StoreError, StoredRow};
use crate::model::{Digest, Tenant, TurnId};
use crate::sync::lock;

pub(super) struct Memory {
    tenants: Mutex<HashMap<Tenant, Tables>>,
    locks: Arc<Mutex<HashSet<(Tenant, Key)>>>,
    secret: Digest,
}

/// One tenant's data.
#[derive(Default)]
struct Tables {
    size: u64,
    rows: HashMap<Key, Box<Entry>>,
    labels: BTreeSet<(Label, Key)>,
    due: BTreeSet<(u64, Key)>,
    histories: HashMap<TurnId, HistoryState>,
    by_position: BTreeSet<(u64, TurnId)>,
    /// How many rows list each blob, and its bytes.
    blobs: HashMap<Digest, (i64, Option<Bytes>)>,
}

struct Entry {
    header: Header,
    value: Bytes,
    due_at: Option<u64>,
}

struct LockGuard {
    locks: Arc<Mutex<HashSet<(Tenant, Key)>>>,
    name: (Tenant, Key),
}

impl Memory {
    pub(super) fn new(secret: Digest) -> Self {
        Self { tenants: Mutex::default(), locks: Arc::default(), secret }
    }

    fn with_tables<T>(&self, tenant: &Tenant, operation: impl FnOnce(&mut Tables) -> T) -> T {
        operation(lock(&self.tenants).entry(tenant.clone()).or_default())
    }
}

#[async_trait]
impl Storage for Memory {
    async fn rows(&self, tenant: &Tenant, keys: &[Key]) -> Result<Vec<Option<StoredRow>>, StoreError> {
        Ok(self.with_tables(tenant, |tables| keys.iter().map(|key| tables.row(*key)).collect()))
    }

    async fn ancestry(&self, tenant: &Tenant, key: Key, limit: usize) -> Result<Vec<Key>, StoreError> {
        Ok(self.with_tables(tenant, |tables| {
            std::iter::successors(Some(key), |key| tables.rows.get(key)?.header.parent).take(limit).collect()
        }))
    }

    async fn keys(&self, tenant: &Tenant, scans: &[Scan]) -> Result<Vec<Vec<Key>>, StoreError> {
        Ok(self.with_tables(tenant, |tables| scans.iter().map(|scan| tables.keys(*scan)).collect()))
    }

    async fn blob(&self, tenant: &Tenant, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        Ok(self.with_tables(tenant, |tables| tables.blobs.get(&digest)?.1.clone()))
    }

    async fn blob_part(
        &self,
        tenant: &Tenant,
        digest: Digest,
        range: Range<usize>,
    ) -> Result<Option<Bytes>, StoreError> {
        Ok(self.blob(tenant, digest).await?.filter(|bytes| range.end <= bytes.len()).map(|bytes| bytes.slice(range)))
    }

    async fn state(&self, tenant: &Tenant, query: Query) -> Result<State, StoreError> {
        Ok(self.with_tables(tenant, |tables| tables.load(query, State::default())))
    }

    async fn commit(&self, tenant: &Tenant, commit: &Commit, now: u64) -> Result<Sizes, StoreError> {
        self.with_tables(tenant, |tables| {
            tables.check(commit)?;
            let mut state = State::default();
            while let Some(query) = state.missing_for(commit) {
                state = tables.load(query, state);
            }
            let changes = Changes::of(commit, &state, now)?;
            let sizes = Sizes::of_tenant(tenant, changes.usage);
            tables.apply(changes);
            Ok(sizes)
        })
    }

    async fn histories(&self, tenant: &Tenant, scan: HistoryScan) -> Result<Vec<HistoryUse>, StoreError> {
        let HistoryScan { positions, is_descending, limit } = scan;
        let lowest = (*positions.start(), TurnId::from_bytes([0; 16]));
        let highest = (*positions.end(), TurnId::from_bytes([u8::MAX; 16]));
        Ok(self.with_tables(tenant, |tables| {
            let history = |&(position, id): &(u64, TurnId)| {
                HistoryUse::new(id, position, tables.histories.get(&id).map_or(0, |history| history.weight))
            };
            let found = tables.by_position.range(lowest..=highest.max(lowest)).map(history);
            if is_descending { found.rev().take(limit).collect() } else { found.take(limit).collect() }
        }))
    }

    async fn due(&self, tenant: &Tenant, now: u64, limit: usize) -> Result<Vec<Key>, StoreError> {
        Ok(self.with_tables(tenant, |tables| {
            tables.due.iter().take_while(|(due_at, _)| *due_at <= now).take(limit).map(|(_, key)| *key).collect()
        }))
    }

    async fn sizes(&self, _: &[Tenant]) -> Result<Sizes, StoreError> {
        let usage = |tables: &Tables| tables.load(Query::usage(), State::default()).usage();
        let tenants = lock(&self.tenants).iter().map(|(tenant, tables)| (tenant.clone(), usage(tables))).collect();
        Ok(Sizes { tenants, measured: None })
    }

    async fn lock(&self, tenant: &Tenant, key: Key) -> Result<Option<Lock>, StoreError> {
        let name = (tenant.clone(), key);
        let is_new = lock(&self.locks).insert(name.clone());
        Ok(is_new.then(|| Box::new(LockGuard { locks: self.locks.clone(), name }) as Lock))
    }

    async fn is_locked(&self, tenant: &Tenant, key: Key) -> Result<bool, StoreError> {
        Ok(lock(&self.locks).contains(&(tenant.clone(), key)))
    }

    async fn secret(&self) -> Result<Digest, StoreError> {
        Ok(self.secret)
    }

    async fn check_writable(&self, _: &Tenant) -> Result<(), StoreError> {
        Ok(())
    }

    async fn describe(&self) -> Result<Vec<Finding>, StoreError> {
        Ok(vec![Finding::Warning("it is in memory, so a restart loses every id".to_owned())])
    }
}

impl Tables {
    fn row(&self, key: Key) -> Option<StoredRow> {
        let Entry { header, value, .. } = self.rows.get(&key)?.as_ref();
        Some(StoredRow { value: value.clone(), history: header.history, parent: header.parent })
    }

    fn keys(&self, Scan { label, after, is_descending, limit }: Scan) -> Vec<Key> {
        let lowest = Included((label, Key::NONE));
        let highest = Included((label, Key::HIGHEST));
        let beyond = after.map(|key| Excluded((label, key)));
        if is_descending {
            self.labels.range((lowest, beyond.unwrap_or(highest))).rev().take(limit).map(|(_, key)| *key).collect()
        } else {
            self.labels.range((beyond.unwrap_or(lowest), highest)).take(limit).map(|(_, key)| *key).collect()
        }
    }

    fn load(&self, query: Query, mut state: State) -> State {
        state.size = self.size;
        for key in query.rows {
            state.rows.insert(key, self.rows.get(&key).map(|entry| entry.header.clone()));
        }
        for id in query.histories {
            state.histories.insert(id, self.histories.get(&id).copied().unwrap_or_default());
        }
        for digest in query.blobs {
            let (uses, bytes) = self.blobs.get(&digest).map_or((0, None), |(uses, bytes)| (*uses, bytes.as_ref()));
            state.blobs.insert(digest, BlobState { uses, length: bytes.map(|bytes| bytes.len() as u64) });
        }
        state
    }

    fn check(&self, commit: &Commit) -> Result<(), StoreError> {
        for (key, expect) in &commit.expects {
            let value = || Ok(self.rows.get(key).map(|entry| entry.value.clone()));
            let children = |limit| Ok(self.keys(Scan::first(Label::child_of(*key), limit)).len());
            if !expect.is_met::<StoreError>(value, children)? {
                return Err(StoreError::Conflict(*key));
            }
        }
        Ok(())
    }

    fn apply(&mut self, changes: Changes<'_>) {
        changes.removed.into_iter().for_each(|(key, _)| self.remove(key));
        changes.inserted.into_iter().for_each(|row| self.insert(row));
        changes.blobs.into_iter().for_each(|change| self.change_blob(change));
        changes.histories.into_iter().for_each(|change| self.change_history(change));
        self.size = self.size.saturating_add_signed(changes.growth);
    }

    fn remove(&mut self, key: Key) {
        let Some(entry) = self.rows.remove(&key) else { return };
        for label in &entry.header.labels {
            self.labels.remove(&(*label, key));
        }
        if let Some(due_at) = entry.due_at {
            self.due.remove(&(due_at, key));
        }
    }

    fn insert(&mut self, NewRow { key, header, due_at, value }: NewRow<'_>) {
        self.labels.extend(header.labels.iter().map(|label| (*label, key)));
        self.due.extend(due_at.map(|due_at| (due_at, key)));
        // A copy has no spare capacity.
        self.rows.insert(key, Box::new(Entry { header, value: Bytes::copy_from_slice(value), due_at }));
    }

    fn change_blob(&mut self, change: BlobChange<'_>) {
        let (uses, stored) = self.blobs.entry(change.digest).or_default();
        *uses += change.uses.added;
        match change.action {
            BlobAction::Count => {}
            // A copy, because a slice would keep its whole request body alive.
            BlobAction::Write(bytes) => *stored = Some(Bytes::copy_from_slice(bytes)),
            BlobAction::Remove => drop(self.blobs.remove(&change.digest)),
        }
    }

    fn change_history(&mut self, HistoryChange { id, weight, action, .. }: HistoryChange) {
        let history = self.histories.entry(id).or_default();
        history.weight += weight.added;
        if let Some(last_use) = history.last_use {
            self.by_position.remove(&(last_use.position(), id));
        }
        match action {
            HistoryAction::Count => {}
            HistoryAction::MoveTo(position) => {
                history.last_use = Some(LastUse::at_position(position));
                self.by_position.insert((position, id));
            }
            HistoryAction::Remove => _ = self.histories.remove(&id),
        }
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        lock(&self.locks).remove(&self.name);
    }
}
