//! Where histories and threads live. Each operation is whole and atomic. Knows nothing of vendors.

mod commit;
mod key;
mod lock;
mod memory;
mod reads;
mod record;
mod redis;
mod sqlite;
#[cfg(test)]
mod tests;
mod thread;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

pub(crate) use self::commit::{Commit, Expect, Row};
pub(crate) use self::key::{Key, Kind};
pub(crate) use self::reads::{Lease, Leased};
pub(crate) use self::record::{Conversation, Inherited, Listed, Position, Record, Replies, Transcript};
pub(crate) use self::thread::{OutlineEntry, Thread, ThreadDetails};

use crate::config::{StoreLocation, StoreSettings};
use crate::model::{Digest, Error, ErrorKind, Retry, Tenant, TurnId};

/// Everything belongs to a history, which expires and is evicted whole: usually a first turn with all its branches,
/// conversations, threads and blobs.
#[async_trait]
pub(crate) trait Store: Send + Sync {
    /// Returns a row's value, unless its history has expired.
    async fn row(&self, tenant: &Tenant, key: Key) -> Result<Option<Bytes>, StoreError>;

    /// Returns a row and all its ancestors, newest first. If any of them is missing, it returns nothing.
    async fn chain(&self, tenant: &Tenant, key: Key) -> Result<Vec<Bytes>, StoreError>;

    /// Returns all the rows of a history, in no order.
    async fn rows(&self, tenant: &Tenant, history: TurnId) -> Result<Vec<(Key, Bytes)>, StoreError>;

    async fn blob(&self, tenant: &Tenant, digest: Digest) -> Result<Option<Bytes>, StoreError>;

    /// Takes a lock, unless someone else has it. A lock ends when it is dropped, or with its process.
    async fn lock(&self, tenant: &Tenant, key: Key) -> Result<Option<Lock>, StoreError>;

    async fn is_locked(&self, tenant: &Tenant, key: Key) -> Result<bool, StoreError>;

    /// Returns once every replica can see that the locks dropped so far have ended.
    async fn settle(&self) {}

    /// Returns the key that encrypts summaries. It lasts as long as the store.
    async fn secret(&self) -> Result<Digest, StoreError>;

    /// Returns each thread that a query finds, in the order of the queries. It changes nothing.
    async fn find_threads(&self, tenant: &Tenant, queries: Vec<ThreadQuery>) -> Result<Vec<FoundThread>, StoreError>;

    /// Takes the thread that stands at this turn, durably. Returns false if there is none, or if it is taken already.
    /// Unless it is put back or moved on within `hold`, a sweep retires it.
    async fn take(&self, tenant: &Tenant, thread: TurnId, hold: Duration) -> Result<bool, StoreError>;

    /// Fails if a server that holds the store takes no writes. That saves a vendor turn which could not be kept.
    async fn check_reachable(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Frees a taken thread where it stood.
    async fn put_back(&self, tenant: &Tenant, thread: TurnId) -> Result<(), StoreError>;

    /// Writes all of it durably, or nothing. Returns the threads to retire, also those of histories evicted for it.
    /// It makes room only for itself, so that no turn pays for a lowered cap.
    async fn commit(&self, tenant: &Tenant, commit: Commit) -> Result<Vec<Thread>, StoreError>;

    /// Removes a batch of abandoned threads, and of histories that have expired or exceed a lowered cap.
    async fn sweep(&self) -> Result<Swept, StoreError>;

    async fn ping(&self) -> Result<(), StoreError>;
}

pub(crate) type Lock = Box<dyn Send + Sync>;

/// Opens the store that the settings name. `default_secret` serves a store that cannot keep a secret of its own.
pub(crate) fn open(settings: &StoreSettings, default_secret: Digest) -> Result<Arc<dyn Store>, StoreError> {
    Ok(match &settings.location {
        StoreLocation::Memory => Arc::new(memory::Memory::new(settings, default_secret)),
        StoreLocation::Sqlite(path) => Arc::new(sqlite::Sqlite::open(path, settings)?),
        StoreLocation::Redis(url) => Arc::new(redis::Redis::open(url, settings)?),
        StoreLocation::Default => {
            Arc::new(sqlite::Sqlite::open(&StoreLocation::default_path().map_err(StoreError::Failed)?, settings)?)
        }
    })
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum ThreadQuery {
    /// The thread that stands at this turn, free or taken.
    Turn(TurnId),
    /// The newest free thread with this alias.
    Alias(Digest),
}

pub(crate) struct FoundThread {
    /// The index of the query that found it.
    pub(crate) query: usize,
    pub(crate) thread: Thread,
    pub(crate) is_taken: bool,
}

#[derive(Default)]
pub(crate) struct Swept {
    pub(crate) threads: Vec<Thread>,
    /// Whether the batch was full, so that another sweep would find more.
    pub(crate) more: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StoreError {
    /// What a turn builds on expired, or was evicted or deleted, while it ran.
    Gone,
    /// This row is not as the commit expects.
    Conflict(Key),
    /// The history alone is larger than the cap.
    TooLarge,
    /// A commit may have been made.
    InDoubt(String),
    Failed(String),
}

impl StoreError {
    fn newer_format(version: impl fmt::Display) -> Self {
        Self::Failed(format!(
            "it has format {version} and this release reads format {FORMAT_VERSION}; upgrade the bridge"
        ))
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gone => "the history was deleted or evicted meanwhile; see store.max_size and store.retention",
            Self::Conflict(_) => "the history was changed, deleted or evicted meanwhile",
            Self::TooLarge => "this history alone is larger than store.max_size; raise it, or send store: false",
            Self::InDoubt(cause) => return write!(f, "{cause}; the change may have been stored"),
            Self::Failed(cause) => cause,
        })
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(cause: serde_json::Error) -> Self {
        // serde's own message may quote stored content.
        Self::Failed(format!("a stored record is unreadable ({:?} error)", cause.classify()))
    }
}

impl From<StoreError> for Error {
    fn from(cause: StoreError) -> Self {
        let error = Self::new(ErrorKind::StoreUnavailable, format!("the bridge's store failed: {cause}"));
        // A retry would spend another vendor turn to the same end, or say the message twice.
        if matches!(cause, StoreError::TooLarge | StoreError::InDoubt(_)) { error.retry(Retry::Never) } else { error }
    }
}

const FORMAT_VERSION: i32 = 1;
/// Keeps one sweep from stalling the turns behind it.
const SWEEP_BATCH: usize = 128;

fn millis(duration: Duration) -> u64 {
    // Far enough to mean never, and small enough to add to a time stamp that SQLite holds as an i64.
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX).min(1 << 60)
}

/// Follows a row's parents, for [`Store::chain`]. `load` gives a row's value and parent.
fn walk_chain(
    last: Key,
    load: impl Fn(Key) -> Result<Option<(Bytes, Option<Key>)>, StoreError>,
) -> Result<Vec<Bytes>, StoreError> {
    let mut chain = Vec::new();
    let mut next = Some(last);
    while let Some(key) = next {
        let Some((value, parent)) = load(key)? else { return Ok(Vec::new()) };
        chain.push(value);
        next = parent;
    }
    Ok(chain)
}
