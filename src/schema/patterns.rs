//! Two spellings that JavaScript's regular expressions allow, that real schemas use, and that the validator refuses.

use serde_json::Value;

pub(super) fn modernize(node: &mut Value) {
    if let Some(Value::String(pattern)) = node.get_mut("pattern") {
        *pattern = modernized(pattern);
    }
    match node {
        Value::Object(fields) => fields.values_mut().for_each(modernize),
        Value::Array(items) => items.iter_mut().for_each(modernize),
        _ => {}
    }
}

/// `[\w-.]` has a plain hyphen, since a class cannot start a range, and `[^]` is any character.
fn modernized(pattern: &str) -> String {
    let (mut modern, mut in_class) = (String::with_capacity(pattern.len()), false);
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        modern.push(c);
        match c {
            '\\' => {
                let escaped = chars.next();
                modern.extend(escaped);
                if in_class && escaped.is_some_and(|c| "wWdDsS".contains(c)) && chars.as_str().starts_with('-') {
                    modern.push('\\');
                }
            }
            '[' if !in_class && chars.as_str().starts_with("^]") => {
                chars.nth(1);
                modern.push_str(r"\s\S]");
            }
            '[' | ']' => in_class = c == '[',
            _ => {}
        }
    }
    modern
}
