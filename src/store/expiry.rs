//! Decides what has expired, by the retentions of responses and of conversations.

use std::time::Duration;

use super::contents::HistoryContents;
use super::keep::Keep;
use super::removal::{Cause, Removal};
use super::state::{Query, StoredBytes};
use super::storage::{HistoryScan, HistoryUse, millis};
use super::{HISTORIES_AT_ONCE, IDEMPOTENCY_LIFETIME, Store, StoreError};
use crate::model::{Tenant, TurnId};
use crate::observe::METRICS;
use crate::sync::lock;

/// Each counts from a history's last use.
pub(super) struct Lifetimes {
    pub(super) responses: Duration,
    /// [`Duration::MAX`] keeps them until they are deleted.
    pub(super) conversations: Duration,
}

impl Lifetimes {
    /// Returns how long a history can be unused before something in it expires.
    fn shortest_in(&self, keep: Keep) -> Duration {
        match keep {
            Keep::Responses => self.responses,
            Keep::IdempotencyKey => self.responses.min(IDEMPOTENCY_LIFETIME),
            Keep::Conversation => self.responses.min(self.conversations),
            Keep::OnlyConversations => self.conversations,
        }
    }
}

impl Store {
    /// Removes a batch of what has expired or exceeds a limit. Returns whether more may be waiting.
    pub(crate) async fn sweep(&self) -> Result<bool, StoreError> {
        self.shared.watchers.prune();
        let now = self.now().await?;
        // Each step is taken even if another fails, as one may on a cluster's shard.
        let mut steps = vec![self.classify_old_histories(now).await];
        for (tenant, usage) in self.refresh_sizes().await? {
            report_usage(&tenant, usage);
            for keep in Keep::ALL {
                steps.push(self.expire_batch(&tenant, keep, now).await);
            }
        }
        steps.push(self.evict_over_limits().await);
        self.save_status().await?;
        steps.into_iter().try_fold(false, |has_more, step| Ok(step? || has_more))
    }

    /// Returns how long to wait between sweeps, so that nothing outlasts its retention by much.
    pub(crate) fn sweep_interval(&self) -> Duration {
        let shortest = self.shared.lifetimes.shortest_in(Keep::Conversation);
        (shortest / 20).clamp(Duration::from_millis(50), Duration::from_mins(1))
    }

    /// Removes what has expired in one history. That is needed once a conversation no longer keeps it.
    pub(crate) async fn expire_history(&self, tenant: &Tenant, id: TurnId) -> Result<(), StoreError> {
        let query = Query { histories: vec![id], ..Query::default() };
        let state = self.storage().state(tenant, query).await?.history(id);
        let history = state.last_use.map(|last_use| HistoryUse::new(id, last_use.position(), state.weight));
        self.expire(tenant, history.as_slice(), self.now().await?).await.map(drop)
    }

    async fn expire_batch(&self, tenant: &Tenant, keep: Keep, now: u64) -> Result<bool, StoreError> {
        let Some(latest) = now.checked_sub(millis(self.shared.lifetimes.shortest_in(keep))) else { return Ok(false) };
        let mut due = self.storage().histories(tenant, HistoryScan::oldest(keep.positions_used(0..=latest))).await?;
        let is_full_batch = due.len() == HISTORIES_AT_ONCE;
        due.retain(|history| !self.shared.reservations.is_in_use(history.id));
        let is_done = self.expire(tenant, &due, now).await?;
        Ok(!is_done || (is_full_batch && !due.is_empty()))
    }

    /// Returns false if it has stopped early, because one of the histories was used meanwhile.
    async fn expire(&self, tenant: &Tenant, histories: &[HistoryUse], now: u64) -> Result<bool, StoreError> {
        let mut removals = Vec::new();
        for contents in self.contents(tenant, histories).await? {
            removals.push(self.expired_in(tenant, &contents, now).await?);
        }
        self.remove(tenant, &removals, Cause::Expired).await
    }

    async fn expired_in(&self, tenant: &Tenant, contents: &HistoryContents, now: u64) -> Result<Removal, StoreError> {
        let lifetimes = &self.shared.lifetimes;
        let is_within = |lifetime| now < contents.history.last_use.at + millis(lifetime);
        let keeps_conversations = !contents.conversations.is_empty() && is_within(lifetimes.conversations);
        Ok(match (is_within(lifetimes.responses), keeps_conversations) {
            (true, true) => Removal::of_nothing(contents, Keep::Conversation),
            (true, false) => {
                Removal::of(contents, contents.keys_of_conversations(), contents.keep_without_conversations(now))
            }
            (false, true) => {
                Removal::of(contents, self.keys_no_conversation_needs(tenant, contents).await?, Keep::OnlyConversations)
            }
            (false, false) => Removal::of_all(contents),
        })
    }

    /// Finds what keeps a batch of the histories from before an upgrade. Returns whether more are waiting.
    ///
    /// Until then they count as evictable. None is lost for that, since each removal looks into its history first.
    async fn classify_old_histories(&self, now: u64) -> Result<bool, StoreError> {
        let status = self.status().await?;
        let upgrade = lock(&status.upgrade).clone();
        let Some((name, reached)) = upgrade.unclassified.last() else { return Ok(false) };
        let tenant = &Tenant::named(name);
        let scan = HistoryScan::oldest(Keep::Responses.positions_used(*reached..=upgrade.at));
        let histories = self.storage().histories(tenant, scan).await?;
        let contents = self.contents(tenant, &histories).await?;
        let classified: Vec<_> =
            contents.iter().map(|contents| Removal::of_nothing(contents, contents.keep(now))).collect();

        if self.remove(tenant, &classified, Cause::Expired).await? {
            let unclassified = &mut lock(&status.upgrade).unclassified;
            unclassified.pop();
            // The next batch may have more histories of the same millisecond.
            let next = histories.get(HISTORIES_AT_ONCE - 1).map(|last| last.last_use.at.max(reached + 1));
            unclassified.extend(next.map(|next| (name.clone(), next)));
        }
        Ok(true)
    }
}

fn report_usage(tenant: &Tenant, usage: StoredBytes) {
    let responses = usage.content.saturating_sub(usage.kept + usage.files);
    for (part, bytes) in
        [("responses", responses), ("kept", usage.kept), ("files", usage.files), ("records", usage.records)]
    {
        METRICS.stored(tenant.name(), part, bytes);
    }
}
