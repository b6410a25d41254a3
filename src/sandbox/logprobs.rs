//! Scripted log probabilities. Each word is a token, with the space after it.

use serde_json::{Value, json};

/// Lists the tokens of a text, each with `top` alternatives. Without `top`, the request has not asked, and there are none.
pub(super) fn of_text(text: &str, top: Option<u64>) -> Vec<Value> {
    let Some(top) = top else { return Vec::new() };
    let token = |text: &str, logprob: f64| json!({"token": text, "logprob": logprob, "bytes": text.as_bytes()});
    let entry = |word| {
        let mut entry = token(word, -0.25);
        entry["top_logprobs"] = (0..top.min(20)).map(|rank| token(&format!("other{rank}"), -1.5)).collect();
        entry
    };
    text.split_inclusive(' ').map(entry).collect()
}
