//! Rebyte's first API: a subset of Responses, in which tools belong to the agent and history to a conversation.

mod request;

use async_trait::async_trait;

use self::request::Creation;
use super::api::{Api, JSON, Manners};
use super::call::Call;
use super::profile::rule;
use super::{Backend, Fault, Profile, Prompt, Run, Target};
use crate::config::BackendSettings;
use crate::error::Error;
use crate::notice::Fate::Mapped;
use crate::tools::{Owner, ToolLimits, ToolSet};

pub(super) struct RebyteResponses {
    api: Api,
}

pub(super) const PROFILE: Profile = Profile {
    kind: "rebyte-responses",
    remembers: true,
    tool_limits: ToolLimits { owner: Owner::Agent, ..ToolLimits::PLAIN },
    freezes_tools: true,
    missing_call_hint: "The tool must be among the agent's client tools; `responses-bridge check --live` compares them",
    option_rules: &[rule(&["tools"], Mapped, "Never sent. A tool that the model's `client_tools` lack is refused.")],
    own_fields: &[],
};

impl RebyteResponses {
    pub(super) fn new(settings: &BackendSettings) -> Result<Self, String> {
        Ok(Self { api: Api::new(settings, Manners { vendor: "Rebyte", ..Manners::OPENAI })? })
    }
}

#[async_trait]
impl Backend for RebyteResponses {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn run<'a>(&'a self, prompt: &Prompt<'a>, thread: Option<&'a str>) -> Result<Box<dyn Run + 'a>, Fault> {
        Ok(Creation::new(&self.api, *prompt, thread)?.into_run())
    }

    async fn retire(&self, conversation: &str) -> Result<(), Error> {
        let session = format!("sessions/{}", conversation.strip_prefix("conv_").unwrap_or(conversation));
        // Whether anything was running does not matter to the deletion.
        self.api.post(&format!("{session}/interrupt"), JSON, b"{}".to_vec()).await.ok();
        self.api.delete(&session).await
    }

    async fn inspect(&self, target: &Target, tools: &ToolSet) -> Result<String, Error> {
        let reply =
            self.api.fetch(&format!("agents/{}", target.id), &target.setting).await.map_err(|fault| fault.error)?;
        let mismatch = |message: String| Err(Error::vendor("vendor_target_not_found", message));
        if !reply["agent"].is_object() {
            return mismatch("the answer is that of Rebyte's Agents API; set kind = \"rebyte\"".to_owned());
        }
        let saved = reply["agent"]["clientTools"].as_array().map_or(&[][..], Vec::as_slice);
        let names = tools.iter().map(|tool| tool.sent.name.as_str());
        let missing: Vec<&str> = names.filter(|name| saved.iter().all(|tool| tool["name"] != *name)).collect();
        if !missing.is_empty() {
            return mismatch(format!("the agent lacks the client tools {}; add them there", missing.join(", ")));
        }
        Ok(format!("the key works, and the agent has {} client tool(s)", saved.len()))
    }
}
