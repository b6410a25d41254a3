//! Errors in Anthropic's form.

use serde_json::{Value, json};

use crate::model::{Error, ErrorKind, RequestId};
use crate::server::{HttpResponse, response};

/// Gives a response the header in which Anthropic's SDKs look for its id, and rewrites its body if it is an error.
pub(in crate::api) fn adapt_response(response: &mut HttpResponse, id: RequestId) {
    response::set_header(response, "request-id", &id.to_string());
    response::rewrite_error(response, |error| {
        let mut body = body(error);
        body["request_id"] = id.to_string().into();
        body
    });
}

/// Writes an error as a reply's body or a stream's event. `code` and `param` are the bridge's own additions.
pub(super) fn body(error: &Error) -> Value {
    let message = match error.kind {
        // Claude Code compacts its history only after these words.
        ErrorKind::ContextLengthExceeded => format!("prompt is too long: {error}"),
        _ => error.to_string(),
    };
    let mut object =
        json!({"type": category(error.kind), "message": message, "code": error.kind.code(), "param": error.param});
    // The SDK's tool runner asks the server to keep its history. After this code, it sends the history itself.
    if error.kind == ErrorKind::UnsupportedParameter && error.param == "thread" {
        object["details"] = json!({"error_code": "thread_unsupported_request"});
    }
    json!({"type": "error", "error": object})
}

fn category(kind: ErrorKind) -> &'static str {
    match kind.status() {
        401 => "authentication_error",
        403 => "permission_error",
        404 => "not_found_error",
        409 => "conflict_error",
        413 => "request_too_large",
        429 if kind == ErrorKind::QuotaSpent => "billing_error",
        429 => "rate_limit_error",
        503 => "overloaded_error",
        408 | 504 => "timeout_error",
        424 | 500.. => "api_error",
        _ => "invalid_request_error",
    }
}
