//! JSON values as slices of a body. serde_json's `RawValue` reads each value twice, at every level.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

/// The text of one value, without space around it.
#[derive(Clone, Copy)]
pub(super) struct Raw<'a>(&'a str);

impl<'a> Raw<'a> {
    /// The text is checked as it is taken apart.
    pub(super) fn unchecked(text: &'a str) -> Self {
        Self(text.trim_matches(SPACE))
    }

    pub(super) fn get(self) -> &'a str {
        self.0
    }

    pub(super) fn boxed(self) -> Box<RawValue> {
        RawValue::from_string(self.0.to_owned()).unwrap_or_default()
    }

    /// `None` unless it is an object. It stops after `max + 1` fields. A value that is the `known` array is not read again.
    pub(super) fn fields(self, max: usize, known: &[u8]) -> Option<Vec<(Cow<'a, str>, Self)>> {
        self.members(['{', '}'], max, |rest| {
            let key = next_value(rest)?.0;
            let plain = key.strip_prefix('"')?.strip_suffix('"').filter(|plain| !plain.contains('\\'));
            let name = plain.map(Cow::Borrowed).or_else(|| serde_json::from_str(key).ok().map(Cow::Owned))?;
            *rest = rest.trim_start_matches(SPACE).strip_prefix(':')?.trim_start_matches(SPACE);
            if known.starts_with(b"[") && rest.as_bytes().starts_with(known) {
                let value;
                (value, *rest) = rest.split_at_checked(known.len())?;
                return Some((name, Self(value)));
            }
            Some((name, next_value(rest)?))
        })
    }

    /// `None` unless it is an array. It stops after `max + 1` elements.
    pub(super) fn elements(self, max: usize) -> Option<Vec<Self>> {
        self.members(['[', ']'], max, next_value)
    }

    fn members<T>(
        self,
        [open, close]: [char; 2],
        max: usize,
        next: impl Fn(&mut &'a str) -> Option<T>,
    ) -> Option<Vec<T>> {
        let mut rest = self.0.strip_prefix(open)?.strip_suffix(close)?.trim_matches(SPACE);
        let mut members = Vec::with_capacity(8);
        while !rest.is_empty() && members.len() <= max {
            if !members.is_empty() {
                rest = rest.trim_start_matches(SPACE).strip_prefix(',')?;
            }
            members.push(next(&mut rest)?);
        }
        Some(members)
    }
}

impl<'a> From<&'a RawValue> for Raw<'a> {
    fn from(value: &'a RawValue) -> Self {
        Self(value.get())
    }
}

fn next_value<'a>(rest: &mut &'a str) -> Option<Raw<'a>> {
    let text = rest.trim_start_matches(SPACE);
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    let value;
    (value, *rest) = text.split_at_checked(values.byte_offset())?;
    Some(Raw(value))
}

const SPACE: [char; 4] = [' ', '\t', '\n', '\r'];
