//! Applies an agent's JSON Patch (RFC 6902) to the state that it shares with its client.

use serde_json::Value;

/// Applies one operation. Returns `None` if it does not fit the state. What it copies is added to `copied_bytes`.
pub(super) fn apply(state: &mut Value, operation: &Value, copied_bytes: &mut usize) -> Option<()> {
    let path = operation["path"].as_str().filter(|path| path.matches('/').count() <= MAX_PATH_DEPTH)?;
    match operation["op"].as_str()? {
        "add" => add(state, path, operation.get("value")?.clone())?,
        "replace" => *state.pointer_mut(path)? = operation.get("value")?.clone(),
        "remove" => remove(state, path)?,
        kind @ ("copy" | "move") => {
            let from = operation["from"].as_str()?;
            // The parser limits nesting, which repeated copies could otherwise deepen without end.
            let json = state.pointer(from)?.to_string();
            *copied_bytes += json.len();
            let value = serde_json::from_str(&json).ok()?;
            if kind == "move" {
                remove(state, from)?;
            }
            add(state, path, value)?;
        }
        "test" => {}
        _ => return None,
    }
    Some(())
}

fn add(state: &mut Value, path: &str, value: Value) -> Option<()> {
    if path.is_empty() {
        *state = value;
        return Some(());
    }
    match parent_and_key(state, path)? {
        (Value::Object(members), key) => drop(members.insert(key, value)),
        (Value::Array(items), key) if key == "-" => items.push(value),
        (Value::Array(items), key) => items.insert(key.parse().ok().filter(|index| *index <= items.len())?, value),
        _ => return None,
    }
    Some(())
}

fn remove(state: &mut Value, path: &str) -> Option<()> {
    match parent_and_key(state, path)? {
        (Value::Object(members), key) => members.shift_remove(&key)?,
        (Value::Array(items), key) => items.remove(key.parse().ok().filter(|index| *index < items.len())?),
        _ => return None,
    };
    Some(())
}

fn parent_and_key<'a>(state: &'a mut Value, path: &str) -> Option<(&'a mut Value, String)> {
    let (parent, key) = path.rsplit_once('/')?;
    Some((state.pointer_mut(parent)?, key.replace("~1", "/").replace("~0", "~")))
}

const MAX_PATH_DEPTH: usize = 64;
