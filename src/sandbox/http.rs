//! A request to the sandbox, and the replies that all its vendors share.

use std::io;
use std::net::SocketAddr;

use bytes::Bytes;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::header::{HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use memchr::memmem;
use serde_json::{Value, json};

use super::KEY;

pub(super) type HttpReply = Response<UnsyncBoxBody<Bytes, io::Error>>;

pub(super) struct HttpRequest {
    pub(super) head: Parts,
    pub(super) bytes: Bytes,
    /// Null unless the body is JSON.
    pub(super) json: Value,
    pub(super) address: SocketAddr,
}

impl HttpRequest {
    pub(super) async fn read(request: Request<Incoming>, address: SocketAddr) -> Self {
        let (head, body) = request.into_parts();
        let bytes = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        Self { head, json: serde_json::from_slice(&bytes).unwrap_or_default(), bytes, address }
    }

    pub(super) fn method(&self) -> &str {
        self.head.method.as_str()
    }

    pub(super) fn vendor(&self) -> &str {
        self.head.uri.path().split('/').nth(1).unwrap_or_default()
    }

    /// Returns the segments after `/VENDOR/v1`.
    pub(super) fn route(&self) -> Vec<&str> {
        let mut segments = self.head.uri.path().trim_matches('/').split('/').skip(1);
        if segments.next() == Some("v1") { segments.collect() } else { Vec::new() }
    }

    pub(super) fn query(&self, name: &str) -> Option<&str> {
        self.head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    }

    pub(super) fn header(&self, name: &str) -> &str {
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    pub(super) fn has_bearer_key(&self) -> bool {
        self.header("authorization") == format!("Bearer {KEY}")
    }
}

/// Fails with `rule`, as the reason for a 400, unless it holds.
pub(super) fn require(holds: bool, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.to_owned()) }
}

/// Refuses an object with a field that is not among the names in `allowed`, which spaces separate.
pub(super) fn only_fields(object: &Value, allowed: &str) -> Result<(), String> {
    let mut names = object.as_object().ok_or("An object is required.")?.keys();
    match names.find(|name| !allowed.split_whitespace().any(|known| known == *name)) {
        Some(name) => Err(format!("Unknown parameter: {name}.")),
        None => Ok(()),
    }
}

pub(super) fn is_tool_name(name: &Value) -> bool {
    let name = text(name);
    (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(super) fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the text of a string or of a list of parts, with a line break after each.
pub(super) fn words(content: &Value) -> String {
    let parts = list(content).iter().filter_map(|part| part["text"].as_str());
    content.as_str().into_iter().chain(parts).map(|text| format!("{text}\n")).collect()
}

/// The file name, if any, and the content of one field in a multipart form.
pub(super) fn form_part<'a>(form: &'a [u8], name: &str) -> Option<(&'a str, &'a [u8])> {
    let boundary = [b"\r\n", form.get(..memmem::find(form, b"\r\n")?)?].concat();
    let part = form.get(memmem::find(form, format!("; name=\"{name}\"").as_bytes())?..)?;
    let (head, content) = part.split_at(memmem::find(part, b"\r\n\r\n")? + 4);
    let filename = std::str::from_utf8(head).ok()?.split("filename=\"").nth(1).and_then(|rest| rest.split('"').next());
    Some((filename.unwrap_or_default(), content.get(..memmem::find(content, &boundary)?)?))
}

/// Makes an error reply in OpenAI's shape.
pub(super) fn error(status: u16, message: &str) -> HttpReply {
    reply(status, &json!({"error": {"message": message, "type": "invalid_request_error", "code": null}}))
}

pub(super) fn reply(status: u16, body: &Value) -> HttpReply {
    raw(status, &[("content-type", "application/json".to_owned())], body.to_string())
}

pub(super) fn raw(status: u16, headers: &[(&str, String)], body: String) -> HttpReply {
    let mut reply = Response::new(Full::from(body).map_err(io::Error::other).boxed_unsync());
    *reply.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let header =
        |(name, value): &(&str, String)| name.parse::<HeaderName>().ok().zip(value.parse::<HeaderValue>().ok());
    reply.headers_mut().extend(headers.iter().filter_map(header));
    reply
}

pub(super) fn chunked(is_stream: bool, body: impl Body<Data = Bytes, Error = io::Error> + Send + 'static) -> HttpReply {
    let content_type = if is_stream { "text/event-stream" } else { "application/json" };
    raw(200, &[("content-type", content_type.to_owned())], String::new()).map(|_| body.boxed_unsync())
}
