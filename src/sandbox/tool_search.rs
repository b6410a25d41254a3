//! OpenAI's hosted tool search: its rules for a request, and the items with which its model calls a deferred tool.

use serde_json::{Value, json};

use super::http::{list, require, text};

pub(super) fn check(body: &Value) -> Result<(), String> {
    let tools = list(&body["tools"]);
    let has_search = tools.iter().any(|tool| tool["type"] == "tool_search");
    let has_deferred = tools.iter().flat_map(|tool| list(&tool["tools"]).iter().chain([tool])).any(is_deferred);
    require(has_deferred || !has_search, "tools.tool_search requires at least one deferred tool.")?;
    require(has_search || !has_deferred, "A deferred tool requires tools.tool_search.")?;
    for call in list(&body["input"]).iter().filter(|item| item["type"] == "function_call") {
        let namespace = find(tools, text(&call["name"])).and_then(|(holder, _)| namespace(holder));
        require(namespace.is_none() || call["namespace"].is_string(), "Missing namespace for function_call.")?;
    }
    Ok(())
}

/// Returns the items for a call: first the search if the tool is deferred, and then the call under its namespace.
pub(super) fn items_for(mut call: Value, tools: &[Value]) -> Vec<Value> {
    let Some((holder, tool)) = find(tools, text(&call["name"])) else { return vec![call] };
    if let Some(namespace) = namespace(holder) {
        call["namespace"] = namespace.into();
    }
    if !is_deferred(tool) {
        return vec![call];
    }
    let paths = json!({"paths": [holder["name"]]});
    vec![
        json!({"type": "tool_search_call", "id": "tsc_1", "call_id": null, "execution": "server", "status": "completed", "arguments": paths}),
        json!({"type": "tool_search_output", "id": "tso_1", "call_id": null, "execution": "server", "status": "completed", "tools": [holder]}),
        call,
    ]
}

/// Finds a function, and the entry of the list that holds it. Outside a namespace, those are the same.
fn find<'a>(tools: &'a [Value], name: &str) -> Option<(&'a Value, &'a Value)> {
    tools.iter().find_map(|holder| {
        let mut functions = list(&holder["tools"]).iter().chain([holder]);
        Some((holder, functions.find(|tool| tool["type"] == "function" && tool["name"] == name)?))
    })
}

fn namespace(holder: &Value) -> Option<&str> {
    (holder["type"] == "namespace" || is_deferred(holder)).then(|| text(&holder["name"]))
}

fn is_deferred(tool: &Value) -> bool {
    tool["defer_loading"] == true
}
