//! Reads JSON in each of the forms that MaiAgent's pages and samples use.

use serde_json::Value;

use crate::tools::folded;

/// Returns a field in snake case or in camel case.
pub(super) fn field<'a>(object: &'a Value, name: &str) -> &'a Value {
    let name = folded(name);
    let mut fields = object.as_object().into_iter().flatten();
    fields.find(|(key, _)| folded(key) == name).map_or(&Value::Null, |(_, value)| value)
}

/// Reads a boolean, which MaiAgent's pages write as `"True"` or `"False"`.
pub(super) fn flag(value: &Value) -> Option<bool> {
    value.as_bool().or_else(|| value.as_str()?.trim().to_ascii_lowercase().parse().ok())
}
