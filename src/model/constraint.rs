//! A request's constraints on its reply: which tools are called, and in what form the text comes.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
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

/// The serialized form is part of the store's format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    #[default]
    Text,
    JsonObject,
    JsonSchema {
        name: String,
        description: Option<String>,
        #[serde(serialize_with = "write_schema", deserialize_with = "read_schema")]
        schema: Blob,
        strict: bool,
    },
}

fn write_schema<S: Serializer>(schema: &Blob, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&String::from_utf8_lossy(&schema.bytes))
}

fn read_schema<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Blob, D::Error> {
    String::deserialize(deserializer).map(Blob::new)
}
