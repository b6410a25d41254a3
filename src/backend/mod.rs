//! The vendors, behind one small vocabulary. A backend knows nothing of Responses events or of the store.

mod client;
mod maiagent;
mod sse;

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use serde_json::{Map, Value};

pub(crate) use client::{HttpClient, read_body};

use crate::config::{BackendKind, BackendSettings};
use crate::error::Error;
use crate::id::Tenant;
use crate::item::{Attachment, Citation, Item, SentCall};
use crate::notice::{Notice, OptionRule};
use crate::tools::{Offer, ToolLimits, VendorCall};

pub(crate) fn build(settings: &BackendSettings) -> Result<Arc<dyn Backend>, String> {
    match settings.kind {
        BackendKind::Maiagent => Ok(Arc::new(maiagent::MaiAgent::new(settings)?)),
    }
}

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    fn profile(&self) -> &'static Profile;

    /// Combines the vendor's own options from the model's configuration and from a request.
    fn options(
        &self,
        operator: Option<&Map<String, Value>>,
        client: Option<&Map<String, Value>>,
    ) -> Result<Options, Error>;

    /// Renders a message for the thread with this state, or for a new one. Nothing is sent until the run is polled.
    fn run<'a>(&'a self, prompt: &Prompt<'a>, thread: Option<&'a str>) -> Result<Box<dyn Run + 'a>, Error>;

    /// Cleans up a thread that will never be continued.
    async fn retire(&self, thread: &str);

    /// Asks the vendor, without spending a turn, whether the target can serve. Returns what it learned.
    async fn inspect(&self, target: &Target) -> Result<String, Error>;

    /// Spends a few turns on what the vendor leaves undocumented. The findings hold no secret, id or content.
    async fn probe(&self, target: &Target) -> Result<Vec<(&'static str, String)>, Error>;
}

/// One message and its reply.
#[async_trait]
pub(crate) trait Run: Send {
    /// What rendering had to leave out.
    fn notices(&self) -> Vec<Notice>;

    /// The vendor request, without secrets.
    fn preview(&self) -> Value;

    /// Waits for the vendor's next bytes, and adds the steps in them, if any. Dropping the run cancels it.
    async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault>;
}

#[derive(Debug)]
pub(crate) enum Step {
    /// The state by which the thread can be continued.
    Thread(String),
    Text(String),
    Call(VendorCall),
    Citation(Citation),
    /// The vendor's own end marker.
    End,
}

#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) error: Error,
    pub(crate) delivery: Delivery,
}

/// A message adds to a vendor's conversation, so what may be done next depends on whether it arrived.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Delivery {
    /// Never sent, or provably refused: the thread stands where it stood.
    Refused,
    /// The vendor no longer has the thread.
    ThreadLost,
    Unknown,
}

impl Fault {
    pub(crate) fn refused(error: Error) -> Self {
        Self { error, delivery: Delivery::Refused }
    }

    pub(crate) fn unknown(error: Error) -> Self {
        Self { error, delivery: Delivery::Unknown }
    }
}

/// A vendor's fixed facts.
pub(crate) struct Profile {
    /// Also the request field that holds its own options.
    pub(crate) kind: &'static str,
    pub(crate) tool_limits: ToolLimits,
    pub(crate) option_rules: &'static [OptionRule],
    /// What to check when a required call never comes.
    pub(crate) missing_call_hint: &'static str,
}

/// Who answers at the vendor.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) id: String,
    /// The setting to fix if the vendor does not know it.
    pub(crate) setting: String,
}

#[derive(Default)]
pub(crate) struct Options {
    /// Opaque to all but the backend.
    fields: Map<String, Value>,
    /// The part that decides what the vendor may show. A thread is continued only under the same scope.
    pub(crate) scope: String,
    /// The part that tells the vendor about the user. It may change, but not for a replay that shows no id of ours.
    pub(crate) context: String,
}

/// What the model is to be told next.
#[derive(Clone, Copy)]
pub(crate) struct Prompt<'a> {
    pub(crate) tenant: &'a Tenant,
    pub(crate) target: &'a Target,
    pub(crate) options: &'a Options,
    pub(crate) stream: bool,
    /// The instructions in force, unless the thread has heard them already.
    pub(crate) instructions: Option<&'a str>,
    /// Items that the thread has. They end with the calls that `unseen` answers.
    pub(crate) seen: &'a [Item],
    pub(crate) unseen: &'a [Item],
    pub(crate) sent_calls: &'a [SentCall],
    pub(crate) files: &'a dyn FileSource,
    pub(crate) tools: &'a Offer,
    /// What this one reply must do, as sentences.
    pub(crate) demands: &'a [String],
    /// What was wrong with the last reply, as sentences.
    pub(crate) corrections: &'a [String],
    pub(crate) max_chars: usize,
    pub(crate) may_truncate: bool,
}

/// Reads attachments on demand, so that one which the vendor has already costs nothing.
#[async_trait]
pub(crate) trait FileSource: Sync {
    async fn read(&self, attachment: &Attachment) -> Result<Bytes, Error>;
}
