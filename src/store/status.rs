//! The one row about the store itself: its clock, and what an upgrade has left to do.

use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::clock::{Clock, Reading};
use super::keep::Keep;
use super::state::{FILES, Query};
use super::storage::{HistoryScan, millis};
use super::{Commit, FORMAT_VERSION, KEYS_AT_ONCE, Key, Label, OldFormat, Row, Store, StoreError, parse};
use crate::model::Tenant;
use crate::sync::lock;

/// What this process knows of that row.
pub(super) struct Status {
    pub(super) clock: Clock,
    pub(super) upgrade: Mutex<Upgrade>,
    saved_at: Mutex<Option<Instant>>,
}

/// Part of the store's format.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedStatus {
    pub(super) clock: Reading,
    pub(super) upgrade: Upgrade,
}

/// Part of the store's format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Upgrade {
    /// When it was made.
    pub(super) at: u64,
    /// The tenants whose older histories have yet to be searched for conversations and idempotency keys. Each has the
    /// time of last use that the search has reached.
    pub(super) unclassified: Vec<(String, u64)>,
    /// `max_size` at that time, and what it was raised to because the upgraded data was larger.
    raised_size: Option<(u64, u64)>,
}

impl Store {
    /// Returns the time on the store's clock, in milliseconds.
    pub(crate) async fn now(&self) -> Result<u64, StoreError> {
        Ok(self.status().await?.clock.now())
    }

    /// Loads the status on first use, since Redis may be unavailable when the bridge starts.
    pub(super) async fn status(&self) -> Result<&Status, StoreError> {
        if let Some(status) = self.shared.status.get() {
            return Ok(status);
        }
        Box::pin(self.shared.status.get_or_try_init(|| self.load_status())).await
    }

    /// Returns the size past which histories are evicted.
    pub(super) fn max_size(&self) -> Option<u64> {
        let max_size = self.shares.max_size?;
        let Some(status) = self.shared.status.get() else { return Some(max_size) };
        let upgrade = lock(&status.upgrade);
        // After one retention, the responses from before the upgrade have expired.
        let is_recent = status.clock.now() < upgrade.at + millis(self.shared.lifetimes.responses);
        let raised = upgrade.raised_size.filter(|(configured, _)| is_recent && *configured == max_size);
        Some(raised.map_or(max_size, |(_, raised)| raised))
    }

    /// Shares the clock with other replicas and with the next start, unless that was done lately.
    pub(super) async fn save_status(&self) -> Result<(), StoreError> {
        let status = self.status().await?;
        if lock(&status.saved_at).is_some_and(|at| at.elapsed() < SAVE_INTERVAL) {
            return Ok(());
        }
        let earlier = self.saved_status().await?.map(|saved| saved.clock);
        let clock = status.clock.reading_after(earlier, self.storage().system_time().await?);
        let saved = SavedStatus { clock, upgrade: lock(&status.upgrade).clone() };
        self.storage().commit(&Tenant::of_store(), &saved.commit(), clock.store).await?;
        *lock(&status.saved_at) = Some(Instant::now());
        Ok(())
    }

    async fn load_status(&self) -> Result<Status, StoreError> {
        let system_time = self.storage().system_time().await?;
        let saved = match self.saved_status().await? {
            Some(saved) => saved,
            None => self.first_status(system_time).await?,
        };
        let clock = Clock::resume(saved.clock, system_time);
        Ok(Status { clock, upgrade: Mutex::new(saved.upgrade), saved_at: Mutex::default() })
    }

    /// An unreadable row counts as none, so that it is written anew.
    async fn saved_status(&self) -> Result<Option<SavedStatus>, StoreError> {
        let row = self.storage().rows(&Tenant::of_store(), &[Key::status()]).await?.pop().flatten();
        Ok(row.and_then(|row| parse(&row.value).ok()))
    }

    /// Makes the status of a store that is new, or that an older format has written. It is safe to repeat.
    async fn first_status(&self, system_time: u64) -> Result<SavedStatus, StoreError> {
        let sizes = self.storage().sizes(&[]).await?;
        let mut last_use = None;
        let mut upgrade = Upgrade::default();
        for tenant in sizes.tenants.keys().filter(|_| self.shared.old_format == OldFormat::Upgrade) {
            self.count_old_files(tenant).await?;
            upgrade.unclassified.push((tenant.name().to_owned(), 0));
            for keep in Keep::ALL {
                let latest = HistoryScan { positions: keep.positions(), is_descending: true, limit: 1 };
                let latest = self.storage().histories(tenant, latest).await?.pop();
                last_use = last_use.max(latest.map(|history| history.last_use.at));
            }
        }
        // Older formats stamped their histories with the system's clock.
        upgrade.at = last_use.map_or(system_time, |time| time.min(system_time));

        if last_use.is_some() {
            tracing::info!(format = FORMAT_VERSION, "the store has been upgraded, and older releases cannot open it");
        }

        let size = self.storage().sizes(&[]).await?.total();
        if let Some(max_size) = self.shares.max_size.filter(|max_size| size > *max_size && last_use.is_some()) {
            tracing::warn!(size, max_size, "the upgraded store may exceed store.max_size for one store.retention");
            upgrade.raised_size = Some((max_size, size + size / 10));
        }
        Ok(SavedStatus { clock: Reading { store: upgrade.at, system: upgrade.at }, upgrade })
    }

    /// Format 2 counted files together with the other rows that belong to no history.
    async fn count_old_files(&self, tenant: &Tenant) -> Result<(), StoreError> {
        if self.storage().state(tenant, Query::usage()).await?.history(FILES).weight != 0 {
            return Ok(());
        }
        let mut weight = 0;
        for keys in self.all_keys(tenant, Label::files(None)).await?.chunks(KEYS_AT_ONCE) {
            let state = self.storage().state(tenant, Query { rows: keys.to_vec(), ..Query::default() }).await?;
            weight += state.rows.values().flatten().map(|header| header.weight).sum::<u64>();
        }
        if weight > 0 {
            let commit = Commit { old_files: Some(weight), ..Commit::outside_histories() };
            self.storage().commit(tenant, &commit, 0).await?;
        }
        Ok(())
    }
}

impl SavedStatus {
    pub(super) fn commit(&self) -> Commit {
        Commit::outside_histories().put(Row::new(Key::status(), self).lasting())
    }
}

const SAVE_INTERVAL: Duration = Duration::from_secs(50);
