//! Stream events, free of the transport that frames them.

use serde::Serialize;

use super::output::{Annotation, MessagePart, OutputItem, SummaryPart};
use super::response::Response;
use crate::model::{Error, ErrorKind, Logprob};
use crate::server::response::ErrorBody;

#[derive(Serialize)]
pub(super) struct Event<'a> {
    #[serde(rename = "type")]
    pub(super) kind: &'static str,
    /// `None` for an error that concerns only one reader's stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) sequence_number: Option<u64>,
    #[serde(flatten)]
    pub(super) target: Option<&'a EventTarget>,
    #[serde(flatten)]
    pub(super) payload: Payload<'a>,
}

impl<'a> Event<'a> {
    pub(super) fn new(kind: &'static str, sequence_number: Option<u64>, payload: Payload<'a>) -> Self {
        Self { kind, sequence_number, target: None, payload }
    }
}

/// The item, and perhaps the part, that an event adds to.
#[derive(Default, Serialize)]
pub(super) struct EventTarget {
    pub(super) item_id: String,
    pub(super) output_index: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) content_index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) summary_index: Option<usize>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Payload<'a> {
    Lifecycle {
        response: &'a Response<'a>,
    },
    Item {
        output_index: usize,
        item: &'a OutputItem<'a>,
    },
    Part {
        part: &'a MessagePart<'a>,
    },
    TextDelta {
        delta: &'a str,
        logprobs: &'a [Logprob],
    },
    TextDone {
        text: &'a str,
        logprobs: &'a [Logprob],
    },
    RefusalDone {
        refusal: &'a str,
    },
    Annotation {
        annotation_index: usize,
        annotation: &'a Annotation<'a>,
    },
    SummaryPart {
        part: SummaryPart<'a>,
    },
    SummaryDone {
        text: &'a str,
    },
    Delta {
        delta: &'a str,
    },
    ArgumentsDone {
        name: &'a str,
        arguments: &'a str,
    },
    McpArgumentsDone {
        arguments: &'a str,
    },
    /// The event has only its target.
    Nothing {},
    InputDone {
        input: &'a str,
    },
    /// OpenAI's fields are flat and those of Open Responses nested. Only both together make every client raise.
    Error {
        code: &'a str,
        message: &'a str,
        param: &'a str,
        error: &'a ErrorBody<'a>,
    },
}

impl<'a> Payload<'a> {
    pub(super) fn error(error: &'a ErrorBody<'a>) -> Self {
        Self::Error { code: error.code, message: &error.message, param: error.param, error }
    }
}

/// Makes the error inside a stream. Its code comes from OpenAI's closed list, which decides whether Codex retries.
pub(super) fn stream_error(error: &Error) -> ErrorBody<'_> {
    let code = match error.kind {
        ErrorKind::RateLimited | ErrorKind::QuotaSpent | ErrorKind::ContextLengthExceeded => error.kind.code(),
        kind if kind.is_server_failure() => "server_error",
        _ => "invalid_prompt",
    };
    ErrorBody { code, ..ErrorBody::of(error) }
}

/// Makes the error for a response that was stopped from outside: by a failure with this message, or else by cancelling.
pub(super) fn stopped_error(failure: Option<&str>) -> ErrorBody<'static> {
    let (code, message) = match failure {
        Some(message) => ("server_error", message),
        None => ("invalid_prompt", "the response was cancelled"),
    };
    ErrorBody { category: "server_error", code, param: "", message: message.to_owned() }
}
