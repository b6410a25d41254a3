//! Asks for thinking in the form that the model takes, and decides which earlier thinking goes back.

use serde_json::{Map, Value, json};

use super::set_within;

/// How one attempt at a request deals with thinking. Only a refusal changes it from the default.
#[derive(Clone, Copy, Default)]
pub(super) struct Thinking {
    /// Whether the model takes only a budget of tokens, and neither adaptive thinking nor an effort.
    pub(super) needs_budget: bool,
    pub(super) returned: ReturnedThinking,
}

/// Which blocks of thinking go back. A block is valid only after the very prompt that it followed, and clients change theirs.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum ReturnedThinking {
    #[default]
    All,
    /// Those since the user's last message.
    OfToolLoop,
    Nothing,
}

impl Thinking {
    /// Adds a request's `reasoning` to the settings, which already have the operator's fields and `tool_choice`.
    pub(super) fn apply(self, reasoning: &Value, max_tokens: u64, settings: &mut Map<String, Value>) {
        let effort = reasoning["effort"].as_str();
        let is_off = effort == Some("none");
        let is_asked_for = !is_off && (effort.is_some() || reasoning["summary"].is_string());
        if is_asked_for && budget_in(settings).is_none() {
            if self.needs_budget {
                add_budget(effort, max_tokens, settings);
            } else {
                add_adaptive(effort, settings);
            }
        }

        // Servers refuse these combinations. With a budget, a tool loop must also have its earlier thinking.
        let forces_call = settings.get("tool_choice").is_some_and(|choice| choice["type"] != "auto");
        let is_budget_refused = |budget| budget >= max_tokens || self.returned == ReturnedThinking::Nothing;
        let is_refused = forces_call || budget_in(settings).is_some_and(is_budget_refused);
        // Some models think unless they are told not to, so the operator's `disabled` stays.
        let is_disabled = settings.get("thinking").is_some_and(|thinking| thinking["type"] == "disabled");
        if (is_off || is_refused) && !is_disabled {
            settings.shift_remove("thinking");
        }
    }
}

fn add_adaptive(effort: Option<&str>, settings: &mut Map<String, Value>) {
    settings.entry("thinking").or_insert_with(|| json!({"type": "adaptive", "display": "summarized"}));
    if let Some(effort) = effort {
        let effort = if effort == "minimal" { "low" } else { effort };
        set_within(settings, "output_config", "effort", effort.into());
    }
}

/// The budget counts against `max_tokens`, so half of that is left for the answer.
fn add_budget(effort: Option<&str>, max_tokens: u64, settings: &mut Map<String, Value>) {
    let wanted = match effort {
        Some("minimal" | "low") => 2048,
        Some("medium") | None => 4096,
        Some(_) => 16_384,
    };
    let budget = (max_tokens / 2).min(wanted);
    if budget >= MIN_BUDGET {
        settings.entry("thinking").or_insert_with(|| json!({"type": "enabled", "budget_tokens": budget}));
    }
}

fn budget_in(settings: &Map<String, Value>) -> Option<u64> {
    settings.get("thinking")?["budget_tokens"].as_u64()
}

const MIN_BUDGET: u64 = 1024;
