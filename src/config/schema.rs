//! The file's JSON Schema, for editors. It is derived from the tables, whose doc comments become its descriptions.

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value, json};

use super::file::File;
use crate::vendors::{Dialect, KINDS, Kind};

pub(crate) fn json_schema() -> String {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let generator = settings.with_transform(RecursiveTransform(without_null)).into_generator();
    format!("{:#}", generator.into_root_schema_for::<File>().as_value())
}

/// TOML has no null, so a setting that is optional can only be left out.
fn without_null(schema: &mut Schema) {
    for (keyword, null) in [("type", json!("null")), ("enum", Value::Null), ("anyOf", json!({"type": "null"}))] {
        if let Some(Value::Array(choices)) = schema.get_mut(keyword) {
            choices.retain(|choice| *choice != null);
        }
    }
    if let Some([only]) = schema.get("type").and_then(Value::as_array).map(Vec::as_slice) {
        schema.insert("type".to_owned(), only.clone());
    }
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
}

pub(super) fn time(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "pattern": "^ *[0-9].*[a-zA-Z] *$", "examples": ["500ms", "30s", "30d"]})
}

pub(super) fn size(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": ["string", "integer"], "examples": ["32MiB"]})
}

pub(super) fn kind(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "enum": KINDS.iter().map(|kind| kind.name()).collect::<Value>()})
}

pub(super) fn dialect(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "string", "enum": Dialect::names()})
}

/// Adds to a model's schema the table that each kind of vendor has for its own options.
pub(super) fn complete_model(model: &mut Schema) {
    // The backend may stand in the model's table or in the defaults.
    model.remove("required");
    let table =
        |kind: &&Kind| Some((kind.name().to_owned(), json!({"description": kind.model_options?, "type": "object"})));
    if let Some(Value::Object(properties)) = model.get_mut("properties") {
        properties.extend(KINDS.iter().filter_map(table));
    }
}

/// A tool as a request would declare it.
#[derive(JsonSchema)]
#[schemars(deny_unknown_fields)]
#[expect(dead_code, reason = "a tool is kept as the file has it, and this only describes it")]
pub(super) struct Tool {
    #[schemars(extend("enum" = ["function", "custom"]))]
    r#type: String,
    name: String,
    description: Option<String>,
    /// A function's JSON Schema.
    parameters: Option<Map<String, Value>>,
    #[schemars(extend("default" = true))]
    strict: Option<bool>,
    /// A custom tool's grammar.
    format: Option<Map<String, Value>>,
}
