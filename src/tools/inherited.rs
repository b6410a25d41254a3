//! What of a tool list is stored, and what a later turn inherits of it.

use bytes::Bytes;
use serde_json::{Value, json};

use super::credentials::{may_have_mcp_tool, parse_list, tools_in};
use super::declaration::HOSTED_TOOLS_AT_CLIENT;
use crate::model::{Blob, Error};

/// Returns a list in which each `mcp` tool has only its label. Even a URL's path may be a credential.
pub(crate) fn for_storage(list: &Blob) -> Result<Blob, Error> {
    if !may_have_mcp_tool(list) {
        return Ok(list.clone());
    }
    let mut json = parse_list(list)?;
    for tool in tools_in(&mut json).into_iter().filter(|tool| tool["type"] == "mcp") {
        *tool = json!({"type": "mcp", "server_label": tool["server_label"]});
    }
    Ok(Blob::new(json.to_string()))
}

/// Keeps of a request's `tools` only those that the client runs.
pub(crate) fn inherited_from_request(list: Bytes) -> Bytes {
    retained(list, |kind| {
        ["function", "custom", "namespace", "tool_search"].contains(&kind) || HOSTED_TOOLS_AT_CLIENT.contains(&kind)
    })
}

/// Keeps the tools of a history's item, except those that the bridge would run. Each request must ask for those itself.
pub(crate) fn inherited_from_item(list: Bytes) -> Bytes {
    retained(list, |kind| !["mcp", "file_search"].contains(&kind))
}

fn retained(list: Bytes, keeps_kind: fn(&str) -> bool) -> Bytes {
    let is_kept = |tool: &Value| keeps_kind(tool["type"].as_str().unwrap_or("function"));
    let mut json: Value = serde_json::from_slice(&list).unwrap_or_default();
    if tools_in(&mut json).into_iter().all(|tool| is_kept(tool)) {
        return list;
    }
    if let Value::Array(tools) = &mut json {
        tools.retain(is_kept);
    }
    let changes = json.pointer_mut("/configuration_update/tools").and_then(Value::as_object_mut);
    for entries in changes.into_iter().flat_map(|changes| changes.values_mut()).filter_map(Value::as_array_mut) {
        entries.retain(|entry| entry.get("definition").is_none_or(is_kept));
    }
    json.to_string().into()
}
