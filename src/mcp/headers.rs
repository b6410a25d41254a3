//! The headers in which the stateless revision repeats parts of a call, so that a gateway can route it.

use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::model::ListedTool;

/// Returns the tool's name, and each argument that its schema marks with `x-mcp-header`.
pub(super) fn of_call(tool: &ListedTool, arguments: &RawValue) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.extend(encoded(&tool.name).map(|name| (HeaderName::from_static("mcp-name"), name)));
    if tool.schema.get().contains(MARK) {
        add_marked(&serde_json::from_str(tool.schema.get()).unwrap_or_default(), arguments, &mut headers);
    }
    headers
}

fn add_marked(schema: &Value, object: &RawValue, headers: &mut HeaderMap) {
    let Ok(fields) = serde_json::from_str::<HashMap<String, &RawValue>>(object.get()) else { return };
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let Some(value) = fields.get(key) else { continue };
        let name = property[MARK].as_str().and_then(|name| HeaderName::try_from(format!("mcp-param-{name}")).ok());
        match name.zip(as_text(value).as_deref().and_then(encoded)) {
            Some((name, text)) if headers.len() < MAX_HEADERS => drop(headers.insert(name, text)),
            _ => add_marked(property, value, headers),
        }
    }
}

/// Returns `None` unless it is a string, a number or a boolean.
fn as_text(value: &RawValue) -> Option<String> {
    match value.get().as_bytes().first()? {
        b'"' => serde_json::from_str(value.get()).ok(),
        b'{' | b'[' | b'n' => None,
        _ => Some(value.get().to_owned()),
    }
}

/// Writes a text that a header could not carry in base64, between the revision's marks.
fn encoded(text: &str) -> Option<HeaderValue> {
    let is_printable = text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
    let looks_encoded = text.starts_with("=?base64?") && text.ends_with("?=");
    if is_printable && text.trim() == text && !looks_encoded {
        return HeaderValue::try_from(text).ok();
    }
    HeaderValue::try_from(format!("=?base64?{}?=", BASE64_STANDARD.encode(text))).ok()
}

const MARK: &str = "x-mcp-header";
const MAX_HEADERS: usize = 64;
