//! How a store can fail, and what a client is told of it.

use std::fmt;

use super::{FORMAT_VERSION, Key};
use crate::model::{Error, ErrorKind, Retry};
use crate::quota::memory::NoMemory;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StoreError {
    /// What a request builds on expired, or was evicted or deleted, while it ran.
    Gone,
    /// This row is not as the commit expects.
    Conflict(Key),
    /// The history alone is larger than its tenant's share.
    TooLarge,
    /// The request has no memory for what it has read.
    NoMemory(NoMemory),
    /// The disk or the server has no room.
    Full(String),
    /// The server cannot be reached for now, and has changed nothing.
    Unavailable(String),
    /// A commit may have been made.
    InDoubt(String),
    /// The store has an older format, and was opened without leave to upgrade it.
    OldFormat,
    Failed(String),
}

impl StoreError {
    pub(super) fn newer_format(version: impl fmt::Display) -> Self {
        Self::Failed(format!(
            "it has format {version} and this release reads format {FORMAT_VERSION}; upgrade the bridge"
        ))
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gone => {
                f.write_str("the history was deleted or evicted meanwhile; see store.max_size and store.retention")
            }
            Self::Conflict(_) => f.write_str("the history was changed, deleted or evicted meanwhile"),
            Self::TooLarge => f.write_str(
                "this history alone is larger than the tenant's share of store.max_size; raise it, or send store: false",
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
            // A retry would spend another vendor turn to the same end, or say the message twice.
            StoreError::TooLarge | StoreError::Full(_) | StoreError::InDoubt(_) => failure.retry(Retry::Never),
            _ => failure,
        }
    }
}
