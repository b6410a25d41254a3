//! A model's reasoning. The serialized form is part of the store's format.

use serde::{Deserialize, Serialize};

use super::TurnId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reasoning {
    /// Its parts, with an empty line between them.
    pub(crate) text: String,
    /// The byte in the text at which each part after the first starts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) part_starts: Vec<usize>,
    /// The owner tag of the backend that made it, a dot, and what that backend needs to take it back.
    #[serde(rename = "sealed", default, skip_serializing_if = "Option::is_none")]
    pub(crate) vendor_state: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) origin: Option<TurnId>,
}

impl Reasoning {
    const PART_BREAK: &str = "\n\n";

    /// Ends the last part, if there is one, so that more text belongs to the next.
    pub(crate) fn start_part(&mut self) {
        if !self.last_part().is_empty() {
            self.text.push_str(Self::PART_BREAK);
            self.part_starts.push(self.text.len());
        }
    }

    /// Returns the parts that have text.
    pub(crate) fn parts(&self) -> impl Iterator<Item = &str> {
        let starts = [0].into_iter().chain(self.part_starts.iter().copied());
        let ends = self.part_starts.iter().map(|start| start.saturating_sub(Self::PART_BREAK.len()));
        let spans = starts.zip(ends.chain([self.text.len()]));
        spans.filter_map(|(start, end)| self.text.get(start..end)).filter(|part| !part.is_empty())
    }

    pub(crate) fn last_part(&self) -> &str {
        let start = self.part_starts.last().copied().unwrap_or(0);
        self.text.get(start..).unwrap_or_default()
    }

    /// Makes the value of `vendor_state`.
    pub(crate) fn tagged(owner_tag: &str, payload: &str) -> String {
        format!("{owner_tag}.{payload}")
    }

    /// Returns the tag of the backend that made it, if it has one.
    pub(crate) fn owner_tag(&self) -> Option<&str> {
        let (owner_tag, _) = self.vendor_state.as_ref()?.split_once('.')?;
        Some(owner_tag)
    }

    /// Returns what the backend with this tag attached, and `None` for any other backend.
    pub(crate) fn payload_for(&self, owner_tag: &str) -> Option<&str> {
        self.vendor_state.as_ref()?.strip_prefix(owner_tag)?.strip_prefix('.')
    }
}
