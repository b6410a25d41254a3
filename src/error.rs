//! Every failure that a client can see, and its OpenAI shape.

use std::fmt;
use std::time::Duration;

use hyper::StatusCode;
use serde::Serialize;

#[derive(Clone, Debug)]
pub(crate) struct Error {
    pub(crate) status: StatusCode,
    pub(crate) code: &'static str,
    /// The path of the request field at fault, or empty.
    pub(crate) param: String,
    pub(crate) message: String,
    /// Words of the vendor or its model. They may repeat a user's text, so they are never logged.
    pub(crate) detail: Option<String>,
    pub(crate) retry: Retry,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Retry {
    /// The client's own rules for the status apply.
    ByStatus,
    Never,
    After(Duration),
}

impl Error {
    pub(crate) fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, param: String::new(), message: message.into(), detail: None, retry: Retry::ByStatus }
    }

    pub(crate) fn invalid(param: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_value", message).at(param)
    }

    pub(crate) fn missing(param: &str) -> Self {
        Self::invalid(param, "this field is required").coded("missing_required_parameter")
    }

    pub(crate) fn unsupported(param: impl Into<String>, message: impl Into<String>) -> Self {
        Self::invalid(param, message).coded("unsupported_value")
    }

    pub(crate) fn too_long(message: impl Into<String>) -> Self {
        Self::invalid("input", message).coded("context_length_exceeded")
    }

    pub(crate) fn not_found(param: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message).at(param)
    }

    /// A failure of the vendor that asking again will not mend, or after which the message may have arrived.
    pub(crate) fn vendor(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, code, message).retry(Retry::Never)
    }

    /// The whole process is at one of its limits.
    pub(crate) fn overloaded(setting: &str, limit: usize) -> Self {
        let message = format!("the bridge has reached its limits.{setting} of {limit}");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "overloaded", message).retry(Retry::After(Duration::from_secs(1)))
    }

    pub(crate) fn shutting_down() -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "shutting_down", "the bridge is shutting down")
    }

    pub(crate) fn internal(cause: impl fmt::Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "server_error", format!("the bridge failed: {cause}"))
    }

    pub(crate) fn at(self, param: impl Into<String>) -> Self {
        Self { param: param.into(), ..self }
    }

    /// Prefixes the path, as the error travels out of a nested value.
    pub(crate) fn within(self, parent: impl fmt::Display) -> Self {
        let separator = if self.param.is_empty() || self.param.starts_with('[') { "" } else { "." };
        Self { param: format!("{parent}{separator}{}", self.param), ..self }
    }

    pub(crate) fn coded(self, code: &'static str) -> Self {
        Self { code, ..self }
    }

    pub(crate) fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()).filter(|detail| !detail.is_empty()), ..self }
    }

    pub(crate) fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// The `error` object of an HTTP reply.
    pub(crate) fn body(&self) -> ErrorBody<'_> {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        ErrorBody { kind, code: self.code, param: &self.param, message: self.to_string() }
    }

    /// The `error` object inside a stream. Its code comes from OpenAI's closed list, which decides whether Codex retries.
    pub(crate) fn stream_body(&self) -> ErrorBody<'_> {
        let code = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_exceeded",
            status if status.is_server_error() => "server_error",
            _ if self.code == "context_length_exceeded" => self.code,
            _ => "invalid_prompt",
        };
        ErrorBody { code, ..self.body() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.param.is_empty() {
            write!(f, "{}: ", self.param)?;
        }
        f.write_str(&self.message)?;
        self.detail.iter().try_for_each(|detail| write!(f, ": {detail}"))
    }
}

#[derive(Serialize)]
pub(crate) struct ErrorBody<'a> {
    #[serde(rename = "type")]
    pub(crate) kind: &'static str,
    pub(crate) code: &'static str,
    /// Never null: the AI SDK hides the message of an error with a null field.
    pub(crate) param: &'a str,
    pub(crate) message: String,
}

/// Someone else's text, escaped and kept short enough to sit inside a message.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", shortened(text, 200))
}

pub(crate) fn shortened(text: &str, max_chars: usize) -> String {
    let mut chars = text.chars();
    let mut short: String = chars.by_ref().take(max_chars).collect();
    short.extend(chars.next().map(|_| '…'));
    short
}
