//! Evicts the least recently used responses when a size limit is passed. Without a limit it does nothing.

use super::keep::Keep;
use super::removal::{Cause, Removal};
use super::state::StoredBytes;
use super::storage::{HistoryScan, HistoryUse};
use super::{Commit, Store, StoreError};
use crate::model::{Tenant, TurnId};
use crate::sync::lock;

impl Store {
    pub(super) fn is_over_a_limit(&self) -> bool {
        self.shares.has_limits() && self.shares.is_exceeded(self.max_size(), &lock(&self.shared.sizes))
    }

    /// Evicts a batch, as a lowered limit may need. Returns whether more may be waiting.
    pub(super) async fn evict_over_limits(&self) -> Result<bool, StoreError> {
        let _evicting = self.shared.evicting.lock().await;
        self.evict_batch(u64::MAX, None).await
    }

    /// Evicts for a commit that has just been made. It frees little more than the commit took, so that no single turn
    /// pays for a lowered limit.
    pub(super) async fn make_room(&self, commit: &Commit) -> Result<(), StoreError> {
        let _evicting = self.shared.evicting.lock().await;
        if !self.is_over_a_limit() {
            return Ok(());
        }
        // Other replicas may have made room.
        self.refresh_sizes().await?;
        let total = || lock(&self.shared.sizes).total();
        let enough = total().saturating_sub(2 * commit.size());
        while self.evict_batch(commit.size(), Some(commit.history)).await? && total() > enough {}
        Ok(())
    }

    /// Returns what each tenant has stored, also one that is no longer configured.
    pub(super) async fn refresh_sizes(&self) -> Result<Vec<(Tenant, StoredBytes)>, StoreError> {
        let configured: Vec<Tenant> = self.shares.tenants().cloned().collect();
        let mut sizes = self.storage().sizes(&configured).await?;
        sizes.tenants.retain(|tenant, _| *tenant != Tenant::of_store());
        let tenants = sizes.tenants.iter().map(|(tenant, usage)| (tenant.clone(), *usage)).collect();
        *lock(&self.shared.sizes) = sizes;
        Ok(tenants)
    }

    /// Evicts about `max_bytes` at most, from the tenant that is furthest over. Returns whether it found anything.
    async fn evict_batch(&self, max_bytes: u64, spared: Option<TurnId>) -> Result<bool, StoreError> {
        let excesses = self.shares.excesses(self.max_size(), &lock(&self.shared.sizes));
        for (tenant, excess) in excesses {
            let oldest = HistoryScan::oldest(Keep::Responses.positions());
            let mut candidates = self.storage().histories(&tenant, oldest).await?;
            candidates.retain(|history| spared != Some(history.id) && !self.shared.reservations.is_in_use(history.id));
            // With some room to spare, a full store need not evict at every commit.
            let headroom = (self.shares.of(&tenant).unwrap_or(0) / 200).min(MAX_HEADROOM);
            let evicted = first_weighing(&candidates, excess.min(max_bytes) + headroom);
            if !evicted.is_empty() {
                self.evict(&tenant, evicted).await?;
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn evict(&self, tenant: &Tenant, histories: &[HistoryUse]) -> Result<(), StoreError> {
        let now = self.now().await?;
        let mut removals = Vec::new();
        for contents in self.contents(tenant, histories).await? {
            // An older format has not marked the histories that must stay.
            removals.push(match contents.keep(now) {
                Keep::Responses => Removal::of_all(&contents),
                keep => Removal::of_nothing(&contents, keep),
            });
        }
        self.remove(tenant, &removals, Cause::Evicted).await.map(drop)
    }
}

/// Returns the fewest of the first histories that weigh this much together, or else all.
fn first_weighing(histories: &[HistoryUse], bytes: u64) -> &[HistoryUse] {
    let mut weight = 0;
    let is_enough = |history: &HistoryUse| {
        weight += history.weight;
        weight >= bytes
    };
    histories.iter().position(is_enough).map_or(histories, |last| &histories[..=last])
}

const MAX_HEADROOM: u64 = 256 << 10;
