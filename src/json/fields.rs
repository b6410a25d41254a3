//! Reads a JSON object one field at a time, so that null means absent and every error names its field.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::value::BorrowedStrDeserializer;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{Document, Json};
use crate::model::{Error, Text, shortened};

/// The fields of an object that have not been taken yet.
pub(crate) struct Fields<'a>(Vec<(Cow<'a, str>, Json<'a>)>);

impl<'a> Fields<'a> {
    pub(crate) fn of(object: Json<'a>) -> Result<Self, Error> {
        if !object.is_object() {
            return Err(Error::invalid("", "expected an object"));
        }
        let mut fields = Vec::with_capacity(8);
        for (count, (name, value)) in object.members().enumerate() {
            if count == MAX_FIELDS {
                return Err(Error::invalid("", format!("an object may have at most {MAX_FIELDS} fields")));
            }
            if !value.is_null() {
                fields.push((name, value));
            }
        }
        Ok(Self(fields))
    }

    /// Stands for an object with one field, where an API lets a client send that field's value alone.
    pub(crate) fn of_one(name: &'static str, value: Json<'a>) -> Self {
        Self(vec![(name.into(), value)])
    }

    /// Whether the field is still there. It is not taken.
    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(key, _)| key == name)
    }

    /// Takes a field without parsing it.
    pub(crate) fn raw(&mut self, name: &str) -> Option<Json<'a>> {
        if !self.has(name) {
            return None;
        }
        // Of repeated keys the last counts, as in the JSON readers of Python and JavaScript.
        let (_, value) = self.0.extract_if(.., |(key, _)| key == name).last()?;
        Some(value)
    }

    pub(crate) fn optional<T: Deserialize<'a>>(&mut self, name: &str) -> Result<Option<T>, Error> {
        self.nested(name, parse)
    }

    /// Takes a string without copying it, such as a `type`.
    pub(crate) fn word(&mut self, name: &str) -> Result<Option<Cow<'a, str>>, Error> {
        self.nested(name, string)
    }

    pub(crate) fn required<T: Deserialize<'a>>(&mut self, name: &str) -> Result<T, Error> {
        self.required_nested(name, parse)
    }

    /// Reads a field with `read`, and puts its name before the path of any error.
    pub(crate) fn nested<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(Json<'a>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.raw(name).map(read).transpose().map_err(|error| error.within(name))
    }

    /// Like [`Self::nested`], for a field that must be there.
    pub(crate) fn required_nested<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(Json<'a>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.nested(name, read)?.ok_or_else(|| Error::missing(name))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, Json<'a>)> {
        self.0.iter().map(|(name, value)| (name.as_ref(), *value))
    }
}

/// Scans a value that was kept as its text.
pub(crate) fn document(value: &RawValue) -> Result<Document<'_>, Error> {
    Document::parse(value.get()).map_err(invalid)
}

pub(crate) fn parse<'a, T: Deserialize<'a>>(value: Json<'a>) -> Result<T, Error> {
    match value.plain_string() {
        Some(text) => T::deserialize(BorrowedStrDeserializer::new(text)).map_err(invalid),
        None => serde_json::from_str(value.get()).map_err(invalid),
    }
}

/// Parses an object of at most `max_bytes`. A tree of values takes many times the room of its text.
pub(crate) fn small_object(object: Json<'_>, max_bytes: usize) -> Result<Map<String, Value>, Error> {
    let bytes = object.get().len();
    if bytes > max_bytes {
        return Err(Error::invalid("", format!("{bytes} bytes; the limit is {max_bytes}")));
    }
    parse(object)
}

/// Reads each element of an array with `read`, and puts its index before the path of any error.
pub(crate) fn each<'a, T>(
    array: Json<'a>,
    mut read: impl FnMut(usize, Json<'a>) -> Result<T, Error>,
) -> Result<Vec<T>, Error> {
    if !array.is_array() {
        return Err(Error::invalid("", "expected an array"));
    }
    let count = array.elements().take(MAX_ELEMENTS + 1).count();
    if count > MAX_ELEMENTS {
        return Err(Error::invalid("", format!("an array may have at most {MAX_ELEMENTS} elements")));
    }
    let mut values = Vec::with_capacity(count);
    for (index, element) in array.elements().enumerate() {
        values.push(read(index, element).map_err(|error| error.within(format!("[{index}]")))?);
    }
    Ok(values)
}

/// Returns the `type` of an array's first element, if that is an object which has one.
pub(crate) fn first_type(array: Json<'_>) -> Option<Cow<'_, str>> {
    array.elements().next()?.member("type")?.string()
}

/// Reads people's text, which may have lone surrogates.
pub(crate) fn string(value: Json<'_>) -> Result<Cow<'_, str>, Error> {
    // For any other value, serde says what it has found.
    value.string().map_or_else(|| parse::<String>(value).map(Cow::Owned), Ok)
}

/// Reads such text for a history.
pub(crate) fn text(value: Json<'_>) -> Result<Text, Error> {
    value.to_text().map_or_else(|| parse(value), Ok)
}

/// Reads a string as its text, and any other value as its JSON.
pub(crate) fn string_or_json(value: Json<'_>) -> String {
    value.string().unwrap_or_else(|| value.get().into()).into_owned()
}

/// Does the same for a history.
pub(crate) fn text_or_json(value: Json<'_>) -> Text {
    value.to_text().unwrap_or_else(|| value.get().into())
}

fn invalid(error: serde_json::Error) -> Error {
    // The position counts from the start of this value, so it would mislead.
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").filter(|_| error.line() > 0).map_or(&*message, |(cause, _)| cause);
    Error::invalid("", shortened(cause, MAX_CAUSE_CHARS))
}

pub(crate) const MAX_ELEMENTS: usize = 100_000;
/// The limit on an object that is parsed whole and stored, such as `metadata`.
pub(crate) const MAX_OBJECT_BYTES: usize = 64 << 10;
pub(super) const MAX_CAUSE_CHARS: usize = 300;
const MAX_FIELDS: usize = 256;
