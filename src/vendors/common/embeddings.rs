//! `POST /embeddings` at an OpenAI-compatible server.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::api::Api;
use super::budget::TooLarge;
use super::framing::parse;
use crate::http::read_body;
use crate::json;
use crate::model::{EmbeddingRequest, Embeddings, Error, ErrorKind, Usage};
use crate::vendors::{Dialect, Fault, Target};

#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    data: Option<Vec<Entry<'a>>>,
    #[serde(default)]
    usage: Value,
}

#[derive(Deserialize)]
struct Entry<'a> {
    /// Gemini leaves out an index of 0.
    #[serde(default)]
    index: usize,
    #[serde(borrow)]
    embedding: &'a RawValue,
}

impl Target {
    /// Whether token ids that a client made for the model `name` mean the same to this one.
    ///
    /// LangChain sends OpenAI's by default. Another maker's model would read them as its own, and embed another text.
    pub(crate) fn reads_tokens_of(&self, name: &str) -> bool {
        self.id == name || ["text-embedding-3-", "text-embedding-ada-"].iter().any(|openai| self.id.contains(openai))
    }
}

pub(in crate::vendors) async fn create(
    api: &Api,
    dialect: &Dialect,
    target: &Target,
    request: &EmbeddingRequest,
) -> Result<Embeddings, Error> {
    let model = json::raw(&target.id);
    let sent = request.fields.iter().filter(|(name, _)| !dialect.omits(name));
    let mut body: IndexMap<&str, &RawValue> = sent.map(|(name, value)| (name.as_str(), &**value)).collect();
    body.insert("model", &model);
    let answer = async {
        let response = api.post_json("embeddings", json::bytes(&body), &target.setting).await?;
        let body = read_body(response.into_body(), api.max_event_bytes).await.map_err(|cause| {
            if cause.is::<http_body_util::LengthLimitError>() { TooLarge.into() } else { Fault::broken(&*cause) }
        })?;
        read(&body, request.count)
    };
    answer.await.map_err(|fault| fault.error)
}

fn read(body: &[u8], count: usize) -> Result<Embeddings, Fault> {
    let Reply { data, usage } = parse(body)?;
    // Some servers answer 200 with an error of their own shape.
    let Some(mut entries) = data else { return Err(Fault::reported(&parse(body)?)) };
    if entries.len() != count {
        let message = format!("the vendor sent {} embeddings for {count} texts", entries.len());
        return Err(Fault::unknown(Error::vendor(ErrorKind::VendorGarbled, message)));
    }
    entries.sort_by_key(|entry| entry.index);
    let vectors: Option<Vec<_>> = entries.iter().map(|entry| vector(entry.embedding)).collect();
    let input = usage["prompt_tokens"].as_u64().or(usage["total_tokens"].as_u64());
    let usage = input.map(|input| Usage { input, ..Usage::default() });
    Ok(Embeddings { vectors: vectors.ok_or_else(Fault::garbled)?, usage })
}

/// Reads a list of numbers, or their bytes in base64. Not every server heeds `encoding_format`.
fn vector(json: &RawValue) -> Option<Vec<f32>> {
    let vector: Vec<f32> = if json.get().starts_with('"') {
        let bytes = BASE64_STANDARD.decode(serde_json::from_str::<String>(json.get()).ok()?).ok()?;
        let (numbers, []) = bytes.as_chunks() else { return None };
        numbers.iter().copied().map(f32::from_le_bytes).collect()
    } else {
        serde_json::from_str(json.get()).ok()?
    };
    (!vector.is_empty() && vector.iter().all(|number| number.is_finite())).then_some(vector)
}
