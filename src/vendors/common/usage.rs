//! Reads token counts, under the names of either of OpenAI's APIs and wherever other servers put them.

use serde_json::Value;

use crate::model::Usage;

/// Reads a `usage` object. Returns `None` unless it says how much went in and how much came out.
pub(in crate::vendors) fn read(usage: &Value) -> Option<Usage> {
    // A server may fill one name with a zero and another with the count.
    let count = |paths: &[&str]| paths.iter().filter_map(|path| number(usage.pointer(path)?)).max();
    let total = count(&["/total_tokens"]);
    let input = count(&["/prompt_tokens", "/input_tokens"])?;
    let output = count(&["/completion_tokens", "/output_tokens"]).or_else(|| total?.checked_sub(input))?;
    let mut usage = Usage {
        input,
        cached: count(&CACHED).unwrap_or(0),
        cache_write: count(&CACHE_WRITE).unwrap_or(0),
        output,
        reasoning: count(&REASONING).unwrap_or(0),
        estimated: false,
    };

    // OpenAI's two counts include their details. Elsewhere the total shows what they leave out.
    let left_out = total.unwrap_or(0).saturating_sub(usage.total());
    if left_out == usage.cached.saturating_add(usage.cache_write) && left_out != usage.reasoning {
        usage.input += left_out;
    } else {
        // xAI counts reasoning apart, and Gemini shows it only in the total.
        usage.output += left_out;
        usage.reasoning = usage.reasoning.max(left_out);
    }
    Some(usage)
}

/// Reads a count that may be written as `12`, `12.0` or `"12"`.
fn number(value: &Value) -> Option<u64> {
    let whole = |float: f64| (float >= 0.0 && float.fract() == 0.0).then_some(float as u64);
    value.as_u64().or_else(|| whole(value.as_f64()?)).or_else(|| value.as_str()?.parse().ok())
}

const CACHED: [&str; 6] = [
    "/prompt_tokens_details/cached_tokens",
    "/input_tokens_details/cached_tokens",
    "/prompt_cache_hit_tokens", // DeepSeek
    "/num_cached_tokens",       // Mistral
    "/cached_tokens",           // Moonshot and Together
    "/cache_read_input_tokens", // Gateways in front of Anthropic
];
const CACHE_WRITE: [&str; 4] = [
    "/prompt_tokens_details/cache_write_tokens",
    "/input_tokens_details/cache_write_tokens",
    "/prompt_tokens_details/cache_creation_input_tokens",
    "/cache_creation_input_tokens",
];
const REASONING: [&str; 3] =
    ["/completion_tokens_details/reasoning_tokens", "/output_tokens_details/reasoning_tokens", "/reasoning_tokens"];
