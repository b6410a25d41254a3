//! Writes a body whose texts are copied as they came, in place of being decoded and escaped again.
//!
//! serde has no such step, so a text is handed over as bytes, which this module's writer takes for JSON.

use std::io;

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::ser::Formatter;

use crate::model::Text;

/// For `serialize_with`. A value that uses it must be written with [`bytes`] or [`value`].
pub(crate) fn text<S: Serializer>(text: &Text, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bytes(text.json().as_bytes())
}

/// Writes a body of about `size` bytes.
pub(crate) fn bytes(body: &impl Serialize, size: usize) -> Vec<u8> {
    let mut buffer = Vec::with_capacity(size);
    let written = body.serialize(&mut serde_json::Serializer::with_formatter(&mut buffer, BytesAsJson));
    debug_assert!(written.is_ok());
    buffer
}

pub(crate) fn value(body: &impl Serialize) -> Value {
    serde_json::from_slice(&bytes(body, 0)).unwrap_or_default()
}

struct BytesAsJson;

impl Formatter for BytesAsJson {
    fn write_byte_array<W: ?Sized + io::Write>(&mut self, writer: &mut W, json: &[u8]) -> io::Result<()> {
        writer.write_all(json)
    }
}
