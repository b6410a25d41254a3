//! Recognizes the refusals after which a request can be sent again in another form.
//!
//! What a model takes differs from one to the next. The API has no codes for that, so only the message tells.

use crate::vendors::common::refusal::Refusal;
use crate::vendors::fault::reason;

pub(super) enum RefusedPart {
    /// Adaptive thinking or an effort, as with Claude Haiku 4.5.
    AdaptiveThinking,
    ThinkingBlocks,
    /// The answer's schema. Anthropic limits its optional properties, its unions, and the size of its grammar.
    OutputSchema,
}

impl RefusedPart {
    pub(super) fn of(refusal: &Refusal) -> Option<Self> {
        if refusal.status != 400 {
            return None;
        }
        let message = reason(&refusal.body).to_lowercase();
        let has_any = |phrases: &[&str]| phrases.iter().any(|phrase| message.contains(phrase));
        if has_any(&["adaptive", "effort parameter"]) {
            Some(Self::AdaptiveThinking)
        } else if has_any(&["thinking"]) && has_any(&["block", "signature"]) {
            Some(Self::ThinkingBlocks)
        } else if has_any(&["output_config.format", "compiled grammar", "schema is too complex", "contains too many"]) {
            Some(Self::OutputSchema)
        } else {
            None
        }
    }
}
