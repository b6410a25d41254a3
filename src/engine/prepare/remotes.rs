//! Records what a vendor keeps for a turn as soon as its id is known, so that an erasure finds it however the turn
//! ends.

use super::plan::Plan;
use crate::model::{RemoteKind, Tenant};
use crate::store::{Label, Remote, Store, StoreError};

/// Does nothing for a turn that has no end user.
pub(crate) async fn remember_remote(store: &Store, plan: &Plan, remote: &Remote) -> Result<(), StoreError> {
    if plan.end_users.is_empty() {
        return Ok(());
    }
    // A turn inherits only its latest end users, and the earlier ones reach it through its parent.
    let parent = plan.past.record.as_ref().map(|parent| Label::remotes_after(parent.id));
    store.add_remote(&plan.tenant, remote.row().with_labels(parent), &plan.end_users).await
}

/// Tells the operator what only the vendor can remove for an end user who has been erased.
pub(crate) fn log_undeletable(tenant: &Tenant, remote: &Remote) {
    let is_conversation = remote.kind == RemoteKind::Conversation;
    tracing::warn!(
        tenant = tenant.name(),
        backend = remote.backend,
        vendor_conversation = is_conversation.then(|| remote.id()),
        vendor_id = (!is_conversation).then(|| remote.id()),
        "an erased user's {} remains at the vendor",
        remote.kind.name()
    );
}
