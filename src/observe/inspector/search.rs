//! Finds a text as a person would type it: in any case, with any spacing, and without JSON's escapes.

use std::borrow::Cow;

/// In lower case, with one space between its words.
#[derive(Clone, PartialEq)]
pub(super) struct Query(String);

impl Query {
    /// Returns `None` if there is nothing to search for.
    pub(super) fn new(typed: &str) -> Option<Self> {
        let text = evenly_spaced(typed).to_lowercase();
        (!text.is_empty()).then_some(Self(text))
    }

    pub(super) fn text(&self) -> &str {
        &self.0
    }

    /// Returns the first match, with the words around it.
    pub(super) fn find(&self, text: &str) -> Option<String> {
        let mut text = Cow::Borrowed(text);
        for _ in 0..MAX_ESCAPE_LEVELS {
            if let Some(found) = self.find_as_written(&text) {
                return Some(found);
            }
            if !text.contains('\\') {
                return None;
            }
            text = unescaped(&text).into();
        }
        self.find_as_written(&text)
    }

    fn find_as_written(&self, text: &str) -> Option<String> {
        let text = evenly_spaced(text);
        let lowercase = text.to_lowercase();
        let at = lowercase.find(&self.0)?;
        // A few letters change their length with their case.
        let text = if text.len() == lowercase.len() { text } else { lowercase };
        let start = text.floor_char_boundary(at.saturating_sub(BYTES_BEFORE));
        let end = text.floor_char_boundary(at + BYTES_FROM_MATCH);
        let mark = |is_cut| if is_cut { "…" } else { "" };
        Some([mark(start > 0), text.get(start..end)?, mark(end < text.len())].concat())
    }
}

fn evenly_spaced(text: &str) -> String {
    let mut spaced = String::with_capacity(text.len());
    for word in text.split_whitespace() {
        if !spaced.is_empty() {
            spaced.push(' ');
        }
        spaced.push_str(word);
    }
    spaced
}

/// Decodes JSON's escapes wherever they stand. A parser would refuse a text that was cut, or that only quotes some JSON.
fn unescaped(text: &str) -> String {
    let mut decoded = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = rest.find('\\') {
        let (plain, escaped) = rest.split_at(at);
        let (character, length) = first_escape(escaped).unwrap_or(('\\', 1));
        decoded.push_str(plain);
        decoded.push(character);
        rest = escaped.get(length..).unwrap_or_default();
    }
    decoded + rest
}

/// Returns the character of the escape with which the text starts, and the escape's length.
fn first_escape(text: &str) -> Option<(char, usize)> {
    let unit = |at: usize| u16::from_str_radix(text.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let character = match text.as_bytes().get(1)? {
        b'u' => {
            let character = char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()?.ok()?;
            return Some((character, 6 * character.len_utf16()));
        }
        b'n' | b'r' | b't' => ' ',
        literal @ (b'"' | b'\\' | b'/') => char::from(*literal),
        _ => return None,
    };
    Some((character, 2))
}

/// A body holds a tool's result, which may be JSON that quotes more JSON.
const MAX_ESCAPE_LEVELS: usize = 3;
const BYTES_BEFORE: usize = 15;
const BYTES_FROM_MATCH: usize = 120;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_found_however_it_is_escaped_or_spaced() {
        for (typed, text, found) in [
            (r#"SAY "hi""#, r#"{"a":"Say \"hi\""}"#, Some(r#"{"a":"Say "hi""}"#)),
            (r"C:\temp", r"C:\temp", Some(r"C:\temp")),
            (r"C:\temp", r#""C:\\temp""#, Some(r#""C:\temp""#)),
            ("訂單😀", r"\u8a02\u55ae\ud83d\ude00", Some("訂單😀")),
            ("訂單", r#""{\"a\":\"\\u8a02\\u55ae\"}""#, Some(r#""{"a":"訂單"}""#)),
            (" one  two ", r"one\ntwo", Some("one two")),
            ("kettle", "A long way before the Kettle", Some("…way before the Kettle")),
            ("x", "İİİ x", Some("i̇i̇i̇ x")),
            ("one", r"\ud83d \u12 \u訂單 \", None),
        ] {
            assert_eq!(Query::new(typed).unwrap().find(text).as_deref(), found, "{typed} in {text}");
        }
    }
}
