//! Splits a byte stream into server-sent events. It frames bytes and decodes nothing, so chunking cannot matter.

use super::budget::TooLarge;

#[derive(Default)]
pub(in crate::vendors) struct SseDecoder {
    max_event_bytes: usize,
    /// The start of a line that has not ended yet.
    partial: Vec<u8>,
    /// The last byte ended a line with CR, so an LF that follows belongs to it.
    after_cr: bool,
    name: Vec<u8>,
    data: Vec<u8>,
}

pub(in crate::vendors) struct SseEvent<'a> {
    pub(in crate::vendors) name: &'a [u8],
    pub(in crate::vendors) data: &'a [u8],
}

impl SseDecoder {
    pub(in crate::vendors) fn new(max_event_bytes: usize) -> Self {
        Self { max_event_bytes, ..Self::default() }
    }

    /// Reads the next bytes, and calls `handle` for each event that they complete.
    pub(in crate::vendors) fn feed<E: From<TooLarge>>(
        &mut self,
        mut chunk: &[u8],
        handle: &mut impl FnMut(SseEvent<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        while !chunk.is_empty() {
            if std::mem::take(&mut self.after_cr) {
                chunk = chunk.strip_prefix(b"\n").unwrap_or(chunk);
            }
            let end = memchr::memchr2(b'\n', b'\r', chunk);
            let (line, rest) = chunk.split_at(end.unwrap_or(chunk.len()));
            if self.data.len() + self.partial.len() + line.len() > self.max_event_bytes {
                return Err(TooLarge.into());
            }
            let Some((ending, rest)) = rest.split_first() else {
                self.partial.extend_from_slice(line);
                break;
            };
            if self.partial.is_empty() {
                self.line(line, handle)?;
            } else {
                let mut whole = std::mem::take(&mut self.partial);
                whole.extend_from_slice(line);
                self.line(&whole, handle)?;
            }
            self.after_cr = *ending == b'\r';
            chunk = rest;
        }
        Ok(())
    }

    /// Hands over a last event that lacks its blank line. If it was cut short, its content will not parse.
    pub(in crate::vendors) fn finish<E: From<TooLarge>>(
        &mut self,
        handle: &mut impl FnMut(SseEvent<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.feed(b"\r\r", handle)
    }

    fn line<E>(&mut self, line: &[u8], handle: &mut impl FnMut(SseEvent<'_>) -> Result<(), E>) -> Result<(), E> {
        let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        if let Some(data) = line.strip_prefix(b"data:") {
            self.data.extend_from_slice(data);
            self.data.push(b'\n');
        } else if let Some(name) = line.strip_prefix(b"event:") {
            name.trim_ascii().clone_into(&mut self.name);
        } else if let Some(error) = error_line(line) {
            b"error".as_slice().clone_into(&mut self.name);
            error.clone_into(&mut self.data);
        } else if line.is_empty() {
            let data = self.data.trim_ascii();
            if !data.is_empty() {
                handle(SseEvent { name: &self.name, data })?;
            }
            self.name.clear();
            self.data.clear();
        }
        Ok(())
    }
}

/// Returns the error on a line that the standard would ignore: llama.cpp has an `error` field, and proxies write bare JSON.
fn error_line(line: &[u8]) -> Option<&[u8]> {
    line.strip_prefix(b"error:").or_else(|| line.starts_with(b"{\"error\"").then_some(line))
}
