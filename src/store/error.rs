//! How a store can fail, and what a client is told of it.

use std::fmt;

use bytesize::ByteSize;

use super::{FORMAT_VERSION, Key};
use crate::model::{Error, ErrorKind, Retry};
use crate::observe::METRICS;
use crate::quota::memory::NoMemory;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StoreError {
    /// What a request builds on expired, or was evicted or deleted, while it ran.
    Gone,
    /// This row is not as the commit expects.
    Conflict(Key),
    /// The work is for an end user who has been erased since it began.
    Erased,
    /// What may not be evicted would pass the tenant's share, which has this many bytes.
    NoRoom(u64),
    /// The tenant's files would pass this many bytes.
    NoRoomForFiles(u64),
    /// The request has no memory for what it has read.
    NoMemory(NoMemory),
    /// The disk or the server has no room.
    Full(String),
    /// The server cannot be reached for now, and has changed nothing.
    Unavailable(String),
    /// A commit may have been made.
    InDoubt(String),
    /// The store has an older format, and was opened without permission to upgrade it.
    OldFormat,
    Failed(String),
}

impl StoreError {
    pub(super) fn newer_format(version: impl fmt::Display) -> Self {
        Self::Failed(format!(
            "it has format {version} and this release reads format {FORMAT_VERSION}; upgrade the bridge"
        ))
    }

    /// Counts it in the metrics, if the store itself has failed.
    pub(crate) fn count(&self) {
        if matches!(self, Self::Full(_) | Self::Unavailable(_) | Self::InDoubt(_) | Self::Failed(_)) {
            METRICS.store_failed();
        }
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gone => {
                f.write_str("the history was deleted or evicted meanwhile; see store.max_size and store.retention")
            }
            Self::Conflict(_) => f.write_str("the history was changed, deleted or evicted meanwhile"),
            Self::Erased => f.write_str("the end user was erased while this request ran, so nothing of it is kept"),
            Self::NoRoom(share) => write!(
                f,
                "this does not fit in the key's share of the store, which is {}, beside what may not be evicted; raise \
                max_size, delete conversations or files, set conversation_retention, or send store: false",
                ByteSize(*share)
            ),
            Self::NoRoomForFiles(quota) => write!(
                f,
                "files may take {}, which is half of this key's share of the store; delete some, or raise max_size",
                ByteSize(*quota)
            ),
            Self::NoMemory(cause) => Error::from(*cause).fmt(f),
            Self::InDoubt(cause) => write!(f, "{cause}; the change may have been stored"),
            Self::OldFormat => f.write_str("the store has format 1, which `serve` upgrades when it starts"),
            Self::Full(cause) | Self::Unavailable(cause) | Self::Failed(cause) => f.write_str(cause),
        }
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(cause: serde_json::Error) -> Self {
        // serde's own message may quote stored content.
        Self::Failed(format!("a stored record is unreadable ({:?} error)", cause.classify()))
    }
}

impl From<NoMemory> for StoreError {
    fn from(cause: NoMemory) -> Self {
        Self::NoMemory(cause)
    }
}

impl From<StoreError> for Error {
    fn from(cause: StoreError) -> Self {
        let failure = Self::new(ErrorKind::StoreUnavailable, format!("the bridge's store failed: {cause}"));
        match cause {
            StoreError::Gone => Self::not_found("", cause.to_string()),
            StoreError::NoMemory(cause) => cause.into(),
            StoreError::Erased => Self::new(ErrorKind::EndUserErased, cause.to_string()).retry(Retry::Never),
            StoreError::NoRoom(_) | StoreError::NoRoomForFiles(_) => {
                Self::new(ErrorKind::StorageQuotaSpent, cause.to_string()).retry(Retry::Never)
            }
            // A retry would spend another vendor turn to the same end, or say the message twice.
            StoreError::Full(_) | StoreError::InDoubt(_) => failure.retry(Retry::Never),
            _ => failure,
        }
    }
}
