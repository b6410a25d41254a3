//! The checked settings of one `[backends]` entry.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::Kind;
use crate::model::Secret;

pub(crate) struct BackendSettings {
    pub(crate) kind: &'static Kind,
    /// Without a final slash.
    pub(crate) base_url: String,
    /// The setting that gave the URL, for errors.
    pub(crate) url_setting: String,
    pub(crate) key: Option<Secret>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) timeouts: Timeouts,
    pub(crate) max_event_bytes: usize,
    pub(crate) system_messages: Option<SystemPlacement>,
    pub(crate) max_tokens_field: Option<MaxTokensField>,
    /// Where it was defined, for errors.
    pub(crate) place: String,
}

/// Where system and developer messages go when they stand inside a history.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum SystemPlacement {
    Merged,
    InPlace,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MaxTokensField {
    MaxTokens,
    MaxCompletionTokens,
}

#[derive(Clone, Copy)]
pub(crate) struct Timeouts {
    pub(crate) connect: Duration,
    pub(crate) first_byte: Duration,
    pub(crate) idle: Duration,
    pub(crate) overall: Duration,
}

impl Default for Timeouts {
    /// An agent is silent while it runs its own tools, and a plain reply's first byte comes at its end.
    fn default() -> Self {
        Self {
            connect: Duration::from_secs(10),
            first_byte: Duration::from_mins(5),
            idle: Duration::from_mins(5),
            overall: Duration::from_mins(15),
        }
    }
}
