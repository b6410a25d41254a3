//! Rebyte's first API: a subset of Responses, in which tools belong to the agent and history to a conversation.

mod request;

use std::sync::Arc;

use async_trait::async_trait;

use self::request::ResponseRequest;
use super::common::api::{Api, HttpConventions, JSON};
use super::common::single_request::SingleRequest;
use super::profile::rule;
use super::registry::{self, Kind};
use super::{Backend, BackendSettings, Fault, Profile, Prompt, Run, Target};
use crate::model::Fate::Mapped;
use crate::model::{Error, ErrorKind, RemoteKind};
use crate::tools::{ToolAuthority, ToolLimits, ToolSet};

pub(super) struct RebyteResponses {
    api: Api,
}

pub(super) const KIND: Kind = Kind {
    profile: &PROFILE,
    build: |settings| Ok(Arc::new(RebyteResponses::new(settings)?)),
    default_url: Some("https://api.rebyte.ai/v1"),
    usual_path: "/v1",
    needs_key: true,
    own_settings: &[],
    check_target: |target| registry::check_id(target, "the agent's id"),
    model_options: None,
    request_options: None,
};

const PROFILE: Profile = Profile {
    kind: "rebyte-responses",
    keeps_threads: true,
    tool_limits: ToolLimits { authority: ToolAuthority::Agent, ..ToolLimits::PLAIN },
    reports_usage: true,
    freezes_tools: true,
    min_output_tokens: 0,
    missing_call_hint: "The tool must be among the agent's client tools; `responses-bridge check --live` compares them",
    option_rules: &[rule(&["tools"], Mapped, "Never sent. A tool that the model's `client_tools` lack is refused.")],
    own_fields: &[],
};

impl RebyteResponses {
    fn new(settings: &BackendSettings) -> Result<Self, String> {
        Ok(Self { api: Api::new(settings, HttpConventions { vendor: "Rebyte", ..HttpConventions::OPENAI })? })
    }
}

#[async_trait]
impl Backend for RebyteResponses {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn run<'a>(&'a self, prompt: &Prompt<'a>, thread: Option<&'a str>) -> Result<Box<dyn Run + 'a>, Fault> {
        Ok(ResponseRequest::new(&self.api, *prompt, thread)?.into_run())
    }

    fn can_delete(&self, kind: RemoteKind) -> bool {
        kind == RemoteKind::Conversation
    }

    async fn delete(&self, _: RemoteKind, conversation: &str) -> Result<(), Error> {
        let session = format!("sessions/{}", conversation.strip_prefix("conv_").unwrap_or(conversation));
        // Whether anything was running does not matter to the deletion.
        self.api.post(&format!("{session}/interrupt"), JSON, b"{}".to_vec()).await.ok();
        self.api.delete(&session).await
    }

    async fn inspect(&self, target: &Target, tools: &ToolSet) -> Result<String, Error> {
        let reply =
            self.api.fetch(&format!("agents/{}", target.id), &target.setting).await.map_err(|fault| fault.error)?;
        let mismatch = |message: String| Err(Error::vendor(ErrorKind::VendorTargetNotFound, message));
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
