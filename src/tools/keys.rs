//! Argument keys on their way through a vendor that changes their case.
//!
//! MaiAgent camel-cases every key that it returns, and may snake-case every key that it receives. Neither rewrite
//! changes a key once underscores and case are ignored, so that is how returned keys are matched to declared ones.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use indexmap::IndexMap;
use serde_json::value::RawValue;

use crate::json;

/// The declared keys at one level of a tool's arguments, and below it.
#[derive(Default)]
pub(super) struct Spellings {
    by_folded: HashMap<String, (String, Spellings)>,
    items: Option<Box<Spellings>>,
    /// The keys whose absence means null.
    pub(super) optional: Vec<String>,
}

/// Two keys of one object that the vendor would merge.
pub(super) struct Collision;

impl Spellings {
    /// Returns the spellings below the key. Branches of a union declare into the same place.
    pub(super) fn declare(&mut self, key: &str) -> Result<&mut Self, Collision> {
        match self.by_folded.entry(folded(key)) {
            Entry::Occupied(entry) if entry.get().0 != key => Err(Collision),
            entry => Ok(&mut entry.or_insert_with(|| (key.to_owned(), Self::default())).1),
        }
    }

    pub(super) fn items(&mut self) -> &mut Self {
        self.items.get_or_insert_default()
    }

    /// Respells the declared keys. Other keys stay as they came, and values keep their bytes.
    pub(super) fn restore(&self, value: &RawValue) -> Box<RawValue> {
        if !self.by_folded.is_empty()
            && let Ok(object) = serde_json::from_str::<IndexMap<String, &RawValue>>(value.get())
        {
            let restored = object.iter().map(|(key, value)| match self.by_folded.get(&folded(key)) {
                Some((declared, below)) => (declared, below.restore(value)),
                None => (key, (*value).to_owned()),
            });
            let mut restored: IndexMap<_, _> = restored.collect();
            for key in &self.optional {
                restored.entry(key).or_insert_with(|| RawValue::NULL.to_owned());
            }
            return json::raw(&restored);
        }
        if let Some(items) = &self.items
            && let Ok(array) = serde_json::from_str::<Vec<&RawValue>>(value.get())
        {
            return json::raw(&array.iter().map(|item| items.restore(item)).collect::<Vec<_>>());
        }
        value.to_owned()
    }
}

/// Spells a key in a snake_case that the inbound rewrite leaves alone, so that `required` still matches it.
pub(super) fn sent(key: &str) -> String {
    let chars: Vec<char> = key.chars().collect();
    let mut sent = String::with_capacity(key.len() + 2);
    for (at, &c) in chars.iter().enumerate() {
        let previous = at.checked_sub(1).map(|at| chars[at]);
        let next = chars.get(at + 1);
        let starts_word = match previous {
            Some(previous) if c.is_uppercase() && previous.is_uppercase() => next.is_some_and(|c| c.is_lowercase()),
            Some(previous) if c.is_uppercase() => previous.is_alphanumeric(),
            _ if c.is_ascii_digit() => {
                sent.ends_with(|c: char| c.is_ascii_lowercase()) && next.is_none_or(|c| c.is_ascii_digit())
            }
            _ => false,
        };
        if starts_word {
            sent.push('_');
        }
        sent.extend(c.to_lowercase());
    }
    sent
}

/// Reduces a key to what both rewrites keep: its characters in lower case, without underscores.
pub(crate) fn folded(key: &str) -> String {
    key.chars().filter(|&c| c != '_').flat_map(char::to_lowercase).collect()
}
