//! JSON-RPC over Streamable HTTP: a request, and its answer as one body or among a stream's events.
//!
//! Arguments and results stay JSON text, so that a number keeps every digit.

use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use hyper::{Method, Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sse_stream::SseStream;

use super::Endpoint;
use super::answer_body::AnswerBody;
use super::transport::{self, Failure};
use crate::http::read_body;

/// A server, with the headers that go on each message to it.
#[derive(Clone)]
pub(super) struct Channel {
    pub(super) endpoint: Endpoint,
    pub(super) headers: HeaderMap,
    /// Set for a call of a tool.
    pub(super) max_text_bytes: Option<usize>,
}

#[derive(Serialize)]
struct Request<'a> {
    jsonrpc: &'static str,
    id: u32,
    method: &'a str,
    params: &'a RawValue,
}

#[derive(Deserialize)]
struct Message {
    #[serde(default)]
    id: Value,
    method: Option<String>,
    result: Option<Box<RawValue>>,
    error: Option<RpcError>,
}

#[derive(Deserialize)]
struct RpcError {
    code: i32,
    #[serde(default)]
    message: String,
}

/// Where a stream that has closed can be taken up again, and how soon.
struct Resumption {
    last_event: Option<HeaderValue>,
    pause: Duration,
}

impl Channel {
    /// Sends a request and returns its result. The channel takes the id of a session that the answer opens.
    pub(super) async fn request(&mut self, id: u32, method: &str, params: &RawValue) -> Result<Box<RawValue>, Failure> {
        let response = self.post(&Request { jsonrpc: "2.0", id, method, params }).await?;
        if !response.status().is_success() {
            return Err(self.read_refusal(response).await);
        }
        if let Some(session) = response.headers().get(SESSION_HEADER).filter(|_| method == "initialize") {
            self.headers.insert(SESSION_HEADER, session.clone());
        }
        let content_type = response.headers().get(CONTENT_TYPE).map(HeaderValue::as_bytes);
        if content_type.is_some_and(|kind| kind.starts_with(b"text/event-stream")) {
            return self.read_streams(response.into_body(), id).await;
        }
        let mut body = self.limited(response.into_body());
        let whole = (&mut body).collect().await;
        body.check_text()?;
        let message = serde_json::from_slice::<Message>(&whole.map_err(|_| Failure::cut_short())?.to_bytes());
        message.map_err(|_| Failure::garbled())?.into_result()
    }

    pub(super) async fn notify(&self, method: &str, params: Value) -> Result<(), Failure> {
        let status = self.post(&json!({"jsonrpc": "2.0", "method": method, "params": params})).await?.status();
        if status.is_success() { Ok(()) } else { Err(Failure::of_status(status)) }
    }

    pub(super) fn has_session(&self) -> bool {
        self.headers.contains_key(SESSION_HEADER)
    }

    pub(super) async fn end_session(&self) {
        // A server that misses this ends the session once it has been idle.
        transport::send(&self.endpoint, Method::DELETE, &self.headers, Bytes::new()).await.ok();
    }

    fn limited(&self, body: Incoming) -> AnswerBody {
        AnswerBody::new(body, self.endpoint.max_reply_bytes, self.max_text_bytes)
    }

    async fn post(&self, message: &impl Serialize) -> Result<Response<Incoming>, Failure> {
        transport::send(&self.endpoint, Method::POST, &self.headers, crate::json::bytes(message).into()).await
    }

    /// Reads streams until one has the answer. A server may close each, and leave the client to ask for the rest.
    async fn read_streams(&self, mut body: Incoming, id: u32) -> Result<Box<RawValue>, Failure> {
        let mut resumption = Resumption { last_event: None, pause: USUAL_PAUSE };
        loop {
            let mut stream = self.limited(body);
            let answer = self.read_stream(&mut stream, id, &mut resumption).await;
            stream.check_text()?;
            if let Some(answer) = answer? {
                return answer.into_result();
            }
            let last_event = resumption.last_event.clone().ok_or_else(Failure::cut_short)?;
            tokio::time::sleep(resumption.pause).await;
            let mut headers = self.headers.clone();
            headers.insert("last-event-id", last_event);
            // Whatever goes wrong now, the server has had the request.
            let response = transport::send(&self.endpoint, Method::GET, &headers, Bytes::new()).await;
            let response = response.ok().filter(|response| response.status() == StatusCode::OK);
            body = response.ok_or_else(Failure::cut_short)?.into_body();
        }
    }

    /// Returns `None` if the stream ends or breaks before the answer.
    async fn read_stream(
        &self,
        body: &mut AnswerBody,
        id: u32,
        resumption: &mut Resumption,
    ) -> Result<Option<Message>, Failure> {
        let mut events = SseStream::new(body);
        let mut has_new_event_id = false;
        while let Some(event) = events.next().await {
            let event = match event {
                Ok(event) => event,
                // The same event would break the next stream too, as one that is too large does.
                Err(_) if !has_new_event_id => return Err(Failure::cut_short()),
                Err(_) => break,
            };
            if let Some(last_event) = event.id.and_then(|id| HeaderValue::try_from(id).ok()) {
                has_new_event_id |= resumption.last_event.replace(last_event.clone()) != Some(last_event);
            }
            if let Some(millis) = event.retry {
                resumption.pause = Duration::from_millis(millis).max(MIN_PAUSE);
            }
            let Some(message) = event.data.and_then(|data| serde_json::from_str::<Message>(&data).ok()) else {
                continue;
            };
            match &message.method {
                Some(method) if !message.id.is_null() => self.answer_server(method, &message.id).await,
                None if message.id == id || message.id.is_null() => return Ok(Some(message)),
                _ => {}
            }
        }
        Ok(None)
    }

    /// Answers a request of the server's own, which would otherwise hold up the call.
    async fn answer_server(&self, method: &str, id: &Value) {
        let answer = match method {
            "ping" => json!({"jsonrpc": "2.0", "id": id, "result": {}}),
            _ => json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32601, "message": "Method not found"}}),
        };
        self.post(&answer).await.ok();
    }

    async fn read_refusal(&self, response: Response<Incoming>) -> Failure {
        let status = response.status();
        if self.has_lost_session(status).await {
            return Failure::UnknownSession;
        }
        if !status.is_client_error() || matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
            return Failure::of_status(status);
        }
        let body = read_body(response.into_body(), MAX_REFUSAL_BYTES).await.unwrap_or_default();
        match serde_json::from_slice::<Message>(&body).ok().and_then(|message| message.error) {
            Some(RpcError { code, message }) => Failure::Refused { code, message },
            None => Failure::of_status(status),
        }
    }

    /// Whether a refusal means that the server has lost the session, and so has not read the request.
    ///
    /// The specification says 404 for that, and many servers say 400. Both can also be about the request itself, which
    /// must then not be sent again. Only a lost session refuses a ping too.
    async fn has_lost_session(&self, refusal: StatusCode) -> bool {
        if !self.has_session() || !matches!(refusal, StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST) {
            return false;
        }
        let ping = json!({"jsonrpc": "2.0", "id": format!("ping-{}", rand::random::<u64>()), "method": "ping"});
        self.post(&ping).await.is_ok_and(|answer| answer.status() == refusal)
    }
}

impl Message {
    fn into_result(self) -> Result<Box<RawValue>, Failure> {
        match self.error {
            Some(RpcError { code, message }) => Err(Failure::Refused { code, message }),
            None => self.result.ok_or_else(Failure::garbled),
        }
    }
}

const SESSION_HEADER: &str = "mcp-session-id";
const MAX_REFUSAL_BYTES: usize = 64 << 10;
/// Before a stream is resumed, if the server names no time.
const USUAL_PAUSE: Duration = Duration::from_secs(1);
const MIN_PAUSE: Duration = Duration::from_millis(50);
