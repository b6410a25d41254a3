//! Deletes the vendor conversations that will never be continued.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio_util::task::TaskTracker;

use super::Bridge;
use crate::archive::Retirer;
use crate::backend::vendor_id;
use crate::catalog::Vendor;
use crate::store::Thread;

/// The deletions under way. They outlive turns and configurations, and shutdown waits for them.
pub(super) static RETIREMENTS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// A thread that a turn is working on. Unless it is released to the store, dropping this retires it.
pub(super) struct Custody {
    vendor: Arc<Vendor>,
    state: Option<String>,
}

impl Custody {
    pub(super) fn new(vendor: &Arc<Vendor>) -> Self {
        Self { vendor: vendor.clone(), state: None }
    }

    /// `None` until the vendor has named a conversation.
    pub(super) fn state(&self) -> Option<&str> {
        self.state.as_deref()
    }

    pub(super) fn hold(&mut self, state: String) {
        self.state = Some(state).filter(|_| self.vendor.backend.profile().remembers);
    }

    pub(super) fn release(&mut self) {
        self.state = None;
    }
}

impl Drop for Custody {
    fn drop(&mut self) {
        self.state.take().map(|state| RETIREMENTS.spawn(retire(Ok(self.vendor.clone()), state)));
    }
}

impl Retirer for Bridge {
    fn retire(&self, mut threads: Vec<Thread>) {
        threads.retain(|thread| !thread.state.is_empty());
        if threads.is_empty() {
            return;
        }
        let retirements = threads.into_iter().map(|Thread { backend, state, .. }| {
            let vendor = self.catalog.vendor(&backend).filter(|vendor| vendor.backend.profile().remembers);
            (vendor.cloned().ok_or(backend), state)
        });
        let retirements: Vec<_> = retirements.collect();
        RETIREMENTS.spawn(async {
            for (vendor, state) in retirements {
                retire(vendor, state).await;
            }
        });
    }
}

/// In place of a vendor that is no longer configured, it is given the name.
async fn retire(vendor: Result<Arc<Vendor>, String>, state: String) {
    let (backend, cause) = match &vendor {
        Err(name) => (name, "its backend is gone".to_owned()),
        Ok(vendor) => match tokio::time::timeout(WAIT, vendor.backend.retire(&state)).await {
            Ok(Ok(())) => return,
            Ok(Err(error)) => (&vendor.name, error.message),
            Err(_) => (&vendor.name, format!("no answer within {WAIT:?}")),
        },
    };
    tracing::warn!(backend, vendor_conversation = vendor_id(&state), cause, "cannot delete a vendor conversation");
}

const WAIT: Duration = Duration::from_secs(30);
