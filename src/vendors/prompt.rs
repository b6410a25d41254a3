//! What a backend is given to render.

use std::collections::HashSet;

use async_trait::async_trait;
use bytes::Bytes;
use indexmap::IndexMap;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::Profile;
use crate::history::InstructionUpdate;
use crate::json;
use crate::model::{
    Attachment, Digest, Error, Format, Item, Phrasebook, ReplyStates, RequestOptions, SentCall, ToolChoice, ToolName,
    VendorFields,
};
use crate::tools::{Offer, SentTool, ToolProtocol, VendorCall};

/// What the model is to be told next.
#[derive(Clone, Copy)]
pub(crate) struct Prompt<'a> {
    /// The backend's name in the configuration.
    pub(crate) backend: &'a str,
    pub(crate) target: &'a Target,
    /// The mark on reasoning that this backend and target made.
    pub(crate) owner_tag: &'a str,
    pub(crate) vendor_options: &'a Options,
    pub(crate) options: &'a RequestOptions,
    pub(crate) stream: bool,
    /// All the instructions that are in force.
    pub(crate) instructions: &'a str,
    /// Their start, without the system and developer messages that stand among the items.
    pub(crate) opening_instructions: &'a str,
    /// What the thread lacks of them. A new thread has empty ones.
    pub(crate) instruction_update: &'a InstructionUpdate,
    /// Items that the thread has. They end with the calls that `unseen` answers.
    pub(crate) seen: &'a [Item],
    /// Items that the thread has yet to hear.
    pub(crate) unseen: &'a [Item],
    /// The calls of the thread's last reply, with the vendor's ids and names for them.
    pub(crate) sent_calls: &'a [SentCall],
    /// The last [`Step::ThreadLog`](super::Step::ThreadLog) of the thread. It is empty if there is none to be had.
    pub(crate) thread_log: &'a str,
    /// What this backend and target attached to the replies among the items, if it keeps no history itself.
    pub(crate) reply_states: &'a ReplyStates,
    pub(crate) files: &'a dyn FileSource,
    pub(crate) tools: &'a Offer,
    /// Set if the model gets its tools by prompt. [`super::Outgoing`] then turns them into text before a backend sees them.
    pub(crate) tool_protocol: Option<&'a ToolProtocol>,
    pub(crate) tool_choice: &'a ToolChoice,
    pub(crate) format: &'a Format,
    /// Whether the reply's messages must be joined into one.
    pub(crate) single_message: bool,
    /// Whether the last item is the bridge's request for a summary, and not a message of the user's.
    pub(crate) asks_for_summary: bool,
    /// What this one reply must do and the vendor does not enforce, as sentences.
    pub(crate) constraints: &'a [String],
    /// The reply to `unseen`, if it has to be made again.
    pub(crate) rejected: Option<&'a Rejected>,
    /// The bridge's own words, in the model's `language`.
    pub(crate) phrases: &'static Phrasebook,
    pub(crate) max_chars: usize,
    pub(crate) may_truncate: bool,
}

/// A reply that broke a constraint.
pub(crate) struct Rejected {
    pub(crate) text: String,
    pub(crate) calls: Vec<VendorCall>,
    pub(crate) fields: VendorFields,
    /// What was wrong, as sentences.
    pub(crate) violations: Vec<String>,
}

/// Who answers at the vendor.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) id: String,
    /// The setting to fix if the vendor does not know it.
    pub(crate) setting: String,
}

/// Reads attachments on demand, so that one which the vendor has already costs nothing.
#[async_trait]
pub(crate) trait FileSource: Sync {
    async fn read(&self, attachment: &Attachment) -> Result<Bytes, Error>;

    /// Stands for the tenant and the end user. An upload is reused for the same owner only.
    fn owner(&self) -> Digest;

    /// Notes that a backend now keeps a file under this id, so that erasing the end user can delete it there.
    async fn remember_upload(&self, backend: &str, id: &str) -> Result<(), Error>;

    /// Whether an upload that was noted so has gone with its end user.
    async fn is_upload_erased(&self, backend: &str, id: &str) -> Result<bool, Error>;
}

/// The options that only one vendor has, from the configuration and the request.
#[derive(Clone, Default)]
pub(crate) struct Options {
    /// Opaque to all but the backend.
    pub(super) fields: Map<String, Value>,
    /// The part that decides what the vendor may show. A thread is continued only under the same scope.
    pub(crate) scope: String,
    /// The part that tells the vendor about the user. A replay that has no id of ours continues a thread only if it is the same.
    pub(crate) context: String,
    /// Where each end user has a contact, if the operator wants that.
    pub(crate) contacts_inbox: Option<String>,
    /// Whether the operator or the request has limited what the vendor may retrieve, if only by a contact's rights.
    pub(crate) is_restricted: bool,
    /// Whether the vendor can tell the turn's end user from all others.
    pub(crate) has_own_contact: bool,
    /// Whether the operator accepts that end users share the vendor's memory.
    pub(crate) allows_shared_memory: bool,
    /// Why no turn may run: the operator requires an option that the request lacks.
    pub(crate) unmet_requirement: Option<Error>,
}

impl Options {
    /// Takes the operator's options as more fields for the request's body. A client cannot set them.
    pub(super) fn body_fields(operator: Option<&Map<String, Value>>, profile: &Profile) -> Result<Self, Error> {
        let fields = operator.cloned().unwrap_or_default();
        match profile.own_fields.iter().find(|field| fields.contains_key(**field)) {
            Some(field) => Err(Error::invalid(*field, "the bridge writes this field; remove it").within(profile.kind)),
            None => Ok(Self { scope: json::text(&fields), fields, ..Self::default() }),
        }
    }
}

/// The fields of a body beside those that the bridge writes.
pub(super) type Extras<'a> = IndexMap<&'a str, Box<RawValue>>;

impl<'a> Prompt<'a> {
    /// Returns the operator's fields, overlaid with the request's options that are named in `passed`.
    pub(super) fn extras(&self, passed: &[&'a str]) -> Extras<'a> {
        let defaults = self.vendor_options.fields.iter().map(|(name, value)| (name.as_str(), json::raw(value)));
        defaults.chain(passed.iter().filter_map(|name| Some((*name, self.options.get(name)?.to_owned())))).collect()
    }

    /// Lists the tools that `tool_choice` allows. Few servers know `allowed_tools`, so the others are left out instead.
    pub(super) fn callable_tools(&self) -> impl Iterator<Item = &'a SentTool> {
        let allowed: Option<HashSet<_>> = match self.tool_choice {
            ToolChoice::Allowed { tools, .. } => Some(tools.iter().map(|tool| self.vendor_tool_name(tool)).collect()),
            _ => None,
        };
        self.tools.sent().filter(move |tool| allowed.as_ref().is_none_or(|names| names.contains(&tool.name)))
    }

    /// Returns the name under which the model calls a tool.
    pub(super) fn vendor_tool_name(&self, tool: &ToolName) -> String {
        self.tools.vendor_tool_name(tool).into_owned()
    }

    /// Whether an item is a call's result. With tools by prompt, that is a message in the user's role.
    pub(super) fn is_result(&self, item: &Item) -> bool {
        match (self.tool_protocol, item.as_user_message()) {
            (Some(protocol), Some(message)) => protocol.nonce.starts_result(&message.content.text()),
            _ => matches!(item, Item::Output(_)),
        }
    }

    /// Whether an item is the user's own message.
    pub(super) fn is_question(&self, item: &Item) -> bool {
        item.is_from_user() && !self.is_result(item)
    }

    pub(super) fn wants_json(&self) -> bool {
        !matches!(self.format, Format::Text)
    }

    /// Writes what was wrong with the rejected reply, and the constraints, as one message.
    pub(super) fn correction(&self, rejected: &Rejected) -> String {
        let heading = self.phrases.headings.correction.to_string();
        let mut sentences = vec![heading.as_str()];
        sentences.extend(rejected.violations.iter().chain(self.constraints).map(String::as_str));
        sentences.join(self.phrases.space)
    }
}
