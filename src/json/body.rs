//! A request's body that is one JSON object, within the limits on its depth and on its number of values.

use std::fmt;

use bytes::Bytes;

use super::document::{Document, syntax_error};
use super::fields::{Fields, MAX_CAUSE_CHARS};
use super::scan::ScanError;
use crate::model::{Error, ErrorKind, shortened};

pub(crate) struct JsonBody<'a> {
    pub(crate) bytes: &'a Bytes,
    document: Document<'a>,
}

impl<'a> JsonBody<'a> {
    /// `charge` is asked for the memory that the values will take once they are parsed, a part at a time.
    pub(crate) fn read(
        bytes: &'a Bytes,
        max_nesting: usize,
        max_values: usize,
        mut charge: impl FnMut(usize) -> Result<(), Error>,
    ) -> Result<Self, Error> {
        let text = match simdutf8::basic::from_utf8(bytes) {
            Ok(text) => text,
            // This slower check says where the fault is.
            Err(_) => std::str::from_utf8(bytes).map_err(|cause| invalid(&cause))?,
        };
        // PowerShell starts its files with a byte order mark.
        let text = text.trim_start_matches('\u{feff}');
        let admit = |values: usize| match values {
            _ if values > max_values => Err(Box::new(too_many_values(max_values))),
            _ if values.is_multiple_of(VALUES_AT_ONCE) => charge(VALUES_AT_ONCE * BYTES_PER_VALUE).map_err(Box::new),
            _ => Ok(()),
        };
        match Document::scan(text, max_nesting, admit) {
            Ok(document) if document.root().is_object() => Ok(Self { bytes, document }),
            Ok(_) => Err(invalid(&"expected an object")),
            Err(ScanError::Malformed) => Err(invalid(&syntax_error(text))),
            Err(ScanError::TooDeep) => {
                Err(Error::invalid("", format!("the body may nest {max_nesting} levels deep (limits.nesting)")))
            }
            Err(ScanError::Stopped(error)) => Err(*error),
        }
    }

    pub(crate) fn fields(&self) -> Result<Fields<'_>, Error> {
        Fields::of(self.document.root())
    }
}

fn invalid(cause: &dyn fmt::Display) -> Error {
    let cause = shortened(&cause.to_string(), MAX_CAUSE_CHARS);
    Error::new(ErrorKind::InvalidJson, format!("the body must be a JSON object: {cause}"))
}

fn too_many_values(limit: usize) -> Error {
    Error::invalid("", format!("a body may have at most {limit} JSON values (limits.values)"))
}

const VALUES_AT_ONCE: usize = 1024;
/// Roughly what a value takes beside its text, scanned and parsed.
const BYTES_PER_VALUE: usize = 128;
