//! Finds a restriction on retrieval that stands outside `maiagent`. Dropped as an unknown field, it would show too much.

use crate::json::fields::Fields;
use crate::model::{Error, shortened};

/// Refuses a body with such a field at its top, or inside an object such as `extra_body` or a misspelt `maiagent`.
pub(in crate::api) fn check_body(body: &Fields<'_>) -> Result<(), Error> {
    for (name, value) in body.iter().filter(|(name, _)| *name != "maiagent") {
        if is_restriction(name) || is_spelling_of(name, "sender") {
            return Err(misplaced(name));
        }
        if value.is_object()
            && let Ok(object) = Fields::of(value)
        {
            check_nested(&object).map_err(|error| error.within(shortened(name, 64)))?;
        }
    }
    Ok(())
}

/// Refuses an object with a restriction among its fields. A string of the same name may be an application's own tag.
pub(super) fn check_nested(object: &Fields<'_>) -> Result<(), Error> {
    for (name, value) in object.iter() {
        let is_structured = value.is_object() || value.is_array();
        let is_json_text = name == "maiagent" && value.get().starts_with("\"{");
        if is_spelling_of(name, "querymetadata") || is_json_text || (is_structured && is_restriction(name)) {
            return Err(misplaced(name));
        }
    }
    Ok(())
}

fn is_restriction(name: &str) -> bool {
    ["maiagent", "querymetadata", "knowledgebases", "labelrelations"].iter().any(|word| is_spelling_of(name, word))
}

/// Compares without regard to case, `_` and `-`.
fn is_spelling_of(name: &str, word: &str) -> bool {
    name.bytes().filter(|byte| !b"_-".contains(byte)).map(|byte| byte.to_ascii_lowercase()).eq(word.bytes())
}

fn misplaced(name: &str) -> Error {
    let message = r#"this restricts nothing here; at the top of the body, write "maiagent": {"query_metadata": {...}} or "maiagent": {"sender": "..."}"#;
    Error::invalid(shortened(name, 64), message)
}
