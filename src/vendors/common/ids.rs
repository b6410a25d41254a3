//! Checks the ids that vendors give, and makes those that they want from us.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, utf8_percent_encode};
use serde_json::Value;

/// Returns a vendor's id, if it is safe to put in a path.
pub(in crate::vendors) fn path_safe(id: &Value) -> Option<&str> {
    id.as_str().filter(|id| (1..=200).contains(&id.len()) && id.chars().all(is_plain))
}

/// Whether every server takes this character in an id or a tool's name.
pub(in crate::vendors) fn is_plain(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

/// Escapes any other id, so that it stays one segment of a path or one value of a query.
pub(in crate::vendors) fn escaped(id: &str) -> PercentEncode<'_> {
    const NOT_PLAIN: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(id, NOT_PLAIN)
}

/// Makes 32 random hex digits.
pub(in crate::vendors) fn random_hex() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// Makes a random UUID of version 4.
pub(in crate::vendors) fn uuid() -> String {
    uuid::Uuid::new_v4().to_string()
}
