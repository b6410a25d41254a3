//! Has vendors delete what will never be used again. The queue for that is in the store, so it outlasts the process.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::state::Engine;
use crate::catalog::Vendor;

use crate::model::Tenant;
use crate::store::{Commit, Deletion, Expect, Key, Remote, Store, StoreError};

/// The deletions that are on their way into the queue. They outlive turns and configurations.
static QUEUEING: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

enum Outcome {
    /// Its row is no longer needed either.
    Deleted(Remote),
    /// It is to be tried again.
    Failed(Deletion),
    GivenUp,
}

/// Starts to queue a deletion. If the store does not take it, the vendor is asked at once instead.
pub(super) fn queue(store: Store, tenant: Tenant, vendor: Arc<Vendor>, remote: Remote) {
    QUEUEING.spawn(async move {
        let commit = Commit::outside_histories().put(remote.clone().queued());
        if store.commit(&tenant, commit).await.is_err()
            && let Err(cause) = delete_at(&vendor, &remote).await
        {
            log_failure(&remote, &cause, false);
        }
    });
}

impl Engine {
    /// Whether a vendor offers a way to delete this. A backend that is not configured may come back, and counts as one.
    pub(crate) fn can_delete(&self, remote: &Remote) -> bool {
        self.catalog.vendor(&remote.backend).is_none_or(|vendor| vendor.backend.can_delete(remote.kind))
    }

    /// Works on a batch of each tenant's deletions that are due. Returns whether there were any.
    pub(crate) async fn run_due_deletions(&self) -> Result<bool, StoreError> {
        let mut has_worked = false;
        for tenant in self.store.known_tenants() {
            let due = self.store.due_deletions(&tenant).await?;
            if due.is_empty() {
                continue;
            }
            has_worked = true;
            let attempts = futures_util::stream::iter(due).map(|(key, deletion)| self.try_deletion(key, deletion));
            let mut commit = Commit::outside_histories();
            for (key, outcome) in attempts.buffer_unordered(AT_ONCE).collect::<Vec<_>>().await {
                match outcome {
                    Outcome::Deleted(remote) => commit.removes.extend([key, remote.key()]),
                    Outcome::Failed(deletion) => {
                        commit = commit.expect(key, Expect::Present).put(deletion.row(key, pause(&deletion)))
                    }
                    Outcome::GivenUp => commit.removes.push(key),
                }
            }
            match self.store.commit(&tenant, commit).await {
                // Another replica has finished one of them. The rest are still due.
                Ok(()) | Err(StoreError::Conflict(_)) => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(has_worked)
    }

    /// Waits, at shutdown, for the work that turns have left: deletions at vendors, releases of locks, and spans.
    pub(crate) async fn finish(&self) {
        let spans = async {
            if let Some(exporter) = &self.observers.traces {
                exporter.flush().await;
            }
        };
        tokio::join!(self.finish_deletions(), self.store.flush_lock_releases(), spans);
    }

    /// Gives the last turns' deletions one try before the process ends. What fails stays queued.
    async fn finish_deletions(&self) {
        QUEUEING.close();
        QUEUEING.wait().await;
        while self.run_due_deletions().await == Ok(true) {}
    }

    async fn try_deletion(&self, key: Key, deletion: Deletion) -> (Key, Outcome) {
        let Deletion { remote, failures } = deletion;
        if remote.state.is_empty() || !self.can_delete(&remote) {
            return (key, Outcome::GivenUp);
        }
        let result = match self.catalog.vendor(&remote.backend) {
            Some(vendor) => delete_at(vendor, &remote).await,
            None => Err("its backend is no longer configured".to_owned()),
        };
        let Err(cause) = result else { return (key, Outcome::Deleted(remote)) };
        let will_retry = failures < MAX_FAILURES;
        log_failure(&remote, &cause, will_retry);
        let outcome =
            if will_retry { Outcome::Failed(Deletion { remote, failures: failures + 1 }) } else { Outcome::GivenUp };
        (key, outcome)
    }
}

async fn delete_at(vendor: &Vendor, remote: &Remote) -> Result<(), String> {
    match timeout(WAIT, vendor.backend.delete(remote.kind, &remote.state)).await {
        Ok(result) => result.map_err(|error| error.message),
        Err(_) => Err(format!("no answer within {WAIT:?}")),
    }
}

/// Returns how long to wait after a failure. The wait doubles from a second up to an hour.
fn pause(deletion: &Deletion) -> Duration {
    Duration::from_millis(500 << deletion.failures.min(13)).min(Duration::from_hours(1))
}

fn log_failure(remote: &Remote, cause: &str, will_retry: bool) {
    let Remote { backend, kind, .. } = remote;
    tracing::warn!(backend, vendor_id = remote.id(), cause, will_retry, "cannot delete a vendor {}", kind.name());
}

const WAIT: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 8;
/// About 90 days.
const MAX_FAILURES: u32 = 2200;
