//! The checked settings of one `[backends]` entry.

use std::path::PathBuf;
use std::time::Duration;

use hyper::header::HeaderMap;
use secrecy::ExposeSecret;

use super::{Dialect, Kind, Query};
use crate::http::DEFAULT_KEEP_ALIVE;
use crate::model::Secret;

pub(crate) struct BackendSettings {
    pub(crate) kind: &'static Kind,
    /// Without a query. Only an agent's own URL may have a final slash.
    pub(crate) base_url: String,
    pub(crate) query: Query,
    /// The setting that gave the URL, for errors.
    pub(crate) url_setting: String,
    pub(crate) key: Option<Secret>,
    pub(crate) headers: HeaderMap,
    /// The secrets among the headers' values.
    pub(crate) header_secrets: Vec<Secret>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) timeouts: Timeouts,
    /// How long models with a fallback leave it alone after it has failed.
    pub(crate) cool_down: Duration,
    pub(crate) max_event_bytes: usize,
    /// With the table's own settings in place of the dialect's.
    pub(crate) dialect: Dialect,
    /// Where it was defined, for errors.
    pub(crate) place: String,
}

impl BackendSettings {
    pub(crate) const DEFAULT_COOL_DOWN: Duration = Duration::from_secs(30);

    /// Returns all that must never be shown: the key, and the secrets in the headers and the query.
    pub(crate) fn secrets(&self) -> Vec<Secret> {
        let mut secrets = self.query.secrets(&self.url_setting);
        secrets.extend(self.key.iter().chain(&self.header_secrets).cloned());
        // One secret may contain another, which must not be hidden first.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.value.expose_secret().len()));
        secrets
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    pub(crate) connect: Duration,
    pub(crate) first_byte: Duration,
    pub(crate) idle: Duration,
    pub(crate) overall: Duration,
    pub(crate) keep_alive: Duration,
}

impl Default for Timeouts {
    /// An agent is silent while it runs its own tools, and a plain reply's first byte comes at its end.
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(10),
            first_byte: Duration::from_mins(5),
            idle: Duration::from_mins(5),
            overall: Duration::from_mins(15),
            keep_alive: DEFAULT_KEEP_ALIVE,
        }
    }
}
