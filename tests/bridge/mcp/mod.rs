//! Tools that the bridge runs over MCP.

mod approvals;
mod at_most_once;
mod configured;
mod faults;
mod lists;
mod remembered;
mod requested;
mod sealed;
mod servers;
mod sessions;
mod storm;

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

/// The same, with the server's table naming another of its paths.
async fn shop_at(path: &str, settings: &str) -> (Rig, McpServer) {
    let server = McpServer::start().await;
    let tail = server.table("shop").replace("/mcp", path) + settings;
    (Rig::with(Setup { model: "mcp_servers = ['shop']", tail: &tail, ..Setup::default() }).await, server)
}

/// Sends a request as the attempt of an SDK that has this number. The first has 0.
fn attempt(client: &Client, number: u32) -> Client {
    client.header("x-stainless-retry-count", &number.to_string())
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
const OPEN_KINDS: [&str; 8] = ["maiagent", "rebyte", "dify", "responses", "chat", "messages", "ag-ui", "a2a"];
