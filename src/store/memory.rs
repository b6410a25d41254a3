//! The `memory:` store, which lasts as long as the process.

use std::collections::BTreeSet;
use std::ops::Bound::{Excluded, Included};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::commit::{NO_HISTORY, Touch};
use super::storage::{HistoryUse, Sizes, Storage, blob_size, millis, row_size};
use super::{Commit, Finding, Key, Label, Lock, Row, Scan, StoreError, StoredRow};
use crate::model::{Digest, Tenant, TurnId, now_millis};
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
    histories: HashMap<TurnId, History>,
    by_last_use: BTreeSet<(Use, TurnId)>,
    uses: u64,
    /// How many rows list each blob.
    blob_uses: HashMap<Digest, usize>,
    blobs: HashMap<Digest, Bytes>,
}

/// A time, and a serial number that orders the uses within one millisecond.
type Use = (u64, u64);

struct History {
    used: Use,
    weight: u64,
}

struct Entry {
    history: TurnId,
    parent: Option<Key>,
    value: Bytes,
    labels: Vec<Label>,
    blobs: Vec<Digest>,
    due_at: Option<u64>,
    weight: u64,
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
            std::iter::successors(Some(key), |key| tables.rows.get(key)?.parent).take(limit).collect()
        }))
    }

    async fn keys(&self, tenant: &Tenant, scans: &[Scan]) -> Result<Vec<Vec<Key>>, StoreError> {
        Ok(self.with_tables(tenant, |tables| scans.iter().map(|scan| tables.keys(*scan)).collect()))
    }

    async fn blob(&self, tenant: &Tenant, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        Ok(self.with_tables(tenant, |tables| tables.blobs.get(&digest).cloned()))
    }

    async fn commit(&self, tenant: &Tenant, commit: &Commit) -> Result<Sizes, StoreError> {
        self.with_tables(tenant, |tables| {
            tables.check(commit)?;
            tables.write(commit);
            Ok(Sizes::of_tenant(tenant, tables.size))
        })
    }

    async fn least_used(&self, tenant: &Tenant, limit: usize) -> Result<Vec<HistoryUse>, StoreError> {
        Ok(self.with_tables(tenant, |tables| {
            let ids = tables.by_last_use.iter().map(|(_, id)| *id).filter(|id| *id != NO_HISTORY);
            ids.take(limit).map(|id| HistoryUse { id, idle: tables.idle(id), weight: tables.weight(id) }).collect()
        }))
    }

    async fn due(&self, tenant: &Tenant, limit: usize) -> Result<Vec<Key>, StoreError> {
        let now = now_millis();
        Ok(self.with_tables(tenant, |tables| {
            tables.due.iter().take_while(|(due_at, _)| *due_at <= now).take(limit).map(|(_, key)| *key).collect()
        }))
    }

    async fn sizes(&self, _: &[Tenant]) -> Result<Sizes, StoreError> {
        let tenants = lock(&self.tenants).iter().map(|(tenant, tables)| (tenant.clone(), tables.size)).collect();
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
        let Entry { history, parent, value, .. } = self.rows.get(&key)?.as_ref();
        Some(StoredRow { value: value.clone(), history: *history, parent: *parent, idle: self.idle(*history) })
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

    fn idle(&self, id: TurnId) -> Duration {
        let history = self.histories.get(&id).filter(|_| id != NO_HISTORY);
        Duration::from_millis(history.map_or(0, |history| now_millis().saturating_sub(history.used.0)))
    }

    fn weight(&self, id: TurnId) -> u64 {
        self.histories.get(&id).map_or(0, |history| history.weight)
    }

    fn check(&self, commit: &Commit) -> Result<(), StoreError> {
        for (key, expect) in &commit.expects {
            let value = || Ok(self.rows.get(key).map(|entry| entry.value.clone()));
            let children = |limit| Ok(self.keys(Scan::first(Label::child_of(*key), limit)).len());
            if !expect.is_met::<StoreError>(value, children)? {
                return Err(StoreError::Conflict(*key));
            }
        }
        if commit.is_too_large(self.weight(commit.history)) { Err(StoreError::TooLarge) } else { Ok(()) }
    }

    fn write(&mut self, commit: &Commit) {
        let replaced = commit.removes.iter().chain(commit.puts.iter().map(|row| &row.key));
        let removed: Vec<Box<Entry>> = replaced.filter_map(|key| self.remove(*key)).collect();
        for row in &commit.puts {
            self.insert(commit, row);
        }
        for blob in &commit.blobs {
            self.blobs.entry(blob.digest).or_insert_with(|| {
                self.size += blob_size(blob.bytes.len());
                // A copy, because a slice would keep its whole request body alive.
                Bytes::copy_from_slice(&blob.bytes)
            });
        }
        // This comes last, so that a row which is only replaced loses neither its blobs nor its history.
        for entry in removed {
            self.release(&entry);
        }
        if commit.touch != Touch::Never {
            self.touch(commit.history);
        }
    }

    fn insert(&mut self, commit: &Commit, row: &Row) {
        let entry = Entry {
            history: commit.history_of(row),
            parent: row.parent,
            // A copy has no spare capacity.
            value: Bytes::copy_from_slice(&row.value),
            labels: commit.labels_of(row),
            blobs: row.blobs.clone(),
            due_at: row.due_in.map(|due_in| now_millis() + millis(due_in)),
            weight: row.weight,
        };
        self.size += row_size(entry.value.len(), entry.labels.len());
        self.labels.extend(entry.labels.iter().map(|label| (*label, row.key)));
        self.due.extend(entry.due_at.map(|due_at| (due_at, row.key)));
        for digest in &entry.blobs {
            *self.blob_uses.entry(*digest).or_default() += 1;
        }
        let history = self.histories.entry(entry.history).or_insert_with(|| {
            let used = (now_millis(), self.uses);
            self.by_last_use.insert((used, entry.history));
            History { used, weight: 0 }
        });
        history.weight += entry.weight;
        self.rows.insert(row.key, Box::new(entry));
    }

    fn remove(&mut self, key: Key) -> Option<Box<Entry>> {
        let entry = self.rows.remove(&key)?;
        self.size -= row_size(entry.value.len(), entry.labels.len());
        for label in &entry.labels {
            self.labels.remove(&(*label, key));
        }
        if let Some(due_at) = entry.due_at {
            self.due.remove(&(due_at, key));
        }
        Some(entry)
    }

    /// Takes a removed row out of its history and its blobs, and removes those that it was the last row of.
    fn release(&mut self, entry: &Entry) {
        for digest in &entry.blobs {
            let Some(uses) = self.blob_uses.get_mut(digest) else { continue };
            *uses -= 1;
            if *uses == 0 {
                self.blob_uses.remove(digest);
                self.size -= self.blobs.remove(digest).map_or(0, |bytes| blob_size(bytes.len()));
            }
        }
        let Some(history) = self.histories.get_mut(&entry.history) else { return };
        history.weight -= entry.weight;
        if history.weight == 0 {
            self.by_last_use.remove(&(history.used, entry.history));
            self.histories.remove(&entry.history);
        }
    }

    fn touch(&mut self, id: TurnId) {
        let Some(history) = self.histories.get_mut(&id) else { return };
        self.uses += 1;
        self.by_last_use.remove(&(history.used, id));
        history.used = (now_millis(), self.uses);
        self.by_last_use.insert((history.used, id));
    }
}

impl Drop for LockGuard {
    fn drop(&mut self) {
        lock(&self.locks).remove(&self.name);
    }
}
