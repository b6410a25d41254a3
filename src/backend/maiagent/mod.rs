//! MaiAgent: a chatbot that keeps the history and takes one text message at a time.

mod api;
mod completion;
mod decoder;
mod message;
mod options;
mod probe;
mod upload;

use async_trait::async_trait;
use serde_json::{Map, Value};

use self::api::Api;
use self::completion::Completion;
use self::upload::Uploads;
use super::{Backend, Options, Profile, Prompt, Run, Target};
use crate::config::BackendSettings;
use crate::error::Error;
use crate::tools::ToolLimits;

pub(super) struct MaiAgent {
    api: Api,
    uploads: Uploads,
}

static PROFILE: Profile = Profile {
    kind: "maiagent",
    tool_limits: ToolLimits { max_tools: 20, max_name_chars: 64, max_schema_chars: 4000 },
    option_rules: options::RULES,
    missing_call_hint: "MaiAgent ignores tools unless the assistant is in Agent mode and its model can call tools; \
                        `responses-bridge check --live` shows the mode",
};

impl MaiAgent {
    pub(super) fn new(settings: &BackendSettings) -> Result<Self, String> {
        Ok(Self { api: Api::new(settings)?, uploads: Uploads::new() })
    }
}

#[async_trait]
impl Backend for MaiAgent {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn options(
        &self,
        operator: Option<&Map<String, Value>>,
        client: Option<&Map<String, Value>>,
    ) -> Result<Options, Error> {
        options::combine(operator, client).map_err(|error| error.within(PROFILE.kind))
    }

    fn run<'a>(&'a self, prompt: &Prompt<'a>, thread: Option<&'a str>) -> Result<Box<dyn Run + 'a>, Error> {
        Ok(Box::new(Completion::new(self, *prompt, thread)?))
    }

    /// MaiAgent documents no way to delete a conversation, so forgetting its id is all there is to do.
    async fn retire(&self, _conversation: &str) {}

    async fn inspect(&self, target: &Target) -> Result<String, Error> {
        probe::inspect(&self.api, target).await
    }

    async fn probe(&self, target: &Target) -> Result<Vec<(&'static str, String)>, Error> {
        probe::probe(&self.api, target).await
    }
}
