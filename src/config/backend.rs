//! What the configuration knows of each kind of backend.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::{Secret, values};

pub(crate) struct BackendSettings {
    pub(crate) kind: BackendKind,
    /// Without a final slash.
    pub(crate) base_url: String,
    pub(crate) url_setting: String,
    pub(crate) key: Option<Secret>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) timeouts: Timeouts,
    pub(crate) max_event_bytes: usize,
    pub(crate) system_messages: Option<SystemMessages>,
    pub(crate) max_tokens_field: Option<MaxTokensField>,
    /// Where it was defined, for errors.
    pub(crate) place: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum BackendKind {
    Maiagent,
    Rebyte,
    RebyteResponses,
    Responses,
    Chat,
}

impl BackendKind {
    pub(super) fn needs_key(self) -> bool {
        match self {
            Self::Maiagent | Self::Rebyte | Self::RebyteResponses => true,
            Self::Responses | Self::Chat => false,
        }
    }

    pub(super) fn takes_system_messages(self) -> bool {
        match self {
            Self::Maiagent | Self::Rebyte | Self::RebyteResponses => false,
            Self::Responses | Self::Chat => true,
        }
    }

    /// What a base URL with this path, without its slashes at either end, has left out.
    pub(super) fn missing_path(self, path: &str) -> &'static str {
        match (self, path) {
            (Self::Maiagent, "") => "/api/v1",
            (Self::Maiagent, "api") | (Self::Rebyte | Self::RebyteResponses | Self::Responses | Self::Chat, "") => {
                "/v1"
            }
            _ => "",
        }
    }

    /// `None` for the kinds that many servers speak.
    pub(super) fn default_url(self) -> Option<&'static str> {
        match self {
            Self::Maiagent => Some(MAIAGENT_URL),
            Self::Rebyte | Self::RebyteResponses => Some("https://api.rebyte.ai/v1"),
            Self::Responses | Self::Chat => None,
        }
    }

    pub(super) fn target(self, target: &str) -> Result<String, String> {
        let target = target.trim();
        let is_model_name = !target.is_empty() && !target.contains(char::is_control);
        // An id becomes one segment of the vendor's URL.
        let is_id =
            !target.is_empty() && target.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let (is_valid, what) = match self {
            Self::Maiagent => (is_id, "the chatbot's id alone: letters, digits, - and _"),
            Self::Rebyte if !target.starts_with("agent_") => (is_model_name, "an agent's id or a model id"),
            Self::Rebyte | Self::RebyteResponses => (is_id, "the agent's id alone: letters, digits, - and _"),
            Self::Responses | Self::Chat => (is_model_name, "the model's name as the server knows it"),
        };
        if is_valid { Ok(target.to_owned()) } else { Err(format!("write {what}")) }
    }
}

pub(super) const MAIAGENT_URL: &str = "https://api.maiagent.ai/api/v1";

/// Where system and developer messages go when they stand inside a history.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum SystemMessages {
    Merged,
    InPlace,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MaxTokensField {
    MaxTokens,
    MaxCompletionTokens,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Timeouts {
    #[serde(deserialize_with = "values::wait")]
    pub(crate) connect: Duration,
    #[serde(deserialize_with = "values::wait")]
    pub(crate) first_byte: Duration,
    #[serde(deserialize_with = "values::wait")]
    pub(crate) idle: Duration,
    #[serde(deserialize_with = "values::wait")]
    pub(crate) overall: Duration,
}

impl Default for Timeouts {
    /// An agent is silent while it runs its own tools, and a plain reply's first byte comes at its end.
    fn default() -> Self {
        let [connect, first_byte, idle, overall] = [10, 300, 300, 900].map(Duration::from_secs);
        Self { connect, first_byte, idle, overall }
    }
}
