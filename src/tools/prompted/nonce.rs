//! The random word in the labels of calls and results, and how it is kept out of all other text.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

/// Lower-case letters and digits. It starts with a digit, which few pieces of a stream end with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Nonce(pub(super) String);

/// Masks the nonce in a text that comes in pieces.
pub(crate) struct NonceFilter<'a> {
    nonce: &'a Nonce,
    /// The end of the text so far, which may be the start of the nonce.
    withheld: String,
    has_masked: bool,
}

impl Nonce {
    /// The second character is no hex digit, so that no number or id has the nonce in it by chance.
    pub(super) fn random() -> Self {
        let pick = |choices: &[u8]| char::from(choices[rand::random_range(0..choices.len())]);
        let mut nonce = String::from_iter([pick(b"23456789"), pick(b"ghjkmnpqrstuvwxyz")]);
        nonce.extend((nonce.len()..LENGTH).map(|_| pick(b"23456789abcdefghjkmnpqrstuvwxyz")));
        Self(nonce)
    }

    pub(super) fn call_label(&self) -> String {
        format!("tool_call_{}", self.0)
    }

    pub(super) fn result_label(&self) -> String {
        format!("tool_result_{}", self.0)
    }

    /// Writes a call as the model must. `arguments` is a JSON object.
    pub(crate) fn call_block(&self, tool: &str, arguments: &str) -> String {
        let name = crate::json::text(&tool);
        let call = format!(r#"{{"name": {name}, "arguments": {arguments}}}"#);
        block(&self.call_label(), &self.masked(&call))
    }

    /// Writes the result of a call. The model has seen no id for that, so `number` gives its place in its reply.
    pub(crate) fn result_block(&self, tool: &str, number: usize, result: &str) -> String {
        let name = crate::json::text(&tool);
        block(&format!("{} name={name} call={number}", self.result_label()), &self.masked(result))
    }

    /// Whether a text starts with a block that [`Self::result_block`] wrote.
    pub(crate) fn starts_result(&self, text: &str) -> bool {
        text.trim_start_matches('`').starts_with(&self.result_label())
    }

    /// Replaces the nonce, in any case, with asterisks. Removing it could join the text around it into another.
    pub(crate) fn masked<'t>(&self, text: &'t str) -> Cow<'t, str> {
        match self.masked_bytes(text.as_bytes()) {
            Some(bytes) => String::from_utf8_lossy(&bytes).into_owned().into(),
            None => text.into(),
        }
    }

    /// Does the same for a file, which keeps its length. Returns `None` if the nonce is not in it.
    pub(crate) fn masked_bytes(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let nonce = self.0.as_bytes();
        let mut masked: Option<Vec<u8>> = None;
        for start in memchr::memchr_iter(nonce[0], bytes) {
            let place = start..start + LENGTH;
            let found = masked.as_deref().unwrap_or(bytes).get(place.clone());
            if found.is_some_and(|found| found.eq_ignore_ascii_case(nonce)) {
                masked.get_or_insert_with(|| bytes.to_vec())[place].fill(b'*');
            }
        }
        masked
    }
}

impl TryFrom<String> for Nonce {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_plain = text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
        let starts_with_digit = text.starts_with(|first: char| first.is_ascii_digit());
        if text.len() == LENGTH && is_plain && starts_with_digit { Ok(Self(text)) } else { Err("not a nonce") }
    }
}

impl<'a> NonceFilter<'a> {
    pub(crate) fn new(nonce: &'a Nonce) -> Self {
        Self { nonce, withheld: String::new(), has_masked: false }
    }

    /// Takes the next piece, and returns the text that can no longer turn out to be the nonce.
    pub(crate) fn feed(&mut self, piece: &str) -> String {
        let mut text = self.take_withheld() + piece;
        if let Cow::Owned(masked) = self.nonce.masked(&text) {
            self.has_masked = true;
            text = masked;
        }
        let starts_nonce = |start: &usize| text.get(*start..).is_some_and(|end| is_start_of(&self.nonce.0, end));
        let start = (text.len().saturating_sub(LENGTH)..text.len()).find(starts_nonce);
        self.withheld = text.split_off(start.unwrap_or(text.len()));
        text
    }

    pub(crate) fn take_withheld(&mut self) -> String {
        std::mem::take(&mut self.withheld)
    }

    pub(crate) fn has_masked(&self) -> bool {
        self.has_masked
    }
}

/// Whether `word` starts with `start`, in any case.
pub(super) fn is_start_of(word: &str, start: &str) -> bool {
    word.get(..start.len()).is_some_and(|part| part.eq_ignore_ascii_case(start))
}

/// Writes a code block whose fence is longer than any run of backticks in it.
fn block(label: &str, content: &str) -> String {
    let longest_run = content.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}{label}\n{content}\n{fence}")
}

const LENGTH: usize = 8;
