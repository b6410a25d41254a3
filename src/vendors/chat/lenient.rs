//! Reads JSON one level at a time, so that a value of an unexpected type spoils nothing beside it.

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// A JSON value that has not been looked into yet. It keeps its bytes, and so the digits of its numbers.
#[derive(Clone, Copy)]
pub(super) struct Json<'a>(&'a str);

/// The members of an object, without those that are null.
#[derive(Default)]
pub(super) struct Object<'a>(Vec<(Cow<'a, str>, Json<'a>)>);

impl<'a> Json<'a> {
    pub(super) fn source(self) -> &'a str {
        self.0
    }

    /// Returns the text of a string, and `None` for any other value.
    pub(super) fn string(self) -> Option<Cow<'a, str>> {
        let inside = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if inside.contains('\\') { serde_json::from_str(self.0).ok().map(Cow::Owned) } else { Some(inside.into()) }
    }

    /// Returns the text of a string, and any other value as it is written. So `0` and `"0"` read the same.
    pub(super) fn text(self) -> Cow<'a, str> {
        self.string().unwrap_or(Cow::Borrowed(self.0))
    }

    pub(super) fn object(self) -> Option<Object<'a>> {
        self.0.starts_with('{').then(|| serde_json::from_str(self.0).ok())?
    }

    /// Returns the elements of a list. Any other value counts as a list of one.
    pub(super) fn elements(self) -> Vec<Self> {
        if !self.0.starts_with('[') {
            return vec![self];
        }
        let elements: Vec<Option<&RawValue>> = serde_json::from_str(self.0).unwrap_or_default();
        elements.into_iter().flatten().map(|element| Self(element.get())).collect()
    }

    pub(super) fn value(self) -> Value {
        serde_json::from_str(self.0).unwrap_or_default()
    }
}

impl<'a> Object<'a> {
    pub(super) fn get(&self, name: &str) -> Option<Json<'a>> {
        self.0.iter().rfind(|(key, _)| key == name).map(|(_, value)| *value)
    }

    pub(super) fn members(&self) -> impl Iterator<Item = (&str, Json<'a>)> {
        self.0.iter().map(|(name, value)| (name.as_ref(), *value))
    }

    /// Returns a member as [`Json::text`] does, or an empty text.
    pub(super) fn text(&self, name: &str) -> Cow<'a, str> {
        self.get(name).map(Json::text).unwrap_or_default()
    }

    pub(super) fn object(&self, name: &str) -> Option<Self> {
        self.get(name)?.object()
    }

    pub(super) fn value(&self) -> Value {
        self.0.iter().map(|(name, value)| (name.as_ref(), value.value())).collect()
    }

    pub(super) fn elements(&self, name: &str) -> Vec<Json<'a>> {
        self.get(name).map(Json::elements).unwrap_or_default()
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(ObjectVisitor)
    }
}

struct ObjectVisitor;

impl<'de> Visitor<'de> for ObjectVisitor {
    type Value = Object<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        #[derive(Deserialize)]
        struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

        let mut members = Vec::with_capacity(8);
        while let Some((Key(name), value)) = map.next_entry::<_, Option<&RawValue>>()? {
            if let Some(value) = value {
                members.push((name, Json(value.get())));
            }
        }
        Ok(Object(members))
    }
}
