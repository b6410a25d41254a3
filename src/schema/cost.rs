//! Bounds the time and the stack that checking a value against a schema can take.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{children, resolve};
use crate::model::Error;

/// Refuses a schema that is unsafe to compile or to check with. Adds its patterns to `patterns`.
pub(super) fn check_limits(root: &Value, patterns: &mut HashSet<String>) -> Result<(), Error> {
    let is_draft_04 = root.get("$schema").and_then(Value::as_str).is_some_and(|dialect| dialect.contains("draft-04"));
    let id_keyword = if is_draft_04 { "id" } else { "$id" };
    let mut references = 0;
    let mut has_inner_id = false;
    let mut chain_lengths = HashMap::new();
    let mut pending = vec![root];
    while let Some(node) = pending.pop() {
        pending.extend(children(node));
        let text = |keyword| node.get(keyword).and_then(Value::as_str);
        has_inner_id |= text(id_keyword).is_some() && !std::ptr::eq(node, root);
        if text("$dynamicRef").or(text("$recursiveRef")).is_some() {
            return Err(Error::unsupported("", "a checked schema cannot have dynamic references; use $ref"));
        }
        if let Some(reference) = text("$ref") {
            references += 1;
            let target = resolve(root, reference).ok_or_else(|| unresolved(reference))?;
            if chain_length(root, target, 1, &mut chain_lengths).is_none() {
                let message =
                    format!("a $ref leads back to itself, or through more than {MAX_CHAIN} schemas for one value");
                return Err(Error::invalid("", message));
            }
        }
        let keyed = node.get("patternProperties").and_then(Value::as_object).into_iter().flat_map(|map| map.keys());
        for pattern in keyed.map(String::as_str).chain(text("pattern")) {
            if pattern.chars().count() > MAX_PATTERN_CHARS {
                return Err(Error::invalid(
                    "",
                    format!("a checked pattern may have at most {MAX_PATTERN_CHARS} characters"),
                ));
            }
            patterns.insert(pattern.to_owned());
        }
        if references > MAX_REFERENCES || patterns.len() > MAX_PATTERNS {
            let limits = format!("{MAX_REFERENCES} $refs each and {MAX_PATTERNS} distinct patterns together");
            return Err(Error::invalid("", format!("checked schemas may have at most {limits}")));
        }
    }
    // An inner id changes what the references below it mean, and so voids the bound on their chains.
    if has_inner_id && references > 0 {
        return Err(Error::unsupported(
            "",
            format!("a checked schema with $refs may have {id_keyword} at its root only"),
        ));
    }
    Ok(())
}

fn unresolved(reference: &str) -> Error {
    let why = if reference.starts_with('#') { "points at nothing" } else { "is remote, and is never fetched" };
    Error::invalid("", format!("the $ref {} {why}; point it at an entry of $defs", crate::model::quoted(reference)))
}

/// Measures the longest chain of schemas that apply to one value, from `node` on.
///
/// Returns `None` past the limit, and so for a cycle. `known` has the nodes that were measured before.
fn chain_length(root: &Value, node: &Value, depth: usize, known: &mut HashMap<*const Value, usize>) -> Option<usize> {
    let length = match known.get(&std::ptr::from_ref(node)) {
        Some(&length) => length,
        None if depth > MAX_CHAIN => return None,
        None => {
            let mut longest = 0;
            for next in for_the_same_value(root, node) {
                longest = longest.max(chain_length(root, next, depth + 1, known)?);
            }
            1 + longest
        }
    };
    known.insert(node, length);
    (depth + length <= MAX_CHAIN + 1).then_some(length)
}

/// Whether the reason for a mismatch is cheap to find.
///
/// The validator memoizes whether a value matches. Its error, though, holds the error of every branch of every union,
/// and so can double with each level.
pub(super) fn can_explain(root: &Value, value: &Value) -> bool {
    let mut pending = vec![(root, value)];
    let mut visits = 0;
    while let Some((node, value)) = pending.pop() {
        let before = pending.len();
        pending.extend(for_the_same_value(root, node).map(|next| (next, value)));
        let named = value.as_object().into_iter().flatten();
        pending.extend(named.filter_map(|(key, member)| Some((node.get("properties")?.get(key)?, member))));
        if children(value).next().is_some() {
            for schema in subschemas(node, &FOR_ANY_MEMBER) {
                pending.extend(children(value).map(|member| (schema, member)));
                if pending.len() > MAX_EXPLAINED_VISITS {
                    return false;
                }
            }
        }
        visits += pending.len() - before + children(value).count();
        if visits > MAX_EXPLAINED_VISITS {
            return false;
        }
    }
    true
}

/// Lists the schemas that `node` applies to its own value, rather than to a member of it.
fn for_the_same_value<'a>(root: &'a Value, node: &'a Value) -> impl Iterator<Item = &'a Value> {
    let target = node.get("$ref").and_then(Value::as_str).and_then(|reference| resolve(root, reference));
    subschemas(node, &FOR_THE_SAME_VALUE).into_iter().chain(target)
}

/// Lists the schemas under these keywords.
fn subschemas<'a>(node: &'a Value, keywords: &[&str]) -> Vec<&'a Value> {
    let mut schemas = Vec::new();
    for &keyword in keywords {
        let Some(value) = node.get(keyword) else { continue };
        if value.is_array() || matches!(keyword, "dependencies" | "dependentSchemas" | "patternProperties") {
            schemas.extend(children(value));
        } else {
            schemas.push(value);
        }
    }
    schemas
}

const FOR_THE_SAME_VALUE: [&str; 9] =
    ["allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependencies", "dependentSchemas"];
const FOR_ANY_MEMBER: [&str; 9] = [
    "items",
    "prefixItems",
    "additionalItems",
    "unevaluatedItems",
    "contains",
    "additionalProperties",
    "patternProperties",
    "unevaluatedProperties",
    "propertyNames",
];

const MAX_CHAIN: usize = 32;
const MAX_REFERENCES: usize = 1000;
const MAX_PATTERNS: usize = 256;
const MAX_PATTERN_CHARS: usize = 4096;
const MAX_EXPLAINED_VISITS: usize = 20_000;
