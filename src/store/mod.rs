//! Where histories and threads live. Each operation is whole and atomic. Knows nothing of vendors.

mod lease;
mod memory;
mod record;
mod sqlite;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use hyper::StatusCode;

pub(crate) use record::{Carried, Position, Record, Thread, Transcript};

use crate::config::{StoreLocation, StoreSettings};
use crate::digest::{Blob, Digest};
use crate::error::{Error, Retry};
use crate::id::{ConversationId, Tenant, TurnId};

/// A history is a root turn with all its branches, conversations, threads and blobs. It expires and is evicted whole.
#[async_trait]
pub(crate) trait Store: Send + Sync {
    async fn turn(&self, tenant: &Tenant, id: TurnId) -> Result<Option<Record>, StoreError>;

    /// The turn and all its ancestors, oldest first, or nothing.
    async fn lineage(&self, tenant: &Tenant, id: TurnId) -> Result<Vec<Record>, StoreError>;

    async fn blob(&self, tenant: &Tenant, digest: Digest) -> Result<Option<Bytes>, StoreError>;

    /// Reserves a conversation for one turn.
    async fn lease(&self, tenant: &Tenant, id: ConversationId) -> Result<Leased, StoreError>;

    /// Takes the thread of the first claim that has one, durably, and says which claim that was.
    /// Unless it is put back or moved on within `hold`, a sweep retires it.
    async fn take(
        &self,
        tenant: &Tenant,
        claims: Vec<Claim>,
        hold: Duration,
    ) -> Result<Option<(usize, Thread)>, StoreError>;

    /// Frees a taken thread where it stood.
    async fn put_back(&self, tenant: &Tenant, thread: TurnId) -> Result<(), StoreError>;

    /// Writes a turn durably, or nothing. Returns the threads of the histories that were evicted to make room.
    async fn commit(&self, tenant: &Tenant, commit: Commit) -> Result<Vec<Thread>, StoreError>;

    /// Removes a batch of expired histories and abandoned threads.
    async fn sweep(&self) -> Result<Swept, StoreError>;

    async fn ping(&self) -> Result<(), StoreError>;
}

pub(crate) fn open(settings: &StoreSettings) -> Result<Arc<dyn Store>, StoreError> {
    Ok(match &settings.location {
        StoreLocation::Memory => Arc::new(memory::Memory::new(settings)),
        StoreLocation::Sqlite(path) => Arc::new(sqlite::Sqlite::open(path, settings)?),
        StoreLocation::Default => {
            Arc::new(sqlite::Sqlite::open(&StoreLocation::default_path().map_err(StoreError::Failed)?, settings)?)
        }
    })
}

/// A right to one free thread.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Claim {
    /// The thread that stands at this turn, if it has this key.
    Own { turn: TurnId, key: Digest },
    /// The newest thread with this alias.
    Alias(Digest),
}

pub(crate) enum Leased {
    Held(Lease),
    Busy,
    Missing,
}

/// The right to move a conversation's head. Dropping it frees the conversation.
pub(crate) struct Lease {
    pub(crate) conversation: ConversationId,
    pub(crate) head: TurnId,
    _guard: Box<dyn Send + Sync>,
}

pub(crate) struct Commit {
    /// The history's root turn.
    pub(crate) history: TurnId,
    pub(crate) record: Option<Record>,
    /// Whether the record moves its conversation's head on from its parent, rather than starting the conversation.
    pub(crate) joins: bool,
    pub(crate) blobs: Vec<Blob>,
    /// The taken thread that `thread` moves on from.
    pub(crate) continued: Option<TurnId>,
    pub(crate) thread: Option<Thread>,
}

#[derive(Default)]
pub(crate) struct Swept {
    pub(crate) threads: Vec<Thread>,
    /// Whether the batch was full, so that another sweep would find more.
    pub(crate) more: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StoreError {
    /// The turn's parent expired or was evicted while the turn ran.
    ParentGone,
    /// Another process moved the conversation's head.
    HeadMoved,
    /// The history alone is larger than the cap.
    TooLarge,
    Failed(String),
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ParentGone => "the history was evicted during the turn; raise store.max_size or store.retention",
            Self::HeadMoved => "another process added to the conversation during the turn",
            Self::TooLarge => "this history alone is larger than store.max_size; raise it, or send store: false",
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
        let error = Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "store_unavailable",
            format!("the bridge's store failed: {cause}"),
        );
        // A retry would spend another vendor turn to the same end.
        if cause == StoreError::TooLarge { error.retry(Retry::Never) } else { error }
    }
}

/// Keeps one sweep from stalling the turns behind it.
const SWEEP_BATCH: usize = 128;

fn millis(duration: Duration) -> u64 {
    // Far enough to mean never, and small enough to add to a time stamp that SQLite holds as an i64.
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX).min(1 << 60)
}

fn walk_lineage(
    last: TurnId,
    load: impl Fn(TurnId) -> Result<Option<Record>, StoreError>,
) -> Result<Vec<Record>, StoreError> {
    let mut lineage = Vec::new();
    let mut next = Some(last);
    while let Some(id) = next {
        let Some(record) = load(id)? else { return Ok(Vec::new()) };
        next = record.parent;
        lineage.push(record);
    }
    lineage.reverse();
    Ok(lineage)
}
