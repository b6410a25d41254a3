//! The text of a message. Most of a long history is only compared and passed on, and for that it can stay escaped.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone)]
pub(crate) struct Text(Form);

#[derive(Clone)]
enum Form {
    Plain(String),
    /// A JSON string with its quotes. It is decoded when it is first read.
    Json {
        json: Arc<str>,
        decoded: OnceLock<String>,
    },
}

impl Text {
    /// Takes a JSON string. Its escapes must be those that serde_json writes, so that equal texts have equal JSON.
    pub(crate) fn of_json(json: &str) -> Self {
        Self(Form::Json { json: json.into(), decoded: OnceLock::new() })
    }

    pub(crate) fn as_str(&self) -> &str {
        match &self.0 {
            Form::Plain(text) => text,
            Form::Json { json, decoded } => match decoded.get() {
                Some(text) => text,
                None if json.contains('\\') => decoded.get_or_init(|| decode(json)),
                None => without_quotes(json),
            },
        }
    }

    /// Returns it as a JSON string.
    pub(crate) fn json(&self) -> Cow<'_, str> {
        match &self.0 {
            Form::Plain(text) => serde_json::to_string(text).unwrap_or_default().into(),
            Form::Json { json, .. } => Cow::Borrowed(json),
        }
    }

    /// Calls `read` with the escaped text, without its quotes and outer whitespace.
    pub(crate) fn with_trimmed_json<T>(&self, read: impl FnOnce(&str) -> T) -> T {
        read(trim_escaped(without_quotes(&self.json())))
    }

    /// Returns its bytes in the form that it has.
    pub(crate) fn size(&self) -> usize {
        match &self.0 {
            Form::Plain(text) => text.len(),
            Form::Json { json, .. } => without_quotes(json).len(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.size() == 0
    }

    pub(crate) fn push_str(&mut self, more: &str) {
        match &mut self.0 {
            Form::Plain(text) => text.push_str(more),
            Form::Json { json, .. } => self.0 = Form::Plain(decode(json) + more),
        }
    }

    /// Returns the text without keeping a decoded copy.
    pub(crate) fn read_once(&self) -> Cow<'_, str> {
        match &self.0 {
            Form::Json { json, decoded } if decoded.get().is_none() && json.contains('\\') => decode(json).into(),
            _ => self.as_str().into(),
        }
    }
}

fn decode(json: &str) -> String {
    serde_json::from_str(json).unwrap_or_default()
}

fn without_quotes(json: &str) -> &str {
    json.get(1..json.len().saturating_sub(1)).unwrap_or_default()
}

fn trim_escaped(escaped: &str) -> &str {
    const SPACES: [char; 4] = ['n', 'r', 't', 'f'];
    let mut escaped = escaped.trim();
    while let Some(rest) = escaped.strip_prefix('\\').and_then(|rest| rest.strip_prefix(SPACES)) {
        escaped = rest.trim_start();
    }
    // After an odd number of other backslashes, the last one is itself escaped.
    while let Some(rest) = escaped.strip_suffix(SPACES).and_then(|rest| rest.strip_suffix('\\'))
        && rest.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 0
    {
        escaped = rest.trim_end();
    }
    escaped
}

impl Default for Text {
    fn default() -> Self {
        String::new().into()
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(Form::Plain(text))
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.read_once())
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trimming_the_escaped_form_trims_the_text() {
        let pieces = ["", "\\", "n", "\n", " ", "\t", "\r", "\u{3000}", "\"", "單"];
        for number in 0..100_000 {
            let text: String = number.to_string().bytes().map(|digit| pieces[usize::from(digit - b'0')]).collect();
            let trimmed = Text::from(text.as_str()).with_trimmed_json(|escaped| decode(&format!("\"{escaped}\"")));
            assert_eq!(trimmed, text.trim(), "{text:?}");
        }
    }
}
