//! The items of the tools that the bridge runs itself. The serialized form is part of the store's format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Content, Passage, ToolKind, ToolName, TurnId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ServerItem {
    /// Minted with the output. It is empty on an approval, which the client writes.
    pub(crate) id: String,
    pub(crate) kind: ServerItemKind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ServerItemKind {
    ToolList { server: String, tools: Vec<ListedTool> },
    Call(ServerCall),
    ApprovalRequest(Invocation),
    Approval(Approval),
    Search(Search),
}

/// A tool as its server describes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ListedTool {
    pub(crate) name: String,
    pub(crate) description: Option<String>,
    pub(crate) schema: Arc<RawValue>,
    pub(crate) is_read_only: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_destructive: bool,
}

/// Which tool of which server is called, and with what.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Invocation {
    pub(crate) server: String,
    pub(crate) name: String,
    /// A JSON object.
    pub(crate) arguments: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ServerCall {
    pub(crate) invocation: Invocation,
    /// The id of the request for approval that it follows, if it needed one.
    pub(crate) request_id: Option<String>,
    /// `None` while it runs, and if its turn ended first.
    pub(crate) result: Option<Result<Content, CallFailure>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum CallFailure {
    /// The tool ran, and said that it failed.
    Tool(Content),
    /// The server refused the call, or its answer was of no use. The code is JSON-RPC's.
    Protocol { code: i32, message: String },
    /// No answer came. Where the server sent no status, it is the one that a gateway would send.
    Http { status: u16, message: String },
}

/// A client's answer to a request for approval.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Approval {
    pub(crate) request_id: String,
    pub(crate) is_granted: bool,
    pub(crate) reason: Option<String>,
}

/// A search of the vector stores.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Search {
    pub(crate) query: String,
    /// `None` while it runs. The error is a message for the model.
    pub(crate) result: Option<Result<Vec<Passage>, String>>,
    /// Whether the client has asked to see the passages.
    pub(crate) shows_passages: bool,
    /// Whether the model called it as a tool, and so must hear the result.
    pub(crate) is_call: bool,
}

impl ServerItem {
    /// Makes an item whose id is still to be minted.
    pub(crate) fn new(kind: ServerItemKind) -> Self {
        Self { id: String::new(), kind }
    }

    /// Gives the item an id of this turn. The `suffix` is usually its index in the output.
    pub(crate) fn with_id(self, turn: TurnId, suffix: impl std::fmt::Display) -> Self {
        Self { id: turn.server_item_id(self.id_prefix(), suffix), ..self }
    }

    pub(crate) fn id_prefix(&self) -> &'static str {
        match self.kind {
            ServerItemKind::ToolList { .. } => "mcpl",
            ServerItemKind::Call(_) => "mcp",
            ServerItemKind::ApprovalRequest(_) => "mcpr",
            ServerItemKind::Approval(_) => "mcpa",
            ServerItemKind::Search(_) => "fs",
        }
    }

    pub(crate) fn is_approval_request(&self) -> bool {
        matches!(self.kind, ServerItemKind::ApprovalRequest(_))
    }

    pub(crate) fn as_call(&self) -> Option<&ServerCall> {
        match &self.kind {
            ServerItemKind::Call(call) => Some(call),
            _ => None,
        }
    }

    pub(crate) fn as_approval(&self) -> Option<&Approval> {
        match &self.kind {
            ServerItemKind::Approval(approval) => Some(approval),
            _ => None,
        }
    }

    /// Returns what a tool has answered, even if that was a failure.
    pub(crate) fn content(&self) -> Option<&Content> {
        match &self.kind {
            ServerItemKind::Call(ServerCall {
                result: Some(Ok(content) | Err(CallFailure::Tool(content))), ..
            }) => Some(content),
            _ => None,
        }
    }

    /// Returns the passages that a search has found.
    pub(crate) fn passages(&self) -> &[Passage] {
        match &self.kind {
            ServerItemKind::Search(Search { result: Some(Ok(passages)), .. }) => passages,
            _ => &[],
        }
    }
}

impl CallFailure {
    /// JSON-RPC's code for a failure inside the server.
    pub(crate) const INTERNAL_ERROR: i32 = -32603;
    /// The status for a request that never left the bridge.
    pub(crate) const UNSENT: u16 = 424;

    /// Whether the tool may have run, though no result came.
    pub(crate) fn is_in_doubt(&self) -> bool {
        match self {
            Self::Tool(_) => false,
            // The SDKs give the first two for a closed connection and a time-out, which a gateway may pass on.
            Self::Protocol { code, .. } => [-32000, -32001, Self::INTERNAL_ERROR].contains(code),
            // A gateway gives these whether or not the server had the request.
            // A 3xx may follow one that was carried out.
            Self::Http { status, .. } => !(400..500).contains(status) || *status == 408,
        }
    }

    pub(crate) fn message(&self) -> std::borrow::Cow<'_, str> {
        match self {
            Self::Tool(content) => content.text(),
            Self::Protocol { message, .. } | Self::Http { message, .. } => message.into(),
        }
    }
}

impl Invocation {
    /// Returns `None` unless the tool is one of an MCP server.
    pub(crate) fn of(tool: &ToolName, arguments: &str) -> Option<Self> {
        let server = tool.namespace.clone().filter(|_| tool.kind == ToolKind::Server)?;
        Some(Self { server, name: tool.name.clone(), arguments: arguments.to_owned() })
    }

    pub(crate) fn tool(&self) -> ToolName {
        ToolName { kind: ToolKind::Server, namespace: Some(self.server.clone()), name: self.name.clone() }
    }
}
