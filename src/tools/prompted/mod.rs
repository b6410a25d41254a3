//! Tools by prompt: the model is told of its tools in words, and writes each call as a labelled code block.
//!
//! The label holds a nonce that only the model sees. So text that anybody else has written is never a call or a result.

mod block;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod nonce;
#[cfg(test)]
mod properties;
mod scanner;

use serde::{Deserialize, Serialize};

pub(crate) use self::nonce::{Nonce, NonceFilter};
pub(crate) use self::scanner::CallScanner;
use super::Offer;
use crate::model::{Digest, Phrasebook};

/// What one vendor conversation has been told about tools. Part of the store's format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolProtocol {
    /// It lasts as long as the conversation, whose earlier calls are the model's examples.
    pub(crate) nonce: Nonce,
    /// The digest of the tools of its last turn. `None` if it has never had any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_tools: Option<u64>,
}

impl ToolProtocol {
    pub(crate) fn new() -> Self {
        Self { nonce: Nonce::random(), last_tools: None }
    }

    /// Returns what the conversation has been told after a turn with this offer.
    pub(crate) fn after(&self, offer: &Offer) -> Self {
        let last_tools = (offer.has_tools() || self.has_had_tools()).then(|| digest(offer));
        Self { nonce: self.nonce.clone(), last_tools }
    }

    pub(crate) fn has_had_tools(&self) -> bool {
        self.last_tools.is_some()
    }

    /// Whether the conversation's last turn had just these tools.
    pub(crate) fn has_described(&self, offer: &Offer) -> bool {
        self.last_tools == Some(digest(offer))
    }

    /// Writes the tools with their schemas, and how to call them. Without tools it is empty.
    pub(crate) fn description(&self, offer: &Offer, phrases: &Phrasebook) -> String {
        if !offer.has_tools() {
            return String::new();
        }
        let listings = offer.listings().collect::<Vec<_>>().join("\n");
        let example = self.nonce.call_block("TOOL_NAME", r#"{"ARGUMENT_NAME": "VALUE"}"#);
        (phrases.prompted_tools.description)(&self.nonce.masked(&listings), &example, &self.nonce.result_label())
    }

    /// Writes the tools' names and the form of a call, since a vendor may no longer show its model the description.
    pub(crate) fn reminder(&self, offer: &Offer, phrases: &Phrasebook) -> String {
        let names = offer.sent().map(|tool| tool.name.as_str()).collect::<Vec<_>>().join(phrases.comma);
        (phrases.prompted_tools.reminder)(&names, &self.nonce.call_label())
    }
}

fn digest(offer: &Offer) -> u64 {
    Digest::of(offer.listings().map(str::as_bytes)).prefix()
}
