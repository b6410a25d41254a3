//! The queue of what vendors have yet to delete. An entry stays until its vendor confirms.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Commit, Expect, Key, Kind, Row, Store, StoreError, Thread, parse};
use crate::model::{RemoteKind, Tenant, TurnId};

/// Something that a vendor keeps. Part of the store's format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Remote {
    pub(crate) backend: String,
    pub(crate) kind: RemoteKind,
    /// Opaque to all but the backend.
    pub(crate) state: String,
}

/// An entry of the queue. Part of the store's format.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Deletion {
    pub(crate) remote: Remote,
    pub(crate) failures: u32,
}

impl Store {
    /// Waits until this process has queued a deletion.
    pub(crate) async fn deletion_queued(&self) {
        self.shared.deletions_due.notified().await;
    }

    /// Returns the tenants that may have deletions queued.
    pub(crate) fn known_tenants(&self) -> Vec<Tenant> {
        crate::sync::lock(&self.shared.sizes).tenants.keys().cloned().collect()
    }

    /// Returns a batch of the deletions whose time has come. Other rows that are due have expired, and are removed.
    pub(crate) async fn due_deletions(&self, tenant: &Tenant) -> Result<Vec<(Key, Deletion)>, StoreError> {
        loop {
            let keys = self.storage().due(tenant, DELETIONS_AT_ONCE).await?;
            let (queued, mut expired): (Vec<Key>, Vec<Key>) = keys.iter().partition(|key| key.is(Kind::Deletion));
            let mut deletions = Vec::new();
            for (key, row) in queued.iter().zip(self.rows_even_if_expired(tenant, &queued).await?) {
                match row.and_then(|row| parse(&row.value).ok()) {
                    Some(deletion) => deletions.push((*key, deletion)),
                    None => expired.push(*key),
                }
            }
            if expired.is_empty() {
                return Ok(deletions);
            }
            self.write(tenant, &Commit { removes: expired, ..Commit::outside_histories() }).await?;
        }
    }

    /// Adds to a commit that the free threads of these turns are removed and queued. Returns the keys of their rows.
    pub(super) async fn retire(
        &self,
        tenant: &Tenant,
        turns: &[TurnId],
        commit: &mut Commit,
    ) -> Result<Vec<Key>, StoreError> {
        let keys: Vec<Key> = turns.iter().copied().map(Key::thread).collect();
        let mut retired = Vec::new();
        for keys in keys.chunks(super::ROWS_AT_ONCE) {
            for (key, row) in keys.iter().zip(self.rows_even_if_expired(tenant, keys).await?) {
                let Some(row) = row else { continue };
                retired.push(*key);
                commit.expects.push((*key, Expect::Present));
                commit.removes.push(*key);
                // One unreadable thread must not block every eviction after it.
                if let Some(thread) = parse::<Thread>(&row.value).ok().filter(|thread| !thread.state.is_empty()) {
                    commit.puts.push(thread.remote().deletion(Key::deletion(thread.turn), Duration::ZERO));
                }
            }
        }
        Ok(retired)
    }
}

impl Commit {
    /// Takes back what [`Store::retire`] added for the threads with these keys.
    pub(super) fn forget_retirements(&mut self, threads: &[Key]) {
        self.expects.retain(|(key, _)| !threads.contains(key));
        self.removes.retain(|key| !threads.contains(key));
        self.puts.retain(|row| !threads.iter().any(|thread| row.key == Key::deletion(thread.turn_id())));
    }
}

impl Remote {
    /// Makes the row that queues it for deletion now.
    pub(crate) fn queued(self) -> Row {
        self.deletion(Key::deletion(TurnId::mint()), Duration::ZERO)
    }

    /// Makes the row that remembers it for a while, so that it can be deleted on request.
    pub(crate) fn remembered(&self, key: Key, lifetime: Duration) -> Row {
        Row { due_in: Some(lifetime), ..Row::new(key, self) }
    }

    pub(super) fn deletion(self, key: Key, due_in: Duration) -> Row {
        Deletion { remote: self, failures: 0 }.row(key, due_in)
    }
}

impl Deletion {
    pub(crate) fn row(&self, key: Key, due_in: Duration) -> Row {
        Row { due_in: Some(due_in), ..Row::new(key, self) }
    }
}

const DELETIONS_AT_ONCE: usize = 64;
