//! Every failure that a client can see.

use std::fmt;
use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct Error {
    pub(crate) kind: ErrorKind,
    /// The path of the request field at fault, or empty.
    pub(crate) param: String,
    pub(crate) message: String,
    /// Words of the vendor or its model. They may repeat a user's text, so they are never logged.
    pub(crate) detail: Option<String>,
    pub(crate) retry: Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    // The request is at fault.
    InvalidValue,
    InvalidJson,
    MissingParameter,
    UnsupportedValue,
    UnsupportedParameter,
    MutuallyExclusive,
    ContextLengthExceeded,
    MissingToolOutput,
    TooManyToolRounds,
    UrlNotAllowed,
    UrlFetchFailed,
    InvalidEncryptedContent,
    PreviousResponseNotFound,
    HistoryNotStored,
    ConversationLocked,
    NotFound,
    ModelNotFound,
    IdempotencyKeyInUse,
    ToolAlreadyCalled,
    ApprovalNotOpen,
    StorageQuotaSpent,
    EndUserErased,
    ReadOnly,
    // The caller or its connection is at fault.
    InvalidApiKey,
    ForeignOrigin,
    MethodNotAllowed,
    BodyTimeout,
    BodyTooLarge,
    UnsupportedEncoding,
    SocketExpired,
    InvalidStreamId,
    TooManyStreams,
    ClientDeparted,
    RateLimited,

    // The model or the vendor is at fault.
    ConstraintViolated,
    /// The vendor checked its model's call, and threw it away.
    CallRejected,
    /// The vendor checked its model's JSON answer, and threw it away.
    JsonRejected,
    QuotaSpent,
    VendorRefused,
    VendorFailed,
    VendorGarbled,
    VendorDisconnected,
    VendorUnreachable,
    VendorConnectTimeout,
    VendorTimeout,
    VendorKeyRejected,
    VendorTargetNotFound,
    VendorUrlWrong,
    VendorNotAgent,
    /// An MCP server did not list its tools.
    ToolServerFailed,
    // The bridge is at fault.
    Overloaded,
    ShuttingDown,
    StoreUnavailable,
    Internal,
}

/// What a client is told about trying again.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Retry {
    /// The client's own rules for the status apply.
    ByStatus,
    Never,
    /// The turn has run a tool, which another attempt would run again.
    NeverAfterEffects,
    After(Duration),
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, param: String::new(), message: message.into(), detail: None, retry: Retry::ByStatus }
    }

    pub(crate) fn invalid(param: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidValue, message).at(param)
    }

    pub(crate) fn missing(param: &str) -> Self {
        Self::new(ErrorKind::MissingParameter, "this field is required").at(param)
    }

    pub(crate) fn unsupported(param: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::UnsupportedValue, message).at(param)
    }

    pub(crate) fn too_long(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::ContextLengthExceeded, message).at("input")
    }

    pub(crate) fn not_found(param: impl Into<String>, message: impl Into<String>) -> Self {
        Self::new(ErrorKind::NotFound, message).at(param)
    }

    /// A failure of the vendor that asking again will not fix, or after which the message may have arrived.
    pub(crate) fn vendor(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self::new(kind, message).retry(Retry::Never)
    }

    /// The whole process is at one of its limits.
    pub(crate) fn overloaded(setting: &str, limit: usize) -> Self {
        let message = format!("the bridge has reached its limits.{setting} of {limit}");
        Self::new(ErrorKind::Overloaded, message).retry(Retry::After(Duration::from_secs(1)))
    }

    pub(crate) fn client_departed() -> Self {
        Self::new(ErrorKind::ClientDeparted, "the client left, or stopped reading")
    }

    pub(crate) fn shutting_down() -> Self {
        Self::new(ErrorKind::ShuttingDown, "the bridge is shutting down")
    }

    pub(crate) fn internal(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, format!("the bridge failed: {cause}"))
    }

    /// Returns the HTTP status. Some clients ignore `x-should-retry`, so after an effect it is one that none retries.
    pub(crate) fn status(&self) -> u16 {
        match self.kind.status() {
            408 | 409 | 429 | 500.. if self.retry == Retry::NeverAfterEffects => 424,
            status => status,
        }
    }

    /// Sets the path of the field at fault.
    pub(crate) fn at(self, param: impl Into<String>) -> Self {
        Self { param: param.into(), ..self }
    }

    /// Prefixes the path, as the error travels out of a nested value.
    pub(crate) fn within(self, parent: impl fmt::Display) -> Self {
        let separator = if self.param.is_empty() || self.param.starts_with('[') { "" } else { "." };
        Self { param: format!("{parent}{separator}{}", self.param), ..self }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub(crate) fn detail(self, detail: impl Into<String>) -> Self {
        let detail = detail.into();
        Self { detail: (!detail.is_empty()).then_some(detail), ..self }
    }

    pub(crate) fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.param.is_empty() {
            write!(f, "{}: ", self.param)?;
        }
        f.write_str(&self.message)?;
        if let Some(detail) = &self.detail {
            write!(f, ": {detail}")?;
        }
        Ok(())
    }
}

impl ErrorKind {
    /// The word by which clients, logs and metrics know this kind.
    pub(crate) fn code(self) -> &'static str {
        self.status_and_code().1
    }

    /// The status under which clients and logs see this kind.
    pub(crate) fn status(self) -> u16 {
        self.status_and_code().0
    }

    /// Whether the bridge or the vendor failed, rather than the request.
    pub(crate) fn is_server_failure(self) -> bool {
        self.status() >= 500
    }

    /// Whether the vendor failed or has no capacity, so that another might answer the same request.
    pub(crate) fn is_vendor_failure(self) -> bool {
        matches!(self.status(), 502 | 504) || matches!(self, Self::RateLimited | Self::QuotaSpent)
    }

    fn status_and_code(self) -> (u16, &'static str) {
        match self {
            Self::InvalidValue => (400, "invalid_value"),
            Self::InvalidJson => (400, "invalid_json"),
            Self::MissingParameter => (400, "missing_required_parameter"),
            Self::UnsupportedValue => (400, "unsupported_value"),
            Self::UnsupportedParameter => (400, "unsupported_parameter"),
            Self::MutuallyExclusive => (400, "mutually_exclusive_parameters"),
            Self::ContextLengthExceeded => (400, "context_length_exceeded"),
            Self::MissingToolOutput => (400, "missing_tool_output"),
            Self::TooManyToolRounds => (400, "too_many_tool_rounds"),
            Self::UrlNotAllowed => (400, "url_not_allowed"),
            Self::UrlFetchFailed => (400, "url_fetch_failed"),
            Self::InvalidEncryptedContent => (400, "invalid_encrypted_content"),
            Self::PreviousResponseNotFound => (400, "previous_response_not_found"),
            Self::HistoryNotStored => (400, "history_not_stored"),
            // Not a 409, which the SDKs would retry into a second turn.
            Self::ConversationLocked => (400, "conversation_locked"),
            Self::NotFound => (404, "not_found"),
            Self::ModelNotFound => (404, "model_not_found"),
            Self::IdempotencyKeyInUse => (409, "idempotency_key_in_use"),
            Self::ToolAlreadyCalled => (409, "tool_already_called"),
            Self::ApprovalNotOpen => (400, "approval_not_open"),
            Self::StorageQuotaSpent => (400, "storage_quota_exceeded"),
            Self::EndUserErased => (400, "end_user_erased"),
            Self::ReadOnly => (405, "read_only"),
            Self::InvalidApiKey => (401, "invalid_api_key"),
            Self::ForeignOrigin => (403, "foreign_origin"),
            Self::MethodNotAllowed => (405, "method_not_allowed"),
            Self::BodyTimeout => (408, "body_timeout"),
            Self::BodyTooLarge => (413, "body_too_large"),
            Self::UnsupportedEncoding => (415, "unsupported_encoding"),
            Self::InvalidStreamId => (400, "invalid_stream_id"),
            Self::TooManyStreams => (400, "websocket_stream_limit_reached"),
            Self::SocketExpired => (400, "websocket_connection_limit_reached"),
            Self::ClientDeparted => (408, "client_departed"),
            Self::RateLimited => (429, "rate_limit_exceeded"),
            Self::ConstraintViolated | Self::CallRejected | Self::JsonRejected => (400, "promise_not_kept"),
            Self::QuotaSpent => (429, "insufficient_quota"),
            Self::VendorRefused => (400, "vendor_refused"),
            Self::VendorFailed => (502, "vendor_error"),
            Self::VendorGarbled => (502, "vendor_garbled"),
            Self::VendorDisconnected => (502, "vendor_disconnected"),
            Self::VendorUnreachable => (502, "vendor_unreachable"),
            Self::VendorConnectTimeout => (504, "vendor_unreachable"),
            Self::VendorTimeout => (504, "vendor_timeout"),
            Self::VendorKeyRejected => (502, "vendor_key_rejected"),
            Self::VendorTargetNotFound => (502, "vendor_target_not_found"),
            Self::VendorUrlWrong => (502, "vendor_url_wrong"),
            Self::VendorNotAgent => (502, "vendor_not_agent"),
            Self::ToolServerFailed => (424, "http_error"),
            Self::Overloaded => (503, "overloaded"),
            Self::ShuttingDown => (503, "shutting_down"),
            Self::StoreUnavailable => (503, "store_unavailable"),
            Self::Internal => (500, "server_error"),
        }
    }
}

/// Escapes someone else's text, and keeps it short enough to sit inside a message.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", shortened(text, 200))
}

/// Cuts a text to `max_chars`, and marks the cut with an ellipsis.
pub(crate) fn shortened(text: &str, max_chars: usize) -> String {
    let mut chars = text.chars();
    let mut short: String = chars.by_ref().take(max_chars).collect();
    if chars.next().is_some() {
        short.push('…');
    }
    short
}
