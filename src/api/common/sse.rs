//! Writes server-sent events. Each is written whole and ends in LF, since some readers accept nothing else.

use serde::Serialize;

use crate::observe::{Direction, Recorder};

/// Ends every stream.
pub(in crate::api) const DONE: &[u8] = b"data: [DONE]\n\n";

/// The bytes of the events that have not been sent yet.
#[derive(Default)]
pub(in crate::api) struct Frames(Vec<u8>);

impl Frames {
    /// Adds an event with an `event:` line.
    pub(in crate::api) fn push_named(&mut self, name: &str, data: &impl Serialize) {
        for piece in ["event: ", name, "\n"] {
            self.0.extend_from_slice(piece.as_bytes());
        }
        self.push(name, data);
    }

    /// Adds an event that has only data. The inspector shows it under `title`.
    pub(in crate::api) fn push(&mut self, title: &str, data: &impl Serialize) {
        self.0.extend_from_slice(b"data: ");
        let start = self.0.len();
        crate::json::write(&mut self.0, data);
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
