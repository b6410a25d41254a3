//! How a command to Redis can fail, and what that means for the store.

use redis::{ErrorKind, RedisError, ServerErrorKind};

use crate::store::StoreError;

#[derive(Clone)]
pub(super) enum Failure {
    /// The command was not sent, since a connection could not be made or has failed.
    NoConnection(RedisError),
    /// The write was not sent, since the server could lose it.
    Withheld(String),
    /// The write was not sent, since the server is a replica.
    NotPrimary,
    Sent(RedisError),
    /// The write was made, but it may not survive a crash or a failover.
    Unconfirmed(String),
}

impl Failure {
    pub(super) fn is_unknown_script(&self) -> bool {
        matches!(self, Self::Sent(cause) if cause.kind() == NO_SCRIPT)
    }

    /// Returns the error of a commit, which may have been made if no answer came.
    pub(super) fn of_commit(self) -> StoreError {
        match self {
            Self::Sent(cause) if cause.is_io_error() => StoreError::InDoubt(message_of(&cause)),
            failure => failure.into(),
        }
    }

    /// Whether a command has changed nothing, and another server may take it.
    pub(super) fn may_have_moved(&self) -> bool {
        match self {
            Self::Sent(cause) => is_unavailable(cause) && !cause.is_io_error(),
            Self::NoConnection(_) | Self::Withheld(_) | Self::NotPrimary => true,
            Self::Unconfirmed(_) => false,
        }
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        let cause = match failure {
            Failure::NoConnection(cause) | Failure::Sent(cause) => cause,
            Failure::Withheld(reason) => return Self::Unavailable(reason),
            Failure::NotPrimary => return Self::Unavailable("Redis: the server is a read-only replica".to_owned()),
            Failure::Unconfirmed(reason) => return Self::InDoubt(reason),
        };
        let message = message_of(&cause);
        // Redis 6 wraps an error that a script meets in one of its own.
        if cause.code() == Some("OOM") || cause.detail().is_some_and(|detail| detail.contains("-OOM ")) {
            Self::Full(message)
        } else if is_unavailable(&cause) {
            Self::Unavailable(message)
        } else {
            Self::Failed(message)
        }
    }
}

/// Whether an error is one that a restart or a failover brings.
pub(super) fn is_unavailable(cause: &RedisError) -> bool {
    use ServerErrorKind::{Ask, BusyLoading, ClusterDown, MasterDown, Moved, ReadOnly, TryAgain};
    match cause.kind() {
        ErrorKind::Io | ErrorKind::MasterNameNotFoundBySentinel | ErrorKind::ClusterConnectionNotFound => true,
        ErrorKind::Server(Ask | BusyLoading | ClusterDown | MasterDown | Moved | ReadOnly | TryAgain) => true,
        _ => matches!(cause.code(), Some("BUSY" | "NOREPLICAS")),
    }
}

/// Returns Redis's own words, without any stored content that they quote.
pub(super) fn message_of(cause: &RedisError) -> String {
    let message = match cause.code() {
        Some(code) => format!("{code} {}", cause.detail().unwrap_or_default()),
        None if matches!(cause.kind(), ErrorKind::Parse | ErrorKind::UnexpectedReturnType) => {
            cause.category().to_owned()
        }
        None => cause.to_string(),
    };
    // A server quotes the arguments of a command that it does not know.
    format!("Redis: {}", message.split(", with args").next().unwrap_or_default().trim())
}

const NO_SCRIPT: ErrorKind = ErrorKind::Server(ServerErrorKind::NoScript);
