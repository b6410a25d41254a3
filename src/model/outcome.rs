//! How an answer ended, and what it cost. The serialized form is part of the store's format.

use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::EffectiveSettings;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Outcome {
    /// When it ended, in seconds since 1970.
    pub(crate) at: u64,
    #[serde(rename = "shortfall", default, skip_serializing_if = "Option::is_none")]
    pub(crate) incomplete: Option<IncompleteReason>,
    /// The index of the request's stop sequence at which the bridge cut the answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) stop_sequence: Option<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) usage: Option<Usage>,
    #[serde(rename = "in_force", default, skip_serializing_if = "EffectiveSettings::is_unset")]
    pub(crate) effective_settings: EffectiveSettings,
}

/// Why an answer stopped before its end.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum IncompleteReason {
    MaxOutputTokens,
    ContentFilter,
    /// The client left while the answer was streamed.
    Cancelled,
}

/// Counts of tokens. `cached` and `cache_write` are parts of `input`, and `reasoning` of `output`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Usage {
    pub(crate) input: u64,
    pub(crate) cached: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub(crate) cache_write: u64,
    pub(crate) output: u64,
    pub(crate) reasoning: u64,
    /// Whether the counts are the bridge's own, because the vendor gave none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) estimated: bool,
}

impl Outcome {
    pub(crate) fn is_cancelled(&self) -> bool {
        self.incomplete == Some(IncompleteReason::Cancelled)
    }

    pub(crate) fn has_estimated_usage(&self) -> bool {
        self.usage.is_some_and(|usage| usage.estimated)
    }
}

impl Usage {
    /// Adds counts of which either may be unknown.
    pub(crate) fn sum(first: Option<Self>, second: Option<Self>) -> Option<Self> {
        match (first, second) {
            (Some(first), Some(second)) => Some(first + second),
            _ => first.or(second),
        }
    }

    /// Names where the counts come from, for logs, metrics and traces.
    pub(crate) fn source(self) -> &'static str {
        if self.estimated { "estimated" } else { "reported" }
    }

    pub(crate) fn total(self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input: self.input.saturating_add(other.input),
            cached: self.cached.saturating_add(other.cached),
            cache_write: self.cache_write.saturating_add(other.cache_write),
            output: self.output.saturating_add(other.output),
            reasoning: self.reasoning.saturating_add(other.reasoning),
            estimated: self.estimated || other.estimated,
        }
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}
