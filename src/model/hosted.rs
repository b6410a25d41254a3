//! Items that the bridge passes on as they are. The serialized form is part of the store's format.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

/// An item that the bridge has no type for, such as a web search that the vendor ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hosted(pub(crate) IndexMap<String, Box<RawValue>>);

impl Hosted {
    /// Returns a field that is a plain string, and otherwise an empty one.
    pub(crate) fn text(&self, field: &str) -> &str {
        self.0.get(field).and_then(|value| serde_json::from_str(value.get()).ok()).unwrap_or_default()
    }

    /// Whether the client acts on it, as on a shell call, unless the vendor goes on to answer it itself.
    pub(crate) fn awaits_client(&self) -> bool {
        match self.text("type") {
            "mcp_approval_request" => true,
            kind => kind.ends_with("_call") && !self.text("call_id").is_empty() && !self.runs_at_vendor(),
        }
    }

    /// Whether it is another agent's message that only its vendor can decrypt.
    pub(crate) fn is_encrypted_message(&self) -> bool {
        self.text("type") == "agent_message"
    }

    /// Whether it is the output of a call that a client could have run.
    pub(crate) fn is_output(&self) -> bool {
        self.text("type").ends_with("_output") && self.text("execution") != "server"
    }

    pub(crate) fn is_tool_search(&self) -> bool {
        matches!(self.text("type"), "tool_search_call" | "tool_search_output")
    }

    /// Whether a `call_id` is that of a search which xAI has run itself. It reports one as a `custom_tool_call`.
    pub(crate) fn is_x_search_id(call_id: &str) -> bool {
        call_id.starts_with("xs_call")
    }

    pub(crate) fn is_x_search(&self) -> bool {
        Self::is_x_search_id(self.text("call_id"))
    }

    /// Whether it is the output of this call.
    pub(crate) fn answers(&self, call: &Self) -> bool {
        let call_id = self.text("call_id");
        self.is_output() && !call_id.is_empty() && call_id == call.text("call_id")
    }

    fn runs_at_vendor(&self) -> bool {
        let environment = self.value("environment");
        let is_in_container = environment["type"].as_str().is_some_and(|kind| kind.starts_with("container"));
        let is_vendors_type = VENDOR_CALLS.contains(&self.text("type"));
        is_in_container || is_vendors_type || self.text("execution") == "server" || self.is_x_search()
    }

    pub(crate) fn value(&self, field: &str) -> Value {
        self.0.get(field).and_then(|value| serde_json::from_str(value.get()).ok()).unwrap_or_default()
    }
}

/// The calls that only a vendor runs. Some servers give them a `call_id` all the same.
const VENDOR_CALLS: [&str; 9] = [
    "web_search_call",
    "x_search_call",
    "file_search_call",
    "code_interpreter_call",
    "image_generation_call",
    "mcp_call",
    "clock_call",
    "video_metadata_call",
    "video_read_call",
];
