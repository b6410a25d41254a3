//! Reads a run's token counts.

use serde_json::Value;

use crate::model::Usage;

/// Adds up the entries of a run's last event, which has one for each model.
pub(super) fn of_run(entries: &Value) -> Option<Usage> {
    entries.as_array()?.iter().filter_map(|entry| read(entry, &COUNTS)).reduce(|sum, more| sum + more)
}

pub(super) fn of_agent_framework(counts: &Value) -> Option<Usage> {
    read(counts, &AGENT_FRAMEWORK_COUNTS)
}

/// Reads the counts of one model. `names` are those of input, output, cached, cache write and reasoning tokens.
fn read(entry: &Value, names: &[&str; 5]) -> Option<Usage> {
    let [input, output, cached, cache_write, reasoning] = names.map(|name| entry[name].as_u64());
    Some(Usage {
        input: input?,
        output: output?,
        cached: cached.unwrap_or(0),
        cache_write: cache_write.unwrap_or(0),
        reasoning: reasoning.unwrap_or(0),
        estimated: false,
    })
}

const COUNTS: [&str; 5] =
    ["inputTokens", "outputTokens", "cachedInputTokens", "cacheWriteInputTokens", "reasoningTokens"];
const AGENT_FRAMEWORK_COUNTS: [&str; 5] = [
    "input_token_count",
    "output_token_count",
    "cache_read_input_token_count",
    "cache_creation_input_token_count",
    "reasoning_output_token_count",
];
