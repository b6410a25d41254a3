//! HTTP replies: JSON, errors, and the body of an event stream.

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::body::{Body, Frame};
use hyper::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};
use hyper::{Response, StatusCode};
use serde::Serialize;
use tokio::sync::mpsc;

use crate::error::{Error, Retry};

pub(super) type Reply = Response<Either<Full<Bytes>, Chunks>>;

pub(super) fn json(body: &impl Serialize) -> Reply {
    whole("application/json", crate::json::bytes(body))
}

pub(super) fn whole(content_type: &'static str, body: impl Into<Bytes>) -> Reply {
    let mut reply = Response::new(Either::Left(Full::new(body.into())));
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

pub(super) fn error(error: &Error) -> Reply {
    let mut reply = json(&serde_json::json!({"error": error.body()}));
    *reply.status_mut() = error.status;
    let header = match error.retry {
        Retry::Never => Some((HeaderName::from_static("x-should-retry"), HeaderValue::from_static("false"))),
        Retry::After(wait) => Some((RETRY_AFTER, (wait.as_secs_f64().ceil().max(1.0) as u64).into())),
        Retry::ByStatus if error.status == StatusCode::UNAUTHORIZED => {
            Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
        }
        Retry::ByStatus => None,
    };
    reply.headers_mut().extend(header);
    reply
}

pub(super) fn event_stream(chunks: mpsc::Receiver<Bytes>) -> Reply {
    let mut reply = Response::new(Either::Right(Chunks(chunks)));
    let headers = reply.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/event-stream; charset=utf-8"));
    // A hop that buffers or compresses would hold events back.
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache, no-transform"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    reply
}

pub(super) fn set_header(reply: &mut Reply, name: &'static str, value: String) {
    reply.headers_mut().extend(HeaderValue::try_from(value).ok().map(|value| (HeaderName::from_static(name), value)));
}

pub(super) struct Chunks(pub(super) mpsc::Receiver<Bytes>);

impl Body for Chunks {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|chunk| chunk.map(|chunk| Ok(Frame::data(chunk))))
    }
}
