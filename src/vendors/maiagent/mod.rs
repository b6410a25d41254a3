//! MaiAgent: a chatbot that keeps the history and takes one text message at a time.
//!
//! It documents no way to delete a conversation, so retiring one only forgets its id.

mod assistants;
mod chatbots;
mod completion;
mod contacts;
mod decoder;
mod fields;
mod knowledge;
mod options;
mod pages;
mod probe;
mod restriction;
mod upload;

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, Value};

use self::assistants::{Assistants, Settings};
use self::completion::Completion;
use self::upload::Uploads;
use super::common::api::{Api, HttpConventions};
use super::common::ids;
use super::common::single_request::SingleRequest;
use super::profile::rule;
use super::registry::{self, Kind};
use super::{Backend, BackendSettings, Contacts, Fault, Knowledge, NamedTarget, Options, Profile, Prompt, Run, Target};
use crate::model::Fate::Mapped;
use crate::model::{Error, RemoteKind};
use crate::tools::{Schemas, ToolLimits, ToolSet};

pub(super) struct MaiAgent {
    api: Api,
    uploads: Uploads,
    assistants: Assistants,
}

pub(super) const KIND: Kind = Kind {
    profile: &PROFILE,
    build: |settings| Ok(Arc::new(MaiAgent::new(settings)?)),
    default_url: Some("https://api.maiagent.ai/api/v1"),
    usual_path: "/api/v1",
    needs_key: true,
    own_settings: &[],
    check_target: |target| registry::check_id(target, "the chatbot's id"),
    model_options: Some(
        "sender, query_metadata and metadata for every message, and require, contacts_inbox and shared_memory.",
    ),
    request_options: Some(options::combine),
};

const PROFILE: Profile = Profile {
    kind: "maiagent",
    keeps_threads: true,
    tool_limits: ToolLimits { max_tools: 20, schemas: Schemas::Recased { max_chars: 4000 }, ..ToolLimits::PLAIN },
    reports_usage: false,
    freezes_tools: false,
    min_output_tokens: 0,
    missing_call_hint: "MaiAgent ignores tools unless the assistant is in Agent mode and its model can call tools; \
                        `responses-bridge check --live` shows the mode",
    option_rules: &[rule(&["maiagent"], Mapped, "Sent as `sender`, `queryMetadata` and `metadata` on every message.")],
    own_fields: &[],
};

impl MaiAgent {
    fn new(settings: &BackendSettings) -> Result<Self, String> {
        // Without the final slash the vendor redirects.
        let conventions = HttpConventions { vendor: "MaiAgent", key_scheme: "Api-Key", path_end: "/", headers: &[] };
        Ok(Self { api: Api::new(settings, conventions)?, uploads: Uploads::new(), assistants: Assistants::new() })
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

    fn fallback_options(
        &self,
        own: &Map<String, Value>,
        requested_model: &Map<String, Value>,
    ) -> Result<Map<String, Value>, Error> {
        options::of_fallback(own, requested_model).map_err(|error| error.within(PROFILE.kind))
    }

    fn run<'a>(&'a self, prompt: &Prompt<'a>, thread: Option<&'a str>) -> Result<Box<dyn Run + 'a>, Fault> {
        Ok(Completion::new(self, *prompt, thread)?.into_run())
    }

    async fn why_tools_are_ignored(&self, target: &Target) -> Option<String> {
        self.assistants.check(&self.api, target, Settings::why_tools_are_ignored).await
    }

    async fn why_memory_is_shared(&self, target: &Target) -> Option<String> {
        self.assistants.check(&self.api, target, Settings::why_memory_is_shared).await
    }

    fn knowledge(&self) -> Option<&dyn Knowledge> {
        Some(self)
    }

    fn contacts(&self) -> Option<&dyn Contacts> {
        Some(self)
    }

    fn can_delete(&self, kind: RemoteKind) -> bool {
        kind != RemoteKind::Conversation
    }

    async fn delete(&self, kind: RemoteKind, state: &str) -> Result<(), Error> {
        let (list, id) =
            if kind == RemoteKind::Contact { ("contacts", super::vendor_id(state)) } else { ("attachments", state) };
        self.api.delete(&format!("{list}/{}", ids::escaped(id))).await
    }

    async fn inspect(&self, target: &Target, _: &ToolSet) -> Result<String, Error> {
        probe::inspect(&self.api, target).await
    }

    async fn list_targets(&self) -> Result<Vec<NamedTarget>, Error> {
        chatbots::list(&self.api).await
    }

    async fn target_name(&self, target: &Target) -> Result<String, Error> {
        chatbots::name(&self.api, target).await
    }

    async fn probe(&self, target: &Target, options: &Options) -> Result<Vec<(&'static str, String)>, Error> {
        probe::probe(&self.api, target, options).await
    }
}

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn fuzz(input: &[u8]) {
    super::fuzzing::decoding(input, || decoder::CompletionDecoder::new(None));
}
