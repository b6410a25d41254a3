//! Reasoning in this API: how a request asks for it, and the `thinking` blocks that carry it out and back.

use serde_json::{Value, json};

use crate::json::fields::Fields;
use crate::json::{Json, numbers};
use crate::model::{Error, Reasoning, quoted};

/// What a request's `thinking` asks for.
#[derive(Clone, Copy, Default)]
pub(super) struct Thinking {
    pub(super) display: Display,
    budget_tokens: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Display {
    /// The answer has no `thinking` block, since a client that asked for none may read only the first block.
    #[default]
    Off,
    /// Each block has an empty text.
    Omitted,
    Shown,
}

impl Thinking {
    pub(super) fn parse(thinking: Json<'_>) -> Result<Self, Error> {
        let mut thinking = Fields::of(thinking)?;
        match thinking.required::<String>("type")?.as_str() {
            "disabled" => return Ok(Self::default()),
            "enabled" | "adaptive" | "between_tools" => {}
            other => {
                let types = "adaptive, enabled, between_tools and disabled";
                return Err(Error::invalid("type", format!("{} is not one of {types}", quoted(other))));
            }
        }
        let is_omitted = thinking.word("display")?.is_some_and(|display| display == "omitted");
        Ok(Self {
            display: if is_omitted { Display::Omitted } else { Display::Shown },
            budget_tokens: thinking.nested("budget_tokens", numbers::unsigned)?,
        })
    }

    /// Makes the engine's `reasoning` option, unless the request has neither thinking nor an effort.
    pub(super) fn option(self, stated_effort: Option<&str>) -> Option<Value> {
        let effort = match (stated_effort, self.budget_tokens) {
            (Some(effort), _) => effort,
            _ if self.display == Display::Off => return None,
            (None, Some(..4096)) => "low",
            (None, Some(4096..16384)) => "medium",
            (None, _) => "high",
        };
        Some(match self.display {
            Display::Shown => json!({"effort": effort, "summary": "auto"}),
            Display::Off | Display::Omitted => json!({"effort": effort}),
        })
    }
}

/// Returns a block's signature, which holds what the vendor needs to take the reasoning back.
///
/// A vendor wants that together with the text. So a block without its text has none, and the store supplies both.
pub(super) fn signature(reasoning: &Reasoning, display: Display) -> &str {
    reasoning.vendor_state.as_deref().filter(|_| display == Display::Shown).unwrap_or(UNSIGNED)
}

/// Clients take a block with an empty signature for one that was cut off.
pub(super) const UNSIGNED: &str = "unsigned";
