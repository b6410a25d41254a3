//! Where histories and threads live. Knows nothing of vendors or front ends.
//!
//! [`Store`] has the records and every policy: retention, shares, eviction and retries. `changes` does the accounting
//! for each commit. Below them, [`Storage`] is all that SQLite, Redis and memory must each provide: atomic reads and
//! writes.

mod calls;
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
mod health;
mod item_range;
mod items;
mod job_stops;
mod keep;
mod key;
mod memory;
mod owner_file;
mod private_files;
mod reads;
mod record;
mod redis;
mod remotes;
mod removal;
mod reservations;
mod shared_input;
mod shares;
mod sqlite;
mod state;
mod status;
mod storage;
mod system_messages;
#[cfg(test)]
mod tests;
mod thread;
mod watch;
mod writes;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{Notify, OnceCell};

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
pub(crate) use self::owner_file::OwnerFile;
pub(crate) use self::reads::parse;
pub(crate) use self::record::{Inherited, Record, TurnContent};
pub(crate) use self::remotes::Remote;
use self::reservations::Reservations;
pub(crate) use self::reservations::{Addition, AdditionKind, Reservation};
use self::shares::Shares;
use self::status::Status;
pub(crate) use self::storage::{Finding, Lock, Scan, StoredRow};
use self::storage::{Sizes, Storage};
pub(crate) use self::thread::{SealedLog, StoredThread, Thread};
use self::watch::Watchers;
use crate::config::{StoreLocation, StoreSettings, TenantSettings};
use crate::model::{Digest, Tenant};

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
    /// Opens the store that the settings name.
    /// `memory:` cannot keep a secret across restarts, and uses `default_secret`.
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

    fn storage(&self) -> &dyn Storage {
        self.shared.storage.as_ref()
    }
}

/// Format 2 has the same layout, and its rows are read as they are. Its release cannot read today's.
const FORMAT_VERSION: i32 = 3;
/// How long an idempotency key is honoured.
pub(crate) const IDEMPOTENCY_LIFETIME: Duration = Duration::from_hours(24);
/// Keeps one step of a sweep from stalling the commits behind it.
const HISTORIES_AT_ONCE: usize = 64;
const ROWS_AT_ONCE: usize = 64;
const KEYS_AT_ONCE: usize = 1000;
