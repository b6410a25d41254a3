//! Measures a schema against a vendor's limit on its length.

use serde_json::Value;

use super::keys;

/// Counts a value's characters in the longest likely form: Python's `json.dumps` after the inbound rewrite.
///
/// How MaiAgent itself counts is unknown.
pub(super) fn vendor_length(value: &Value) -> usize {
    let text = |text: &str| {
        let escaped = |c: char| match c {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            ' '..='~' => 1,
            _ => 6 * c.len_utf16(),
        };
        2 + text.chars().map(escaped).sum::<usize>()
    };
    match value {
        Value::String(string) => text(string),
        Value::Array(array) => array.iter().map(|item| vendor_length(item) + 2).sum::<usize>().max(2),
        Value::Object(object) => {
            object.iter().map(|(key, value)| text(&keys::sent(key)) + vendor_length(value) + 4).sum::<usize>().max(2)
        }
        // Python writes the exponent of 1e-7 with two digits.
        Value::Number(number) => number.to_string().len() + 2 * usize::from(number.is_f64()),
        Value::Bool(_) | Value::Null => value.to_string().len(),
    }
}
