//! A2A 1.0 and 0.3, over JSON-RPC. A context is a thread, and each turn is a task in it.

mod agent;
mod artifacts;
mod card;
mod decoder;
mod exchange;
mod parts;
mod pause;
mod run;
mod state;

use std::sync::Arc;

use async_trait::async_trait;

use self::card::Discovery;
use self::run::TaskRun;
use super::common::api::{Api, HttpConventions};
use super::common::ids;
use super::profile::rule;
use super::registry::Kind;
use super::{Backend, BackendSettings, Fault, Profile, Prompt, Run, Target};
use crate::model::Error;
use crate::model::Fate::{Mapped, Refused};
use crate::tools::{ToolLimits, ToolSet};

pub(super) struct A2a {
    discovery: Discovery,
}

pub(super) const KIND: Kind = Kind {
    profile: &PROFILE,
    build: |settings| Ok(Arc::new(A2a::new(settings)?)),
    default_url: None,
    usual_path: "",
    needs_key: false,
    own_settings: &[],
    check_target: |_| Ok(()),
    model_options: Some("More parameters for each message, such as metadata."),
    request_options: None,
};

const PROFILE: Profile = Profile {
    kind: "a2a",
    keeps_threads: true,
    tool_limits: ToolLimits::NONE,
    reports_usage: false,
    freezes_tools: false,
    min_output_tokens: 0,
    missing_call_hint: "The agent must pass the message on to its model, and that model's reply back, as they are",
    option_rules: &[
        rule(&["instructions"], Mapped, "Written into the user's message."),
        rule(&["tools"], Refused, "The protocol has none. Set `tools = \"prompt\"` or `\"drop\"` on the model."),
    ],
    own_fields: &["message", "configuration", "tenant"],
};

impl A2a {
    fn new(settings: &BackendSettings) -> Result<Self, String> {
        // LangGraph wants the type of its reply named.
        let headers = &[("accept", "application/json, text/event-stream")];
        let api = Api::new(settings, HttpConventions { vendor: "the agent", headers, ..HttpConventions::OPENAI })?;
        Ok(Self { discovery: Discovery::new(api) })
    }
}

#[async_trait]
impl Backend for A2a {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn run<'a>(&'a self, prompt: &Prompt<'a>, thread: Option<&'a str>) -> Result<Box<dyn Run + 'a>, Fault> {
        Ok(Box::new(TaskRun::new(&self.discovery, *prompt, thread)?))
    }

    async fn inspect(&self, _: &Target, _: &ToolSet) -> Result<String, Error> {
        let agent = self.discovery.agent().await.map_err(|fault| fault.error)?;
        // A card is public, so only a call shows whether the key and the URL work.
        agent.task(&ids::uuid()).await.map_err(|fault| fault.error)?;
        let manner = if agent.streams { "streams" } else { "does not stream" };
        Ok(format!("the agent speaks A2A {}, {manner}, and has refused no key", agent.version.name()))
    }
}

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn fuzz(input: &[u8]) {
    for timing in [artifacts::TextTiming::Streamed, artifacts::TextTiming::AtEnd, artifacts::TextTiming::LastOnly] {
        let settings = decoder::DecoderSettings { timing, phrases: &crate::model::ENGLISH, max_bytes: 1 << 20 };
        super::fuzzing::decoding(input, || decoder::TaskDecoder::new(state::State::default(), None, settings));
    }
}
