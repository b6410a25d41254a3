//! Carries the SDK's messages over the bridge's own HTTP client, so that there is one pool and one TLS stack.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http_body_util::{Full, Limited};
use hyper::body::Incoming;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ErrorData, RequestId, ServerJsonRpcMessage};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::NeverRetry;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError, StreamableHttpPostResponse,
};
use serde_json::{Value, json};
use sse_stream::{Sse, SseStream};

use super::Endpoint;
use crate::http::read_body;

#[derive(Clone)]
pub(super) struct Transport(Arc<Endpoint>);

/// A request that got no answer in MCP's terms. The message has none of the server's words.
#[derive(Debug)]
pub(super) struct HttpFailure {
    pub(super) status: u16,
    pub(super) message: String,
}

type Headers = HashMap<HeaderName, HeaderValue>;
type Outcome<T> = Result<T, StreamableHttpError<HttpFailure>>;

pub(super) fn to(endpoint: &Endpoint) -> StreamableHttpClientTransport<Transport> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(endpoint.url.as_str());
    // Only the client above decides what is sent again.
    config.reinit_on_expired_session = false;
    config.retry_config = Arc::new(NeverRetry::default());
    // The turns of all the users who send no id share one session.
    config.max_concurrent_requests = 10_000;
    StreamableHttpClientTransport::with_client(Transport(Arc::new(endpoint.clone())), config)
}

impl StreamableHttpClient for Transport {
    type Error = HttpFailure;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Outcome<StreamableHttpPostResponse> {
        let response =
            self.send(Method::POST, session.as_deref(), headers.clone(), crate::json::bytes(&message)).await?;
        let status = response.status();
        let ClientJsonRpcMessage::Request(request) = message else {
            return if status.is_success() { Ok(StreamableHttpPostResponse::Accepted) } else { Err(refused(status)) };
        };
        if status.is_success() {
            return self.read_answer(response).await;
        }
        if let Some(session) = session
            && self.has_expired(&session, headers, status).await
        {
            return Err(StreamableHttpError::SessionExpired);
        }
        let is_discovery = matches!(request.request, ClientRequest::DiscoverRequest(_));
        read_refusal(response, request.id, is_discovery).await
    }

    async fn delete_session(&self, _: Arc<str>, session: Arc<str>, _: Option<String>, headers: Headers) -> Outcome<()> {
        self.send(Method::DELETE, Some(&session), headers, Vec::new()).await.map(drop)
    }

    /// The bridge takes no notifications between requests, and resumes no stream.
    async fn get_stream(
        &self,
        _: Arc<str>,
        _: Option<Arc<str>>,
        _: Option<String>,
        _: Option<String>,
        _: Headers,
    ) -> Outcome<BoxStream<'static, Result<Sse, sse_stream::Error>>> {
        Err(StreamableHttpError::ServerDoesNotSupportSse)
    }
}

impl Transport {
    async fn send(
        &self,
        method: Method,
        session: Option<&str>,
        headers: Headers,
        body: Vec<u8>,
    ) -> Outcome<Response<Incoming>> {
        let mut request = Request::builder().method(method).uri(&self.0.url);
        if let Some(session) = session {
            request = request.header(SESSION_HEADER, session);
        }
        let mut request = request.body(Full::new(Bytes::from(body))).map_err(|_| HttpFailure::garbled())?;
        let all_headers = request.headers_mut();
        all_headers.extend(self.0.headers.clone());
        all_headers.extend(headers);
        all_headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        all_headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        self.0.client.send(request).await.map_err(|failure| {
            let what = if failure.is_unsent { "cannot connect to the server" } else { "the server did not answer" };
            HttpFailure { status: 502, message: format!("{what}: {}", failure.cause) }.into()
        })
    }

    /// Whether a refusal means that the server has lost the session, and so has not read the request.
    ///
    /// The specification says 404 for that, and many servers say 400. Both can also be about the request itself, which
    /// must then not be sent again. Only a lost session refuses a ping too.
    async fn has_expired(&self, session: &str, headers: Headers, refusal: StatusCode) -> bool {
        if !matches!(refusal, StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST) {
            return false;
        }
        let ping = json!({"jsonrpc": "2.0", "id": format!("ping-{}", rand::random::<u64>()), "method": "ping"});
        let answer = self.send(Method::POST, Some(session), headers, crate::json::bytes(&ping)).await;
        answer.is_ok_and(|answer| answer.status() == refusal)
    }

    async fn read_answer(&self, response: Response<Incoming>) -> Outcome<StreamableHttpPostResponse> {
        let (head, body) = response.into_parts();
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let session = header(SESSION_HEADER).map(str::to_owned);
        let max_bytes = self.0.max_reply_bytes;
        if header("content-type").is_some_and(|kind| kind.starts_with("text/event-stream")) {
            let body = http_body_util::BodyExt::map_err(Limited::new(body, max_bytes), std::io::Error::other);
            return Ok(StreamableHttpPostResponse::Sse(SseStream::new(body).boxed(), session));
        }
        let body = read_body(body, max_bytes).await.map_err(|_| HttpFailure::cut_short())?;
        let message = serde_json::from_slice(&body).map_err(|_| HttpFailure::garbled())?;
        Ok(StreamableHttpPostResponse::Json(message, session))
    }
}

/// Passes a refusal on as the answer to its request, if it is in JSON-RPC's terms.
///
/// A session-based server may refuse discovery in any way, and the SDK opens a session only after such an answer.
async fn read_refusal(
    response: Response<Incoming>,
    id: RequestId,
    is_discovery: bool,
) -> Outcome<StreamableHttpPostResponse> {
    let status = response.status();
    let is_about_request = status.is_client_error() || (is_discovery && status.is_server_error());
    if !is_about_request || matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        return Err(refused(status));
    }
    let body = read_body(response.into_body(), MAX_REFUSAL_BYTES).await.unwrap_or_default();
    let mut body: serde_json::Map<String, Value> = serde_json::from_slice(&body).unwrap_or_default();
    let error = match serde_json::from_value(body.remove("error").unwrap_or_default()) {
        Ok(error) => error,
        Err(_) if is_discovery => ErrorData::invalid_request(status.to_string(), None),
        Err(_) => return Err(refused(status)),
    };
    Ok(StreamableHttpPostResponse::Json(ServerJsonRpcMessage::error(error, Some(id)), None))
}

fn refused(status: StatusCode) -> StreamableHttpError<HttpFailure> {
    let hint = match status.as_u16() {
        300..=399 => "; redirects are not followed, so check the URL and its final slash",
        401 | 403 => "; check the credentials",
        404 | 405 => "; check the URL, which must be that of Streamable HTTP",
        _ => "",
    };
    HttpFailure { status: status.as_u16(), message: format!("the server answered {}{hint}", status.as_u16()) }.into()
}

impl HttpFailure {
    pub(super) fn cut_short() -> Self {
        let message = "the server's answer was cut short, or passed limits.vendor_event_size";
        Self { status: 502, message: message.to_owned() }
    }

    pub(super) fn garbled() -> Self {
        Self { status: 502, message: "the server's answer is not MCP".to_owned() }
    }
}

impl From<HttpFailure> for StreamableHttpError<HttpFailure> {
    fn from(failure: HttpFailure) -> Self {
        Self::Client(failure)
    }
}

impl fmt::Display for HttpFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for HttpFailure {}

const MAX_REFUSAL_BYTES: usize = 64 << 10;
const SESSION_HEADER: &str = "mcp-session-id";
