//! Reads a JSON object one field at a time, so that null means absent and every error names its field.

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use super::raw::Raw;
use crate::error::Error;

/// The fields of an object that have not been taken yet. Values stay unparsed until then.
pub(super) struct Fields<'a>(Vec<(Cow<'a, str>, Raw<'a>)>);

impl<'a> Fields<'a> {
    pub(super) fn of(object: Raw<'a>) -> Result<Self, Error> {
        Self::knowing(object, &[])
    }

    fn knowing(object: Raw<'a>, known: &[u8]) -> Result<Self, Error> {
        match object.fields(MAX_FIELDS, known) {
            None => Err(Error::invalid("", "expected an object")),
            Some(fields) if fields.len() > MAX_FIELDS => {
                Err(Error::invalid("", format!("an object may have at most {MAX_FIELDS} fields")))
            }
            Some(fields) => Ok(Self(fields.into_iter().filter(|(_, value)| value.get() != "null").collect())),
        }
    }

    /// `known` is empty, or a value of an earlier body.
    pub(super) fn of_body(body: &'a [u8], max_nesting: usize, known: &[u8]) -> Result<Self, Error> {
        check_nesting(body, max_nesting)?;
        let invalid = |cause: String| {
            Error::invalid("", format!("the body must be a JSON object: {cause}")).coded("invalid_json")
        };
        // PowerShell starts its files with a byte order mark.
        let text =
            std::str::from_utf8(body).map_err(|cause| invalid(cause.to_string()))?.trim_start_matches('\u{feff}');
        Self::knowing(Raw::unchecked(text), known).map_err(|error| {
            invalid(serde_json::from_str::<IgnoredAny>(text).map_or_else(|cause| cause.to_string(), |_| error.message))
        })
    }

    pub(super) fn raw(&mut self, name: &str) -> Option<Raw<'a>> {
        // Of repeated keys the last counts, as in the JSON readers of Python and JavaScript.
        self.0.extract_if(.., |(key, _)| key == name).last().map(|(_, value)| value)
    }

    pub(super) fn optional<T: Deserialize<'a>>(&mut self, name: &str) -> Result<Option<T>, Error> {
        self.nested(name, parse)
    }

    pub(super) fn required<T: Deserialize<'a>>(&mut self, name: &str) -> Result<T, Error> {
        self.optional(name)?.ok_or_else(|| Error::missing(name))
    }

    /// Reads a field with `read`, and puts its name before the path of any error.
    pub(super) fn nested<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(Raw<'a>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.raw(name).map(read).transpose().map_err(|error| error.within(name))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&str, Raw<'a>)> {
        self.0.iter().map(|(name, value)| (name.as_ref(), *value))
    }
}

/// Brackets inside strings do not count. Whether the text is JSON at all is left to the parser.
fn check_nesting(body: &[u8], limit: usize) -> Result<(), Error> {
    if memchr::memchr2_iter(b'[', b'{', body).nth(limit).is_none() {
        return Ok(());
    }
    let (mut at, mut depth) = (0, 0_usize);
    while let Some(byte) = body.get(at) {
        at += 1;
        match byte {
            b'"' => at = end_of_string(body, at),
            b'[' | b'{' if depth == limit => {
                return Err(Error::invalid("", format!("the body may nest {limit} levels deep (limits.nesting)")));
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

fn end_of_string(body: &[u8], mut at: usize) -> usize {
    while let Some(found) = body.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if body[at + found] == b'"' {
            return at + found + 1;
        }
        at += found + 2;
    }
    body.len()
}

pub(super) fn parse<'a, T: Deserialize<'a>>(value: Raw<'a>) -> Result<T, Error> {
    serde_json::from_str(value.get()).map_err(|error| {
        // The position counts from the start of this value, so it would mislead.
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
        Error::invalid("", crate::error::shortened(cause, 300))
    })
}

/// Measured before it is parsed, since a tree of values takes many times the room of its text.
pub(super) fn small_object(object: Raw<'_>, max_bytes: usize) -> Result<Map<String, Value>, Error> {
    match object.get().len() {
        bytes if bytes <= max_bytes => parse(object),
        bytes => Err(Error::invalid("", format!("{bytes} bytes; the limit is {max_bytes}"))),
    }
}

/// Calls `read` on each element of an array, and puts its index before the path of any error.
pub(super) fn each<'a>(array: Raw<'a>, mut read: impl FnMut(usize, Raw<'a>) -> Result<(), Error>) -> Result<(), Error> {
    let elements = array.elements(MAX_ELEMENTS).ok_or_else(|| Error::invalid("", "expected an array"))?;
    if elements.len() > MAX_ELEMENTS {
        return Err(Error::invalid("", format!("an array may have at most {MAX_ELEMENTS} elements")));
    }
    let mut indexed = elements.into_iter().enumerate();
    indexed.try_for_each(|(index, element)| read(index, element).map_err(|error| error.within(format!("[{index}]"))))
}

/// A string of people's text. JavaScript makes lone surrogates whenever it cuts one in an emoji, so they are replaced.
pub(super) fn text(value: Raw<'_>) -> Result<String, Error> {
    parse(value).map(|Text(text)| text)
}

pub(super) fn is_string(value: Raw<'_>) -> bool {
    value.get().starts_with('"')
}

struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Self(String::new()))
    }
}

impl Visitor<'_> for Text {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(String::from_utf8_lossy(bytes).into_owned()))
    }
}

pub(crate) const MAX_ELEMENTS: usize = 100_000;
const MAX_FIELDS: usize = 256;
