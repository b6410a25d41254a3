//! Takes secrets out of what is recorded. Headers are never recorded at all.

use std::sync::Arc;

use secrecy::ExposeSecret;
use serde_json::Value;

use crate::model::Secret;

pub(super) struct Secrets(pub(super) Arc<[Secret]>);

impl Secrets {
    /// Hides the configured keys, which a vendor's error may quote, and the credentials of hosted tools.
    pub(super) fn redact(&self, content: &[u8]) -> String {
        let mut text = String::from_utf8_lossy(content).into_owned();
        // Rewriting JSON rounds large numbers, so it is done only where there may be a credential.
        if CREDENTIALS.iter().any(|field| text.contains(&format!("\"{field}\""))) {
            text = serde_json::from_str(&text).map_or(HIDDEN.to_owned(), |json| without_credentials(json).to_string());
        }
        for key in self.0.iter() {
            text = text.replace(key.value.expose_secret(), HIDDEN);
        }
        text
    }
}

fn without_credentials(json: Value) -> Value {
    let field = |(name, value): (String, Value)| {
        let value = if CREDENTIALS.contains(&name.as_str()) { HIDDEN.into() } else { without_credentials(value) };
        (name, value)
    };
    match json {
        Value::Object(fields) => fields.into_iter().map(field).collect(),
        Value::Array(items) => items.into_iter().map(without_credentials).collect(),
        scalar => scalar,
    }
}

const CREDENTIALS: [&str; 5] = ["server_url", "authorization", "headers", "domain_secrets", "api_key"];
const HIDDEN: &str = "[hidden]";
