//! What MaiAgent refuses in a completions request, in the error shape of Django REST framework.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::sandbox::State;
use crate::sandbox::http::is_tool_name;

/// `request` has been through the inbound rewrite.
pub(super) fn check(request: &Value, state: &State) -> Result<(), Value> {
    let in_message = |field: &str, reason: &str| json!({"message": {field: [reason]}});
    let message = &request["message"];
    match message["content"].as_str() {
        None => return Err(in_message("content", "A string is required.")),
        Some(content) if content.trim().is_empty() => return Err(in_message("content", "Blank text is not allowed.")),
        Some(content) if content.contains('\0') => return Err(in_message("content", "NUL is not allowed.")),
        Some(_) => {}
    }
    tools(&message["client_tools"]).map_err(|reason| in_message("clientTools", reason))?;
    for attachment in message["attachments"].as_array().into_iter().flatten() {
        let is_whole = ["id", "type", "filename", "file"].iter().all(|field| attachment[field].is_string());
        if !is_whole || !state.knows(attachment["id"].as_str().unwrap_or_default()) {
            return Err(in_message("attachments", "No such attachment."));
        }
    }
    match &request["conversation"] {
        Value::Null => Ok(()),
        Value::String(id) if state.knows(id) => Ok(()),
        id => Err(json!({"conversation": [format!("No conversation has the id {id}.")]})),
    }
}

fn tools(tools: &Value) -> Result<(), &'static str> {
    let tools = if tools.is_null() { &[] } else { tools.as_array().ok_or("A list is required.")?.as_slice() };
    if tools.len() > 20 {
        return Err("At most 20 tools may be declared.");
    }
    let mut names = HashSet::new();
    for tool in tools {
        let name = tool["name"].as_str().unwrap_or_default();
        if !is_tool_name(&tool["name"]) {
            return Err("A name has 1 to 64 letters, digits, underscores or hyphens.");
        } else if !names.insert(name) {
            return Err("Names must be unique.");
        } else if !tool["description"].is_string() {
            return Err("A description must be a string.");
        } else if !tool["input_schema"].is_object() || python_length(&tool["input_schema"]) > 4000 {
            return Err("inputSchema must be an object of at most 4000 characters.");
        }
    }
    Ok(())
}

/// The length of Python's `json.dumps`: a space after each separator, and non-ASCII escaped.
fn python_length(schema: &Value) -> usize {
    fn separators(value: &Value) -> usize {
        match value {
            Value::Array(items) => items.len().saturating_sub(1) + items.iter().map(separators).sum::<usize>(),
            Value::Object(fields) => {
                (2 * fields.len()).saturating_sub(1) + fields.values().map(separators).sum::<usize>()
            }
            _ => 0,
        }
    }
    separators(schema) + schema.to_string().encode_utf16().map(|unit| if unit < 0x7f { 1 } else { 6 }).sum::<usize>()
}
