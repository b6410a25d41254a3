//! Reads the JSON of a call. Its end is found by its brackets, since a string in it may hold a fence.

use serde::Deserialize;
use serde::de::{Error as _, IgnoredAny};
use serde_json::value::RawValue;

use super::Nonce;
use crate::model::{Violation, quoted, shortened};
use crate::tools::VendorCall;

/// The JSON so far.
#[derive(Default)]
pub(super) struct CallJson {
    text: String,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

/// Any other field is refused, since it may be an argument in the wrong place.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `name` and `arguments`")]
struct WrittenCall {
    name: String,
    /// Llama's models are trained to write `parameters`.
    #[serde(alias = "parameters")]
    arguments: Option<Box<RawValue>>,
    #[serde(rename = "id")]
    _id: Option<IgnoredAny>,
}

impl CallJson {
    /// Adds a character. Returns whether the JSON has ended, which it may have done too early.
    pub(super) fn push(&mut self, character: char) -> bool {
        if self.is_in_string {
            self.push_in_string(character);
            return false;
        }
        match character {
            '`' => return true,
            '"' => self.is_in_string = true,
            '{' | '[' => self.depth += 1,
            '}' | ']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.text.push(character);
        self.depth == 0 && matches!(character, '}' | ']')
    }

    /// Returns the one call or the list of calls that was written. Nothing is completed or guessed.
    pub(super) fn calls(&self, nonce: &Nonce) -> Result<Vec<VendorCall>, Violation> {
        let text = nonce.masked(&self.text);
        let written = parse(&text).map_err(|cause| Violation::UnreadableCall {
            written: quoted(text.trim()),
            cause: shortened(&cause.to_string(), MAX_CAUSE_CHARS),
        })?;
        Ok(written.into_iter().map(WrittenCall::into_call).collect())
    }

    /// Models write line breaks and tabs into strings as they are. Escaping them changes no value.
    fn push_in_string(&mut self, character: char) {
        let is_escaped = std::mem::take(&mut self.is_escaped);
        match character {
            _ if is_escaped => self.text.push(character),
            '\n' => self.text.push_str("\\n"),
            '\r' => self.text.push_str("\\r"),
            '\t' => self.text.push_str("\\t"),
            _ => {
                self.is_escaped = character == '\\';
                self.is_in_string = character != '"';
                self.text.push(character);
            }
        }
    }
}

fn parse(text: &str) -> serde_json::Result<Vec<WrittenCall>> {
    if !text.starts_with('[') {
        return Ok(vec![serde_json::from_str(text)?]);
    }
    let calls: Vec<WrittenCall> = serde_json::from_str(text)?;
    if calls.is_empty() { Err(serde_json::Error::custom("the list has no call")) } else { Ok(calls) }
}

impl WrittenCall {
    /// A model that knows OpenAI's format writes the object of arguments as a string.
    fn into_call(self) -> VendorCall {
        let arguments = self.arguments.as_deref().map_or("", RawValue::get);
        let inside_string = serde_json::from_str::<String>(arguments).ok();
        VendorCall::from_text(None, self.name, inside_string.as_deref().unwrap_or(arguments))
    }
}

const MAX_CAUSE_CHARS: usize = 200;
