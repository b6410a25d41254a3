//! Makes this process forget the end users who have been erased, on whichever replica that was asked.

use super::state::Engine;
use crate::model::Tenant;
use crate::store::{Label, StoreError};
use crate::sync::lock;

impl Engine {
    /// Acts on every tenant's new erasures, if this process keeps anything of end users.
    pub(crate) async fn follow_erasures(&self) -> Result<(), StoreError> {
        if !self.has_mcp_servers() && self.observers.inspected_keys.is_none() {
            return Ok(());
        }
        for tenant in self.store.known_tenants() {
            self.catch_up_on_erasures(&tenant).await?;
        }
        Ok(())
    }

    /// Acts on a tenant's new erasures, and returns how many it has made in all.
    pub(crate) async fn catch_up_on_erasures(&self, tenant: &Tenant) -> Result<u32, StoreError> {
        let count = self.store.erasure_count(tenant).await?;
        let seen = *lock(&self.seen_erasures).entry(tenant.clone()).or_insert(count);
        if seen != count {
            for end_user in Box::pin(self.store.erased_between(tenant, seen, count)).await? {
                self.forget(tenant, end_user);
            }
            lock(&self.seen_erasures).entry(tenant.clone()).and_modify(|seen| *seen = count.max(*seen));
        }
        Ok(count)
    }

    /// Ends an end user's sessions at MCP servers, and empties the inspector.
    pub(crate) fn forget(&self, tenant: &Tenant, end_user: Label) {
        self.mcp_client.end_sessions_of(end_user.in_tenant(tenant));
        self.observers.inspector.clear();
    }
}
