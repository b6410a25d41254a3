//! From a reply's bytes to its vendor's decoder, whether that is an event stream or one JSON body. Does no I/O.

use serde::Deserialize;
use serde_json::Value;

use super::budget::TooLarge;
use super::sse::{SseDecoder, SseEvent};
use super::surrogates::{self, SurrogateJoiner};
use crate::json::Document;
use crate::observe::{Direction, Recorder};
use crate::vendors::{Fault, Step};

/// Turns a vendor's JSON into steps, without I/O. Strict about the end marker and tolerant of the rest.
pub(in crate::vendors) trait Decoder: Send {
    /// Decodes one event of a stream.
    fn decode_event(&mut self, event: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault>;

    /// Decodes a reply that is one JSON body.
    fn decode_body(&mut self, body: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault>;

    fn progress(&self) -> Progress;

    /// Notes that the stream has said `[DONE]`. By itself that proves nothing: gateways add it to a broken stream too.
    fn note_done_marker(&mut self) {}

    /// Adds the last steps. No more is coming, and the progress is [`Progress::AwaitingUsage`].
    fn conclude(&mut self, _steps: &mut Vec<Step>) -> Result<(), Fault> {
        Ok(())
    }
}

/// Parses a vendor's JSON. Checking the encoding once is cheaper than serde_json's check of each key.
pub(in crate::vendors) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Fault> {
    serde_json::from_str(text(json)?).map_err(Fault::unreadable)
}

/// Scans a vendor's JSON, for a decoder that cannot know its shape.
pub(in crate::vendors) fn scan(json: &[u8]) -> Result<Document<'_>, Fault> {
    Document::parse(text(json)?).map_err(Fault::unreadable)
}

fn text(json: &[u8]) -> Result<&str, Fault> {
    std::str::from_utf8(json).map_err(|cause| cause.error_len().map_or_else(Fault::cut_short, |_| Fault::garbled()))
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::vendors) enum Progress {
    #[default]
    Open,
    /// The answer has ended, but its usage may follow.
    AwaitingUsage,
    Done,
}

/// A decoder behind its framing.
pub(in crate::vendors) struct Framed<D> {
    framing: Framing,
    max_bytes: usize,
    pub(in crate::vendors) decoder: D,
    surrogates: SurrogateJoiner,
    recorder: Recorder,
}

enum Framing {
    /// Nothing but space has come. Servers label their replies wrongly, so the first byte decides where it can.
    Unknown {
        expects_events: bool,
    },
    Events(SseDecoder),
    /// One JSON object, collected so far.
    Body(Vec<u8>),
}

impl<D: Decoder> Framed<D> {
    pub(in crate::vendors) fn new(expects_events: bool, max_bytes: usize, decoder: D) -> Self {
        Self {
            framing: Framing::Unknown { expects_events },
            max_bytes,
            decoder,
            surrogates: SurrogateJoiner::default(),
            recorder: Recorder::current(),
        }
    }

    /// Decodes the next bytes of the body.
    pub(in crate::vendors) fn feed(&mut self, chunk: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault> {
        let Self { framing, decoder, surrogates, recorder, .. } = self;
        match framing {
            Framing::Unknown { expects_events } => {
                let chunk = chunk.trim_ascii_start();
                let is_event_stream = match chunk.first() {
                    None => return Ok(()),
                    Some(b'{') => false,
                    // The start of `data:`, `event:` or a comment.
                    Some(b'd' | b'e' | b':') => true,
                    Some(_) => *expects_events,
                };
                *framing = if is_event_stream {
                    Framing::Events(SseDecoder::new(self.max_bytes))
                } else {
                    Framing::Body(Vec::new())
                };
                self.feed(chunk, steps)
            }
            Framing::Events(events) => {
                events.feed(chunk, &mut |event| dispatch(decoder, surrogates, recorder, event, steps))
            }
            Framing::Body(body) if body.len() + chunk.len() > self.max_bytes => Err(TooLarge.into()),
            Framing::Body(body) => {
                body.extend_from_slice(chunk);
                Ok(())
            }
        }
    }

    /// Decodes what is left of a body that has ended.
    pub(in crate::vendors) fn finish(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let Self { framing, decoder, surrogates, recorder, .. } = self;
        match framing {
            Framing::Unknown { .. } => {}
            Framing::Events(events) => {
                events.finish(&mut |event| dispatch(decoder, surrogates, recorder, event, steps))?;
            }
            Framing::Body(body) => {
                recorder.note(Direction::FromVendor, "body", || &body);
                decoder.decode_body(&surrogates::replace_unpaired(body), steps)?;
            }
        }
        self.stop(steps)
    }

    /// Ends the reply where it stands. That is a failure unless the answer has ended.
    pub(in crate::vendors) fn stop(&mut self, steps: &mut Vec<Step>) -> Result<(), Fault> {
        match self.decoder.progress() {
            Progress::Open => Err(Fault::cut_short()),
            Progress::AwaitingUsage => self.decoder.conclude(steps),
            Progress::Done => Ok(()),
        }
    }
}

/// Deals with the events that mean the same at every vendor, and hands the others to the decoder.
fn dispatch(
    decoder: &mut impl Decoder,
    surrogates: &mut SurrogateJoiner,
    recorder: &Recorder,
    event: SseEvent<'_>,
    steps: &mut Vec<Step>,
) -> Result<(), Fault> {
    recorder.note(Direction::FromVendor, "event", || event.data);
    let is_filler = |word: &[u8]| FILLERS.iter().any(|filler| filler.as_bytes() == word);
    if decoder.progress() == Progress::Done || is_filler(event.name) || is_filler(event.data) {
        return Ok(());
    }
    if event.data == b"[DONE]" {
        decoder.note_done_marker();
        if decoder.progress() == Progress::AwaitingUsage {
            decoder.conclude(steps)?;
        }
        return Ok(());
    }
    let data = surrogates.join(event.data);
    if event.name == b"error" {
        let as_text = |_| Value::from(String::from_utf8_lossy(&data));
        return Err(Fault::reported(&serde_json::from_slice(&data).unwrap_or_else(as_text)));
    }
    decoder.decode_event(SseEvent { name: event.name, data: &data }, steps)
}

/// Event names and data that say nothing.
const FILLERS: [&str; 5] = ["ping", "keepalive", "keep-alive", "heartbeat", "null"];
