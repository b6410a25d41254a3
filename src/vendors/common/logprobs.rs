//! Reads a list of log probabilities, which both of OpenAI's APIs write alike.

use serde::Deserialize;
use serde_json::Value;

use crate::model::{Logprob, Token};

/// An entry that is no token is left out.
pub(in crate::vendors) fn read(list: &Value) -> Vec<Logprob> {
    let logprob = |entry: &Value| {
        let top_logprobs = entries(&entry["top_logprobs"]).filter_map(token).collect();
        Some(Logprob { chosen: token(entry)?, top_logprobs })
    };
    entries(list).filter_map(logprob).collect()
}

fn entries(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn token(entry: &Value) -> Option<Token> {
    let token = entry["token"].as_str()?;
    // Responses requires the bytes, and Chat Completions may leave them out.
    let bytes = Vec::deserialize(&entry["bytes"]).unwrap_or_else(|_| token.into());
    Some(Token { token: token.to_owned(), logprob: entry["logprob"].as_f64().unwrap_or(VERY_UNLIKELY), bytes })
}

/// JSON has no minus infinity. Some servers write null for it, and OpenAI writes this.
const VERY_UNLIKELY: f64 = -9999.0;
