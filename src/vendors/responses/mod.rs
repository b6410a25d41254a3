//! Any Responses server. It is asked to store nothing, so each turn sends the whole history.

mod calls;
mod decoder;
mod ending;
mod request;
mod tools;

pub(super) use self::decoder::ResponseDecoder;
use self::request::ResponseRequest;
use super::Profile;
use super::common::openai_server::OpenAiServer;
use super::common::single_request::SingleRequest;
use super::profile::{CONSTRAINT_FIELDS, LOGPROB_FIELDS, rule};
use super::registry::{self, Kind};
use crate::model::Fate::Mapped;
use crate::tools::ToolLimits;

pub(super) const KIND: Kind = Kind {
    profile: &PROFILE,
    build: |settings| {
        OpenAiServer::build(settings, |server, prompt| Ok(ResponseRequest::new(server, prompt)?.into_run()))
    },
    default_url: None,
    usual_path: "/v1",
    needs_key: false,
    own_settings: &[
        "dialect",
        "system_messages",
        "call_ids",
        "file_parts",
        "min_output_tokens",
        "omit_fields",
        "emulate",
        "context_tokens",
    ],
    check_target: |target| registry::check_model_name(target, "the model's name as the server knows it"),
    model_options: Some("More fields for each request."),
    request_options: None,
};

const PROFILE: Profile = Profile {
    kind: "responses",
    keeps_threads: false,
    tool_limits: ToolLimits { runs_hosted: true, ..ToolLimits::PLAIN },
    reports_usage: true,
    freezes_tools: false,
    min_output_tokens: MIN_OUTPUT_TOKENS,
    missing_call_hint: "Check that the server has tool calling turned on, and that the model can call tools",
    option_rules: &[
        rule(CONSTRAINT_FIELDS, Mapped, "Sent, and verified too, since some servers ignore it."),
        rule(SAME_NAME, Mapped, "Sent as it is."),
        rule(&["text.verbosity"], Mapped, "Sent as it is."),
        rule(&["max_output_tokens"], Mapped, "Sent. Below the backend's `min_output_tokens`, it is emulated."),
        rule(LOGPROB_FIELDS, Mapped, "Asked for in `include`. The answer has the log probabilities of its text."),
    ],
    own_fields: &[
        "model",
        "input",
        "instructions",
        "stream",
        "store",
        "background",
        "tools",
        "tool_choice",
        "text",
        "previous_response_id",
        "conversation",
    ],
};

/// OpenAI refuses a lower limit, and so does the schema of Open Responses.
const MIN_OUTPUT_TOKENS: u64 = 16;

/// The options that have the same name and meaning at the server.
const SAME_NAME: &[&str] = &[
    "temperature",
    "top_p",
    "presence_penalty",
    "frequency_penalty",
    "max_tool_calls",
    "reasoning",
    "include",
    "truncation",
    "service_tier",
    "user",
    "safety_identifier",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "prompt",
];

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn fuzz(input: &[u8]) {
    use super::common::text_decoder::Layout;

    let layout = [Layout::Separate, Layout::Joined, Layout::JoinedWithoutCommentary][input.len() % 3];
    super::fuzzing::decoding(input, || ResponseDecoder::with(layout, true, 1 << 20));
}
