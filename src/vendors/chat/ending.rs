//! What a `finish_reason` means. Gateways pass on the words of whatever model stands behind them.

/// How an answer ended, from the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ending {
    Answered,
    Called,
    /// The model tried to call a tool, and the server could not read the call.
    MalformedCall,
    Cut,
    Filtered,
    Failed,
}

impl Ending {
    /// Reads a reason. One that says nothing of a cut or a failure, such as `eos`, is the end of an answer.
    pub(super) fn of(reason: &str) -> Option<Self> {
        let reason = reason.trim().to_ascii_lowercase();
        if matches!(reason.as_str(), "" | "null" | "none") {
            return None;
        }
        let row = WORDS.iter().find(|(_, words)| words.iter().any(|word| reason.contains(word)));
        Some(row.map_or(Self::Answered, |(ending, _)| *ending))
    }
}

/// Parts of the reasons that servers give. The first row that matches wins.
const WORDS: [(Ending, &[&str]); 5] = [
    (Ending::MalformedCall, &["malformed", "unexpected_tool_call"]),
    (Ending::Failed, &["error", "fail", "abort", "cancel", "timeout", "time_out", "insufficient", "interrupt"]),
    (
        Ending::Filtered,
        &["filter", "sensitive", "safety", "refusal", "recitation", "prohibited", "block", "spii", "guardrail"],
    ),
    (Ending::Cut, &["length", "max_", "limit", "context", "truncat", "incomplete", "repetition", "pause_turn"]),
    (Ending::Called, &["tool_call", "function_call", "tool_use"]),
];
