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

impl Event<'_> {
    /// Nearly all events are text deltas, so their fixed parts skip the serializer. Our ids need no escaping.
    pub(super) fn write(&self, json: &mut Vec<u8>) {
        let (Payload::TextDelta { delta, .. }, Some(place)) = (&self.payload, self.place) else {
            return crate::json::write(json, self);
        };
        json.extend_from_slice(br#"{"type":"response.output_text.delta","sequence_number":"#);
        crate::json::write(json, &self.sequence_number);
        json.extend_from_slice(br#","item_id":""#);
        json.extend_from_slice(place.item_id.as_bytes());
        json.extend_from_slice(br#"","output_index":"#);
        crate::json::write(json, &place.output_index);
        json.extend_from_slice(br#","content_index":0,"delta":"#);
        crate::json::write(json, delta);
        json.extend_from_slice(br#","logprobs":[]}"#);
    }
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
