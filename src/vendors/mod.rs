//! The vendors, behind one small vocabulary. A backend knows nothing of Responses events or of the store.

mod a2a;
mod ag_ui;
mod chat;
mod dify;
mod maiagent;
mod messages;
mod rebyte;
mod rebyte_responses;
mod responses;

mod common;
mod dialect;
mod fault;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod fuzzing;
mod knowledge;
mod profile;
mod prompt;
mod prompted;
mod query;
mod registry;
mod settings;

use async_trait::async_trait;
use serde_json::{Map, Value};

pub(crate) use dialect::{CallIdForm, ConstraintField, Dialect, MaxTokensField, ReturnedReasoning, SystemPlacement};
pub(crate) use fault::{Delivery, Fault};
pub(crate) use knowledge::{Contacts, Knowledge};
pub(crate) use profile::{OptionRule, OptionRules, Profile};
pub(crate) use prompt::{FileSource, Options, Prompt, Rejected, Target};
pub(crate) use prompted::Outgoing;
pub(crate) use query::Query;
pub(crate) use registry::{DEFAULT_KIND, KINDS, Kind, check_vendor_options, is_vendor_options};
pub(crate) use settings::{BackendSettings, Timeouts};

use crate::model::{
    Citation, EffectiveSettings, EmbeddingRequest, Embeddings, Error, Hosted, IncompleteReason, Logprob, Notice,
    Passage, Phase, RemoteKind, Usage, VendorFields, Violation,
};
use crate::tools::{ToolSet, VendorCall};

/// Speaks one vendor's protocol, at one address and with one key.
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

    /// Merges a fallback's own table of options with that of the model for which it answers.
    fn fallback_options(
        &self,
        own: &Map<String, Value>,
        requested_model: &Map<String, Value>,
    ) -> Result<Map<String, Value>, Error> {
        Ok(own.clone().into_iter().chain(requested_model.clone()).collect())
    }

    /// Renders a message for the thread with this state, or for a new one. Nothing is sent until the run is polled.
    fn run<'a>(&'a self, prompt: &Prompt<'a>, thread: Option<&'a str>) -> Result<Box<dyn Run + 'a>, Fault>;

    /// Says why the target would ignore the tools that it is sent, if the vendor tells. It may ask the vendor.
    async fn why_tools_are_ignored(&self, _target: &Target) -> Option<String> {
        None
    }

    /// Says why end users with no contact of their own would share the target's memory. It may ask the vendor.
    async fn why_memory_is_shared(&self, _target: &Target) -> Option<String> {
        None
    }

    /// Returns `None` if this kind of vendor makes no embeddings.
    async fn embed(&self, _target: &Target, _request: &EmbeddingRequest) -> Option<Result<Embeddings, Error>> {
        None
    }

    fn knowledge(&self) -> Option<&dyn Knowledge> {
        None
    }

    fn contacts(&self) -> Option<&dyn Contacts> {
        None
    }

    /// Whether the vendor offers a way to delete such a thing.
    fn can_delete(&self, _kind: RemoteKind) -> bool {
        false
    }

    /// Removes something of a kind that [`Self::can_delete`] allows, and first stops it if it runs. It may be gone already.
    async fn delete(&self, _kind: RemoteKind, _state: &str) -> Result<(), Error> {
        Ok(())
    }

    /// Asks the vendor, without spending a turn, whether the target can serve these tools. Returns what it learned.
    async fn inspect(&self, target: &Target, tools: &ToolSet) -> Result<String, Error>;

    /// Asks how many tokens each of these targets can read. The answers are in the same order.
    async fn context_lengths(&self, _targets: &[&Target]) -> Result<Vec<Option<u64>>, Error> {
        Ok(Vec::new())
    }

    /// Lists the targets that the key may use, where the vendor has such a list.
    async fn list_targets(&self) -> Result<Vec<NamedTarget>, Error> {
        Ok(Vec::new())
    }

    /// Asks what people call a target. The name is empty where the vendor keeps none.
    async fn target_name(&self, _target: &Target) -> Result<String, Error> {
        Ok(String::new())
    }

    /// Spends a few turns on what the vendor leaves undocumented. The findings hold no secret, id or content.
    async fn probe(&self, _target: &Target, _options: &Options) -> Result<Vec<(&'static str, String)>, Error> {
        Ok(vec![("probe", "this kind of backend has none".to_owned())])
    }
}

pub(crate) struct NamedTarget {
    pub(crate) id: String,
    /// The name as its owner wrote it. It may be empty, or the same as another's.
    pub(crate) name: String,
}

/// Returns the vendor's id for a thread, which is the first word of its state. Only that word may be logged.
pub(crate) fn vendor_id(state: &str) -> &str {
    state.split(' ').next().unwrap_or_default()
}

/// One message and its reply.
#[async_trait]
pub(crate) trait Run: Send {
    /// Lists what rendering had to leave out.
    fn notices(&self) -> Vec<Notice>;

    /// Returns the request to the vendor, without secrets.
    fn preview(&self) -> Value;

    /// Waits for the vendor's next bytes, and adds the steps in them, if any. Dropping the run closes its connection.
    async fn next(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault>;
}

/// One piece of a vendor's reply, in the form that every decoder gives.
#[derive(Debug)]
pub(crate) enum Step {
    /// The state by which the thread can be continued. See [`vendor_id`].
    Thread(String),
    /// The thread's messages, for a vendor that wants them all again with the next. See [`Prompt::thread_log`].
    ThreadLog(String),
    /// The agent has paused, and the text that follows asks the user for what it needs.
    Question,
    /// The text that follows is a message of its own. A vendor whose reply is one message need not say so.
    MessageStart(Option<Phase>),
    /// What the text is for, where a reply's messages are joined into one. The last counts.
    Phase(Phase),
    /// The tokens of the next text. Those that no text follows belong to the text before them.
    Logprobs(Vec<Logprob>),
    Text(String),
    /// The message is whole, so that the items which follow stand after it.
    MessageEnd,
    /// The text that follows says why the model will not answer, so there is nothing to correct.
    Refusal,
    Reasoning(String),
    /// The reasoning that follows is another part of the same item.
    ReasoningPart,
    /// Ends the reasoning so far, with what the backend needs to take it back on a later turn.
    ReasoningEnd(String),
    Hosted(Hosted),
    Call(VendorCall),
    /// The model has tried to write a call as text, and must be corrected.
    BadCall(Violation),
    /// What the vendor put on its message beside the content, and wants back with it.
    Fields(VendorFields),
    Citation(Citation),
    /// A passage that the vendor has retrieved for its model.
    Passage(Passage),
    Usage(Usage),
    EffectiveSettings(EffectiveSettings),
    /// The vendor's own end marker.
    End(Option<IncompleteReason>),
}
