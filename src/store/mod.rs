//! Where histories and threads live. Knows nothing of vendors or front ends.
//!
//! [`Store`] has the records and every policy: retention, shares, eviction and retries. `changes` does the accounting for
//! each commit. Below them, [`Storage`] is all that SQLite, Redis and memory must each provide: atomic reads and writes.

mod changes;
mod clock;
mod commit;
mod contents;
mod conversation;
mod deletions;
mod endings;
mod erasures;
mod error;
mod eviction;
mod expiry;
mod files;
mod format1;
mod item_range;
mod items;
mod job_stops;
mod keep;
mod key;
mod memory;
mod owner;
mod record;
mod redis;
mod remotes;
mod removal;
mod room;
mod shared_input;
mod shares;
mod sqlite;
mod state;
mod status;
mod storage;
#[cfg(test)]
mod tests;
mod thread;
mod watch;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use opentelemetry::KeyValue;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, OnceCell};
use tokio::time::{Instant, sleep};

pub(crate) use self::commit::{Commit, Expect, Row};
pub(crate) use self::conversation::{Conversation, Lease, Leased};
pub(crate) use self::deletions::Deletion;
pub(crate) use self::endings::Ending;
pub(crate) use self::erasures::EndUsers;
pub(crate) use self::error::StoreError;
use self::expiry::Lifetimes;
pub(crate) use self::files::StoredFile;
pub(crate) use self::item_range::{DeletedItems, IndexRanges, ItemRange};
pub(crate) use self::items::{Chunk, Listed};
use self::job_stops::RunningJobs;
pub(crate) use self::keep::Keep;
pub(crate) use self::key::{Key, Kind, Label};
pub(crate) use self::owner::OwnerFile;
pub(crate) use self::record::{Inherited, Record, TurnContent};
pub(crate) use self::remotes::Remote;
use self::room::Reservations;
pub(crate) use self::room::{Content, Need, Room};
use self::shares::Shares;
use self::status::Status;
pub(crate) use self::storage::{Finding, Lock, Scan, StoredRow};
use self::storage::{Sizes, Storage};
pub(crate) use self::thread::{SealedLog, StoredThread, Thread};
use self::watch::Watchers;
use crate::config::{StoreLocation, StoreSettings, TenantSettings};
use crate::model::{Digest, Tenant};
use crate::observe::Span;
use crate::sync::lock;

/// A clone uses the same store.
#[derive(Clone)]
pub(crate) struct Store {
    shared: Arc<Shared>,
    shares: Arc<Shares>,
    /// Whether calls wait for a store that is unavailable.
    retries: bool,
}

struct Shared {
    storage: Box<dyn Storage>,
    is_in_memory: bool,
    old_format: OldFormat,
    lifetimes: Lifetimes,
    status: OnceCell<Status>,
    /// As of the latest commit or sweep of this process.
    sizes: Mutex<Sizes>,
    reservations: Arc<Reservations>,
    evicting: tokio::sync::Mutex<()>,
    deletions_due: Notify,
    watchers: Watchers,
    running_jobs: RunningJobs,
}

/// What to do with a store that has an older format.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OldFormat {
    Upgrade,
    /// Fail instead, since an older release may still be serving from it.
    Refuse,
}

impl Store {
    /// Opens the store that the settings name. `default_secret` serves one that cannot keep a secret of its own.
    pub(crate) fn open(
        settings: &StoreSettings,
        old_format: OldFormat,
        default_secret: Digest,
    ) -> Result<Self, StoreError> {
        let storage: Box<dyn Storage> = match &settings.location {
            StoreLocation::Memory => Box::new(memory::Memory::new(default_secret)),
            StoreLocation::Sqlite(path) => Box::new(sqlite::Sqlite::open(path, old_format)?),
            StoreLocation::Redis(address) => Box::new(redis::Redis::new(address, settings.durable, old_format)),
            StoreLocation::Default => {
                let path = StoreLocation::default_path().map_err(StoreError::Failed)?;
                Box::new(sqlite::Sqlite::open(&path, old_format)?)
            }
        };
        let shared = Shared {
            storage,
            is_in_memory: settings.location == StoreLocation::Memory,
            old_format,
            lifetimes: Lifetimes {
                responses: settings.retention,
                conversations: settings.conversation_retention.unwrap_or(Duration::MAX),
            },
            status: OnceCell::new(),
            sizes: Mutex::default(),
            reservations: Arc::default(),
            evicting: tokio::sync::Mutex::default(),
            deletions_due: Notify::new(),
            watchers: Watchers::default(),
            running_jobs: RunningJobs::default(),
        };
        Ok(Self { shared: Arc::new(shared), shares: Arc::new(Shares::new(settings.size_limit(), &[])), retries: false })
    }

    /// Returns the same store, divided among these tenants.
    pub(crate) fn for_tenants(&self, tenants: &[TenantSettings]) -> Self {
        Self { shares: Arc::new(Shares::new(self.shares.max_size, tenants)), ..self.clone() }
    }

    /// Returns the configured tenants, or else the default one.
    pub(crate) fn tenants(&self) -> impl Iterator<Item = &Tenant> {
        self.shares.tenants()
    }

    /// Returns the same store, with calls that wait through a restart or a failover. That is for work which has
    /// already cost a vendor turn.
    pub(crate) fn with_retries(&self) -> Self {
        Self { retries: true, ..self.clone() }
    }

    pub(crate) async fn rows(&self, tenant: &Tenant, keys: &[Key]) -> Result<Vec<Option<StoredRow>>, StoreError> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.call("rows", || self.storage().rows(tenant, keys)).await
    }

    pub(crate) async fn row(&self, tenant: &Tenant, key: Key) -> Result<Option<StoredRow>, StoreError> {
        Ok(self.rows(tenant, &[key]).await?.pop().flatten())
    }

    pub(crate) async fn value(&self, tenant: &Tenant, key: Key) -> Result<Option<Bytes>, StoreError> {
        Ok(self.row(tenant, key).await?.map(|row| row.value))
    }

    pub(crate) async fn read<T: DeserializeOwned>(&self, tenant: &Tenant, key: Key) -> Result<Option<T>, StoreError> {
        self.value(tenant, key).await?.as_deref().map(parse).transpose()
    }

    /// Returns the values of a row and all its ancestors, oldest first.
    pub(crate) async fn chain(&self, tenant: &Tenant, last: Key) -> Result<Vec<Bytes>, StoreError> {
        let mut values = Vec::new();
        let mut next = Some(last);
        while let Some(key) = next {
            let keys = self.call("ancestry", || self.storage().ancestry(tenant, key, ROWS_AT_ONCE)).await?;
            for row in self.rows(tenant, &keys).await? {
                let row = row.ok_or(StoreError::Gone)?;
                crate::quota::memory::charge(row.value.len()).await?;
                next = row.parent;
                values.push(row.value);
            }
        }
        values.reverse();
        Ok(values)
    }

    pub(crate) async fn keys(&self, tenant: &Tenant, scan: Scan) -> Result<Vec<Key>, StoreError> {
        Ok(self.keys_of_each(tenant, &[scan]).await?.pop().unwrap_or_default())
    }

    /// Returns the keys of all the rows with a label, in order.
    pub(crate) async fn all_keys(&self, tenant: &Tenant, label: Label) -> Result<Vec<Key>, StoreError> {
        let mut all = Vec::new();
        loop {
            let keys =
                self.keys(tenant, Scan { after: all.last().copied(), ..Scan::first(label, KEYS_AT_ONCE) }).await?;
            all.extend_from_slice(&keys);
            if keys.len() < KEYS_AT_ONCE {
                return Ok(all);
            }
        }
    }

    pub(crate) async fn blob(&self, tenant: &Tenant, digest: Digest) -> Result<Option<Bytes>, StoreError> {
        let bytes = self.call("blob", || self.storage().blob(tenant, digest)).await?;
        crate::quota::memory::charge(bytes.as_ref().map_or(0, Bytes::len)).await?;
        Ok(bytes)
    }

    /// Writes all of a commit durably, or nothing. Then it evicts what must go to make room for it.
    pub(crate) async fn commit(&self, tenant: &Tenant, mut commit: Commit) -> Result<(), StoreError> {
        self.commit_without_evicting(tenant, &mut commit).await?;
        if commit.is_growth() && self.is_over_a_limit() {
            // The commit stands, and the next one or a sweep will try again.
            if let Err(cause) = Box::pin(self.make_room(&commit)).await {
                tracing::warn!(%cause, "cannot evict histories");
            }
        }
        Ok(())
    }

    /// Takes a lock, unless someone else has it. A lock ends when it is dropped, or with its process.
    pub(crate) async fn lock(&self, tenant: &Tenant, key: Key) -> Result<Option<Lock>, StoreError> {
        self.storage().lock(tenant, key).await
    }

    pub(crate) async fn is_locked(&self, tenant: &Tenant, key: Key) -> Result<bool, StoreError> {
        self.call("is_locked", || self.storage().is_locked(tenant, key)).await
    }

    /// Returns once every replica can see that the locks dropped so far have ended.
    pub(crate) async fn flush_lock_releases(&self) {
        self.storage().flush_lock_releases().await;
    }

    /// Returns the key that encrypts summaries. It lasts as long as the store.
    pub(crate) async fn secret(&self) -> Result<Digest, StoreError> {
        self.call("secret", || self.storage().secret()).await
    }

    /// Fails if the store would take no writes for this tenant. That saves a vendor turn which could not be kept.
    pub(crate) async fn check_writable(&self, tenant: &Tenant) -> Result<(), StoreError> {
        self.storage().check_writable(tenant).await.inspect_err(StoreError::count)
    }

    /// Fails unless the store can serve every tenant.
    pub(crate) async fn check_ready(&self) -> Result<(), StoreError> {
        let checks = self.tenants().map(|tenant| self.check_writable(tenant));
        futures_util::future::try_join_all(checks).await.map(drop)
    }

    /// Waits until what has been read is durable. Redis shows a write before it has confirmed that to its writer.
    pub(crate) async fn confirm_reads(&self, tenant: &Tenant) -> Result<(), StoreError> {
        self.call("confirm_reads", || self.storage().confirm_reads(tenant)).await
    }

    /// Overwrites the copies of removed rows that the store's files still hold.
    pub(crate) async fn scrub(&self) -> Result<(), StoreError> {
        self.storage().scrub().await
    }

    /// Reports on the settings that decide whether stored turns last.
    pub(crate) async fn describe(&self) -> Result<Vec<Finding>, StoreError> {
        self.storage().describe().await
    }

    /// Tries every operation once, and reports on the store's settings.
    pub(crate) async fn diagnose(&self) -> Result<Vec<Finding>, StoreError> {
        storage::exercise(self.storage()).await?;
        self.describe().await
    }

    fn storage(&self) -> &dyn Storage {
        self.shared.storage.as_ref()
    }

    /// Adds to a commit what depends on the store's present state, and tries again if that changes meanwhile.
    async fn commit_without_evicting(&self, tenant: &Tenant, commit: &mut Commit) -> Result<(), StoreError> {
        let mut retires = std::mem::take(&mut commit.retires);
        retires.sort_unstable();
        retires.dedup();
        let given = (commit.expects.len(), commit.removes.len(), commit.puts.len());
        loop {
            commit.expects.extend(commit.end_users.expectation());
            let threads = self.retire(tenant, &retires, commit).await?;
            let Err(cause) = self.write(tenant, commit).await else { return Ok(()) };
            let StoreError::Conflict(key) = cause else { return Err(cause) };
            if !commit.end_users.is_empty() {
                // An erasure is the true cause of any other conflict that comes with it.
                commit.end_users = Box::pin(self.unless_erased(tenant, &commit.end_users)).await?;
            }
            // Two conflicts only need another try: another person's erasure, and a thread that a turn has just taken.
            if !key.is(Kind::Erasure) && !threads.contains(&key) {
                return Err(cause);
            }
            commit.expects.truncate(given.0);
            commit.removes.truncate(given.1);
            commit.puts.truncate(given.2);
        }
    }

    pub(crate) async fn keys_of_each(&self, tenant: &Tenant, scans: &[Scan]) -> Result<Vec<Vec<Key>>, StoreError> {
        if scans.is_empty() {
            return Ok(Vec::new());
        }
        self.call("keys", || self.storage().keys(tenant, scans)).await
    }

    /// Passes a commit to the storage as it is, and tells those who wait for it.
    async fn write(&self, tenant: &Tenant, commit: &Commit) -> Result<(), StoreError> {
        let commit_now = || async { self.storage().commit(tenant, commit, self.now().await?).await };
        let sizes = self.call("commit", commit_now).await?;
        tracing::debug!(rows = commit.puts.len(), removed = commit.removes.len(), bytes = commit.size(), "committed");
        lock(&self.shared.sizes).update(sizes);
        self.shared.watchers.notify(commit.history);
        if commit.puts.iter().any(|row| row.due_in == Some(Duration::ZERO)) {
            self.shared.deletions_due.notify_one();
        }
        Ok(())
    }

    /// Makes a call inside a span of its own.
    async fn call<T, F>(&self, operation: &'static str, call: impl Fn() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let span = Span::start(|| format!("store {operation}"));
        span.describe(|| [KeyValue::new("db.operation.name", operation)]);
        let result = self.retrying(call).await.inspect_err(StoreError::count);
        // A conflict is an answer, which its caller expects.
        if result.as_ref().is_err_and(|cause| !matches!(cause, StoreError::Conflict(_))) {
            span.fail("store_error");
        }
        tracing::trace!(operation, is_ok = result.is_ok(), "store call");
        result
    }

    /// Makes a call, and repeats it while the store is unavailable if this handle retries.
    ///
    /// A commit that got no answer is always repeated, since only that shows whether it was made.
    async fn retrying<T, F>(&self, call: impl Fn() -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let deadline = Instant::now() + MAX_RETRY_TIME;
        let mut pause = Duration::from_millis(20);
        let mut is_in_doubt = false;
        loop {
            let cause = match call().await {
                Err(StoreError::InDoubt(cause)) => {
                    is_in_doubt = true;
                    cause
                }
                Err(StoreError::Unavailable(cause)) if self.retries || is_in_doubt => cause,
                result => return result,
            };
            if Instant::now() >= deadline {
                return Err(if is_in_doubt { StoreError::InDoubt(cause) } else { StoreError::Unavailable(cause) });
            }
            sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
    }
}

/// Charges the request for a value that is read and dropped again. Small ones would only add up to a false total.
async fn charge_if_large(bytes: usize) -> Result<(), StoreError> {
    if bytes > 2 * items::CHUNK_BYTES {
        crate::quota::memory::charge(bytes).await?;
    }
    Ok(())
}

/// Reads a stored value. A record nests a few levels deeper than the request's fields in it, so depth is not limited.
pub(crate) fn parse<T: DeserializeOwned>(value: &[u8]) -> Result<T, StoreError> {
    let mut deserializer = serde_json::Deserializer::from_slice(value);
    deserializer.disable_recursion_limit();
    Ok(T::deserialize(&mut deserializer)?)
}

/// Format 2 has the same layout, and its rows are read as they are. Its release cannot read today's.
const FORMAT_VERSION: i32 = 3;
/// Longer than a failover takes with Redis Cluster's default timeout of 15 s.
const MAX_RETRY_TIME: Duration = Duration::from_secs(20);
/// How long an idempotency key is honoured.
pub(crate) const IDEMPOTENCY_LIFETIME: Duration = Duration::from_hours(24);
/// Keeps one step of a sweep from stalling the commits behind it.
const HISTORIES_AT_ONCE: usize = 64;
const ROWS_AT_ONCE: usize = 64;
const KEYS_AT_ONCE: usize = 1000;
