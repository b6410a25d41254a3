//! A call of a tool, and its output. The serialized form is part of the store's format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Content, Digest};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) call_id: String,
    pub(crate) tool: ToolName,
    /// JSON text, or the raw input of a custom tool.
    pub(crate) arguments: String,
    /// What made the call, such as a program that the vendor runs as a hosted item.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) caller: Option<Box<serde_json::Value>>,
}

impl Call {
    /// Makes an id from the call itself, for a client that keeps none.
    pub(crate) fn derived_id(tool: &ToolName, arguments: &str) -> String {
        let digest = Digest::of([tool.name.as_bytes(), Self::canonical_arguments(arguments).as_bytes()]);
        format!("call_{}", digest.short())
    }

    /// Writes arguments in one form, since clients rewrite their spacing and order. Stored keys depend on this form.
    pub(crate) fn canonical_arguments(arguments: &str) -> String {
        let mut parsed: serde_json::Value = serde_json::from_str(arguments).unwrap_or_else(|_| arguments.into());
        parsed.sort_all_objects();
        parsed.to_string()
    }
}

/// A tool as the client knows it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ToolName {
    pub(crate) kind: ToolKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) namespace: Option<String>,
    pub(crate) name: String,
}

impl ToolName {
    /// Names the tool that searches the vector stores.
    pub(crate) fn file_search() -> Self {
        Self { kind: ToolKind::Server, namespace: None, name: "file_search".to_owned() }
    }

    pub(crate) fn search() -> Self {
        Self { kind: ToolKind::Search, namespace: None, name: "tool_search".to_owned() }
    }
}

impl fmt::Display for ToolName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(namespace) = &self.namespace {
            write!(f, "{namespace}.")?;
        }
        f.write_str(&self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ToolKind {
    Function,
    Custom,
    Search,
    /// The bridge runs it. Its namespace is the label of its MCP server.
    Server,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Output {
    pub(crate) call_id: String,
    pub(crate) content: Content,
}

/// An open call as the vendor's model made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SentCall {
    pub(crate) call_id: String,
    pub(crate) vendor_id: Option<String>,
    pub(crate) vendor_name: String,
}

/// The most calls that one round may have.
pub(crate) const MAX_OPEN_CALLS: usize = 256;
