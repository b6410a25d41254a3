//! The body of a server's answer. It fails as soon as a tool's result plainly has too much text, before it is read whole.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::Limited;
use hyper::body::{Body, Frame, Incoming};

use super::transport::Failure;

pub(super) struct AnswerBody {
    body: Limited<Incoming>,
    meter: Option<TextMeter>,
}

/// Counts a message's bytes, apart from those of its files. Each event of a stream is counted by itself.
#[derive(Default)]
struct TextMeter {
    max_text_bytes: usize,
    bytes: usize,
    place: Place,
    /// The start of the current string, or else of the last.
    string_start: Vec<u8>,
    is_in_file: bool,
    is_line_empty: bool,
}

#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    BetweenStrings,
    InString,
    AfterBackslash,
}

impl AnswerBody {
    /// Only a tool's result has a `max_text_bytes`.
    pub(super) fn new(body: Incoming, max_bytes: usize, max_text_bytes: Option<usize>) -> Self {
        Self { body: Limited::new(body, max_bytes), meter: max_text_bytes.map(TextMeter::new) }
    }

    /// Fails if reading has stopped because of too much text.
    pub(super) fn check_text(&self) -> Result<(), Failure> {
        let Some(meter) = self.meter.as_ref().filter(|meter| meter.is_exceeded()) else { return Ok(()) };
        Err(Failure::unusable(format!(
            "the tool ran, but its result passes the limit of {} bytes (limits.tool_result_size)",
            meter.max_text_bytes
        )))
    }
}

impl Body for AnswerBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)) else { return Poll::Ready(None) };
        let frame = frame.map_err(io::Error::other)?;
        if let (Some(meter), Some(chunk)) = (&mut self.meter, frame.data_ref())
            && !meter.admits(chunk)
        {
            return Poll::Ready(Some(Err(io::ErrorKind::FileTooLarge.into())));
        }
        Poll::Ready(Some(Ok(frame)))
    }
}

impl TextMeter {
    fn new(max_text_bytes: usize) -> Self {
        Self { max_text_bytes, ..Self::default() }
    }

    fn admits(&mut self, chunk: &[u8]) -> bool {
        for &byte in chunk {
            self.add(byte);
            if self.is_exceeded() {
                return false;
            }
        }
        true
    }

    fn is_exceeded(&self) -> bool {
        self.bytes / MAX_EXPANSION > self.max_text_bytes.max(MIN_TEXT_BYTES)
    }

    fn add(&mut self, byte: u8) {
        self.bytes += usize::from(!self.is_in_file);
        match (self.place, byte) {
            // No JSON string has a line break, but a stream's comment may have a lone quotation mark.
            (_, b'\n') | (Place::InString, b'"') => {
                self.place = Place::BetweenStrings;
                self.is_in_file = false;
            }
            (Place::BetweenStrings, b'"') => {
                self.place = Place::InString;
                self.is_in_file = matches!(self.string_start.as_slice(), b"data" | b"blob");
                self.string_start.clear();
            }
            (Place::InString, b'\\') => self.place = Place::AfterBackslash,
            (Place::AfterBackslash, _) => self.place = Place::InString,
            (Place::InString, _) if self.string_start.len() <= "data".len() => self.string_start.push(byte),
            _ => {}
        }
        if byte == b'\n' && self.is_line_empty {
            self.bytes = 0;
        }
        self.is_line_empty = byte == b'\n' || (byte == b'\r' && self.is_line_empty);
    }
}

/// Escapes can triple a text, a structured result repeats it, and each block has fields of its own.
const MAX_EXPANSION: usize = 8;
/// Leaves room for a message's own fields under a very low limit.
const MIN_TEXT_BYTES: usize = 8 << 10;

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(message: &str) -> bool {
        let mut meter = TextMeter::new(MIN_TEXT_BYTES);
        message.as_bytes().chunks(7).all(|chunk| meter.admits(chunk))
    }

    #[test]
    fn text_counts_and_files_and_earlier_events_do_not() {
        let long = "A".repeat(9 * MIN_TEXT_BYTES);
        for field in ["data", "blob"] {
            assert!(admits(&format!(": it's 5\" long\ndata: {{\"text\": \"a\\\"b\\\\\", \"{field}\": \"{long}\"}}")));
        }
        for field in ["text", "database", r#"x\"data"#] {
            assert!(!admits(&format!(r#"{{"data": "AAAA", "{field}": "{long}"}}"#)), "{field}");
        }
        for line_end in ["\n", "\r\n"] {
            let line = format!("data: \"{}\"{line_end}", "A".repeat(MIN_TEXT_BYTES));
            assert!(admits(&format!("{line}{line_end}").repeat(20)));
            assert!(!admits(&line.repeat(20)));
        }
    }

    #[test]
    fn the_longest_result_passes_although_it_is_escaped_and_repeated() {
        let escaped = r"\ud83d\ude00".repeat(MIN_TEXT_BYTES / "😀".len());
        assert!(admits(&format!(r#"{{"content": [{{"text": "{escaped}"}}], "structuredContent": "{escaped}"}}"#)));
    }
}
