//! Removes whole histories: those that have expired, and the least recently used when room is short.

use super::storage::HistoryUse;
use super::{Commit, KEYS_AT_ONCE, Key, Kind, Label, Scan, Store, StoreError};
use crate::model::{Tenant, TurnId};
use crate::sync::lock;

impl Store {
    /// Removes a batch of the histories that have expired or exceed a limit. Returns whether more may be waiting.
    pub(crate) async fn sweep(&self) -> Result<bool, StoreError> {
        self.shared.watchers.prune();
        let mut has_more = false;
        for tenant in self.refresh_sizes().await? {
            let mut expired = self.storage().least_used(&tenant, HISTORIES_AT_ONCE).await?;
            expired.retain(|history| history.idle >= self.shared.retention);
            has_more |= expired.len() == HISTORIES_AT_ONCE;
            self.remove_histories(&tenant, expired.iter().map(|history| history.id).collect()).await?;
        }
        let _evicting = self.shared.evicting.lock().await;
        let has_evicted = self.evict_batch(u64::MAX, None).await?;
        Ok(has_more || has_evicted)
    }

    pub(super) fn is_over_a_limit(&self) -> bool {
        self.shares.is_exceeded(&lock(&self.shared.sizes))
    }

    /// Evicts for a commit that has just been made. It frees little more than the commit took, so that no single turn
    /// pays for a lowered cap.
    pub(super) async fn make_room(&self, tenant: &Tenant, commit: &Commit) -> Result<(), StoreError> {
        let _evicting = self.shared.evicting.lock().await;
        if !self.is_over_a_limit() {
            return Ok(());
        }
        // Other replicas may have made room.
        self.refresh_sizes().await?;
        let total = || lock(&self.shared.sizes).total();
        let enough = total().saturating_sub(2 * commit.weight());
        while self.evict_batch(commit.weight(), Some((tenant, commit.history))).await? && total() > enough {}
        Ok(())
    }

    /// Removes a row's history if that has expired, since such a row looks absent and yet is in a commit's way.
    pub(crate) async fn remove_if_expired(&self, tenant: &Tenant, key: Key) -> Result<bool, StoreError> {
        let row = self.rows_even_if_expired(tenant, &[key]).await?.pop().flatten();
        let Some(row) = row.filter(|row| row.idle >= self.shared.retention) else { return Ok(false) };
        Box::pin(self.remove_histories(tenant, vec![row.history])).await?;
        Ok(true)
    }

    /// Removes all the rows of these histories, and retires their threads.
    ///
    /// A large history takes several commits. Its newest rows go first, so that no turn is left without its ancestors.
    async fn remove_histories(&self, tenant: &Tenant, mut histories: Vec<TurnId>) -> Result<(), StoreError> {
        while let Some(&first) = histories.first() {
            let limit = KEYS_AT_ONCE.div_ceil(histories.len());
            let scans: Vec<Scan> = histories.iter().map(|id| Scan::last(Label::history(*id), limit)).collect();
            let found = self.keys_of_each(tenant, &scans).await?;
            let (threads, others): (Vec<Key>, Vec<Key>) = found.iter().flatten().partition(|key| key.is(Kind::Thread));
            let threads: Vec<TurnId> = threads.into_iter().map(Key::turn_id).collect();
            let mut commit = Commit::removing(first, others);
            self.retire(tenant, &threads, &mut commit).await?;
            if commit.is_empty() {
                break;
            }
            match self.write(tenant, &commit).await {
                // A history is scanned until it is found empty, since a turn may have joined it meanwhile.
                Ok(()) => {
                    let scanned = histories.into_iter().zip(&found);
                    histories = scanned.filter(|(_, keys)| !keys.is_empty()).map(|(id, _)| id).collect();
                }
                Err(StoreError::Conflict(_)) => {}
                Err(cause) => return Err(cause),
            }
        }
        Ok(())
    }

    /// Returns every tenant that is configured or has stored something.
    pub(super) async fn refresh_sizes(&self) -> Result<Vec<Tenant>, StoreError> {
        let configured: Vec<Tenant> = self.shares.tenants().cloned().collect();
        let sizes = self.storage().sizes(&configured).await?;
        let tenants = sizes.tenants.keys().cloned().collect();
        *lock(&self.shared.sizes) = sizes;
        Ok(tenants)
    }

    /// Evicts about `max_bytes` at most, from the tenant that is furthest over. Returns whether it evicted anything.
    async fn evict_batch(&self, max_bytes: u64, spared: Option<(&Tenant, TurnId)>) -> Result<bool, StoreError> {
        let excesses = self.shares.excesses(&lock(&self.shared.sizes));
        for (tenant, excess) in excesses {
            let mut candidates = self.storage().least_used(&tenant, HISTORIES_AT_ONCE).await?;
            candidates.retain(|history| spared != Some((&tenant, history.id)));
            // With some room to spare, a full store need not evict at every commit.
            let headroom = (self.shares.of(&tenant) / 200).min(MAX_HEADROOM);
            let evicted = first_weighing(&candidates, excess.min(max_bytes) + headroom);
            if !evicted.is_empty() {
                self.remove_histories(&tenant, evicted).await?;
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Returns the fewest of the first histories that weigh this much together, or else all.
fn first_weighing(histories: &[HistoryUse], bytes: u64) -> Vec<TurnId> {
    let mut chosen = Vec::new();
    let mut weight = 0;
    for history in histories {
        if weight >= bytes {
            break;
        }
        chosen.push(history.id);
        weight += history.weight;
    }
    chosen
}

/// Keeps one step from stalling the commits behind it.
pub(super) const HISTORIES_AT_ONCE: usize = 64;
const MAX_HEADROOM: u64 = 256 << 10;
