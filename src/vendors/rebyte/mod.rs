//! Rebyte's Agents API. A session is a thread, and its tools and instructions are fixed when it is created.

mod agent;
mod decoder;
mod input;
mod recovery;
mod run;
mod session;

use std::sync::Arc;

use async_trait::async_trait;

use self::run::SessionRun;
use self::session::{Session, State};
use super::common::api::{Api, HttpConventions};
use super::profile::rule;
use super::registry::{self, Kind};
use super::{Backend, BackendSettings, Fault, Profile, Prompt, Run, Target};
use crate::model::Fate::{Emulated, Mapped};
use crate::model::{Error, RemoteKind};
use crate::tools::{ToolAuthority, ToolLimits, ToolSet};

pub(super) struct Rebyte {
    api: Arc<Api>,
}

pub(super) const KIND: Kind = Kind {
    profile: &PROFILE,
    build: |settings| Ok(Arc::new(Rebyte::new(settings)?)),
    default_url: Some("https://api.rebyte.ai/v1"),
    usual_path: "/v1",
    needs_key: true,
    own_settings: &[],
    check_target,
    model_options: Some("More fields for a new session."),
    request_options: None,
};

const PROFILE: Profile = Profile {
    kind: "rebyte",
    keeps_threads: true,
    tool_limits: ToolLimits { is_reserved, authority: ToolAuthority::Both, ..ToolLimits::PLAIN },
    reports_usage: true,
    freezes_tools: true,
    min_output_tokens: 0,
    missing_call_hint: "Rebyte cannot force a call, so its model must choose to make one",
    option_rules: &[
        rule(
            &["instructions", "tools", "reasoning", "text.verbosity", "service_tier"],
            Mapped,
            "Set when the session is created, so a change rebuilds it.",
        ),
        rule(
            &["text.format"],
            Emulated,
            "Instructed, verified and corrected. A strict schema is set on the session too.",
        ),
    ],
    own_fields: &["agent", "agent_id", "input", "stream"],
};

fn check_target(target: &str) -> Result<(), String> {
    if target.starts_with("agent_") {
        registry::check_id(target, "the agent's id")
    } else {
        registry::check_model_name(target, "an agent's id or a model id")
    }
}

/// The names of Rebyte's built-in tools.
fn is_reserved(name: &str) -> bool {
    const NAMES: &str = "exec_command write_stdin apply_patch view_image list_mcp_resources \
        list_mcp_resource_templates read_mcp_resource search_tools call_tool tool_search run_code";
    name.starts_with("rebyte_") || NAMES.split(' ').any(|reserved| reserved == name)
}

impl Rebyte {
    fn new(settings: &BackendSettings) -> Result<Self, String> {
        let conventions =
            HttpConventions { vendor: "Rebyte", headers: &[("openai-beta", "agents=v1")], ..HttpConventions::OPENAI };
        Ok(Self { api: Arc::new(Api::new(settings, conventions)?) })
    }
}

#[async_trait]
impl Backend for Rebyte {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn run<'a>(&'a self, prompt: &Prompt<'a>, thread: Option<&'a str>) -> Result<Box<dyn Run + 'a>, Fault> {
        Ok(Box::new(SessionRun::new(&self.api, *prompt, thread.map(State::parse))?))
    }

    fn can_delete(&self, kind: RemoteKind) -> bool {
        kind == RemoteKind::Conversation
    }

    async fn delete(&self, _: RemoteKind, thread: &str) -> Result<(), Error> {
        Session::new(&self.api, &State::parse(thread).session).retire().await
    }

    async fn inspect(&self, target: &Target, _: &ToolSet) -> Result<String, Error> {
        if !agent::is_saved(target) {
            self.api.fetch("agents?limit=1", "the Agents API").await.map_err(|fault| fault.error)?;
            return Ok("the key works; the target is taken as a model id, which only a turn can check".to_owned());
        }
        let agent = agent::fetch(&self.api, target).await.map_err(|fault| fault.error)?;
        Ok(format!(
            "the key works, and the agent has {} tool(s) of its own",
            agent["tools"].as_array().map_or(0, Vec::len)
        ))
    }
}

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn fuzz(input: &[u8]) {
    super::fuzzing::decoding(input, || {
        decoder::TurnDecoder::new(State::default(), Default::default(), super::common::text_decoder::Layout::Separate)
    });
}
