//! Stream events, free of the transport that frames them.

use serde::Serialize;

use super::output::{Annotation, OutputItem, SummaryPart, TextPart};
use super::response::Response;
use crate::error::ErrorBody;

pub(crate) trait EventSink {
    fn event(&mut self, event: &Event<'_>);
}

#[derive(Serialize)]
pub(crate) struct Event<'a> {
    #[serde(rename = "type")]
    pub(crate) kind: &'static str,
    pub(super) sequence_number: u64,
    #[serde(flatten)]
    pub(super) place: Option<&'a Place>,
    #[serde(flatten)]
    pub(super) payload: Payload<'a>,
}

/// The item, and perhaps the part, that an event adds to.
#[derive(Serialize)]
pub(super) struct Place {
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
        item: OutputItem<'a>,
    },
    Part {
        part: &'a TextPart<'a>,
    },
    TextDelta {
        delta: &'a str,
        logprobs: [(); 0],
    },
    TextDone {
        text: &'a str,
        logprobs: [(); 0],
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
