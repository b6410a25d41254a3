//! Anthropic's Messages API, and the servers that copy it. It keeps nothing, so each turn sends the whole history.

mod decoder;
mod history;
mod refusal;
mod request;
mod schema;
mod thinking;
mod tools;

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::join_all;
use serde_json::{Map, Value, json};

use self::request::MessagesRequest;
use super::common::api::{Api, HttpConventions};
use super::common::ids;
use super::common::model_list;
use super::common::single_request::SingleRequest;
use super::profile::rule;
use super::registry::{self, Kind};
use super::{Backend, BackendSettings, Fault, Profile, Prompt, Run, Target};
use crate::model::Fate::{Dropped, Mapped};
use crate::model::{Error, ErrorKind};
use crate::tools::{ToolLimits, ToolSet};

struct MessagesServer {
    api: Api,
}

pub(super) const KIND: Kind = Kind {
    profile: &PROFILE,
    build: |settings| Ok(Arc::new(MessagesServer::new(settings)?)),
    default_url: Some("https://api.anthropic.com/v1"),
    usual_path: "/v1",
    needs_key: false,
    own_settings: &[],
    check_target: |target| registry::check_model_name(target, "the model's name as the server knows it"),
    model_options: Some("More fields for each request. cache_control = false turns prompt caching off."),
    request_options: None,
};

const PROFILE: Profile = Profile {
    kind: "messages",
    keeps_threads: false,
    tool_limits: ToolLimits::PLAIN,
    reports_usage: true,
    freezes_tools: false,
    min_output_tokens: 0,
    missing_call_hint: "Check that the model can call tools",
    option_rules: &[
        rule(&["tool_choice", "parallel_tool_calls"], Mapped, "Sent in `tool_choice`, and verified too."),
        rule(
            &["text.format"],
            Mapped,
            "Sent in `output_config` if Anthropic takes such a schema, and otherwise asked for in words. Verified too.",
        ),
        rule(&["max_output_tokens"], Mapped, "Sent as `max_tokens`."),
        rule(&["reasoning"], Mapped, "It turns on adaptive thinking, and its `effort` is sent in `output_config`."),
        rule(&["user"], Mapped, "Its digest is sent as `metadata.user_id`."),
        rule(
            &["temperature", "top_p"],
            Dropped,
            "Anthropic's present models refuse it. For an older one, set it in the model's `messages` table.",
        ),
        rule(&["truncation"], Dropped, "Only the server knows its model's limit."),
    ],
    own_fields: &["model", "messages", "system", "stream", "tools", "tool_choice"],
};

/// Anthropic still serves this version and this header for the key, and other servers know no later ones.
const CONVENTIONS: HttpConventions =
    HttpConventions { headers: &[("anthropic-version", "2023-06-01")], ..HttpConventions::OPENAI };
const KEY_HEADER: &str = "x-api-key";

impl MessagesServer {
    fn new(settings: &BackendSettings) -> Result<Self, String> {
        Ok(Self { api: Api::with_key_header(settings, CONVENTIONS, Some(KEY_HEADER))? })
    }

    /// Returns a route's path. Servers publish their base URL for Anthropic's SDKs, which add the `/v1` themselves.
    fn path(&self, route: &str) -> String {
        if self.api.base_url().ends_with("/v1") { route.to_owned() } else { format!("v1/{route}") }
    }

    /// Asks for the one model, since Anthropic's list has no aliases.
    async fn model(&self, target: &Target) -> Result<Value, Error> {
        let path = self.path(&format!("models/{}", ids::escaped(&target.id)));
        self.api.fetch(&path, &target.setting).await.map_err(|fault| fault.error)
    }
}

#[async_trait]
impl Backend for MessagesServer {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn run<'a>(&'a self, prompt: &Prompt<'a>, _: Option<&'a str>) -> Result<Box<dyn Run + 'a>, Fault> {
        Ok(MessagesRequest::new(self, *prompt)?.into_run())
    }

    async fn inspect(&self, target: &Target, _: &ToolSet) -> Result<String, Error> {
        self.model(target).await?;
        Ok("the server answers, and has the model".to_owned())
    }

    async fn context_lengths(&self, targets: &[&Target]) -> Result<Vec<Option<u64>>, Error> {
        let models = join_all(targets.iter().map(|target| self.model(target))).await;
        let length = |model: Result<Value, Error>| match model {
            Err(error) if error.kind == ErrorKind::VendorTargetNotFound => Ok(None),
            model => Ok(model_list::context_length(&model?)),
        };
        models.into_iter().map(length).collect()
    }
}

/// Sets one key of an object among a body's settings, and keeps the others that the operator has set there.
fn set_within(settings: &mut Map<String, Value>, object: &str, key: &str, value: Value) {
    if let Value::Object(fields) = settings.entry(object).or_insert_with(|| json!({})) {
        fields.insert(key.to_owned(), value);
    }
}

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn fuzz(input: &[u8]) {
    super::fuzzing::decoding(input, || decoder::MessagesDecoder::new(1 << 20));
}
