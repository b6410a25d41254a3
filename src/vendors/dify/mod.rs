//! Dify's chat apps: chatbots, both kinds of agent, and chatflows. The key chooses the app, and Dify keeps the history.

mod app;
mod conversation;
mod decoder;
mod errors;
mod options;
mod run;
mod upload;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Map, Value};

use self::app::App;
use self::conversation::Conversation;
use self::run::ChatRun;
use super::common::api::{Api, HttpConventions};
use super::registry::Kind;
use super::{Backend, BackendSettings, Fault, Options, Profile, Prompt, Run, Target};
use crate::model::{Error, RemoteKind};
use crate::tools::{ToolLimits, ToolSet};

pub(super) struct Dify {
    api: Arc<Api>,
    app: App,
    overall_timeout: Duration,
}

pub(super) const KIND: Kind = Kind {
    profile: &PROFILE,
    build: |settings| Ok(Arc::new(Dify::new(settings)?)),
    default_url: Some("https://api.dify.ai/v1"),
    usual_path: "/v1",
    needs_key: true,
    own_settings: &[],
    check_target,
    model_options: Some("inputs for the app's variables, instructions_input, and workflow_id."),
    request_options: None,
};

const PROFILE: Profile = Profile {
    kind: "dify",
    keeps_threads: true,
    tool_limits: ToolLimits::NONE,
    reports_usage: true,
    freezes_tools: false,
    min_output_tokens: 0,
    missing_call_hint: "Dify takes tools only by prompt",
    option_rules: &[],
    own_fields: &[],
};

fn check_target(target: &str) -> Result<(), String> {
    if target.is_empty() { Ok(()) } else { Err("remove it, since Dify's key chooses the app".to_owned()) }
}

impl Dify {
    fn new(settings: &BackendSettings) -> Result<Self, String> {
        let api = Api::new(settings, HttpConventions { vendor: "Dify", ..HttpConventions::OPENAI })?;
        Ok(Self { api: Arc::new(api), app: App::default(), overall_timeout: settings.timeouts.overall })
    }
}

#[async_trait]
impl Backend for Dify {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn options(&self, operator: Option<&Map<String, Value>>, _: Option<&Map<String, Value>>) -> Result<Options, Error> {
        options::checked(operator).map_err(|error| error.within(PROFILE.kind))
    }

    /// A fallback is another app, with variables of its own.
    fn fallback_options(&self, own: &Map<String, Value>, _: &Map<String, Value>) -> Result<Map<String, Value>, Error> {
        Ok(own.clone())
    }

    fn run<'a>(&'a self, prompt: &Prompt<'a>, thread: Option<&'a str>) -> Result<Box<dyn Run + 'a>, Fault> {
        Ok(Box::new(ChatRun::new(self, *prompt, thread.map_or_else(Conversation::new, Conversation::parse))?))
    }

    /// Dify has no route that deletes an upload.
    fn can_delete(&self, kind: RemoteKind) -> bool {
        kind == RemoteKind::Conversation
    }

    async fn delete(&self, _: RemoteKind, thread: &str) -> Result<(), Error> {
        Conversation::parse(thread).retire(&self.api).await
    }

    async fn inspect(&self, _: &Target, _: &ToolSet) -> Result<String, Error> {
        app::inspect(&self.api).await
    }
}

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn fuzz(input: &[u8]) {
    for buffers_text in [false, true] {
        let settings = decoder::DecoderSettings { buffers_text, wants_json: false, max_bytes: 1 << 20 };
        super::fuzzing::decoding(input, || decoder::AnswerDecoder::new(Conversation::parse(" user"), settings));
    }
}
