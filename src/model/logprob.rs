//! How likely the model found each token of its answer.
//! The serialized form is OpenAI's, and part of the store's format.

use serde::{Deserialize, Serialize};

/// A token of the answer, with the likeliest tokens for its place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Logprob {
    #[serde(flatten)]
    pub(crate) chosen: Token,
    pub(crate) top_logprobs: Vec<Token>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Token {
    pub(crate) token: String,
    pub(crate) logprob: f64,
    /// A token may hold a part of a character, which its text cannot show.
    pub(crate) bytes: Vec<u8>,
}

impl Logprob {
    /// Keeps the tokens that make up `text`, without those around it. If they do not spell it, all are kept.
    pub(crate) fn of_text(mut tokens: Vec<Self>, text: &str) -> Vec<Self> {
        if tokens.is_empty() || text.is_empty() {
            return Vec::new();
        }
        let spelled: Vec<u8> = tokens.iter().flat_map(|token| &token.chosen.bytes).copied().collect();
        let Some(start) = memchr::memmem::rfind(&spelled, text.as_bytes()) else { return tokens };
        let mut offset = 0;
        tokens.retain(|token| {
            let token_start = offset;
            offset += token.chosen.bytes.len();
            offset > start && token_start < start + text.len()
        });
        tokens
    }

    /// Estimates its size in memory.
    pub(crate) fn weight(&self) -> usize {
        let weight = |token: &Token| size_of::<Token>() + token.token.len() + token.bytes.len();
        weight(&self.chosen) + self.top_logprobs.iter().map(weight).sum::<usize>()
    }
}
