//! Owns a vendor's conversation while a turn uses it.

use std::sync::Arc;

use crate::catalog::Vendor;
use crate::engine::deletions;
use crate::model::{RemoteKind, Tenant};
use crate::store::{Remote, Store};

/// Dropping the guard retires the conversation, since it may hold a message that no stored turn has.
pub(super) struct ThreadGuard {
    vendor: Arc<Vendor>,
    store: Store,
    tenant: Tenant,
    /// The state by which the conversation can be continued, from when a message may have reached it.
    pub(super) conversation: Option<String>,
}

impl ThreadGuard {
    pub(super) fn new(store: &Store, tenant: &Tenant, vendor: &Arc<Vendor>) -> Self {
        Self { vendor: vendor.clone(), store: store.clone(), tenant: tenant.clone(), conversation: None }
    }

    /// Moves the conversation to a guard of its own.
    pub(super) fn split_off(&mut self) -> Self {
        let mut other = Self::new(&self.store, &self.tenant, &self.vendor);
        other.conversation = self.conversation.take();
        other
    }

    /// Has the vendor delete the conversation. The turn may still be committed, but it leaves no thread.
    pub(super) fn retire(&mut self) {
        let kind = RemoteKind::Conversation;
        if let Some(state) = self.conversation.take().filter(|_| self.vendor.backend.can_delete(kind)) {
            let remote = Remote { backend: self.vendor.name.clone(), kind, state };
            deletions::queue(self.store.clone(), self.tenant.clone(), self.vendor.clone(), remote);
        }
    }
}

impl Drop for ThreadGuard {
    fn drop(&mut self) {
        self.retire();
    }
}
