//! The `headers` of a table: more header lines for every request to a server.

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use indexmap::IndexMap;
use schemars::JsonSchema;
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::source::Source;
use super::spanned::Spanned;
use crate::model::Secret;

#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct HeadersTable(IndexMap<Spanned<String>, ValueSetting>);

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "write a string, or for a secret { env = \"VARIABLE\" } or { file = \"PATH\" }")]
enum ValueSetting {
    Plain(String),
    Secret(SecretSetting),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct SecretSetting {
    env: Option<String>,
    file: Option<String>,
    /// Goes before the secret, as `Bearer ` does.
    #[serde(default)]
    prefix: String,
}

impl HeadersTable {
    /// Returns the headers, and the secrets in them. `key_header` is the one that the table's key goes in, if any.
    pub(super) fn checked(
        &self,
        source: &Source<'_>,
        key_header: Option<&str>,
    ) -> Result<(HeaderMap, Vec<Secret>), String> {
        let mut headers = HeaderMap::new();
        let mut secrets = Vec::new();
        for (written, setting) in &self.0 {
            let mistake = |cause: String| source.mistake(written.span(), &cause);
            let name = header_name(written.get_ref()).map_err(mistake)?;
            if headers.contains_key(&name) || key_header == Some(name.as_str()) {
                return Err(mistake(format!("the header {name} is set already, by the key or by another entry")));
            }
            let (value, secret) = setting.read(&name, source).map_err(mistake)?;
            headers.insert(name, value);
            secrets.extend(secret);
        }
        Ok((headers, secrets))
    }
}

impl ValueSetting {
    fn read(&self, name: &HeaderName, source: &Source<'_>) -> Result<(HeaderValue, Option<Secret>), String> {
        let header_value = |text: &str| {
            HeaderValue::from_str(text.trim()).map_err(|_| format!("the value of {name} must be one line of text"))
        };
        match self {
            Self::Plain(_) if CREDENTIALS.iter().any(|end| name.as_str().ends_with(end)) => {
                Err(format!("secrets never go in this file; write {name} = {{ env = \"VARIABLE\" }}"))
            }
            Self::Plain(text) => Ok((header_value(text)?, None)),
            Self::Secret(setting) => {
                let secret = setting.read(source)?;
                let mut value = header_value(&format!("{}{}", setting.prefix, secret.value.expose_secret()))?;
                value.set_sensitive(true);
                Ok((value, Some(secret)))
            }
        }
    }
}

impl SecretSetting {
    fn read(&self, source: &Source<'_>) -> Result<Secret, String> {
        match (&self.env, &self.file) {
            (Some(variable), None) => source.keys.read_variable(variable),
            (None, Some(path)) => source.keys.read_file(&source.directory().join(path), source.inputs),
            _ => Err("a secret needs exactly one of env and file".to_owned()),
        }
    }
}

/// Checks the name of a header that the operator may set. The error does not repeat it, in case it is a pasted key.
pub(super) fn header_name(name: &str) -> Result<HeaderName, String> {
    let name = HeaderName::try_from(name.trim()).map_err(|_| "write a header's name alone, like api-key".to_owned())?;
    if OWN_HEADERS.contains(&name.as_str()) {
        return Err(format!("the bridge writes the header {name}; remove it"));
    }
    Ok(name)
}

/// The ends of the names of headers that always hold a secret.
const CREDENTIALS: [&str; 6] = ["authorization", "api-key", "apikey", "subscription-key", "secret", "cookie"];
/// The headers on which framing, decoding, retries or tracing depend.
const OWN_HEADERS: [&str; 9] = [
    "accept-encoding",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "idempotency-key",
    "traceparent",
    "transfer-encoding",
    "upgrade",
];
