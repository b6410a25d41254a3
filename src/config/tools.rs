//! A model's `client_tools`, which have the form of Rebyte's `agent.toml`.

use serde_json::{Map, Value};

use super::strict;

/// Checks a tool, and returns it as a request would declare it. An error starts with the path inside the tool.
pub(super) fn checked(tool: &Map<String, Value>) -> Result<Value, String> {
    let mut tool = tool.clone();
    let known: &[&str] = match tool.get("type").and_then(Value::as_str) {
        Some("function") => &["type", "name", "description", "parameters", "strict"],
        Some("custom") => &["type", "name", "description", "format"],
        _ => return Err("type: write \"function\" or \"custom\"".to_owned()),
    };
    if let Some(unknown) = tool.keys().find(|key| !known.contains(&key.as_str())) {
        return Err(format!("{unknown}: unknown key; expected one of {}", known.join(", ")));
    }
    if known.contains(&"strict") && *tool.entry("strict").or_insert(true.into()) == true {
        check_strict(&tool).map_err(|cause| format!("{cause} (strict = false lifts this rule)"))?;
    }
    Ok(tool.into())
}

fn check_strict(tool: &Map<String, Value>) -> Result<(), String> {
    let text = |field| tool.get(field).and_then(Value::as_str).unwrap_or_default();
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if !(1..=64).contains(&text("name").len()) || !text("name").bytes().all(is_legal) {
        return Err("name: write 1 to 64 letters, digits, _ or -".to_owned());
    }
    if text("description").trim().is_empty() {
        return Err("description: say what the tool does".to_owned());
    }
    strict::check(tool.get("parameters").ok_or("parameters: give a schema, even if it has no properties")?)
}
