//! The fate of each request field on MaiAgent, and the options that are MaiAgent's own.

use serde_json::{Map, Value, json};

use crate::backend::Options;
use crate::error::{Error, quoted, shortened};
use crate::notice::Fate::{self, Dropped, Emulated, Mapped, Refused};
use crate::notice::OptionRule;

const CHATBOT_SETTING: &str = "MaiAgent takes this from the assistant's settings.";
const OPENAI_ONLY: &str = "It steers OpenAI's own service.";
const END_USER: &str = "Keeps end users in separate vendor conversations. It is not sent.";
const VERIFIED: &str = "Instructed, verified, and corrected at most twice.";

pub(super) const RULES: &[OptionRule] = &[
    rule("model", Mapped, "Chooses a configured model, and so the chatbot."),
    rule("input", Mapped, "What the vendor has not seen becomes one message. Images and files are uploaded."),
    rule("instructions", Mapped, "Goes first in the message whenever the instructions in force change."),
    rule("stream", Mapped, "Sent as `isStreaming`."),
    rule("previous_response_id", Mapped, "Continues the vendor conversation of that response."),
    rule("conversation", Mapped, "Continues the vendor conversation of its last response."),
    rule("store", Mapped, "With `false` the bridge writes no content. MaiAgent keeps its own copy regardless."),
    rule("tools", Mapped, "Sent as `clientTools` on every message. Hosted tools are dropped."),
    rule("truncation", Mapped, "With `auto`, a rebuilt transcript loses its oldest turns to fit `max_message_chars`."),
    rule("metadata", Mapped, "Stored and echoed. It is not sent."),
    rule("user", Mapped, END_USER),
    rule("safety_identifier", Mapped, END_USER),
    rule("prompt_cache_key", Mapped, END_USER),
    rule("maiagent", Mapped, "Sent as `sender`, `queryMetadata` and `metadata` on every message."),
    rule("tool_choice", Emulated, VERIFIED),
    rule("parallel_tool_calls", Emulated, VERIFIED),
    rule("tools.strict", Emulated, VERIFIED),
    rule("text.format", Emulated, VERIFIED),
    rule("temperature", Dropped, CHATBOT_SETTING),
    rule("top_p", Dropped, CHATBOT_SETTING),
    rule("presence_penalty", Dropped, CHATBOT_SETTING),
    rule("frequency_penalty", Dropped, CHATBOT_SETTING),
    rule("max_output_tokens", Dropped, CHATBOT_SETTING),
    rule("reasoning", Dropped, CHATBOT_SETTING),
    rule("text.verbosity", Dropped, CHATBOT_SETTING),
    rule("max_tool_calls", Dropped, "It limits hosted tools, which are dropped."),
    rule("top_logprobs", Dropped, "MaiAgent reports no probabilities."),
    rule("include", Dropped, "MaiAgent reports none of the extra data."),
    rule("context_management", Dropped, "MaiAgent manages its own context."),
    rule("stream_options", Dropped, "Events are never padded."),
    rule("service_tier", Dropped, OPENAI_ONLY),
    rule("prompt_cache_options", Dropped, OPENAI_ONLY),
    rule("prompt_cache_retention", Dropped, OPENAI_ONLY),
    rule("background", Refused, "Background mode is not supported. Stream the response instead."),
    rule("prompt", Refused, "Prompt templates live at OpenAI. Send the text as `instructions`."),
    rule("moderation", Refused, "The bridge cannot moderate. Check the text before you send it."),
];

const fn rule(field: &'static str, fate: Fate, reason: &'static str) -> OptionRule {
    OptionRule { field, fate, reason }
}

/// A request may add to what the operator set, but not change it: `sender` and `queryMetadata` decide what is shown.
pub(super) fn combine(
    operator: Option<&Map<String, Value>>,
    client: Option<&Map<String, Value>>,
) -> Result<Options, Error> {
    let mut fields = Map::new();
    for (name, value) in operator.into_iter().chain(client).flatten().filter(|(_, value)| !value.is_null()) {
        let field = match (name.as_str(), value) {
            ("sender", Value::String(_)) => "sender",
            ("query_metadata" | "queryMetadata", Value::Object(_)) => "queryMetadata",
            ("metadata", Value::Object(_)) => "metadata",
            ("sender", _) => return Err(Error::invalid(name, "expected the id of a MaiAgent contact")),
            ("query_metadata" | "queryMetadata" | "metadata", _) => {
                return Err(Error::invalid(name, "expected an object"));
            }
            _ => return Err(Error::invalid(shortened(name, 64), "expected sender, query_metadata or metadata")),
        };
        match (fields.entry(field).or_insert_with(|| value.clone()), value) {
            (set, value) if set == value => {}
            (Value::Object(set), Value::Object(added)) if field == "metadata" => add_metadata(set, added)?,
            _ => {
                return Err(Error::invalid(
                    name,
                    "the model's configuration sets this, and a request cannot change it",
                ));
            }
        }
    }
    let canonical = |mut value: Value| {
        value.sort_all_objects();
        value.to_string()
    };
    let scope = canonical(json!([fields.get("sender"), fields.get("queryMetadata")]));
    Ok(Options { scope, context: canonical(json!(fields.get("metadata"))), fields })
}

fn add_metadata(set: &mut Map<String, Value>, added: &Map<String, Value>) -> Result<(), Error> {
    // The vendor would merge `timeZone` into the operator's `time_zone`.
    let fixed: Map<String, Value> = set.iter().map(|(key, value)| (crate::tools::folded(key), value.clone())).collect();
    for (key, value) in added {
        match fixed.get(&crate::tools::folded(key)) {
            None => drop(set.insert(key.clone(), value.clone())),
            Some(fixed) if fixed == value => {}
            Some(_) => {
                let message = format!("the model's configuration sets {}, and a request cannot change it", quoted(key));
                return Err(Error::invalid("metadata", message));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_docs_show_this_table() {
        let rows = super::RULES.iter().map(|rule| format!("| `{}` | {} | {} |\n", rule.field, rule.fate, rule.reason));
        let table = format!("| Field | Fate | Why |\n|---|---|---|\n{}\n", rows.collect::<String>());
        assert!(include_str!("../../../docs/api.md").contains(&table), "put this in docs/api.md:\n\n{table}");
    }
}
