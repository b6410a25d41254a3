//! Declares a prompt's tools, and its choice among them.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::json;
use crate::model::ToolChoice;
use crate::tools::SentTool;
use crate::vendors::Prompt;

#[derive(Serialize)]
pub(super) struct Tool<'a> {
    name: &'a str,
    description: &'a str,
    input_schema: Cow<'a, RawValue>,
}

impl<'a> Tool<'a> {
    pub(super) fn of(tool: &'a SentTool) -> Self {
        let input_schema = without_root_combinators(&tool.schema).map_or(Cow::Borrowed(&*tool.schema), Cow::Owned);
        Self { name: &tool.name, description: &tool.description, input_schema }
    }

    /// Estimates the bytes of its JSON.
    pub(super) fn size(&self) -> usize {
        128 + self.description.len() + self.input_schema.get().len()
    }
}

/// Writes `tool_choice`, unless the API's default will do.
pub(super) fn choice(prompt: &Prompt<'_>) -> Option<Value> {
    let is_single_call = prompt.options.get("parallel_tool_calls").is_some_and(|flag| flag.get() == "false");
    let mut choice = match prompt.tool_choice {
        ToolChoice::Required | ToolChoice::Allowed { required: true, .. } => json!({"type": "any"}),
        ToolChoice::Named(tool) => json!({"type": "tool", "name": prompt.vendor_tool_name(tool)}),
        _ if is_single_call => json!({"type": "auto"}),
        _ => return None,
    };
    if is_single_call || choice["type"] == "tool" {
        choice["disable_parallel_tool_use"] = true.into();
    }
    Some(choice)
}

/// Anthropic refuses the whole request if one tool's schema has `anyOf`, `oneOf` or `allOf` at its root.
///
/// So they move into the description, and the root lists their properties. Returns `None` if there are none.
fn without_root_combinators(schema: &RawValue) -> Option<Box<RawValue>> {
    // Most schemas need not be parsed.
    if !schema.get().contains("Of\"") {
        return None;
    }
    let mut root: Value = serde_json::from_str(schema.get()).ok()?;
    let keywords = root.as_object_mut()?;
    let combinators: IndexMap<&str, Value> =
        COMBINATORS.into_iter().filter_map(|keyword| Some((keyword, keywords.shift_remove(keyword)?))).collect();
    if combinators.is_empty() {
        return None;
    }

    let branches = combinators.values().filter_map(Value::as_array).flatten();
    for (name, property) in properties_of(branches, &root) {
        root["properties"].as_object_mut()?.entry(name).or_insert(property);
    }
    let description = root["description"].as_str().unwrap_or_default();
    let description = format!("{description}\nThe input must also match: {}", json::text(&combinators));
    root["description"] = description.trim_start().into();
    Some(json::raw(&root))
}

/// Merges the properties of the branches. One that differs between them becomes a union.
fn properties_of<'a>(branches: impl Iterator<Item = &'a Value>, root: &'a Value) -> Vec<(String, Value)> {
    let mut variants_by_name: IndexMap<&String, Vec<&Value>> = IndexMap::new();
    for branch in branches.take(MAX_BRANCHES) {
        let referenced = branch["$ref"].as_str().and_then(|reference| crate::schema::resolve(root, reference));
        for (name, property) in referenced.unwrap_or(branch)["properties"].as_object().into_iter().flatten() {
            let variants = variants_by_name.entry(name).or_default();
            if !variants.contains(&property) {
                variants.push(property);
            }
        }
    }
    let merged = |variants: &[&Value]| match variants {
        [only] => Value::clone(only),
        _ => json!({"anyOf": variants}),
    };
    variants_by_name.into_iter().map(|(name, variants)| (name.clone(), merged(&variants))).collect()
}

const COMBINATORS: [&str; 3] = ["anyOf", "oneOf", "allOf"];
/// Bounds the work. The description has every branch.
const MAX_BRANCHES: usize = 64;
