//! What a request demands of its reply: which tools are called, and in what form the text comes.

use serde_json::Value;

use super::{Blob, ToolName};

#[derive(Clone, Default)]
pub(crate) enum ToolChoice {
    #[default]
    Auto,
    None,
    Required,
    Named(ToolName),
    /// A hosted tool, named as the client named it.
    Hosted(Value),
    /// Only these tools may be called. If `required`, one of them must be.
    Allowed {
        tools: Vec<ToolName>,
        hosted: Vec<Value>,
        required: bool,
    },
}

#[derive(Default)]
pub(crate) enum Format {
    #[default]
    Text,
    JsonObject,
    JsonSchema {
        name: String,
        description: Option<String>,
        schema: Blob,
        strict: bool,
    },
}
