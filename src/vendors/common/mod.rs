//! The parts that several vendors' backends are made of.

pub(super) mod api;
pub(super) mod budget;
pub(super) mod detached;
mod embeddings;
pub(super) mod framing;
pub(super) mod ids;
pub(super) mod inline;
pub(super) mod logprobs;
pub(super) mod model_list;
pub(super) mod multipart;
pub(super) mod openai_server;
pub(super) mod question;
pub(super) mod reader;
pub(super) mod refusal;
pub(super) mod results;
pub(super) mod rounds;
pub(super) mod schema_format;
pub(super) mod settings_cache;
pub(super) mod single_request;
pub(super) mod sse;
mod surrogates;
pub(super) mod text_decoder;
pub(super) mod text_message;
pub(super) mod think;
pub(super) mod truncation;
pub(super) mod usage;
