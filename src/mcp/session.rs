//! One connection to a server, in whichever revision it speaks: listing its tools and calling them.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use hyper::header::{HeaderMap, HeaderValue};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::rpc::Channel;
use super::transport::{Failure, INVALID_PARAMS};
use super::{Endpoint, headers};
use crate::json::Json;
use crate::json::fields::{self, Fields};
use crate::model::ListedTool;

/// Dropping it ends the session at the server.
pub(super) struct Session {
    channel: Channel,
    is_stateless_revision: bool,
    next_id: AtomicU32,
}

#[derive(Default, Serialize)]
struct Params<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    arguments: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
    #[serde(rename = "_meta", skip_serializing_if = "Option::is_none")]
    meta: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    tools: Vec<Box<RawValue>>,
    next_cursor: Option<String>,
    #[serde(default)]
    ttl_ms: Value,
}

/// Cancels a request at the server when it is dropped, unless `channel` has been cleared.
struct Cancellation {
    channel: Option<Channel>,
    id: u32,
}

impl Session {
    /// Tries the stateless revision first, and then a session.
    pub(super) async fn open(endpoint: &Endpoint) -> Result<Self, Failure> {
        let stateless = Self::new(endpoint, true);
        let discovery = stateless.request("server/discover", Params::default(), stateless.channel.clone());
        match tokio::time::timeout(DISCOVERY_WAIT, discovery).await {
            Ok(Ok(result)) if offers_stateless_revision(&result) => Ok(stateless),
            // An older server may refuse discovery in any way, or never answer.
            _ => Self::initialize(endpoint).await,
        }
    }

    /// Opens a session in one of the revisions before the stateless one.
    pub(super) async fn initialize(endpoint: &Endpoint) -> Result<Self, Failure> {
        let mut session = Self::new(endpoint, false);
        let hello = json!({"protocolVersion": SESSION_REVISION, "capabilities": {}, "clientInfo": client_info()});
        let result = session.channel.request(0, "initialize", &crate::json::raw(&hello)).await?;
        let result: Value = serde_json::from_str(result.get()).map_err(|_| Failure::garbled())?;
        let revision = result["protocolVersion"].as_str().and_then(|revision| HeaderValue::try_from(revision).ok());
        session.channel.headers.insert(REVISION_HEADER, revision.ok_or_else(Failure::garbled)?);
        session.channel.notify("notifications/initialized", json!({})).await?;
        Ok(session)
    }

    /// Whether the server has given it an id, and so may keep state for it.
    pub(super) fn has_id(&self) -> bool {
        self.channel.has_session()
    }

    /// Reads every page of tools. Returns them, and how long the server says that they hold.
    pub(super) async fn list_tools(&self) -> Result<(Vec<ListedTool>, Option<Duration>), Failure> {
        let mut tools = IndexMap::new();
        let mut bytes = 0;
        let mut cursor = None;
        for _ in 0..MAX_PAGES {
            let page = self.request("tools/list", Params { cursor, ..Params::default() }, self.channel.clone()).await?;
            let page: Page = serde_json::from_str(page.get()).map_err(|_| Failure::garbled())?;
            for tool in page.tools.iter().filter_map(|tool| listed(tool)) {
                bytes += crate::json::bytes(&tool).len();
                tools.entry(tool.name.clone()).or_insert(tool);
            }
            if bytes > MAX_LIST_BYTES {
                return Err(Failure::unusable(format!("the server's tools pass the limit of {MAX_LIST_BYTES} bytes")));
            }
            // Servers in some languages write an empty cursor in place of none.
            cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
            if cursor.is_none() {
                return Ok((tools.into_values().collect(), page.ttl_ms.as_u64().map(Duration::from_millis)));
            }
        }
        Err(Failure::unusable(format!("the server has over {MAX_PAGES} pages of tools")))
    }

    /// Calls a tool, and returns the result as the protocol writes it.
    pub(super) async fn call_tool(
        &self,
        tool: &ListedTool,
        arguments: &str,
        max_text_bytes: usize,
    ) -> Result<Box<RawValue>, Failure> {
        let invalid = |cause: serde_json::Error| Failure::Refused { code: INVALID_PARAMS, message: cause.to_string() };
        let arguments: &RawValue = serde_json::from_str(arguments).map_err(invalid)?;
        let mut channel = Channel { max_text_bytes: Some(max_text_bytes), ..self.channel.clone() };
        if self.is_stateless_revision {
            channel.headers.extend(headers::of_call(tool, arguments));
        }
        let params = Params { name: Some(&tool.name), arguments: Some(arguments), ..Params::default() };
        self.request("tools/call", params, channel).await
    }

    fn new(endpoint: &Endpoint, is_stateless_revision: bool) -> Self {
        let channel = Channel { endpoint: endpoint.clone(), headers: HeaderMap::new(), max_text_bytes: None };
        Self { channel, is_stateless_revision, next_id: AtomicU32::new(1) }
    }

    async fn request(
        &self,
        method: &'static str,
        mut params: Params<'_>,
        mut channel: Channel,
    ) -> Result<Box<RawValue>, Failure> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        // In the stateless revision, closing the connection cancels a request.
        let mut cancellation = Cancellation { channel: (!self.is_stateless_revision).then(|| channel.clone()), id };
        if self.is_stateless_revision {
            channel.headers.insert(REVISION_HEADER, HeaderValue::from_static(STATELESS_REVISION));
            channel.headers.insert("mcp-method", HeaderValue::from_static(method));
            params.meta = Some(json!({
                "io.modelcontextprotocol/protocolVersion": STATELESS_REVISION,
                "io.modelcontextprotocol/clientInfo": client_info(),
                "io.modelcontextprotocol/clientCapabilities": {},
            }));
        }
        let result = channel.request(id, method, &crate::json::raw(&params)).await;
        cancellation.channel = None;
        result
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if self.has_id() {
            let channel = self.channel.clone();
            send_later(async move { channel.end_session().await });
        }
    }
}

impl Drop for Cancellation {
    fn drop(&mut self) {
        let Some(channel) = self.channel.take() else { return };
        let params = json!({"requestId": self.id});
        send_later(async move { drop(channel.notify("notifications/cancelled", params).await) });
    }
}

/// Sends a message whose answer nobody waits for. While the process exits, it is not sent.
fn send_later(send: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(async { tokio::time::timeout(LAST_MESSAGE_WAIT, send).await.ok() });
    }
}

fn offers_stateless_revision(discovery: &RawValue) -> bool {
    let discovery: Value = serde_json::from_str(discovery.get()).unwrap_or_default();
    discovery["supportedVersions"].as_array().into_iter().flatten().any(|revision| revision == STATELESS_REVISION)
}

fn client_info() -> Value {
    json!({"name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION")})
}

/// Reads a tool, which needs only a name. PHP writes an empty object as `[]`, so a part of the wrong type counts as absent.
fn listed(tool: &RawValue) -> Option<ListedTool> {
    let tool = fields::document(tool).ok()?;
    let mut tool = Fields::of(tool.root()).ok()?;
    let annotations: Value = tool.optional("annotations").ok().flatten().unwrap_or_default();
    let schema = tool.raw("inputSchema").filter(|schema| schema.is_object());
    let destructive_hint = &annotations["destructiveHint"];
    Some(ListedTool {
        name: tool.required("name").ok()?,
        description: tool.optional("description").ok().flatten(),
        schema: schema.map_or_else(|| crate::json::raw(&json!({"type": "object"})), Json::to_raw).into(),
        is_read_only: annotations["readOnlyHint"] == true,
        is_destructive: !destructive_hint.is_null() && *destructive_hint != false,
    })
}

const STATELESS_REVISION: &str = "2026-07-28";
const SESSION_REVISION: &str = "2025-11-25";
const REVISION_HEADER: &str = "mcp-protocol-version";
const DISCOVERY_WAIT: Duration = Duration::from_secs(5);
const LAST_MESSAGE_WAIT: Duration = Duration::from_secs(10);
const MAX_PAGES: usize = 200;
const MAX_LIST_BYTES: usize = 4 << 20;
