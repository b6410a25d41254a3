//! Takes secrets out of what is recorded. The headers that carry a key are never recorded at all.

use std::borrow::Cow;
use std::sync::Arc;

use secrecy::ExposeSecret;

use super::Direction;
use crate::json::{self, Document, Json};
use crate::model::Secret;

pub(super) struct Secrets(pub(super) Arc<[Secret]>);

/// A note's content, and how it differs from what was sent.
#[derive(Default)]
pub(super) struct Redacted {
    pub(super) text: String,
    pub(super) has_hidden: bool,
    /// Whether it had bytes that are not UTF-8.
    pub(super) has_replaced: bool,
}

impl Secrets {
    /// Hides the configured keys, and in requests and responses the credentials that a client has put in its body.
    pub(super) fn redact(&self, content: &[u8], direction: Direction) -> Redacted {
        let sent = String::from_utf8_lossy(content);
        let is_body = !matches!(direction, Direction::Decision | Direction::Tool | Direction::Headers);
        let may_have_credential = is_body && CREDENTIALS.iter().any(|name| sent.contains(&format!("\"{name}\"")));
        let text = self.without_keys(if may_have_credential { without_credentials(&sent) } else { sent.to_string() });
        Redacted { has_hidden: text != sent, has_replaced: matches!(sent, Cow::Owned(_)), text }
    }

    /// A vendor's error may quote its key, and JSON may escape a character of it.
    pub(super) fn without_keys(&self, text: String) -> String {
        self.0.iter().fold(text, |text, key| {
            let key = key.value.expose_secret();
            let text = text.replace(key, HIDDEN);
            if !key.contains(['"', '\\', '/']) {
                return text;
            }
            let escaped = key.replace('\\', "\\\\").replace('"', "\\\"");
            text.replace(&escaped, HIDDEN).replace(&escaped.replace('/', "\\/"), HIDDEN)
        })
    }
}

/// Hides the credentials at the top of a body and in its hosted tools. The rest stays as it is written.
fn without_credentials(body: &str) -> String {
    let document = Document::parse(body).ok().filter(|_| !json::nests_deeper(body.as_bytes(), MAX_DEPTH));
    // Without a structure, nothing shows where a credential stands.
    let Some(document) = document else {
        return format!("{HIDDEN} This is not valid JSON, and it may hold a credential.");
    };
    let mut credentials = Vec::new();
    for (name, value) in document.root().members() {
        if is_credential(&name, value) {
            credentials.push(value);
        } else {
            find_in_field(&name, value, &mut credentials);
        }
    }

    let mut text = String::with_capacity(body.len());
    let mut copied = 0;
    for span in credentials.into_iter().map(Json::span) {
        text.push_str(body.get(copied..span.start).unwrap_or_default());
        text.push_str(&json::text(&HIDDEN));
        copied = span.end;
    }
    text + body.get(copied..).unwrap_or_default()
}

/// Finds the tool lists of a request, of its items, and of a response or an agent inside it.
fn find_in_field<'a>(name: &str, value: Json<'a>, credentials: &mut Vec<Json<'a>>) {
    match name {
        "tools" => find_in_tools(value, credentials),
        "input" | "items" | "item" | "output" | "response" | "agent" => {
            value.elements().for_each(|element| find_in_field(name, element, credentials));
            value.members().for_each(|(name, value)| find_in_field(&name, value, credentials));
        }
        _ => {}
    }
}

/// A schema holds no credential, whatever its properties are called.
fn find_in_tools<'a>(tools: Json<'a>, credentials: &mut Vec<Json<'a>>) {
    tools.elements().for_each(|tool| find_in_tools(tool, credentials));
    for (name, value) in tools.members() {
        if is_credential(&name, value) {
            credentials.push(value);
        } else if !SCHEMAS.contains(&&*name) {
            find_in_tools(value, credentials);
        }
    }
}

fn is_credential(name: &str, value: Json<'_>) -> bool {
    CREDENTIALS.contains(&name) && !value.is_null()
}

const CREDENTIALS: [&str; 6] = ["mcp_servers", "server_url", "authorization", "headers", "domain_secrets", "api_key"];
const SCHEMAS: [&str; 5] = ["parameters", "input_schema", "inputSchema", "output_schema", "schema"];
const HIDDEN: &str = "[hidden]";
/// The search for credentials is recursive.
const MAX_DEPTH: usize = 128;
