//! The service tier and the reasoning that an answer was made with. The serialized form is part of the store's format.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::RequestOptions;

/// A setting is `None` if the vendor has no such thing, or names a value that OpenAI's clients do not know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct EffectiveSettings {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) service_tier: Option<ServiceTier>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) effort: Option<ReasoningEffort>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) summary: Option<ReasoningSummary>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ServiceTier {
    #[default]
    Default,
    Flex,
    Scale,
    Priority,
    Fast,
    Ultrafast,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ReasoningEffort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ReasoningSummary {
    Auto,
    Concise,
    Detailed,
}

impl EffectiveSettings {
    /// Reads the values of `service_tier` and `reasoning`, which requests and replies write alike.
    pub(crate) fn read(service_tier: &Value, reasoning: &Value) -> Self {
        Self {
            service_tier: known(service_tier),
            effort: known(&reasoning["effort"]),
            summary: known(&reasoning["summary"]),
        }
    }

    /// Returns what a request asks for in the options that reach the vendor.
    pub(crate) fn requested(options: &RequestOptions, is_sent: impl Fn(&str) -> bool) -> Self {
        let value = |name| {
            let json = options.get(name).filter(|json| is_sent(name) && json.get().len() <= MAX_OPTION_BYTES)?;
            serde_json::from_str::<Value>(json.get()).ok()
        };
        Self::read(&value("service_tier").unwrap_or_default(), &value("reasoning").unwrap_or_default())
    }

    /// Fills in what is unset from `other`.
    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            service_tier: self.service_tier.or(other.service_tier),
            effort: self.effort.or(other.effort),
            summary: self.summary.or(other.summary),
        }
    }

    pub(crate) fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

/// Reads a value if it is one that OpenAI's clients know. Most are absent, and serde would format an error for each.
fn known<T: DeserializeOwned>(value: &Value) -> Option<T> {
    value.is_string().then(|| T::deserialize(value).ok())?
}

const MAX_OPTION_BYTES: usize = 4096;
