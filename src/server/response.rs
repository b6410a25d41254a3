//! HTTP responses: whole bodies, errors, and event streams.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame};
use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_TYPE, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::{Response, StatusCode};
use serde::Serialize;
use serde_json::json;
use tokio::sync::mpsc;

use crate::model::{Error, ErrorKind, Retry};
use crate::quota::memory;

pub(crate) type HttpResponse = Response<Either<Full<Bytes>, ChannelBody>>;

/// The `error` object that a route answers with, unless its API [rewrites](rewrite_error) it.
#[derive(Serialize)]
pub(crate) struct ErrorBody<'a> {
    #[serde(rename = "type")]
    pub(crate) category: &'static str,
    pub(crate) code: &'static str,
    /// Never null: the AI SDK hides the message of an error with a null field.
    pub(crate) param: &'a str,
    pub(crate) message: String,
}

impl<'a> ErrorBody<'a> {
    pub(crate) fn of(error: &'a Error) -> Self {
        let category = match error.kind {
            ErrorKind::RateLimited => "rate_limit_error",
            ErrorKind::QuotaSpent => "insufficient_quota",
            ErrorKind::ToolServerFailed => "external_connector_error",
            kind if kind.is_server_failure() => "server_error",
            _ => "invalid_request_error",
        };
        Self { category, code: error.kind.code(), param: &error.param, message: error.to_string() }
    }
}

pub(crate) fn json(body: &impl Serialize) -> HttpResponse {
    with_body("application/json", crate::json::bytes(body))
}

pub(crate) fn with_body(content_type: &'static str, body: impl Into<Bytes>) -> HttpResponse {
    let mut response = Response::new(Either::Left(Full::new(memory::keep_charged(body.into()))));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(crate) fn error(error: &Error) -> HttpResponse {
    let mut response = json(&json!({"error": ErrorBody::of(error)}));
    *response.status_mut() = StatusCode::from_u16(error.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let headers = response.headers_mut();
    match error.retry {
        Retry::Never | Retry::NeverAfterEffects => {
            headers.insert("x-should-retry", HeaderValue::from_static("false"));
        }
        Retry::After(wait) => {
            let seconds = wait.as_secs_f64().ceil().max(1.0) as u64;
            headers.insert(RETRY_AFTER, seconds.into());
        }
        Retry::ByStatus => {}
    }
    if error.kind == ErrorKind::InvalidApiKey {
        headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response.extensions_mut().insert(error.clone());
    response
}

/// Replaces the body of a response that [`error`] has made. Its status and headers stay.
pub(crate) fn rewrite_error<T: Serialize>(response: &mut HttpResponse, body_of: impl FnOnce(&Error) -> T) {
    if let Some(error) = response.extensions_mut().remove::<Error>() {
        *response.body_mut() = json(&body_of(&error)).into_body();
    }
}

/// Answers a known path that was asked with a method other than the `allowed` ones.
pub(crate) fn method_not_allowed(allowed: &'static str) -> HttpResponse {
    let mut response = error(&Error::new(ErrorKind::MethodNotAllowed, format!("this route takes {allowed}")));
    response.headers_mut().insert(ALLOW, HeaderValue::from_static(allowed));
    response
}

/// Starts a stream of server-sent events. When the client leaves, hyper drops the response and so closes the channel.
pub(crate) fn event_stream() -> (mpsc::Sender<Bytes>, HttpResponse) {
    let (chunks, body) = mpsc::channel(QUEUED_CHUNKS);
    let mut response = Response::new(Either::Right(ChannelBody(body)));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream; charset=utf-8"));
    // A hop that buffers or compresses would hold events back.
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    (chunks, response)
}

/// Starts a body that is written as the client reads it. Its parts may be large, so only one waits.
pub(crate) fn in_parts(content_type: &'static str) -> (mpsc::Sender<Bytes>, HttpResponse) {
    let (chunks, body) = mpsc::channel(1);
    let mut response = Response::new(Either::Right(ChannelBody(body)));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    (chunks, response)
}

/// Sets a header, unless the value is one that no header can hold.
pub(crate) fn set_header(response: &mut HttpResponse, name: &'static str, value: &str) {
    if let Ok(value) = HeaderValue::try_from(value) {
        response.headers_mut().insert(name, value);
    }
}

pub(crate) struct ChannelBody(mpsc::Receiver<Bytes>);

impl Body for ChannelBody {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|chunk| chunk.map(|chunk| Ok(Frame::data(chunk))))
    }
}

/// How many chunks may wait for a slow client before its turn waits too.
pub(crate) const QUEUED_CHUNKS: usize = 16;
