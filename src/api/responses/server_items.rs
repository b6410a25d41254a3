//! The wire forms of the items that the bridge's own tools make: OpenAI's `mcp_*` items and `file_search_call`.

use std::sync::Arc;

use serde_json::{Value, json};

use super::output::ItemStatus;
use crate::json::Json;
use crate::json::fields::{self, Fields};
use crate::model::{
    Approval, CallFailure, Content, Error, Invocation, ListedTool, Passage, Search, ServerCall, ServerItem,
    ServerItemKind, TurnId, knowledge_file_id,
};

/// Writes an item. As at OpenAI, one that is only announced has nothing but its names.
pub(super) fn write(id: &str, item: &ServerItem, status: ItemStatus) -> Value {
    let is_announced = status == ItemStatus::InProgress;
    match &item.kind {
        ServerItemKind::ToolList { server, tools } => {
            let tools: Vec<Value> = tools.iter().filter(|_| !is_announced).map(listed_tool).collect();
            json!({"id": id, "type": "mcp_list_tools", "server_label": server, "tools": tools})
        }
        ServerItemKind::Call(call) => write_call(id, call, is_announced),
        ServerItemKind::ApprovalRequest(Invocation { server, name, arguments }) => {
            json!({"id": id, "type": "mcp_approval_request", "server_label": server, "name": name, "arguments": arguments})
        }
        ServerItemKind::Approval(Approval { request_id, is_granted, reason }) => {
            json!({"id": id, "type": "mcp_approval_response", "approval_request_id": request_id, "approve": is_granted, "reason": reason})
        }
        ServerItemKind::Search(search) => write_search(id, search, is_announced),
    }
}

/// Reads an item that the bridge has made, or the answer to one. Returns `None` for that of another server.
pub(super) fn read(kind: &str, item: &mut Fields<'_>) -> Result<Option<ServerItem>, Error> {
    let id_field = if kind == "mcp_approval_response" { "approval_request_id" } else { "id" };
    let Some(id) = item.optional::<String>(id_field).ok().flatten().filter(|id| TurnId::is_server_item(id)) else {
        return Ok(None);
    };
    let kind = match kind {
        "mcp_list_tools" => ServerItemKind::ToolList {
            server: item.required("server_label")?,
            tools: item
                .nested("tools", |tools| fields::each(tools, |_, tool| read_listed_tool(tool)))?
                .unwrap_or_default(),
        },
        "mcp_call" => ServerItemKind::Call(ServerCall {
            invocation: read_invocation(item)?,
            request_id: item.optional("approval_request_id")?,
            result: read_result(item)?,
        }),
        "mcp_approval_request" => ServerItemKind::ApprovalRequest(read_invocation(item)?),
        "mcp_approval_response" => {
            let approval =
                Approval { request_id: id, is_granted: item.required("approve")?, reason: item.optional("reason")? };
            return Ok(Some(ServerItem::new(ServerItemKind::Approval(approval))));
        }
        "file_search_call" => ServerItemKind::Search(read_search(item)?),
        _ => return Ok(None),
    };
    Ok(Some(ServerItem { id, kind }))
}

fn listed_tool(tool: &ListedTool) -> Value {
    json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema, "annotations": {"read_only": tool.is_read_only}})
}

fn write_call(id: &str, call: &ServerCall, is_announced: bool) -> Value {
    let (status, output, error) = match &call.result {
        _ if is_announced => ("in_progress", None, None),
        None => ("incomplete", None, None),
        Some(Ok(content)) => ("completed", Some(content.text()), None),
        Some(Err(failure)) => ("failed", None, Some(write_failure(failure))),
    };
    json!({
        "id": id,
        "type": "mcp_call",
        "server_label": call.invocation.server,
        "name": call.invocation.name,
        "arguments": if is_announced { "" } else { &call.invocation.arguments },
        "approval_request_id": call.request_id,
        "output": output,
        "error": error,
        "status": status,
    })
}

fn write_failure(failure: &CallFailure) -> Value {
    match failure {
        CallFailure::Tool(content) => {
            json!({"type": "mcp_tool_execution_error", "content": [{"type": "text", "text": content.text()}]})
        }
        CallFailure::Protocol { code, message } => {
            json!({"type": "mcp_protocol_error", "code": code, "message": message})
        }
        CallFailure::Http { status, message } => json!({"type": "http_error", "code": status, "message": message}),
    }
}

fn write_search(id: &str, search: &Search, is_announced: bool) -> Value {
    let (status, passages) = match &search.result {
        _ if is_announced => ("in_progress", None),
        None => ("incomplete", None),
        Some(Ok(passages)) => ("completed", Some(passages).filter(|_| search.shows_passages)),
        Some(Err(_)) => ("failed", None),
    };
    let result = |Passage { filename, text, score }: &Passage| json!({"file_id": knowledge_file_id(filename), "filename": filename, "score": score.unwrap_or_default(), "text": text, "attributes": {}});
    let results: Option<Value> = passages.map(|passages| passages.iter().map(result).collect());
    let queries: Vec<&String> =
        [&search.query].into_iter().filter(|query| !is_announced && !query.is_empty()).collect();
    json!({"id": id, "type": "file_search_call", "queries": queries, "results": results, "status": status})
}

fn read_listed_tool(tool: Json<'_>) -> Result<ListedTool, Error> {
    let mut tool = Fields::of(tool)?;
    let annotations: Value = tool.optional("annotations")?.unwrap_or_default();
    Ok(ListedTool {
        name: tool.required("name")?,
        description: tool.optional("description")?,
        schema: Arc::from(tool.raw("input_schema").map(Json::to_raw).unwrap_or_default()),
        is_read_only: annotations["read_only"] == true,
        is_destructive: false,
    })
}

fn read_invocation(item: &mut Fields<'_>) -> Result<Invocation, Error> {
    Ok(Invocation {
        server: item.required("server_label")?,
        name: item.required("name")?,
        arguments: item.raw("arguments").map(fields::string_or_json).unwrap_or_default(),
    })
}

fn read_result(item: &mut Fields<'_>) -> Result<Option<Result<Content, CallFailure>>, Error> {
    let Some(error) = item.optional::<Value>("error")? else {
        return Ok(item.raw("output").map(|output| Ok(fields::text_or_json(output).into())));
    };
    // Older SDKs take the error for a string.
    let message = error["message"].as_str().or(error["content"][0]["text"].as_str()).or(error.as_str());
    let message = message.unwrap_or_default().to_owned();
    let code = &error["code"];
    Ok(Some(Err(match error["type"].as_str() {
        Some("mcp_protocol_error") => {
            CallFailure::Protocol { code: serde::Deserialize::deserialize(code).unwrap_or(0), message }
        }
        Some("http_error") => {
            CallFailure::Http { status: serde::Deserialize::deserialize(code).unwrap_or(502), message }
        }
        _ => CallFailure::Tool(message.into()),
    })))
}

/// Without its passages, a search has nothing to tell the model again.
fn read_search(item: &mut Fields<'_>) -> Result<Search, Error> {
    let passage = |_, result| {
        let mut result = Fields::of(result)?;
        Ok(Passage {
            filename: result.optional("filename")?.unwrap_or_default(),
            text: result.optional("text")?.unwrap_or_default(),
            score: result.optional("score")?,
        })
    };
    let passages = item.nested("results", |results| fields::each(results, passage))?;
    let queries: Vec<String> = item.optional("queries")?.unwrap_or_default();
    Ok(Search {
        query: queries.join("\n"),
        shows_passages: passages.is_some(),
        is_call: passages.is_some(),
        result: Some(Ok(passages.unwrap_or_default())),
    })
}
