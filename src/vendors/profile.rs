//! A vendor's fixed facts, and the fate of each request field there.

use super::Dialect;
use crate::model::Fate::{self, Dropped, Emulated, Mapped, Refused};
use crate::model::{OptionKind, RequestOption};
use crate::tools::ToolLimits;

pub(crate) struct Profile {
    /// Also the name of the table that holds its own options.
    pub(crate) kind: &'static str,
    /// Whether the vendor keeps conversations. One that does not gets the whole history each time. One that does
    /// gets what is new, and with it the earlier messages if its backend keeps a [log](super::Step::ThreadLog).
    pub(crate) keeps_threads: bool,
    /// [`ToolLimits::NONE`] if its API has no place for the client's tools.
    pub(crate) tool_limits: ToolLimits,
    /// Whether its replies can have token counts.
    pub(crate) reports_usage: bool,
    /// Whether a thread's tools are set once, so that none can be withheld for one reply.
    pub(crate) freezes_tools: bool,
    /// The lowest `max_output_tokens` that its API takes.
    pub(super) min_output_tokens: u64,
    /// What to check when a required call never comes.
    pub(crate) missing_call_hint: &'static str,
    /// Where it differs from [`COMMON`].
    pub(super) option_rules: &'static [OptionRule],
    /// The fields of its request that the operator's table may not set.
    pub(super) own_fields: &'static [&'static str],
}

pub(crate) struct OptionRule {
    fields: &'static [&'static str],
    pub(crate) fate: Fate,
    pub(crate) reason: &'static str,
}

/// The fates of one request's options at one backend.
#[derive(Clone, Copy)]
pub(crate) struct OptionRules<'a> {
    pub(crate) profile: &'static Profile,
    pub(crate) dialect: &'a Dialect,
    /// Whether the vendor is offered tools. Some take no format then.
    pub(crate) has_tools: bool,
    /// Whether the model gets its tools by prompt, so that the vendor can enforce nothing about its calls.
    pub(crate) tools_are_prompted: bool,
}

impl Profile {
    /// Returns the lowest `max_output_tokens` at a server. A dialect's own is for an API that has such a minimum.
    pub(super) fn min_output_tokens(&self, dialect: &Dialect) -> u64 {
        dialect.min_output_tokens.filter(|_| self.min_output_tokens > 0).unwrap_or(self.min_output_tokens)
    }
}

impl OptionRules<'_> {
    /// Returns what becomes of one of the engine's options.
    pub(crate) fn rule(&self, field: &str) -> &'static OptionRule {
        let is_prompted = self.tools_are_prompted && self.has_tools;
        if is_prompted && LOGPROB_FIELDS.contains(&field) {
            return &PROMPTED_LOGPROBS;
        }
        let is_withheld =
            self.dialect.withholds(field, self.has_tools) || (is_prompted && CONSTRAINT_FIELDS.contains(&field));
        let own_rules = if is_withheld { &[] } else { self.profile.option_rules };
        own_rules.iter().chain(COMMON).find(|rule| rule.fields.contains(&field)).unwrap_or(&UNKNOWN)
    }

    /// Returns what becomes of an option that a request has set.
    pub(crate) fn rule_for(&self, option: &RequestOption) -> &'static OptionRule {
        match option.name.as_str() {
            name if super::is_vendor_options(name) && name != self.profile.kind => &OTHER_VENDORS,
            _ if option.kind == OptionKind::HostedTool => &HOSTED_TOOL,
            name if option.kind == OptionKind::Foreign && !super::is_vendor_options(name) => &UNKNOWN,
            "max_output_tokens" if option.value.get().parse().is_ok_and(|limit| self.is_too_low(limit)) => &LOW_LIMIT,
            name => self.rule(name),
        }
    }

    /// Whether the vendor can be given this `max_output_tokens`.
    pub(crate) fn takes_token_limit(&self, limit: u64) -> bool {
        self.is_mapped("max_output_tokens") && !self.is_too_low(limit)
    }

    fn is_too_low(&self, limit: u64) -> bool {
        limit < self.profile.min_output_tokens(self.dialect)
    }

    /// Whether the option is served in the vendor's own terms.
    pub(crate) fn is_mapped(&self, field: &str) -> bool {
        self.rule(field).fate == Mapped
    }
}

const UNKNOWN: OptionRule = rule(&[], Dropped, "The bridge does not know this field.");
const HOSTED_TOOL: OptionRule = rule(
    &[],
    Refused,
    "No backend is sent this. Remove it, or send the tool `web_search` to /v1/responses with a `responses` backend.",
);
const LOW_LIMIT: OptionRule =
    rule(&[], Emulated, "The vendor gets the lowest limit that it takes, and the bridge cuts the answer.");
const PROMPTED_LOGPROBS: OptionRule = rule(
    &[],
    Refused,
    "With tools by prompt, the tokens would show the text of calls. Remove this field or the tools.",
);
const OTHER_VENDORS: OptionRule = rule(&[], Dropped, "These are another vendor's options.");

pub(super) const fn rule(fields: &'static [&'static str], fate: Fate, reason: &'static str) -> OptionRule {
    OptionRule { fields, fate, reason }
}

pub(super) const CONSTRAINT_FIELDS: &[&str] = &["tool_choice", "parallel_tool_calls", "tools.strict", "text.format"];
pub(super) const LOGPROB_FIELDS: &[&str] = &["logprobs", "top_logprobs"];

/// Every field that the bridge knows, with its fate at a vendor that offers nothing but text and tools.
const COMMON: &[OptionRule] = &[
    rule(&["model", "input", "instructions", "tools", "stream"], Mapped, "Translated for the vendor."),
    rule(
        &["previous_response_id", "conversation", "store", "background", "metadata"],
        Mapped,
        "Served by the bridge. Not sent.",
    ),
    rule(
        &["user", "safety_identifier", "prompt_cache_key"],
        Mapped,
        "Keeps end users in separate vendor conversations. Not sent.",
    ),
    rule(
        &["truncation"],
        Mapped,
        "With `auto`, any rebuilt transcript may lose its oldest turns to fit `max_message_chars`.",
    ),
    rule(CONSTRAINT_FIELDS, Emulated, "Instructed, verified, and corrected at most twice."),
    rule(
        &["temperature", "top_p", "presence_penalty", "frequency_penalty", "seed"],
        Dropped,
        "The vendor takes no such setting from a request.",
    ),
    rule(
        &["max_output_tokens"],
        Emulated,
        "The bridge cuts the answer once it has clearly passed the limit, and stops the vendor.",
    ),
    rule(&["reasoning", "text.verbosity", "service_tier"], Dropped, "The vendor takes no such setting from a request."),
    rule(
        &["max_tool_calls"],
        Dropped,
        "It limits the tools that the bridge runs, and is dropped only if there are none.",
    ),
    rule(LOGPROB_FIELDS, Refused, "This vendor gives no log probabilities. Do not ask for them, or use another model."),
    rule(&["include"], Dropped, "Only `file_search_call.results` is served, and only with a vector store."),
    rule(&["context_management"], Mapped, "Past the threshold, the bridge has the model summarize the history."),
    rule(&["stop"], Emulated, "The bridge cuts the answer there, and stops the vendor."),
    rule(
        &["logit_bias"],
        Refused,
        "This vendor cannot ban or favour tokens. Remove this field, or limit the answer with a JSON Schema.",
    ),
    rule(&["stream_options"], Dropped, "Events are never padded."),
    rule(&["prompt_cache_options", "prompt_cache_retention"], Dropped, "It steers OpenAI's own service."),
    rule(&["prompt"], Refused, "Prompt templates live at OpenAI. Send the text as `instructions`."),
    rule(&["moderation"], Refused, "The bridge cannot moderate. Check the text before you send it."),
];

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vendors::KINDS;

    fn fields(fields: &[&str]) -> String {
        fields.iter().map(|field| format!("`{field}`")).collect::<Vec<_>>().join(", ")
    }

    fn table(rules: &[OptionRule]) -> String {
        let rows = rules.iter().map(|rule| format!("| {} | {} | {} |\n", fields(rule.fields), rule.fate, rule.reason));
        format!("| Field | Fate | Why |\n|---|---|---|\n{}", rows.collect::<String>())
    }

    #[test]
    fn the_docs_show_these_tables() {
        let profiles = KINDS.iter().map(|kind| kind.profile).filter(|profile| !profile.option_rules.is_empty());
        let sections = profiles.map(|profile| format!("\n## `{}`\n\n{}", profile.kind, table(profile.option_rules)));
        let tables = format!("## Every kind\n\n{}{}", table(COMMON), sections.collect::<String>());
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference/fields.md");
        let page = std::fs::read_to_string(path).unwrap();
        let current = page.split("## Every kind").next().unwrap().to_owned() + &tables;
        if std::env::var_os("UPDATE_DOCS").is_some() {
            return std::fs::write(path, current).unwrap();
        }
        assert_eq!(page, current, "run the tests with UPDATE_DOCS=1");
    }
}
