//! AG-UI. Each run is one POST with the thread's id and all its messages, since some servers go by either alone.

mod answer_text;
mod decoder;
mod interrupt;
mod log;
mod messages;
mod request;
mod shared_state;
mod usage;

use std::sync::Arc;

use async_trait::async_trait;

use super::common::api::{Api, HttpConventions, JSON};
use super::common::refusal::Refusal;
use super::profile::rule;
use super::registry::Kind;
use super::{Backend, BackendSettings, Fault, Profile, Prompt, Run, Target};
use crate::model::Error;
use crate::model::Fate::Mapped;
use crate::tools::{ToolLimits, ToolSet};

pub(super) struct AgUi {
    api: Api,
}

pub(super) const KIND: Kind = Kind {
    profile: &PROFILE,
    build: |settings| Ok(Arc::new(AgUi::new(settings)?)),
    default_url: None,
    usual_path: "",
    needs_key: false,
    own_settings: &[],
    check_target: |_| Ok(()),
    model_options: Some("More fields for each run, such as forwardedProps and context, and the state of a new thread."),
    request_options: None,
};

const PROFILE: Profile = Profile {
    kind: "ag-ui",
    keeps_threads: true,
    tool_limits: ToolLimits::PLAIN,
    reports_usage: true,
    freezes_tools: false,
    min_output_tokens: 0,
    missing_call_hint: "The agent must give its model the tools of the request, and leave their calls to the client",
    option_rules: &[rule(&["instructions"], Mapped, "Written into the user's message, which every server passes on.")],
    own_fields: &["threadId", "runId", "messages", "tools", "resume"],
};

impl AgUi {
    fn new(settings: &BackendSettings) -> Result<Self, String> {
        // A server may answer in Protocol Buffers if anything else is acceptable.
        let headers = &[("accept", "text/event-stream")];
        Ok(Self {
            api: Api::new(settings, HttpConventions { vendor: "the agent", headers, ..HttpConventions::OPENAI })?,
        })
    }
}

#[async_trait]
impl Backend for AgUi {
    fn profile(&self) -> &'static Profile {
        &PROFILE
    }

    fn run<'a>(&'a self, prompt: &Prompt<'a>, thread: Option<&'a str>) -> Result<Box<dyn Run + 'a>, Fault> {
        request::prepare(&self.api, *prompt, thread)
    }

    /// The protocol has no route but the run. A server that refuses a malformed one has at least taken the key.
    async fn inspect(&self, _: &Target, _: &ToolSet) -> Result<String, Error> {
        let reply = self.api.post("", JSON, br#"{"messages": 0}"#.to_vec()).await.map_err(|fault| fault.error)?;
        match reply {
            Ok(_) | Err(Refusal { status: 400 | 422, .. }) => {
                Ok("the URL takes a POST, and no key was refused; only a turn can check the agent".to_owned())
            }
            Err(refusal) => Err(self.api.fault(&refusal, self.api.url_setting()).error),
        }
    }
}

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn fuzz(input: &[u8]) {
    use super::common::text_decoder::Layout;

    for layout in [Layout::Separate, Layout::JoinedWithoutCommentary] {
        let settings = || decoder::DecoderSettings {
            thread_id: "t".to_owned(),
            run_id: "r".to_owned(),
            client_tools: ["get_order".to_owned()].into(),
            layout,
            phrases: &crate::model::ENGLISH,
            max_bytes: 1 << 20,
        };
        super::fuzzing::decoding(input, || decoder::RunDecoder::new(log::ThreadLog::default(), settings()));
    }
}
