//! The settings that a session is created with, merged with those of a saved agent.

use serde_json::{Map, Value, json};

use crate::json;
use crate::model::Digest;
use crate::vendors::common::api::Api;
use crate::vendors::common::schema_format::SchemaFormat;
use crate::vendors::{Fault, Prompt, Target};

/// What the request and the model's configuration set. Each field replaces the saved agent's whole.
pub(super) struct Settings(Map<String, Value>);

impl Settings {
    pub(super) fn of(prompt: &Prompt<'_>) -> Self {
        let tools = prompt.tools.sent().map(|tool| {
            json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.schema})
        });
        let format = SchemaFormat::of(prompt.format).filter(|format| format.strict);
        let format = format.map(|format| json!({"type": "json_schema", "schema": format.schema}));
        let asked = |field| prompt.options.get(field);
        let reasoning = json!(asked("reasoning"));
        let settings = json!({
            "instructions": prompt.instructions,
            "tools": tools.collect::<Value>(),
            "reasoning": without_empty_fields(json!({"effort": reasoning["effort"], "summary": reasoning["summary"]})),
            "text": without_empty_fields(json!({"format": format, "verbosity": asked("text.verbosity")})),
            "service_tier": asked("service_tier"),
        });
        Self(without_empty_fields(settings))
    }

    pub(super) fn digest(&self) -> String {
        Digest::of([json::bytes(&self.0).as_slice()]).to_string()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Writes the fields of a new session that say who answers. `saved` is the agent as Rebyte has it, or null.
    pub(super) fn for_session(&self, target: &Target, saved: &Value) -> Map<String, Value> {
        let mut agent: Map<String, Value> =
            self.0.iter().map(|(field, ours)| (field.clone(), merged(&saved[field], ours, field))).collect();
        if is_saved(target) {
            return without_empty_fields(json!({"agent_id": target.id, "agent": agent}));
        }
        agent.shift_insert(0, "model".to_owned(), json!(target.id));
        without_empty_fields(json!({"agent": agent}))
    }
}

/// Adds our value for a field to the saved agent's. Only a saved function with the name of one of ours is lost.
fn merged(saved: &Value, ours: &Value, field: &str) -> Value {
    match (saved, ours) {
        // An `agent_file` brings the saved instructions a second time.
        (Value::String(saved), Value::String(ours)) if field == "instructions" && !ours.starts_with(saved.trim()) => {
            json!(format!("{saved}\n\n{ours}").trim_start())
        }
        (Value::Array(saved), Value::Array(ours)) => {
            let stays = |tool: &&Value| ours.iter().all(|own| own["name"] != tool["name"]);
            saved.iter().filter(stays).map(without_nulls).chain(ours.iter().cloned()).collect()
        }
        (Value::Object(_), Value::Object(ours)) => {
            without_empty_fields(saved.clone()).into_iter().chain(ours.clone()).collect()
        }
        _ => ours.clone(),
    }
}

/// A saved tool lists its unset fields as null, which a request need not accept.
fn without_nulls(tool: &Value) -> Value {
    tool.as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key, value.clone()))
        .collect()
}

/// Returns the fields of an object that are neither null nor empty.
fn without_empty_fields(object: Value) -> Map<String, Value> {
    let Value::Object(mut fields) = object else { return Map::new() };
    fields.retain(|_, value| ![Value::Null, json!(""), json!([]), json!({})].contains(value));
    fields
}

/// Whether the target is a saved agent. Any other is a model id.
pub(super) fn is_saved(target: &Target) -> bool {
    target.id.starts_with("agent_")
}

pub(super) async fn fetch(api: &Api, target: &Target) -> Result<Value, Fault> {
    api.fetch(&format!("agents/{}", target.id), &target.setting).await
}
