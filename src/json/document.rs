//! A JSON text that has been scanned once. Any value in it can then be looked into, or passed on as it is written.

use std::borrow::Cow;
use std::convert::Infallible;
use std::fmt;

use serde::de::{self, IgnoredAny, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::scan::{Escapes, Node, ScanError, scan};
use crate::model::Text;

pub(crate) struct Document<'a> {
    text: &'a str,
    /// The first is the whole text's.
    nodes: Vec<Node>,
}

/// One value in a [`Document`].
#[derive(Clone, Copy)]
pub(crate) struct Json<'a> {
    document: &'a Document<'a>,
    index: u32,
}

impl<'a> Document<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, serde_json::Error> {
        Self::scan(text, MAX_DEPTH, |_| Ok::<_, Infallible>(())).map_err(|_| syntax_error(text))
    }

    pub(super) fn scan<E>(
        text: &'a str,
        max_depth: usize,
        admit: impl FnMut(usize) -> Result<(), E>,
    ) -> Result<Self, ScanError<E>> {
        Ok(Self { text, nodes: scan(text, max_depth, admit)? })
    }

    pub(crate) fn root(&self) -> Json<'_> {
        Json { document: self, index: 0 }
    }
}

impl<'a> Json<'a> {
    /// Returns the value as it is written.
    #[inline]
    pub(crate) fn get(self) -> &'a str {
        let Node { start, end, .. } = self.node();
        self.document.text.get(start as usize..end as usize).unwrap_or_default()
    }

    /// Returns where it stands in the document's text.
    pub(crate) fn span(self) -> std::ops::Range<usize> {
        let Node { start, end, .. } = self.node();
        start as usize..end as usize
    }

    pub(crate) fn to_raw(self) -> Box<RawValue> {
        RawValue::from_string(self.get().to_owned()).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn is_null(self) -> bool {
        self.first_byte() == b'n'
    }

    #[inline]
    pub(crate) fn is_string(self) -> bool {
        self.first_byte() == b'"'
    }

    #[inline]
    pub(crate) fn is_array(self) -> bool {
        self.first_byte() == b'['
    }

    #[inline]
    pub(crate) fn is_object(self) -> bool {
        self.first_byte() == b'{'
    }

    /// Returns the text of a string, and `None` for any other value.
    ///
    /// JavaScript makes lone surrogates whenever it cuts a string in an emoji, so they are replaced.
    #[inline]
    pub(crate) fn string(self) -> Option<Cow<'a, str>> {
        match self.plain_string() {
            Some(text) => Some(text.into()),
            None => self.is_string().then(|| unescape(self.get()).into()),
        }
    }

    /// Returns the text of a string that has no escapes.
    #[inline]
    pub(crate) fn plain_string(self) -> Option<&'a str> {
        let Node { start, end, escapes, .. } = self.node();
        if escapes != Escapes::None || !self.is_string() {
            return None;
        }
        self.document.text.get(start as usize + 1..end as usize - 1)
    }

    /// Returns a string as a text that is decoded only if somebody reads it.
    pub(crate) fn to_text(self) -> Option<Text> {
        self.is_string().then(|| match self.node().escapes {
            Escapes::None | Escapes::Short => Text::of_json(self.get()),
            Escapes::Other => Text::of_json(&super::text(&unescape(self.get()))),
        })
    }

    /// Returns the elements of an array. Any other value has none.
    pub(crate) fn elements(self) -> impl Iterator<Item = Self> + Clone {
        self.children_if(self.is_array())
    }

    /// Returns the keys and values of an object. Any other value has none.
    pub(crate) fn members(self) -> impl Iterator<Item = (Cow<'a, str>, Self)> {
        let mut children = self.children_if(self.is_object());
        std::iter::from_fn(move || Some((children.next()?.string()?, children.next()?)))
    }

    /// Returns the last member with this name that is not null.
    pub(crate) fn member(self, name: &str) -> Option<Self> {
        let mut children = self.children_if(self.is_object());
        let mut found = None;
        while let Some((key, value)) = children.next().zip(children.next()) {
            if key.is_key(name) && !value.is_null() {
                found = Some(value);
            }
        }
        found
    }

    #[inline]
    fn is_key(self, name: &str) -> bool {
        let Node { start, end, escapes, .. } = self.node();
        // Most keys differ in their length already.
        let may_be_equal = escapes != Escapes::None || (end - start) as usize == name.len() + 2;
        may_be_equal && self.string().is_some_and(|key| key == name)
    }

    #[inline]
    fn children_if(self, has_any: bool) -> impl Iterator<Item = Self> + Clone {
        let end = if has_any { self.node().next } else { 0 };
        let mut index = self.index + 1;
        std::iter::from_fn(move || {
            let child = (index < end).then_some(Self { index, ..self })?;
            index = child.node().next;
            Some(child)
        })
    }

    #[inline]
    fn first_byte(self) -> u8 {
        self.document.text.as_bytes()[self.node().start as usize]
    }

    #[inline]
    fn node(self) -> Node {
        self.document.nodes[self.index as usize]
    }
}

/// Whether a JSON text nests more than `limit` levels.
pub(crate) fn nests_deeper(json: &[u8], limit: usize) -> bool {
    let has_enough_brackets = memchr::memchr2_iter(b'[', b'{', json).nth(limit).is_some();
    let is_too_deep = |text| matches!(scan(text, limit, |_| Ok::<_, Infallible>(())), Err(ScanError::TooDeep));
    has_enough_brackets && std::str::from_utf8(json).is_ok_and(is_too_deep)
}

/// Has serde_json say what is wrong with a text that the scan has refused.
pub(super) fn syntax_error(text: &str) -> serde_json::Error {
    let read = serde_json::from_str::<IgnoredAny>(text);
    read.err().unwrap_or_else(|| de::Error::custom("it is too long, or nests too deeply"))
}

fn unescape(string: &str) -> String {
    let lossy = |_| serde_json::from_str(string).map(|LossyString(text)| text).unwrap_or_default();
    serde_json::from_str(string).unwrap_or_else(lossy)
}

/// A string that is read as bytes, since only then does serde_json accept a lone surrogate.
struct LossyString(String);

impl<'de> Deserialize<'de> for LossyString {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_bytes(Self(String::new()))
    }
}

impl Visitor<'_> for LossyString {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Self, E> {
        Ok(Self(String::from_utf8_lossy(bytes).into_owned()))
    }
}

/// The highest `limits.nesting`.
const MAX_DEPTH: usize = 1024;

/// Fails unless the scan accepts what serde_json accepts, and finds the same values.
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) fn assert_agrees_with_serde(text: &str) {
    use serde_json::Value;

    fn rebuilt(json: Json<'_>) -> Value {
        if let Some(text) = json.to_text() {
            assert_eq!(text.json(), super::text(&text.as_str()));
            assert_eq!(json.string().as_deref(), Some(text.as_str()));
            text.as_str().into()
        } else if json.is_object() {
            json.members().map(|(name, value)| (name, rebuilt(value))).collect()
        } else if json.is_array() {
            json.elements().map(rebuilt).collect()
        } else {
            serde_json::from_str(json.get()).unwrap_or_default()
        }
    }

    let document = Document::parse(text);
    if !nests_deeper(text.as_bytes(), MAX_DEPTH) {
        assert_eq!(document.is_ok(), serde_json::from_str::<IgnoredAny>(text).is_ok(), "{text}");
    }
    if let (Ok(document), Ok(value)) = (document, serde_json::from_str::<Value>(text)) {
        assert_eq!(rebuilt(document.root()), value, "{text}");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scan_agrees_with_serde_json_after_any_change_of_one_character() {
        let texts = [
            r#" {"a": [0, -1.5e+3, 2E2, true, false, null, {}, []], "b\n": {"":"訂單 \"A\"\\ \/ \u00e9\ud83d\udce6 and on"}} "#,
            r#""eight by\ttes at once, and \b\f\r a rest""#,
            "-0.1",
        ];
        for text in texts {
            for (at, character) in text.char_indices() {
                let (before, after) = text.split_at(at);
                let (_, rest) = after.split_at(character.len_utf8());
                assert_agrees_with_serde(before);
                assert_agrees_with_serde(&format!("{before}{rest}"));
                for new in "\"\\/{}[]:,01-+.eEuxn \n\u{0}\u{1f}\u{7f}!#]¢單".chars() {
                    assert_agrees_with_serde(&format!("{before}{new}{after}"));
                    assert_agrees_with_serde(&format!("{before}{new}{rest}"));
                }
            }
        }
    }

    #[test]
    fn a_member_is_the_last_of_its_name_that_is_not_null() {
        let document = Document::parse(r#"{"a":1,"\u0061":2,"a":null,"b":{"a":3}}"#).unwrap();
        assert_eq!(document.root().member("a").map(Json::get), Some("2"));
    }
}
