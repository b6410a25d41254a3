//! Writes commits, with the checks and the retirements that depend on what is stored at that moment.

use std::time::Duration;

use super::{Commit, Kind, Store, StoreError};
use crate::model::Tenant;
use crate::sync::lock;

impl Store {
    /// Writes all of a commit durably, or nothing. Then it evicts what must go to make room for it.
    pub(crate) async fn commit(&self, tenant: &Tenant, mut commit: Commit) -> Result<(), StoreError> {
        self.commit_without_evicting(tenant, &mut commit).await?;
        if commit.is_growth() && self.is_over_a_limit() {
            // The commit stands, and the next one or a sweep will try again.
            if let Err(cause) = Box::pin(self.make_room(&commit)).await {
                tracing::warn!(%cause, "cannot evict histories");
            }
        }
        Ok(())
    }

    /// Adds to a commit what depends on the store's present state, and tries again if that changes meanwhile.
    pub(super) async fn commit_without_evicting(&self, tenant: &Tenant, commit: &mut Commit) -> Result<(), StoreError> {
        let mut retires = std::mem::take(&mut commit.retires);
        retires.sort_unstable();
        retires.dedup();
        let (given_expects, given_removes, given_puts) =
            (commit.expects.len(), commit.removes.len(), commit.puts.len());
        loop {
            commit.expects.extend(commit.end_users.expectation());
            let threads = self.add_retirements(tenant, &retires, commit).await?;
            let Err(cause) = self.write(tenant, commit).await else { return Ok(()) };
            let StoreError::Conflict(key) = cause else { return Err(cause) };
            if !commit.end_users.is_empty() {
                // An erasure is the true cause of any other conflict that comes with it.
                commit.end_users = Box::pin(self.unless_erased(tenant, &commit.end_users)).await?;
            }
            // Two conflicts only need another try: another person's erasure, and a thread that a turn has just taken.
            if !key.is(Kind::Erasure) && !threads.contains(&key) {
                return Err(cause);
            }
            commit.expects.truncate(given_expects);
            commit.removes.truncate(given_removes);
            commit.puts.truncate(given_puts);
        }
    }

    /// Passes a commit to the storage as it is, and wakes the tasks that wait for changes.
    pub(super) async fn write(&self, tenant: &Tenant, commit: &Commit) -> Result<(), StoreError> {
        let commit_now = || async { self.storage().commit(tenant, commit, self.now().await?).await };
        let sizes = self.call("commit", commit_now).await?;
        tracing::debug!(rows = commit.puts.len(), removed = commit.removes.len(), bytes = commit.size(), "committed");
        lock(&self.shared.sizes).update(sizes);
        self.shared.watchers.notify(commit.history);
        if commit.puts.iter().any(|row| row.due_in == Some(Duration::ZERO)) {
            self.shared.deletions_due.notify_one();
        }
        Ok(())
    }

    /// Waits until what has been read is durable. Redis shows a write before it has confirmed that to its writer.
    pub(crate) async fn confirm_reads(&self, tenant: &Tenant) -> Result<(), StoreError> {
        self.call("confirm_reads", || self.storage().confirm_reads(tenant)).await
    }

    /// Overwrites the copies of removed rows that the store's files still hold.
    pub(crate) async fn scrub(&self) -> Result<(), StoreError> {
        self.storage().scrub().await
    }
}
