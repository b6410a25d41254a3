//! The fields of a `json_schema` format, which OpenAI's APIs write alike.

use serde::Serialize;
use serde_json::value::RawValue;

use crate::model::Format;

#[derive(Serialize)]
pub(in crate::vendors) struct SchemaFormat<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<&'a str>,
    pub(in crate::vendors) schema: &'a RawValue,
    pub(in crate::vendors) strict: bool,
}

impl<'a> SchemaFormat<'a> {
    pub(in crate::vendors) fn of(format: &'a Format) -> Option<Self> {
        let Format::JsonSchema { name, description, schema, strict } = format else { return None };
        let name = if name.is_empty() { "output" } else { name };
        let schema = serde_json::from_slice(&schema.bytes).ok()?;
        Some(Self { name, description: description.as_deref(), schema, strict: *strict })
    }
}
