//! Reads a server's JSON so that a value of an unexpected type spoils nothing beside it.

use std::borrow::Cow;

use serde_json::Value;

use crate::json::Json;

pub(super) trait Lenient<'a>: Sized {
    /// Returns the text of a string, and any other value as it is written. So `0` and `"0"` read the same.
    fn text(self) -> Cow<'a, str>;

    fn object(self) -> Option<Object<'a>>;

    /// Returns the elements of a list that are not null. Any other value counts as a list of one.
    fn list(self) -> impl Iterator<Item = Self>;

    fn value(self) -> Value;
}

/// The members of an object, without those that are null.
#[derive(Clone, Copy)]
pub(super) struct Object<'a> {
    json: Json<'a>,
    /// A Bloom filter of the names, by [`bit_of`]. Each chunk is asked for some twenty names that it lacks.
    names: u64,
}

impl<'a> Lenient<'a> for Json<'a> {
    fn text(self) -> Cow<'a, str> {
        self.string().unwrap_or_else(|| self.get().into())
    }

    fn object(self) -> Option<Object<'a>> {
        let names = self.members().fold(0, |names, (name, _)| names | bit_of(&name));
        self.is_object().then_some(Object { json: self, names })
    }

    fn list(self) -> impl Iterator<Item = Self> {
        let alone = (!self.is_array()).then_some(self);
        alone.into_iter().chain(self.elements().filter(|element| !element.is_null()))
    }

    fn value(self) -> Value {
        serde_json::from_str(self.get()).unwrap_or_default()
    }
}

impl<'a> Object<'a> {
    #[inline]
    pub(super) fn get(&self, name: &str) -> Option<Json<'a>> {
        if self.names & bit_of(name) == 0 { None } else { self.json.member(name) }
    }

    pub(super) fn members(&self) -> impl Iterator<Item = (Cow<'a, str>, Json<'a>)> + use<'a> {
        self.json.members().filter(|(_, value)| !value.is_null())
    }

    /// Returns a member as [`Lenient::text`] does, or an empty text.
    pub(super) fn text(&self, name: &str) -> Cow<'a, str> {
        self.get(name).map(Json::text).unwrap_or_default()
    }

    pub(super) fn object(&self, name: &str) -> Option<Self> {
        self.get(name)?.object()
    }

    pub(super) fn value(&self) -> Value {
        self.members().map(|(name, value)| (name, value.value())).collect()
    }

    pub(super) fn list(&self, name: &str) -> impl Iterator<Item = Json<'a>> + use<'a> {
        self.get(name).into_iter().flat_map(Json::list)
    }
}

#[inline]
fn bit_of(name: &str) -> u64 {
    1 << ((usize::from(name.bytes().next().unwrap_or(0)) + 7 * name.len()) % 64)
}
