//! Tells the inspector what an HTTP client really sent and got.

use futures_util::FutureExt;
use http_body_util::{BodyExt, Either};
use hyper::HeaderMap;
use serde_json::json;

use crate::model::shortened;
use crate::observe::{Direction, Recorder};
use crate::server::headers::{affects_turn, chat_id};
use crate::server::{HttpRequest, HttpResponse};

/// Notes a request's method and path. A query may hold a key, so it is left out, and so is an end user's id.
pub(in crate::server) fn request(recorder: &Recorder, request: &HttpRequest) {
    let path = || request.uri().path().split_inclusive("/end_users/").next().unwrap_or_default();
    recorder.describe(|| json!({"method": request.method().as_str(), "path": shortened(path(), MAX_PATH_CHARS)}));
}

/// Notes the chat's id, and the headers that affect a turn. Any other may hold a secret.
pub(in crate::server) fn headers(recorder: &Recorder, headers: &HeaderMap) {
    if !recorder.is_on() {
        return;
    }
    if let Some(parts) = chat_id(headers) {
        recorder.chat(|| String::from_utf8_lossy(parts.join(&b' ').trim_ascii()).into_owned());
    }
    recorder.describe(|| json!({"has_idempotency_key": headers.contains_key("idempotency-key")}));
    let kept = headers.iter().filter(|(name, value)| affects_turn(name.as_str(), value));
    recorder.headers(|| {
        kept.flat_map(|(name, value)| [name.as_str().as_bytes(), b": ", value.as_bytes(), b"\n"].concat()).collect()
    });
}

/// Notes the answer to a turn or to a request that failed. Other requests, such as polls, would fill the list.
pub(in crate::server) fn response(recorder: &Recorder, response: &HttpResponse) {
    let status = response.status();
    if status.is_client_error() || status.is_server_error() {
        recorder.list();
    }
    if !recorder.is_listed() {
        return;
    }
    let body = match response.body() {
        Either::Left(whole) => whole.clone().collect().now_or_never().and_then(Result::ok).map(|body| body.to_bytes()),
        Either::Right(_) => None,
    };
    recorder
        .describe(|| json!({"status": status.as_u16(), "delivery": if body.is_some() { "body" } else { "stream" }}));
    recorder.note(Direction::Response, status, || body.unwrap_or_default());
}

const MAX_PATH_CHARS: usize = 200;
