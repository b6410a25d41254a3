//! Any Chat Completions server. It keeps nothing, so each turn sends the whole history.

mod calls;
mod decoder;
mod ending;
mod lenient;
mod logprobs;
mod messages;
mod request;
mod vendor_fields;

use self::request::Completion;
use super::Profile;
use super::common::openai_server::OpenAiServer;
use super::common::single_request::SingleRequest;
use super::profile::{CONSTRAINT_FIELDS, LOGPROB_FIELDS, rule};
use super::registry::{self, Kind};
use crate::model::Fate::{Dropped, Mapped};
use crate::tools::ToolLimits;

pub(super) const KIND: Kind = Kind {
    profile: &PROFILE,
    build: |settings| OpenAiServer::build(settings, |server, prompt| Ok(Completion::new(server, prompt)?.into_run())),
    default_url: None,
    usual_path: "/v1",
    needs_key: false,
    own_settings: &[
        "dialect",
        "system_messages",
        "max_tokens_field",
        "call_ids",
        "foreign_call_fields",
        "return_reasoning",
        "alternate_roles",
        "file_parts",
        "document_urls",
        "omit_fields",
        "emulate",
        "context_tokens",
    ],
    check_target: |target| registry::check_model_name(target, "the model's name as the server knows it"),
    model_options: Some("More fields for each request."),
    request_options: None,
};

const PROFILE: Profile = Profile {
    kind: "chat",
    keeps_threads: false,
    tool_limits: ToolLimits { max_tools: 128, ..ToolLimits::PLAIN },
    reports_usage: true,
    freezes_tools: false,
    min_output_tokens: 0,
    missing_call_hint: "Check that the server has tool calling turned on, and that the model can call tools",
    option_rules: &[
        rule(CONSTRAINT_FIELDS, Mapped, "Sent, and verified too, since some servers ignore it."),
        rule(SAME_NAME, Mapped, "Sent as it is."),
        rule(LOGPROB_FIELDS, Mapped, "Sent as it is. The answer has the log probabilities of its text."),
        rule(&["stop"], Mapped, "Sent, and enforced too, since some servers ignore it."),
        rule(&["max_output_tokens"], Mapped, "Sent in the backend's `max_tokens_field`."),
        rule(&["reasoning"], Mapped, "Its `effort` is sent as `reasoning_effort`."),
        rule(&["text.verbosity"], Mapped, "Sent as `verbosity`."),
        rule(&["truncation"], Dropped, "Only the server knows its model's limit."),
    ],
    own_fields: &["model", "messages", "stream", "tools", "tool_choice", "response_format", "n"],
};

const SAME_NAME: &[&str] =
    &["temperature", "top_p", "presence_penalty", "frequency_penalty", "service_tier", "user", "seed", "logit_bias"];

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn fuzz(input: &[u8]) {
    super::fuzzing::decoding(input, || decoder::ChatDecoder::new(vec!["get_order"], None, 1 << 20));
}
