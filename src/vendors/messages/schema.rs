//! Fits a JSON Schema to what Anthropic's structured output takes. The engine checks the answer against the original.

use serde_json::{Map, Value, json};

/// Returns `None` if the schema cannot be fitted without excluding an answer that the client may expect.
pub(super) fn fit(schema: &Value) -> Option<Value> {
    Fitter { root: schema, copied_bytes: 0 }.fit(schema, 0)
}

struct Fitter<'a> {
    root: &'a Value,
    /// The size of all that references have brought in.
    copied_bytes: usize,
}

impl Fitter<'_> {
    /// Writes each reference out, so that a recursive schema runs into the limits.
    fn fit(&mut self, schema: &Value, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH || self.copied_bytes > MAX_COPIED_BYTES {
            return None;
        }
        let mut fitted = match schema["$ref"].as_str() {
            Some(reference) => {
                let target = crate::schema::resolve(self.root, reference)?;
                self.copied_bytes += target.to_string().len();
                self.fit(target, depth + 1)?
            }
            None => json!({}),
        };
        let mut hints = Map::new();
        for (keyword, value) in schema.as_object()? {
            match keyword.as_str() {
                "$ref" | "$defs" | "definitions" | "$schema" | "$comment" => {}
                "title" | "description" => fitted[keyword] = value.clone(),
                // Beside a reference, such a keyword would have to be merged with the other schema's.
                _ if schema.get("$ref").is_some() && !HINTS.contains(&keyword.as_str()) => return None,
                "type" | "required" | "enum" | "const" => fitted[keyword] = value.clone(),
                "additionalProperties" if *value == false => {}
                "items" => fitted[keyword] = self.fit(value, depth + 1)?,
                "anyOf" | "oneOf" => {
                    let choices = value.as_array()?.iter().map(|choice| self.fit(choice, depth + 1));
                    fitted["anyOf"] = choices.collect::<Option<Value>>()?;
                }
                "properties" => {
                    let mut properties = Map::new();
                    for (name, property) in value.as_object()? {
                        properties.insert(name.clone(), self.fit(property, depth + 1)?);
                    }
                    fitted[keyword] = properties.into();
                }
                _ if HINTS.contains(&keyword.as_str()) => _ = hints.insert(keyword.clone(), value.clone()),
                _ => return None,
            }
        }
        if !hints.is_empty() {
            let description = format!("{}\n{}", fitted["description"].as_str().unwrap_or_default(), Value::from(hints));
            fitted["description"] = description.trim_start().into();
        }
        closed(fitted)
    }
}

/// Anthropic wants each object closed. That would leave nothing to write for one with no listed properties.
fn closed(mut schema: Value) -> Option<Value> {
    let allows_any_value = ["type", "anyOf", "enum", "const"].iter().all(|keyword| schema.get(keyword).is_none());
    if allows_any_value {
        return None;
    }
    let kind = &schema["type"];
    if *kind == "object" || kind.as_array().is_some_and(|kinds| kinds.iter().any(|kind| kind == "object")) {
        if schema["properties"].as_object().is_none_or(Map::is_empty) {
            return None;
        }
        schema["additionalProperties"] = false.into();
    }
    Some(schema)
}

/// Keywords that Anthropic refuses in some or all forms. The model reads them in the description instead.
const HINTS: [&str; 14] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "pattern",
    "format",
    "minItems",
    "maxItems",
    "uniqueItems",
    "default",
    "examples",
];
const MAX_DEPTH: usize = 32;
const MAX_COPIED_BYTES: usize = 64 << 10;
