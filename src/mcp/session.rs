//! One connection to a server through the official SDK, and what its failures mean.

use std::time::Duration;

use indexmap::IndexMap;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ClientCapabilities, ClientConfig, ErrorCode, ErrorData, Implementation,
    PaginatedRequestParams, ProtocolVersion, Tool,
};
use rmcp::service::{ClientInitializeError, RunningService};
use rmcp::transport::DynamicTransportError;
use rmcp::transport::streamable_http_client::StreamableHttpError;
use rmcp::{ClientLifecycleMode, ClientServiceExt, RoleClient, ServiceError};
use serde_json::Value;

use super::Endpoint;
use super::transport::{self, HttpFailure};
use crate::model::{CallFailure, Invocation, ListedTool};

/// Dropping it ends the session at the server.
pub(super) struct Session(RunningService<RoleClient, ClientConfig>);

pub(super) enum Failure {
    /// The server no longer knows the session, and so has not read the request.
    UnknownSession,
    Refused(ErrorData),
    Http(HttpFailure),
}

impl Session {
    /// Tries the stateless revision first, and then a session.
    pub(super) async fn open(endpoint: &Endpoint) -> Result<Self, Failure> {
        let implementation = Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION"));
        let lifecycle = ClientLifecycleMode::Auto {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
            legacy_version: Some(ProtocolVersion::V_2025_11_25),
        };
        let client = ClientConfig::new(ClientCapabilities::default(), implementation);
        Ok(Self(client.serve_with_lifecycle(transport::to(endpoint), lifecycle).await?))
    }

    pub(super) fn is_open(&self) -> bool {
        !self.0.is_transport_closed()
    }

    /// Reads every page of tools. Returns them, and how long the server says that they hold.
    pub(super) async fn list_tools(&self) -> Result<(Vec<ListedTool>, Option<Duration>), Failure> {
        let mut tools = IndexMap::new();
        let mut bytes = 0;
        let mut cursor = None;
        for _ in 0..MAX_PAGES {
            let page = self.0.list_tools(Some(PaginatedRequestParams::default().with_cursor(cursor))).await?;
            for tool in page.tools.into_iter().map(listed) {
                bytes += crate::json::bytes(&tool).len();
                tools.entry(tool.name.clone()).or_insert(tool);
            }
            if bytes > MAX_LIST_BYTES {
                return Err(unusable(format!("the server's tools pass the limit of {MAX_LIST_BYTES} bytes")));
            }
            // Servers in some languages write an empty cursor in place of none.
            cursor = page.next_cursor.filter(|cursor| !cursor.is_empty());
            if cursor.is_none() {
                return Ok((tools.into_values().collect(), page.ttl_ms.map(Duration::from_millis)));
            }
        }
        Err(unusable(format!("the server has over {MAX_PAGES} pages of tools")))
    }

    /// Calls a tool, and returns the result as the protocol writes it.
    pub(super) async fn call_tool(&self, invocation: &Invocation) -> Result<Value, Failure> {
        let arguments = serde_json::from_str(&invocation.arguments)
            .map_err(|cause| Failure::Refused(ErrorData::invalid_params(cause.to_string(), None)))?;
        let params = CallToolRequestParams::new(invocation.name.clone()).with_arguments(arguments);
        match self.0.call_tool_once(params).await? {
            CallToolResponse::Complete(result) => Ok(serde_json::to_value(result).unwrap_or_default()),
            _ => Err(unusable("the tool asks for more input or starts a task, and the bridge supports neither")),
        }
    }
}

impl Failure {
    pub(super) fn described(self, endpoint: &Endpoint) -> CallFailure {
        match self {
            Self::UnknownSession => {
                CallFailure::Http { status: 404, message: "the server does not know its own session".to_owned() }
            }
            Self::Refused(error) => {
                CallFailure::Protocol { code: error.code.0, message: endpoint.scrubbed(&error.message) }
            }
            Self::Http(HttpFailure { status, message }) => CallFailure::Http { status, message },
        }
    }
}

impl From<ServiceError> for Failure {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::McpError(error) => Self::Refused(error),
            ServiceError::TransportSend(error) => error.into(),
            ServiceError::TransportClosed | ServiceError::Cancelled { .. } => Self::Http(HttpFailure::cut_short()),
            _ => Self::Http(HttpFailure::garbled()),
        }
    }
}

impl From<ClientInitializeError> for Failure {
    fn from(error: ClientInitializeError) -> Self {
        match error {
            ClientInitializeError::JsonRpcError(error) => Self::Refused(error),
            ClientInitializeError::TransportError { error, .. } => error.into(),
            ClientInitializeError::LegacyFallbackFailed { fallback, .. } => (*fallback).into(),
            ClientInitializeError::ConnectionClosed(_) => Self::Http(HttpFailure::cut_short()),
            ClientInitializeError::NoCompatibleProtocolVersion { .. } => {
                unusable("the server speaks no revision of MCP that the bridge knows")
            }
            _ => Self::Http(HttpFailure::garbled()),
        }
    }
}

impl From<DynamicTransportError> for Failure {
    fn from(error: DynamicTransportError) -> Self {
        match error.error.downcast::<StreamableHttpError<HttpFailure>>().map(|error| *error) {
            Ok(StreamableHttpError::SessionExpired) => Self::UnknownSession,
            Ok(StreamableHttpError::Client(failure)) => Self::Http(failure),
            _ => Self::Http(HttpFailure::cut_short()),
        }
    }
}

fn unusable(message: impl Into<String>) -> Failure {
    Failure::Refused(ErrorData::new(ErrorCode::INTERNAL_ERROR, message.into(), None))
}

fn listed(tool: Tool) -> ListedTool {
    ListedTool {
        name: tool.name.into_owned(),
        description: tool.description.map(Into::into),
        schema: crate::json::raw(&tool.input_schema).into(),
        is_read_only: tool.annotations.and_then(|annotations| annotations.read_only_hint).unwrap_or(false),
    }
}

const MAX_PAGES: usize = 200;
const MAX_LIST_BYTES: usize = 4 << 20;
