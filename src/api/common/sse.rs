//! Writes server-sent events. Each is written whole and ends in LF, since some readers accept nothing else.

use serde::Serialize;

use crate::observe::{Direction, Recorder};

/// Ends a stream in OpenAI's APIs.
pub(in crate::api) const DONE: &[u8] = b"data: [DONE]\n\n";

/// The bytes of the events that have not been sent yet.
#[derive(Default)]
pub(in crate::api) struct Frames(Vec<u8>);

impl Frames {
    /// Adds an event with an `event:` line.
    pub(in crate::api) fn push_named(&mut self, name: &str, data: &impl Serialize) {
        self.name_next(name);
        self.push(name, data);
    }

    /// Writes the `event:` line of the event that is added next.
    pub(in crate::api) fn name_next(&mut self, name: &str) {
        for piece in ["event: ", name, "\n"] {
            self.0.extend_from_slice(piece.as_bytes());
        }
    }

    /// Adds an event that has only data. The inspector shows it under `title`.
    pub(in crate::api) fn push(&mut self, title: &str, data: &impl Serialize) {
        self.push_written(title, |json| crate::json::write(json, data));
    }

    /// Adds such an event, whose data `write` appends.
    pub(in crate::api) fn push_written(&mut self, title: &str, write: impl FnOnce(&mut Vec<u8>)) {
        self.0.extend_from_slice(b"data: ");
        let start = self.0.len();
        write(&mut self.0);
        Recorder::current().note(Direction::ToClient, title, || &self.0[start..]);
        self.0.extend_from_slice(b"\n\n");
    }

    pub(in crate::api) fn push_done(&mut self) {
        self.0.extend_from_slice(DONE);
    }

    pub(in crate::api) fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.0)
    }
}
