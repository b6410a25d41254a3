//! The two key rewrites that MaiAgent appears to apply: those of `djangorestframework-camel-case`.

use indexmap::IndexMap;
use serde_json::value::RawValue;

/// The outbound rewrite: an underscore before a lower-case letter or a digit goes, and the letter is raised.
pub fn camelize(key: &str) -> String {
    let mut rewritten = String::new();
    let mut chars = key.chars().peekable();
    while let Some(c) = chars.next() {
        let raised = chars.next_if(|next| c == '_' && is_lower_or_digit(*next)).map(|next| next.to_ascii_uppercase());
        rewritten.push(raised.unwrap_or(c));
    }
    rewritten
}

/// The inbound rewrite: an underscore goes before each word and some digits, and all is lowered.
pub fn underscoreize(key: &str) -> String {
    let chars: Vec<char> = key.chars().collect();
    let mut rewritten = String::new();
    let mut previous_split = false;
    for (at, &c) in chars.iter().enumerate() {
        let previous = at.checked_sub(1).map_or(' ', |at| chars[at]);
        let next = chars.get(at + 1).copied();
        let may_start_word = c.is_ascii_uppercase()
            || c.is_ascii_digit()
                && next.is_none_or(|next| {
                    next.is_ascii_digit() || next.is_ascii_uppercase() && previous.is_ascii_lowercase()
                })
                && previous.is_ascii_alphabetic();
        let ends_word = is_lower_or_digit(previous) && !previous_split;
        let word_follows = next.map_or(c.is_ascii_digit(), is_lower_or_digit);
        previous_split = may_start_word && (ends_word || word_follows);
        if previous_split {
            rewritten.push('_');
        }
        rewritten.push(c);
    }
    rewritten.to_lowercase()
}

/// Rewrites the keys at every depth. Keys that collide merge, and values keep their bytes.
pub(super) fn rewrite_keys(value: &RawValue, rewrite: fn(&str) -> String) -> String {
    if let Ok(object) = serde_json::from_str::<IndexMap<String, &RawValue>>(value.get()) {
        let merged: IndexMap<_, _> = object.into_iter().map(|(key, value)| (rewrite(&key), value)).collect();
        let fields =
            merged.iter().map(|(key, value)| format!("{}:{}", crate::json::text(key), rewrite_keys(value, rewrite)));
        return format!("{{{}}}", fields.collect::<Vec<_>>().join(","));
    }
    match serde_json::from_str::<Vec<&RawValue>>(value.get()) {
        Ok(items) => {
            format!("[{}]", items.iter().map(|item| rewrite_keys(item, rewrite)).collect::<Vec<_>>().join(","))
        }
        Err(_) => value.get().to_owned(),
    }
}

fn is_lower_or_digit(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}
