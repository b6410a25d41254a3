//! Reads a JSON object one field at a time, so that null means absent and every error names its field.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::model::{Error, ErrorKind, shortened};

/// The fields of an object that have not been taken yet. Values stay unparsed until then.
pub(crate) struct Fields<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Fields<'a> {
    pub(crate) fn of(object: &'a RawValue) -> Result<Self, Error> {
        if !is_object(object) {
            return Err(Error::invalid("", "expected an object"));
        }
        parse(object)
    }

    /// Reads a request's body, which must be one object that nests at most `max_nesting` levels deep.
    pub(crate) fn of_body(body: &'a [u8], max_nesting: usize) -> Result<Self, Error> {
        if nests_deeper(body, max_nesting) {
            return Err(Error::invalid("", format!("the body may nest {max_nesting} levels deep (limits.nesting)")));
        }
        let invalid = |cause: &dyn fmt::Display| {
            let cause = shortened(&cause.to_string(), MAX_CAUSE_CHARS);
            Error::new(ErrorKind::InvalidJson, format!("the body must be a JSON object: {cause}"))
        };
        let text = std::str::from_utf8(body).map_err(|cause| invalid(&cause))?;
        // PowerShell starts its files with a byte order mark.
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|cause| invalid(&cause))
    }

    /// Whether the field is still there. It is not taken.
    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| key == name)
    }

    /// Takes a field without parsing it.
    pub(crate) fn raw(&mut self, name: &str) -> Option<&'a RawValue> {
        // Of repeated keys the last counts, as in the JSON readers of Python and JavaScript.
        let (_, value) = self.0.extract_if(.., |(key, _)| key == name).last()?;
        Some(value)
    }

    pub(crate) fn optional<T: Deserialize<'a>>(&mut self, name: &str) -> Result<Option<T>, Error> {
        self.nested(name, parse)
    }

    pub(crate) fn required<T: Deserialize<'a>>(&mut self, name: &str) -> Result<T, Error> {
        self.required_nested(name, parse)
    }

    /// Reads a field with `read`, and puts its name before the path of any error.
    pub(crate) fn nested<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&'a RawValue) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.raw(name).map(read).transpose().map_err(|error| error.within(name))
    }

    /// Like [`Self::nested`], for a field that must be there.
    pub(crate) fn required_nested<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(&'a RawValue) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.nested(name, read)?.ok_or_else(|| Error::missing(name))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &'a RawValue)> {
        self.0.iter().map(|(name, value)| (name.as_ref(), *value))
    }
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(value: &'a RawValue) -> Result<T, Error> {
    serde_json::from_str(value.get()).map_err(|error| {
        // The position counts from the start of this value, so it would mislead.
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
        Error::invalid("", shortened(cause, MAX_CAUSE_CHARS))
    })
}

/// Parses an object of at most `max_bytes`. A tree of values takes many times the room of its text.
pub(crate) fn small_object(object: &RawValue, max_bytes: usize) -> Result<Map<String, Value>, Error> {
    let bytes = object.get().len();
    if bytes > max_bytes {
        return Err(Error::invalid("", format!("{bytes} bytes; the limit is {max_bytes}")));
    }
    parse(object)
}

/// Splits an array into its elements.
pub(crate) fn elements(array: &RawValue) -> Result<Vec<&RawValue>, Error> {
    if !is_array(array) {
        return Err(Error::invalid("", "expected an array"));
    }
    parse(array).map(|Elements(elements)| elements)
}

/// Reads each element of an array with `read`, and puts its index before the path of any error.
pub(crate) fn each<'a, T>(
    array: &'a RawValue,
    mut read: impl FnMut(usize, &'a RawValue) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    let indexed = elements(array)?.into_iter().enumerate();
    indexed.map(|(index, element)| read(index, element).map_err(|error| error.within(format!("[{index}]")))).collect()
}

/// Reads people's text. JavaScript makes lone surrogates whenever it cuts a string in an emoji, so they are replaced.
pub(crate) fn text(value: &RawValue) -> Result<String, Error> {
    parse(value).map(|Text(text)| text)
}

/// Reads a string as text, and any other value as its JSON.
pub(crate) fn text_or_json(value: &RawValue) -> Result<String, Error> {
    if is_string(value) { text(value) } else { Ok(value.get().to_owned()) }
}

pub(crate) fn is_string(value: &RawValue) -> bool {
    value.get().starts_with('"')
}

pub(crate) fn is_array(value: &RawValue) -> bool {
    value.get().starts_with('[')
}

pub(crate) fn is_object(value: &RawValue) -> bool {
    value.get().starts_with('{')
}

/// Whether a JSON text nests more than `limit` levels. serde_json skips unparsed values without counting their depth.
pub(crate) fn nests_deeper(json: &[u8], limit: usize) -> bool {
    let has_enough_brackets = memchr::memchr2_iter(b'[', b'{', json).nth(limit).is_some();
    if !has_enough_brackets {
        return false;
    }
    let mut depth = 0_usize;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => bytes = after_string(bytes.as_slice()).iter(),
            b'[' | b'{' if depth == limit => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

/// Counts the values in a JSON text without parsing it. An empty object or array counts as two.
pub(crate) fn count_values(json: &[u8]) -> usize {
    let mut count = 1;
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => bytes = after_string(bytes.as_slice()).iter(),
            b'[' | b'{' | b',' => count += 1,
            _ => {}
        }
    }
    count
}

/// Skips the rest of a string whose opening quote has been read.
fn after_string(mut rest: &[u8]) -> &[u8] {
    while let Some(found) = memchr::memchr2(b'"', b'\\', rest) {
        if rest[found] == b'"' {
            return &rest[found + 1..];
        }
        rest = rest.get(found + 2..).unwrap_or_default();
    }
    &[]
}

// The readers below stop at their limits, where serde's own collections would first read everything.

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        for _ in 0..=MAX_FIELDS {
            match map.next_entry::<Key, Option<&RawValue>>()? {
                Some((Key(key), Some(value))) => self.0.push((key, value)),
                Some((_, None)) => {}
                None => return Ok(self),
            }
        }
        Err(de::Error::custom(format!("an object may have at most {MAX_FIELDS} fields")))
    }
}

struct Elements<'a>(Vec<&'a RawValue>);

impl<'de> Deserialize<'de> for Elements<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Elements<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut elements: A) -> Result<Self, A::Error> {
        while self.0.len() < MAX_ELEMENTS {
            let Some(element) = elements.next_element()? else { return Ok(self) };
            self.0.push(element);
        }
        match elements.next_element::<IgnoredAny>()? {
            Some(_) => Err(de::Error::custom(format!("an array may have at most {MAX_ELEMENTS} elements"))),
            None => Ok(self),
        }
    }
}

/// A string that is read as bytes, since only then does serde_json accept a lone surrogate.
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
/// The limit on an object that is parsed whole and stored, such as `metadata`.
pub(crate) const MAX_OBJECT_BYTES: usize = 64 << 10;
const MAX_FIELDS: usize = 256;
const MAX_CAUSE_CHARS: usize = 300;
