//! Events as server-sent frames. Each is written whole and ends in LF, since some readers accept nothing else.

use serde_json::{Value, json};

use super::{Event, EventSink};
use crate::error::Error;

pub(crate) const DONE: &[u8] = b"data: [DONE]\n\n";

/// Collects the frames of the events that it is given.
#[derive(Default)]
pub(crate) struct Frames(pub(crate) Vec<u8>);

impl EventSink for Frames {
    fn event(&mut self, event: &Event<'_>) {
        frame(&mut self.0, event.kind, |json| event.write(json));
    }
}

fn write(frames: &mut Vec<u8>, kind: &str, event: &Value) {
    frame(frames, kind, |json| crate::json::write(json, event));
}

fn frame(frames: &mut Vec<u8>, kind: &str, write_json: impl FnOnce(&mut Vec<u8>)) {
    frames.reserve(256);
    for piece in ["event: ", kind, "\ndata: "] {
        frames.extend_from_slice(piece.as_bytes());
    }
    write_json(frames);
    frames.extend_from_slice(b"\n\n");
}

/// Tells a reader that its stream cannot go on, though the response may.
pub(crate) fn interruption(error: &Error) -> Vec<u8> {
    let (mut frames, error) = (Vec::new(), error.stream_body());
    write(
        &mut frames,
        "error",
        &json!({"type": "error", "code": error.code, "message": error.message, "param": "", "error": error}),
    );
    frames
}

/// Ends a stream whose own emitter no longer can. No event is specified for a cancellation, so that ends as a failure.
pub(crate) fn ending(response: &Value, mut sequence_number: usize) -> Vec<u8> {
    let mut frames = Vec::new();
    let status = response["status"].as_str().filter(|status| matches!(*status, "completed" | "incomplete"));
    if status.is_none() {
        let (code, message) = match response["error"]["message"].as_str() {
            Some(message) => ("server_error", message),
            None => ("invalid_prompt", "the response was cancelled"),
        };
        let error = json!({"type": "server_error", "code": code, "param": "", "message": message});
        let event = json!({"type": "error", "sequence_number": sequence_number, "code": code, "message": message, "param": "", "error": error});
        write(&mut frames, "error", &event);
        sequence_number += 1;
    }
    let kind = format!("response.{}", status.unwrap_or("failed"));
    write(&mut frames, &kind, &json!({"type": kind, "sequence_number": sequence_number, "response": response}));
    [&frames, DONE].concat()
}
