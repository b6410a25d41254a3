//! The vendors, behind one small vocabulary. A backend knows nothing of Responses events or of the store.

mod chat;
mod maiagent;
mod rebyte;
mod rebyte_responses;
mod responses;

mod api;

mod call;
mod fault;
mod framing;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod inline;
mod message;
mod profile;
mod prompt;
mod prose;
mod reader;
mod results;
mod rounds;
mod sse;

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Map, Value};

pub(crate) use fault::{Delivery, Fault};
pub(crate) use profile::Profile;
pub(crate) use prompt::{FileSource, Options, Prompt, Rejected, Target};

use crate::config::{BackendKind, BackendSettings};
use crate::error::Error;
use crate::item::{Citation, Hosted};
use crate::notice::Notice;
use crate::outcome::{Shortfall, Usage};
use crate::tools::{ToolSet, VendorCall};

pub(crate) fn build(settings: &BackendSettings) -> Result<Arc<dyn Backend>, String> {
    Ok(match settings.kind {
        BackendKind::Maiagent => Arc::new(maiagent::MaiAgent::new(settings)?),
        BackendKind::Rebyte => Arc::new(rebyte::Rebyte::new(settings)?),
        BackendKind::RebyteResponses => Arc::new(rebyte_responses::RebyteResponses::new(settings)?),
        BackendKind::Responses => Arc::new(responses::ResponsesServer::new(settings)?),
        BackendKind::Chat => Arc::new(chat::ChatServer::new(settings)?),
    })
}

/// The request fields that hold one vendor's own options. They are inherited even through another vendor's turns.
pub(crate) const EXTENSIONS: [&str; 1] = [maiagent::PROFILE.kind];

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    fn profile(&self) -> &'static Profile;

    /// Combines the vendor's own options from the model's configuration and from a request.
    fn options(
        &self,
        operator: Option<&Map<String, Value>>,
        _client: Option<&Map<String, Value>>,
    ) -> Result<Options, Error> {
        Options::body_fields(operator, self.profile())
    }

    /// Renders a message for the thread with this state, or for a new one. Nothing is sent until the run is polled.
    fn run<'a>(&'a self, prompt: &Prompt<'a>, thread: Option<&'a str>) -> Result<Box<dyn Run + 'a>, Fault>;

    /// Stops and removes a thread that will never be continued. It may be gone already.
    async fn retire(&self, _thread: &str) -> Result<(), Error> {
        Ok(())
    }

    /// Asks the vendor, without spending a turn, whether the target can serve these tools. Returns what it learned.
    async fn inspect(&self, target: &Target, tools: &ToolSet) -> Result<String, Error>;

    /// Spends a few turns on what the vendor leaves undocumented. The findings hold no secret, id or content.
    async fn probe(&self, _target: &Target) -> Result<Vec<(&'static str, String)>, Error> {
        Ok(vec![("probe", "this kind of backend has none".to_owned())])
    }
}

/// The first word of a thread's state is the vendor's id for it, and is logged. The rest is the backend's alone.
pub(crate) fn vendor_id(state: &str) -> &str {
    state.split(' ').next().unwrap_or_default()
}

/// One message and its reply.
#[async_trait]
pub(crate) trait Run: Send {
    /// What rendering had to leave out.
    fn notices(&self) -> Vec<Notice>;

    /// The vendor request, without secrets.
    fn preview(&self) -> Value;

    /// Waits for the vendor's next bytes, and adds the steps in them, if any. Dropping the run closes its connection.
    async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault>;
}

#[derive(Debug)]
pub(crate) enum Step {
    /// The state by which the thread can be continued. See [`vendor_id`].
    Thread(String),
    Text(String),
    /// The text says why the model will not answer, so there is nothing to correct.
    Refusal,
    Reasoning(String),
    /// Ends the reasoning so far, with what the backend needs to take it back on a later turn.
    ReasoningEnd(String),
    Hosted(Hosted),
    Call(VendorCall),
    Citation(Citation),
    Usage(Usage),
    /// The vendor's own end marker.
    End(Option<Shortfall>),
}

#[cfg(any(test, feature = "fuzzing"))]
pub(crate) const PROFILES: [&Profile; 5] =
    [&maiagent::PROFILE, &rebyte::PROFILE, &rebyte_responses::PROFILE, &responses::PROFILE, &chat::PROFILE];
