//! Takes secrets out of what is recorded. Headers are never recorded at all.

use std::sync::Arc;

use secrecy::ExposeSecret;
use serde_json::Value;

use super::Direction;
use crate::model::Secret;

pub(super) struct Secrets(pub(super) Arc<[Secret]>);

impl Secrets {
    /// Hides the configured keys, and in requests and responses the credentials that a client has put in its body.
    pub(super) fn redact(&self, content: &[u8], direction: Direction) -> String {
        let text = String::from_utf8_lossy(content).into_owned();
        let is_body = !matches!(direction, Direction::Decision | Direction::Tool);
        if !is_body || !has_field(&text, &CREDENTIALS) {
            return self.without_keys(text);
        }
        self.without_keys(match serde_json::from_str::<Value>(&text) {
            Ok(mut body) => {
                // Writing JSON again rounds large numbers, so it is done only where something is hidden.
                if hide_in_body(&mut body) { body.to_string() } else { text }
            }
            // Without a structure, nothing shows where a credential stands.
            Err(_) => format!("{HIDDEN} This is not valid JSON, and it may hold a credential."),
        })
    }

    /// A vendor's error may quote its key.
    pub(super) fn without_keys(&self, text: String) -> String {
        self.0.iter().fold(text, |text, key| text.replace(key.value.expose_secret(), HIDDEN))
    }
}

fn has_field(text: &str, names: &[&str]) -> bool {
    names.iter().any(|name| text.contains(&format!("\"{name}\"")))
}

/// Hides the credentials that stand at the top of a body, or in one of its hosted tools. Returns whether it hid any.
fn hide_in_body(body: &mut Value) -> bool {
    let mut has_hidden = hide_own_fields(body);
    has_hidden |= hide_in_tool_lists(body);
    has_hidden
}

/// Finds the tool lists of a request, of its items, and of a response or an agent inside it.
fn hide_in_tool_lists(holder: &mut Value) -> bool {
    match holder {
        Value::Array(holders) => hide_in_each(holders.iter_mut(), hide_in_tool_lists),
        Value::Object(fields) => fields.iter_mut().fold(false, |has_hidden, (name, value)| match name.as_str() {
            "tools" => hide_in_hosted_tools(value) | has_hidden,
            "input" | "items" | "item" | "output" | "response" | "agent" => hide_in_tool_lists(value) | has_hidden,
            _ => has_hidden,
        }),
        _ => false,
    }
}

/// A schema holds no credential, whatever its properties are called.
fn hide_in_hosted_tools(tools: &mut Value) -> bool {
    let has_hidden = hide_own_fields(tools);
    let has_hidden_inside = match tools {
        Value::Array(entries) => hide_in_each(entries.iter_mut(), hide_in_hosted_tools),
        Value::Object(fields) => {
            let others = fields.iter_mut().filter(|(name, _)| !SCHEMAS.contains(&name.as_str()));
            hide_in_each(others.map(|(_, value)| value), hide_in_hosted_tools)
        }
        _ => false,
    };
    has_hidden || has_hidden_inside
}

fn hide_in_each<'a>(values: impl Iterator<Item = &'a mut Value>, hide: fn(&mut Value) -> bool) -> bool {
    values.map(hide).filter(|has_hidden| *has_hidden).count() > 0
}

fn hide_own_fields(object: &mut Value) -> bool {
    let fields = object.as_object_mut().into_iter().flatten();
    let credentials = fields.filter(|(name, value)| CREDENTIALS.contains(&name.as_str()) && !value.is_null());
    hide_in_each(credentials.map(|(_, value)| value), |value| {
        *value = HIDDEN.into();
        true
    })
}

const CREDENTIALS: [&str; 6] = ["mcp_servers", "server_url", "authorization", "headers", "domain_secrets", "api_key"];
const SCHEMAS: [&str; 5] = ["parameters", "input_schema", "inputSchema", "output_schema", "schema"];
const HIDDEN: &str = "[hidden]";
