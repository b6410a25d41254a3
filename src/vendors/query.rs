//! The query of a base URL. Gateways take their keys there, so all of it but a version is treated as a secret.

use percent_encoding::percent_decode_str;

use crate::model::Secret;

#[derive(Clone, Default)]
pub(crate) struct Query(String);

impl Query {
    /// Splits a URL at its `?`.
    pub(crate) fn split_from(url: &str) -> (&str, Self) {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        (base, Self(query.to_owned()))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn expose(&self) -> &str {
        &self.0
    }

    /// Writes the query without its values.
    pub(super) fn hidden(&self) -> String {
        let pairs = self.pairs().map(|(name, value)| match name {
            PUBLIC_NAME => format!("{name}={value}"),
            "" => "[hidden]".to_owned(),
            _ => format!("{name}=[hidden]"),
        });
        pairs.collect::<Vec<_>>().join("&")
    }

    /// Returns the values to take out of what a vendor says, both as written and decoded.
    pub(super) fn secrets(&self, setting: &str) -> Vec<Secret> {
        let values = self.pairs().filter(|(name, value)| *name != PUBLIC_NAME && value.len() >= MIN_SECRET_BYTES);
        let forms = values.flat_map(|(_, value)| [value.into(), percent_decode_str(value).decode_utf8_lossy()]);
        forms.map(|form| Secret { value: form.as_ref().into(), setting: setting.to_owned() }).collect()
    }

    /// Lists the names and values. A part without `=` is a value alone.
    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or(("", pair)))
    }
}

const PUBLIC_NAME: &str = "api-version";
/// A shorter value, such as `1` or `true`, is no key, and hiding it would garble ordinary text.
const MIN_SECRET_BYTES: usize = 8;
