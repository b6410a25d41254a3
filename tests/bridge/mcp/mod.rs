//! Tools that the bridge runs over MCP.

mod approvals;
mod at_most_once;
mod configured;
mod faults;
mod requested;

use crate::rig::*;

/// A rig whose model `mai` lists the server `shop`. `settings` go into the server's table.
async fn shop(settings: &str) -> (Rig, McpServer) {
    shop_with(settings, Setup::default()).await
}

async fn shop_with(settings: &str, setup: Setup<'_>) -> (Rig, McpServer) {
    let server = McpServer::start().await;
    let tail = format!("{}{settings}\n{}", server.table("shop"), setup.tail);
    let model = format!("mcp_servers = ['shop']\n{}", setup.model);
    (Rig::with(Setup { model: &model, tail: &tail, ..setup }).await, server)
}

/// A rig with a model of each kind, none of which lists the server `shop`.
async fn unlisted_shop() -> (Rig, McpServer) {
    let server = McpServer::start().await;
    (Rig::with(Setup { kinds: true, tail: &server.table("shop"), ..Setup::default() }).await, server)
}

fn mcp_tool(more: Value) -> Value {
    with(json!({"type": "mcp", "server_label": "shop", "require_approval": "never"}), more)
}

fn call_for(tool: &str, order: &str) -> Beat {
    call_as(Some(&format!("v{order}")), tool, json!({"order_id": order}))
}

fn weather() -> Value {
    function("weather", object(json!({})))
}

fn weather_call() -> Beat {
    call_as(Some("w1"), "weather", json!({}))
}

/// The kinds whose tools a request may choose.
const OPEN_KINDS: [&str; 4] = ["maiagent", "rebyte", "responses", "chat"];
