//! Bounds the time and the stack that checking a value against a schema can take.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use super::{children, resolve};
use crate::model::Error;

/// Refuses a schema that is unsafe to compile or to check with. Adds its patterns to `patterns`.
pub(super) fn admit(root: &Value, patterns: &mut HashSet<String>) -> Result<(), Error> {
    let is_draft_04 = root.get("$schema").and_then(Value::as_str).is_some_and(|dialect| dialect.contains("draft-04"));
    let id_keyword = if is_draft_04 { "id" } else { "$id" };
    let (mut references, mut has_inner_id, mut chains) = (0, false, HashMap::new());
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
            chain(root, target, 1, &mut chains).ok_or_else(|| {
                Error::invalid(
                    "",
                    format!("a $ref leads back to itself, or through more than {MAX_CHAIN} schemas for one value"),
                )
            })?;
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

/// The longest run of schemas that apply to one value, from `node` on. `None` past the limit, as for a cycle.
fn chain(root: &Value, node: &Value, depth: usize, known: &mut HashMap<*const Value, usize>) -> Option<usize> {
    let length = match known.get(&std::ptr::from_ref(node)) {
        Some(&length) => length,
        None if depth > MAX_CHAIN => return None,
        None => {
            1 + in_place(root, node)
                .try_fold(0, |longest, next| Some(chain(root, next, depth + 1, known)?.max(longest)))?
        }
    };
    known.insert(node, length);
    (depth + length <= MAX_CHAIN + 1).then_some(length)
}

/// Whether the reason for a mismatch is cheap to find. The verdict is, because the validator memoizes it, but
/// its error holds the error of every branch of every union, which can double with each level.
pub(super) fn can_explain(root: &Value, value: &Value) -> bool {
    let mut pending = vec![(root, value)];
    let mut visits = 0;
    while let Some((node, value)) = pending.pop() {
        let before = pending.len();
        pending.extend(in_place(root, node).map(|next| (next, value)));
        let named = value.as_object().into_iter().flatten();
        pending.extend(named.filter_map(|(key, member)| Some((node.get("properties")?.get(key)?, member))));
        for schema in subschemas(node, &FOR_ANY_MEMBER).take_while(|_| children(value).next().is_some()) {
            pending.extend(children(value).map(|member| (schema, member)));
            if pending.len() > MAX_EXPLAINED_VISITS {
                return false;
            }
        }
        visits += pending.len() - before + children(value).count();
        if visits > MAX_EXPLAINED_VISITS {
            return false;
        }
    }
    true
}

fn in_place<'a>(root: &'a Value, node: &'a Value) -> impl Iterator<Item = &'a Value> {
    let target = node.get("$ref").and_then(Value::as_str).and_then(|reference| resolve(root, reference));
    subschemas(node, &FOR_THE_SAME_VALUE).chain(target)
}

fn subschemas<'a>(node: &'a Value, keywords: &'static [&'static str]) -> impl Iterator<Item = &'a Value> {
    keywords.iter().filter_map(|keyword| Some((*keyword, node.get(keyword)?))).flat_map(|(keyword, value)| {
        let holds_many =
            value.is_array() || matches!(keyword, "dependencies" | "dependentSchemas" | "patternProperties");
        children(value).take_while(move |_| holds_many).chain((!holds_many).then_some(value))
    })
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
