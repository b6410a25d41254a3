//! Sends one HTTP request to an MCP server, and names the ways in which a request can fail.

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION};
use hyper::{Method, Request, Response, StatusCode, Uri};

use super::Endpoint;
use crate::model::CallFailure;

pub(super) enum Failure {
    /// The server no longer knows the session, and so has not read the request.
    UnknownSession,
    /// The server has answered with one of JSON-RPC's errors.
    Refused { code: i32, message: String },
    /// No answer came in MCP's terms. The message has none of the server's words.
    Http { status: u16, message: String },
}

/// Sends a request with the endpoint's headers and these, and returns when the answer's headers arrive.
///
/// Starlette redirects `/mcp` to `/mcp/`. A redirect to another origin is not followed, since the credentials would go there.
pub(super) async fn send(
    endpoint: &Endpoint,
    method: Method,
    headers: &HeaderMap,
    body: Bytes,
) -> Result<Response<Incoming>, Failure> {
    let mut uri: Uri = endpoint.url.parse().map_err(|_| Failure::unsent("the URL is not valid"))?;
    for _ in 0..=MAX_REDIRECTS {
        let mut request = Request::new(Full::new(body.clone()));
        *request.method_mut() = method.clone();
        *request.uri_mut() = uri.clone();
        let all_headers = request.headers_mut();
        all_headers.extend(endpoint.headers.clone());
        all_headers.extend(headers.clone());
        all_headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        all_headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));

        let response = endpoint.client.send(request).await.map_err(|failure| match failure.is_unsent {
            true => Failure::unsent(&failure.cause),
            false => Failure::lost(format!("the server did not answer: {}", failure.cause)),
        })?;
        match redirect(&uri, &response) {
            Some(next) => uri = next,
            None => return Ok(response),
        }
    }
    Err(Failure::unsent("it redirects in a circle"))
}

/// Returns where to send the same request, if that is within its origin.
fn redirect(from: &Uri, response: &Response<Incoming>) -> Option<Uri> {
    // The other redirects allow a change of method, and may follow a request that was carried out.
    if !matches!(response.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT) {
        return None;
    }
    let location: Uri = response.headers().get(LOCATION)?.to_str().ok()?.parse().ok()?;
    let is_path = location.authority().is_none() && !location.path().starts_with("//");
    if !is_path && (location.scheme(), location.authority()) != (from.scheme(), from.authority()) {
        return None;
    }
    let mut parts = from.clone().into_parts();
    parts.path_and_query = location.path_and_query().cloned();
    Uri::from_parts(parts).ok()
}

impl Failure {
    pub(super) fn of_status(status: StatusCode) -> Self {
        let status = status.as_u16();
        let hint = match status {
            300..=399 => "; only a 307 or 308 within the same origin is followed, so check the URL",
            401 | 403 => "; check the credentials",
            404 | 405 => "; check the URL, which must be that of Streamable HTTP",
            _ => "",
        };
        Self::Http { status, message: format!("the server answered {status}{hint}") }
    }

    pub(super) fn cut_short() -> Self {
        Self::lost("the server's answer was cut short, or passed limits.vendor_event_size".to_owned())
    }

    pub(super) fn garbled() -> Self {
        Self::lost("the server's answer is not MCP".to_owned())
    }

    pub(super) fn unusable(message: impl Into<String>) -> Self {
        Self::Refused { code: CallFailure::INTERNAL_ERROR, message: message.into() }
    }

    /// Whether the server has turned the request away, and not for its arguments.
    pub(super) fn may_be_about_revision(&self) -> bool {
        match self {
            Self::UnknownSession => true,
            Self::Refused { code, .. } => ![INVALID_PARAMS, CallFailure::INTERNAL_ERROR].contains(code),
            Self::Http { status, .. } => (400..500).contains(status) && *status != CallFailure::UNSENT,
        }
    }

    pub(super) fn described(self, endpoint: &Endpoint) -> CallFailure {
        match self {
            Self::UnknownSession => {
                CallFailure::Http { status: 404, message: "the server does not know its own session".to_owned() }
            }
            Self::Refused { code, message } => CallFailure::Protocol { code, message: endpoint.scrubbed(&message) },
            Self::Http { status, message } => CallFailure::Http { status, message },
        }
    }

    fn lost(message: String) -> Self {
        Self::Http { status: 502, message }
    }

    fn unsent(cause: &str) -> Self {
        Self::Http { status: CallFailure::UNSENT, message: format!("cannot connect to the server: {cause}") }
    }
}

pub(super) const INVALID_PARAMS: i32 = -32602;
const MAX_REDIRECTS: usize = 3;
