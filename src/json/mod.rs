//! Reads and writes JSON. Writing cannot fail here: all our values have string keys and go to memory.

mod body;
mod document;
pub(crate) mod fields;
pub(crate) mod numbers;
mod scan;
pub(crate) mod verbatim;

use serde::Serialize;
use serde_json::value::RawValue;

pub(crate) use self::body::JsonBody;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) use self::document::assert_agrees_with_serde;
pub(crate) use self::document::{Document, Json, nests_deeper};

pub(crate) fn write(buffer: &mut Vec<u8>, value: &impl Serialize) {
    let written = serde_json::to_writer(buffer, value);
    debug_assert!(written.is_ok());
}

pub(crate) fn bytes(value: &impl Serialize) -> Vec<u8> {
    // Room for most bodies, which would otherwise be copied as they grow.
    let mut buffer = Vec::with_capacity(4096);
    write(&mut buffer, value);
    buffer
}

pub(crate) fn text(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

pub(crate) fn raw(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).unwrap_or_default()
}
