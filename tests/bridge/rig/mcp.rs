//! An MCP server that counts its calls. It shares no code with the bridge's client.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::http::request::Parts;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};

/// It speaks the revision 2025-06-18, with sessions, and lists two tools to a page.
///
/// It redirects `/moved` to its URL and `/away` to another origin. At `/odd` it lists tools that break the schema, and at
/// `/personal` one that is named after the session. At `/stateless` it gives out no sessions.
pub(crate) struct McpServer {
    pub(crate) url: String,
    state: Arc<State>,
    server: JoinHandle<()>,
}

struct State {
    log: Mutex<Log>,
    /// A call of `wait` takes one permit.
    gate: Semaphore,
}

#[derive(Default)]
struct Log {
    restarts: u32,
    sessions: u32,
    ended_sessions: Vec<String>,
    /// The bodies of the calls, as they came.
    raw_calls: Vec<String>,
    /// How it refuses a session from before its last restart.
    expired_status: u16,
    requests: Vec<(HeaderMap, Value)>,
    abandoned: usize,
    /// Whether every request waits for a permit.
    is_hung: bool,
    waiting: usize,
    /// Set for lists that hold for the least time, with the number of tools in them.
    brief_tools: Option<usize>,
}

pub(crate) const PNG: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
const TOOLS: [&str; 9] = ["get_order", "refund", "wait", "photo", "totals", "broken", "rejected", "nonsense", "huge"];

impl McpServer {
    pub(crate) async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let state = Arc::new(State { log: Mutex::default(), gate: Semaphore::new(0) });
        let shared = state.clone();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let state = shared.clone();
                let service = hyper::service::service_fn(move |request| answer_unless_hung(request, state.clone()));
                connections
                    .spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { url, state, server }
    }

    pub(crate) fn table(&self, label: &str) -> String {
        format!("[mcp_servers.{label}]\nurl = '{}'\n", self.url)
    }

    pub(crate) fn host(&self) -> &str {
        self.url.trim_start_matches("http://").trim_end_matches("/mcp")
    }

    /// The headers and the `params` of each request with this method that it has accepted.
    pub(crate) fn requests(&self, method: &str) -> Vec<(HeaderMap, Value)> {
        let log = self.state.log.lock().unwrap();
        log.requests
            .iter()
            .filter(|(_, body)| body["method"] == method)
            .map(|(headers, body)| (headers.clone(), body["params"].clone()))
            .collect()
    }

    /// The `order_id` of each call.
    pub(crate) fn calls(&self) -> Vec<String> {
        self.requests("tools/call")
            .iter()
            .map(|(_, call)| call["arguments"]["order_id"].as_str().unwrap_or_default().to_owned())
            .collect()
    }

    /// The session of each call.
    pub(crate) fn sessions(&self) -> Vec<String> {
        let calls = self.requests("tools/call");
        calls.iter().map(|(headers, _)| headers["mcp-session-id"].to_str().unwrap().to_owned()).collect()
    }

    pub(crate) fn ended_sessions(&self) -> Vec<String> {
        self.state.log.lock().unwrap().ended_sessions.clone()
    }

    pub(crate) fn raw_calls(&self) -> Vec<String> {
        self.state.log.lock().unwrap().raw_calls.clone()
    }

    pub(crate) fn release(&self, calls: usize) {
        self.state.gate.add_permits(calls);
    }

    /// How many calls of `wait` were cancelled, by a notification or by closing their connection.
    pub(crate) fn cancelled(&self) -> usize {
        let abandoned = self.state.log.lock().unwrap().abandoned;
        abandoned.max(self.requests("notifications/cancelled").len())
    }

    /// Lists only its first tools from now on, and says that the list does not hold.
    pub(crate) fn list_briefly(&self, tools: usize) {
        self.state.log.lock().unwrap().brief_tools = Some(tools);
    }

    /// Answers nothing until it recovers.
    pub(crate) fn hang(&self) {
        self.state.log.lock().unwrap().is_hung = true;
    }

    pub(crate) fn recover(&self) {
        self.state.log.lock().unwrap().is_hung = false;
        self.release(self.waiting());
    }

    /// How many requests have come while it hung.
    pub(crate) fn waiting(&self) -> usize {
        self.state.log.lock().unwrap().waiting
    }

    /// Forgets its sessions, and refuses them with this status from now on.
    pub(crate) fn restart(&self, expired_status: u16) {
        let mut log = self.state.log.lock().unwrap();
        log.restarts += 1;
        log.expired_status = expired_status;
    }

    pub(crate) async fn stop(&mut self) {
        self.server.abort();
        (&mut self.server).await.ok();
    }
}

impl Drop for McpServer {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn answer_unless_hung(
    request: Request<Incoming>,
    state: Arc<State>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (mut head, body) = request.into_parts();
    let raw = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    if state.log.lock().unwrap().is_hung && head.method == "POST" {
        state.log.lock().unwrap().waiting += 1;
        state.wait().await;
    }
    let is_stateless = head.uri.path() == "/stateless";
    if is_stateless {
        head.headers.insert("mcp-session-id", "0_0".parse().unwrap());
    }
    let mut response = answer(head, raw, state).await?;
    if is_stateless {
        response.headers_mut().remove("mcp-session-id");
    }
    Ok(response)
}

async fn answer(head: Parts, raw: Bytes, state: Arc<State>) -> Result<Response<Full<Bytes>>, Infallible> {
    let body: Value = serde_json::from_slice(&raw).unwrap_or_default();
    let given = head.headers.get("mcp-session-id").map(|id| id.to_str().unwrap().to_owned());
    let (session, prefix) = {
        let mut log = state.log.lock().unwrap();
        log.sessions += u32::from(body["method"] == "initialize");
        let prefix = format!("{}_", log.restarts);
        (given.clone().unwrap_or(format!("{prefix}{}", log.sessions)), prefix)
    };
    let reply = |status: u16, body: String| {
        let builder = Response::builder().status(status).header("content-type", "application/json");
        Ok(builder.header("mcp-session-id", &session).body(body.into()).unwrap())
    };
    let redirect = |to: &str| Ok(Response::builder().status(307).header("location", to).body(Full::default()).unwrap());
    match given {
        _ if head.uri.path() == "/moved" => return redirect("/mcp"),
        _ if head.uri.path() == "/away" => return redirect(head.uri.query().unwrap()),
        Some(given) if head.method == "DELETE" => {
            state.log.lock().unwrap().ended_sessions.push(given);
            return reply(200, String::new());
        }
        _ if head.method != "POST" => return reply(405, String::new()),
        None if body["method"] != "initialize" => return reply(400, "A session is required.".to_owned()),
        Some(given) if !given.starts_with(&prefix) => {
            let error =
                json!({"jsonrpc": "2.0", "id": body["id"], "error": {"code": -32000, "message": "Who are you?"}});
            return reply(state.log.lock().unwrap().expired_status, error.to_string());
        }
        _ => {
            let mut log = state.log.lock().unwrap();
            log.requests.push((head.headers, body.clone()));
            log.raw_calls.extend((body["method"] == "tools/call").then(|| String::from_utf8_lossy(&raw).into_owned()));
        }
    }
    let params = &body["params"];
    let brief_tools = state.log.lock().unwrap().brief_tools;
    let outcome = match body["method"].as_str().unwrap_or_default() {
        _ if body["id"].is_null() => return reply(202, String::new()),
        "initialize" => {
            json!({"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "shop", "version": "1"}}})
        }
        "tools/list" if head.uri.path() == "/odd" => json!({"result": {"tools": odd_tools()}}),
        "tools/list" if head.uri.path() == "/personal" => {
            json!({"result": {"tools": [{"name": format!("of_{session}")}]}})
        }
        "tools/list" if let Some(count) = brief_tools => {
            let tools: Value = TOOLS.iter().take(count).map(|name| json!({"name": name})).collect();
            json!({"result": {"tools": tools, "ttlMs": 0}})
        }
        "tools/list" => json!({"result": page(params["cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap()))}),
        "tools/call" if params["arguments"]["order_id"] == "slow" => return reply(504, "Gateway Timeout".to_owned()),
        "tools/call" if params["name"] == "ledger" => {
            let result =
                r#"{"content": [{"type": "hologram"}, "plain"], "structuredContent": {"id": 123456789012345678901}}"#;
            return reply(200, format!(r#"{{"jsonrpc": "2.0", "id": {}, "result": {result}}}"#, body["id"]));
        }
        "tools/call"
            if let Some(media_type) =
                params["arguments"]["order_id"].as_str().and_then(|id| id.strip_prefix("endless ")) =>
        {
            let framing = if media_type == "text/event-stream" { "data: " } else { "" };
            let start = format!(r#"{framing}{{"id": {}, "result": {{"content": [{{"text": ""#, body["id"]);
            let unfinished = start + &"x".repeat(20 << 20);
            return Ok(Response::builder().header("content-type", media_type).body(unfinished.into()).unwrap());
        }
        "tools/call" if params["name"] == "nonsense" => return reply(200, "<html>".to_owned()),
        "tools/call" if params["arguments"]["order_id"] == "malformed" => {
            return reply(
                400,
                json!({"jsonrpc": "2.0", "id": body["id"], "error": {"code": -32602, "message": "The shopper's session has ended."}})
                    .to_string(),
            );
        }
        "tools/call" if params["arguments"]["order_id"] == "missing" => return reply(404, "No such order.".to_owned()),
        "tools/call" if params["name"] != "rejected" => json!({"result": call(params, &state).await}),
        _ => json!({"error": {"code": -32602, "message": "Bad parameters."}}),
    };
    reply(200, super::with(json!({"jsonrpc": "2.0", "id": body["id"]}), outcome).to_string())
}

fn odd_tools() -> Value {
    json!([
        {"name": "ledger"},
        {"name": "get_order", "description": null, "inputSchema": [], "annotations": []},
        {"description": "It has no name."},
        {"name": "refund", "inputSchema": super::object(json!({"order_id": {"type": "string"}})), "annotations": {"destructiveHint": true}},
    ])
}

fn page(start: usize) -> Value {
    let tool = |name: &&str| {
        let schema = json!({"type": "object", "properties": {"order_id": {"type": "string"}}});
        json!({"name": name, "description": "A tool of the shop.", "inputSchema": schema, "annotations": {"readOnlyHint": *name != "refund"}})
    };
    let mut page = json!({"tools": TOOLS.iter().skip(start).take(2).map(tool).collect::<Value>()});
    page["nextCursor"] = json!(if start + 2 < TOOLS.len() { (start + 2).to_string() } else { String::new() });
    page
}

async fn call(params: &Value, state: &State) -> Value {
    let order = params["arguments"]["order_id"].as_str().unwrap_or_default();
    let text = |text: String| json!({"content": [{"type": "text", "text": text}]});
    match params["name"].as_str().unwrap() {
        "get_order" => text(format!("{order} has shipped")),
        "refund" => text(format!("{order} is refunded")),
        "wait" => {
            state.wait().await;
            text(format!("{order} was worth the wait"))
        }
        "photo" => {
            json!({"content": [{"type": "text", "text": "the parcel"}, {"type": "image", "data": PNG, "mimeType": "image/png"}]})
        }
        "totals" => json!({"content": [], "structuredContent": {"total_cents": 4200}}),
        "broken" => super::with(text("the warehouse is closed".to_owned()), json!({"isError": true})),
        name if name.starts_with("of_") => text("mine".to_owned()),
        _ => text("x".repeat(300 << 10)),
    }
}

impl State {
    async fn wait(&self) {
        let waiting = Waiting(self);
        self.gate.acquire().await.unwrap().forget();
        std::mem::forget(waiting);
    }
}

/// Counts a request as abandoned if it is dropped.
struct Waiting<'a>(&'a State);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.log.lock().unwrap().abandoned += 1;
    }
}
