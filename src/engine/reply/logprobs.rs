//! Keeps log probabilities in step with their text.

use crate::model::Logprob;

/// Holds tokens back while their text is, so that the client gets none of a stop sequence or past a cut.
#[derive(Default)]
pub(super) struct PendingLogprobs {
    tokens: Vec<Logprob>,
    /// How many bytes of the vendor's text have not been passed on.
    withheld_bytes: usize,
    has_text: bool,
    has_tokens: bool,
}

impl PendingLogprobs {
    pub(super) fn add(&mut self, tokens: Vec<Logprob>) {
        self.has_tokens |= !tokens.is_empty();
        self.tokens.extend(tokens);
    }

    /// Notes that the vendor has sent this text.
    pub(super) fn withhold(&mut self, text: &str) {
        self.has_text |= !text.is_empty();
        self.withheld_bytes += text.len();
    }

    /// Notes that this text is passed on, and returns the tokens that start before the text that is still withheld.
    pub(super) fn release(&mut self, text: &str) -> impl Iterator<Item = Logprob> {
        self.withheld_bytes = self.withheld_bytes.saturating_sub(text.len());
        let mut bytes = 0;
        let is_withheld = |token: &&Logprob| {
            bytes += token.chosen.bytes.len().max(1);
            bytes <= self.withheld_bytes
        };
        let withheld = self.tokens.iter().rev().take_while(is_withheld).count();
        self.tokens.drain(..self.tokens.len() - withheld)
    }

    /// Whether the vendor has sent text without any tokens.
    pub(super) fn are_missing(&self) -> bool {
        self.has_text && !self.has_tokens
    }
}
