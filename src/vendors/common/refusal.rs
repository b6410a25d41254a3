//! Reads a vendor's reply whose status is not a success.

use std::time::{Duration, SystemTime};

use hyper::Response;
use hyper::body::Incoming;
use hyper::header::HeaderMap;
use serde_json::Value;

use crate::http::read_body;
use crate::observe::{Direction, Recorder};

pub(in crate::vendors) struct Refusal {
    pub(in crate::vendors) status: u16,
    pub(super) retry_after: Option<Duration>,
    /// JSON, or plain text as a string. An HTML error page is of no use to a client, and gives null.
    pub(in crate::vendors) body: Value,
}

impl Refusal {
    /// A body that is slow or too large counts as empty.
    pub(super) async fn read(response: Response<Incoming>) -> Self {
        let (head, body) = response.into_parts();
        let body = tokio::time::timeout(ERROR_BODY_WAIT, read_body(body, MAX_ERROR_BYTES)).await;
        let body = body.ok().and_then(Result::ok).unwrap_or_default();
        Recorder::current().note(Direction::FromVendor, "body", || &body);
        Self { status: head.status.as_u16(), retry_after: retry_after(&head.headers), body: error_body(&body) }
    }
}

/// Reads the body of a refusal. A server that was asked for a stream may send it as one event.
fn error_body(body: &[u8]) -> Value {
    let text = String::from_utf8_lossy(body);
    let text = text.trim();
    let event = text.lines().find_map(|line| line.strip_prefix("data:"));
    match serde_json::from_str(event.unwrap_or(text)) {
        Ok(json) => json,
        Err(_) if text.contains('<') => Value::Null,
        Err(_) => text.into(),
    }
}

/// Reads how long the vendor asks us to wait. Azure may say so in milliseconds alone.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let whole_seconds = |seconds: f64| Duration::try_from_secs_f64(seconds.ceil()).ok();
    let Some(text) = header("retry-after") else {
        return whole_seconds(header("retry-after-ms")?.parse::<f64>().ok()? / 1000.0);
    };
    match text.parse() {
        Ok(seconds) => whole_seconds(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok(),
    }
}

const MAX_ERROR_BYTES: usize = 64 << 10;
const ERROR_BODY_WAIT: Duration = Duration::from_secs(2);
