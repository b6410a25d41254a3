//! The parts that several vendors' backends are made of.

pub(super) mod api;
pub(super) mod call;
mod call_ids;
pub(super) mod embeddings;
pub(super) mod framing;
pub(super) mod inline;
pub(super) mod logprobs;
pub(super) mod message;
pub(super) mod model_list;
pub(super) mod multipart;
pub(super) mod question;
pub(super) mod reader;
pub(super) mod results;
pub(super) mod rounds;
pub(super) mod sse;
mod surrogates;
pub(super) mod text_decoder;
pub(super) mod think;
pub(super) mod truncation;
pub(super) mod usage;
