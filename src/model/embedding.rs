//! A request for embeddings, and their vectors.

use serde_json::value::RawValue;

use super::Usage;

pub(crate) struct EmbeddingRequest {
    /// The fields that the vendor gets as they are: `input`, and options such as `dimensions`.
    pub(crate) fields: Vec<(String, Box<RawValue>)>,
    /// How many texts `input` has.
    pub(crate) count: usize,
    /// Whether the texts are written as the ids of their tokens.
    pub(crate) has_tokens: bool,
}

pub(crate) struct Embeddings {
    /// One for each text, in their order.
    pub(crate) vectors: Vec<Vec<f32>>,
    pub(crate) usage: Option<Usage>,
}
