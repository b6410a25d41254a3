//! Any Responses server. It is asked to store nothing, so each turn sends the whole history.

mod calls;
mod decoder;
mod ending;
mod request;
mod tools;

use std::sync::Arc;

use async_trait::async_trait;

pub(super) use self::decoder::ResponseDecoder;
use self::request::ResponseRequest;
pub(super) use self::request::SchemaFormat;
use super::common::api::{Api, HttpConventions};
use super::common::call::Call;
use super::common::{embeddings, model_list};
use super::profile::{CONSTRAINT_FIELDS, LOGPROB_FIELDS, rule};
use super::registry::{self, Kind};
use super::{Backend, Fault, Profile, Prompt, Run, Target};
use crate::model::Fate::Mapped;
use crate::model::{EmbeddingRequest, Embeddings, Error};
use crate::tools::{ToolLimits, ToolSet};
use crate::vendors::{BackendSettings, Dialect};

pub(super) struct ResponsesServer {
    api: Api,
    dialect: Dialect,
}

pub(super) const KIND: Kind = Kind {
    profile: &PROFILE,
    build: |settings| Ok(Arc::new(ResponsesServer::new(settings)?)),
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

impl ResponsesServer {
    fn new(settings: &BackendSettings) -> Result<Self, String> {
        Ok(Self { api: Api::new(settings, HttpConventions::OPENAI)?, dialect: settings.dialect.clone() })
    }
}

#[async_trait]
impl Backend for ResponsesServer {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn run<'a>(&'a self, prompt: &Prompt<'a>, _: Option<&'a str>) -> Result<Box<dyn Run + 'a>, Fault> {
        Ok(ResponseRequest::new(self, *prompt)?.into_run())
    }

    async fn embed(&self, target: &Target, request: &EmbeddingRequest) -> Option<Result<Embeddings, Error>> {
        Some(embeddings::create(&self.api, &self.dialect, target, request).await)
    }

    async fn inspect(&self, target: &Target, _: &ToolSet) -> Result<String, Error> {
        model_list::find(&self.api, &self.dialect, target).await
    }

    async fn context_lengths(&self, targets: &[&Target]) -> Result<Vec<Option<u64>>, Error> {
        model_list::context_lengths(&self.api, &self.dialect, targets).await
    }
}

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn fuzz(input: &[u8]) {
    use super::common::text_decoder::Layout;

    let layout = [Layout::Separate, Layout::Joined, Layout::JoinedWithoutCommentary][input.len() % 3];
    super::fuzzing::decoding(input, || ResponseDecoder::with(layout, true, 1 << 20));
}
