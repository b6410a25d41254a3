//! Deletes the vendor conversations that will never be continued.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::task::TaskTracker;

use super::catalog::{Catalog, Vendor};
use crate::store::Thread;
use crate::vendors::vendor_id;

/// The deletions under way. They outlive turns and configurations.
static DELETIONS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// Starts to delete one conversation.
pub(super) fn retire(vendor: Arc<Vendor>, state: String) {
    DELETIONS.spawn(async move { delete(&vendor, &state).await });
}

/// Starts to delete the conversations of threads that the store has removed, one after the other.
pub(super) fn retire_all(catalog: &Catalog, threads: Vec<Thread>) {
    let mut conversations = Vec::new();
    for Thread { backend, state, .. } in threads.into_iter().filter(|thread| !thread.state.is_empty()) {
        match catalog.vendor(&backend).filter(|vendor| vendor.backend.profile().remembers) {
            Some(vendor) => conversations.push((vendor.clone(), state)),
            None => log_failure(&backend, &state, "its backend is gone"),
        }
    }
    if conversations.is_empty() {
        return;
    }
    DELETIONS.spawn(async move {
        for (vendor, state) in conversations {
            delete(&vendor, &state).await;
        }
    });
}

/// Waits for the deletions under way, at shutdown.
pub(super) async fn wait_for_all() {
    DELETIONS.close();
    DELETIONS.wait().await;
}

async fn delete(vendor: &Vendor, state: &str) {
    match timeout(WAIT, vendor.backend.retire(state)).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => log_failure(&vendor.name, state, &error.message),
        Err(_) => log_failure(&vendor.name, state, &format!("no answer within {WAIT:?}")),
    }
}

fn log_failure(backend: &str, state: &str, cause: &str) {
    tracing::warn!(backend, vendor_conversation = vendor_id(state), cause, "cannot delete a vendor conversation");
}

const WAIT: Duration = Duration::from_secs(30);
