//! The queue of what vendors have yet to delete. An entry stays until its vendor confirms.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::removal::Cause;
use super::{Commit, Expect, Key, Kind, Remote, Row, Store, StoreError, Thread, parse};
use crate::model::{FileId, Tenant, TurnId};
use crate::observe::METRICS;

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

    /// Returns the tenants that are configured, or have stored something.
    pub(crate) fn known_tenants(&self) -> indexmap::IndexSet<Tenant> {
        crate::sync::lock(&self.shared.sizes).tenants.keys().chain(self.shares.tenants()).cloned().collect()
    }

    /// Returns a batch of the deletions whose time has come. Other rows that are due have expired, and are removed.
    pub(crate) async fn due_deletions(&self, tenant: &Tenant) -> Result<Vec<(Key, Deletion)>, StoreError> {
        loop {
            let keys = self.storage().due(tenant, self.now().await?, DELETIONS_AT_ONCE).await?;
            let (queued, mut expired): (Vec<Key>, Vec<Key>) = keys.iter().partition(|key| key.is(Kind::Deletion));
            let mut deletions = Vec::new();
            for (key, row) in queued.iter().zip(self.rows(tenant, &queued).await?) {
                match row.and_then(|row| parse(&row.value).ok()) {
                    Some(deletion) => deletions.push((*key, deletion)),
                    None => expired.push(*key),
                }
            }
            if expired.is_empty() {
                return Ok(deletions);
            }
            let commit = Commit::outside_histories().remove(expired);
            self.write(tenant, &commit).await?;
            commit.removes.iter().for_each(|key| report_expiry(tenant, *key));
        }
    }

    /// Adds to a commit that the free threads of these turns are removed and queued. Returns the keys of their rows.
    pub(super) async fn add_retirements(
        &self,
        tenant: &Tenant,
        turns: &[TurnId],
        commit: &mut Commit,
    ) -> Result<Vec<Key>, StoreError> {
        let keys: Vec<Key> = turns.iter().copied().map(Key::thread).collect();
        let mut retired = Vec::new();
        for keys in keys.chunks(super::ROWS_AT_ONCE) {
            for (key, row) in keys.iter().zip(self.rows(tenant, keys).await?) {
                let Some(row) = row else { continue };
                retired.push(*key);
                commit.expects.push((*key, Expect::Present));
                commit.removes.push(*key);
                // One unreadable thread must not block every eviction after it.
                if let Some(thread) = parse::<Thread>(&row.value).ok().filter(|thread| !thread.state.is_empty()) {
                    commit.puts.push(thread.remote().deletion(Key::deletion(thread.turn), Duration::ZERO));
                    commit.puts.extend(thread.missing_remote_row());
                }
            }
        }
        Ok(retired)
    }
}

fn report_expiry(tenant: &Tenant, key: Key) {
    let tenant = tenant.name();
    let reason = Cause::Expired.name();
    if key.is(Kind::File) {
        tracing::info!(tenant, reason, file = %FileId::from_bytes(key.id()), "removed from the store");
        METRICS.removed(tenant, reason, "file", 1);
    } else if key.is(Kind::Remote) {
        tracing::info!(tenant, reason, records = 1, "removed from the store");
        METRICS.removed(tenant, reason, "record", 1);
    }
}

impl Remote {
    /// Makes the row that queues it for deletion now.
    pub(crate) fn queued(self) -> Row {
        self.deletion(Key::deletion(TurnId::mint()), Duration::ZERO)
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
