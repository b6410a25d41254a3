//! From a reply's bytes to its vendor's decoder, whether that is an event stream or one JSON body. Does no I/O.

use serde::Deserialize;
use serde_json::Value;

use super::sse::{self, SseDecoder, SseEvent};
use crate::observe::{Direction, Recorder};
use crate::vendors::{Fault, Step};

/// Turns a vendor's JSON into steps, without I/O. Strict about the end marker and tolerant of the rest.
pub(in crate::vendors) trait Decoder: Send {
    fn event(&mut self, event: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault>;

    fn whole(&mut self, body: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault>;

    fn progress(&self) -> Progress;

    /// No more is coming, and the progress is [`Progress::Lingering`].
    fn conclude(&mut self, _steps: &mut Vec<Step>) {}
}

/// Checking the encoding once is cheaper than serde_json's check of each key.
pub(in crate::vendors) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Fault> {
    let cut_or_garbled =
        |cause: std::str::Utf8Error| cause.error_len().map_or_else(Fault::cut_short, |_| Fault::garbled());
    serde_json::from_str(std::str::from_utf8(json).map_err(cut_or_garbled)?).map_err(Fault::unreadable)
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::vendors) enum Progress {
    #[default]
    Open,
    /// The answer has ended, but its usage may follow.
    Lingering,
    Done,
}

/// A decoder behind its framing.
pub(in crate::vendors) struct Framed<D> {
    framing: Framing,
    pub(in crate::vendors) decoder: D,
    recorder: Recorder,
}

enum Framing {
    Events(SseDecoder),
    /// One JSON object, collected so far.
    Whole {
        body: Vec<u8>,
        max_bytes: usize,
    },
}

impl<D: Decoder> Framed<D> {
    pub(in crate::vendors) fn new(is_event_stream: bool, max_bytes: usize, decoder: D) -> Self {
        let framing = match is_event_stream {
            true => Framing::Events(SseDecoder::new(max_bytes)),
            false => Framing::Whole { body: Vec::new(), max_bytes },
        };
        Self { framing, decoder, recorder: Recorder::current() }
    }

    pub(in crate::vendors) fn feed(&mut self, chunk: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault> {
        match &mut self.framing {
            Framing::Events(events) => {
                events.feed(chunk, &mut |event| dispatch(&mut self.decoder, &self.recorder, event, steps))
            }
            Framing::Whole { body, max_bytes } if body.len() + chunk.len() > *max_bytes => Err(sse::TooLarge.into()),
            Framing::Whole { body, .. } => {
                body.extend_from_slice(chunk);
                Ok(())
            }
        }
    }

    /// The body has ended.
    pub(in crate::vendors) fn finish(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        match &mut self.framing {
            Framing::Events(events) => {
                events.finish(&mut |event| dispatch(&mut self.decoder, &self.recorder, event, steps))?
            }
            Framing::Whole { body, .. } => {
                self.recorder.note(Direction::FromVendor, "body", || &body);
                self.decoder.whole(body, steps)?;
            }
        }
        self.stop(steps)
    }

    pub(in crate::vendors) fn stop(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        match self.decoder.progress() {
            Progress::Open => return Err(Fault::cut_short()),
            Progress::Lingering => self.decoder.conclude(steps),
            Progress::Done => {}
        }
        Ok(())
    }
}

fn dispatch(
    decoder: &mut impl Decoder,
    recorder: &Recorder,
    event: SseEvent<'_>,
    steps: &mut Vec<Step>,
) -> Result<(), Fault> {
    recorder.note(Direction::FromVendor, "event", || event.data);
    let is_filler = |word: &[u8]| FILLERS.iter().any(|filler| filler.as_bytes() == word);
    match decoder.progress() {
        Progress::Done => Ok(()),
        Progress::Lingering if event.data == b"[DONE]" => {
            decoder.conclude(steps);
            Ok(())
        }
        _ if is_filler(event.name) || is_filler(event.data) => Ok(()),
        _ if event.name == b"error" => {
            let text = || String::from_utf8_lossy(event.data).into();
            let body: Value = serde_json::from_slice(event.data).unwrap_or_else(|_| text());
            Err(Fault::reported(body.get("error").filter(|error| !error.is_null()).unwrap_or(&body)))
        }
        _ => decoder.event(event, steps),
    }
}

/// Event names and data that say nothing.
const FILLERS: [&str; 6] = ["ping", "keepalive", "keep-alive", "heartbeat", "null", "[DONE]"];
