//! Rewrites two spellings that JavaScript's regular expressions allow and real schemas use, but the validator refuses.

use serde_json::Value;

/// Rewrites every `pattern` in a schema.
pub(super) fn rewrite_all(node: &mut Value) {
    if let Some(Value::String(pattern)) = node.get_mut("pattern") {
        *pattern = rewrite(pattern);
    }
    match node {
        Value::Object(fields) => fields.values_mut().for_each(rewrite_all),
        Value::Array(items) => items.iter_mut().for_each(rewrite_all),
        _ => {}
    }
}

/// `[\w-.]` has a plain hyphen, since a class cannot start a range, and `[^]` is any character.
fn rewrite(pattern: &str) -> String {
    let mut rewritten = String::with_capacity(pattern.len());
    let mut in_class = false;
    let mut chars = pattern.chars();
    while let Some(c) = chars.next() {
        rewritten.push(c);
        match c {
            '\\' => {
                let escaped = chars.next();
                rewritten.extend(escaped);
                if in_class && escaped.is_some_and(|c| "wWdDsS".contains(c)) && chars.as_str().starts_with('-') {
                    rewritten.push('\\');
                }
            }
            '[' if !in_class && chars.as_str().starts_with("^]") => {
                chars.nth(1);
                rewritten.push_str(r"\s\S]");
            }
            '[' | ']' => in_class = c == '[',
            _ => {}
        }
    }
    rewritten
}
