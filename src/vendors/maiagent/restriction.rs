//! `queryMetadata`, which says what a turn may retrieve. A request may narrow the operator's, and never widen it.
//!
//! MaiAgent does not say what an empty list means, nor how a list of files combines with `has_user_selected_all`.
//! So whatever could mean more under some reading is refused.

use std::collections::HashSet;

use serde_json::{Map, Value, json};

use super::knowledge::field;
use crate::model::Error;
use crate::tools::folded;

/// Combines the operator's restriction with a request's.
pub(super) fn narrowed(set: &Value, requested: &Value) -> Result<Value, Error> {
    check_known_keys(requested, &[BASES, LABELS])?;
    let mut combined = set.clone();
    if let Value::Array(entries) = field(requested, BASES) {
        put(&mut combined, BASES, narrowed_bases(field(set, BASES), entries)?);
    } else if !field(requested, BASES).is_null() {
        return Err(Error::invalid(BASES, "expected a list"));
    }
    match (field(set, LABELS), field(requested, LABELS)) {
        (_, Value::Null) => {}
        (set, requested) if set == requested => {}
        (_, requested) if !is_label_rule(requested) => {
            return Err(Error::invalid(
                LABELS,
                "write an operator, AND or OR, and at least one condition with a label_id",
            ));
        }
        (Value::Null, requested) => put(&mut combined, LABELS, requested.clone()),
        (set, requested) => put(&mut combined, LABELS, json!({"operator": "AND", "conditions": [set, requested]})),
    }
    Ok(combined)
}

/// Limits a restriction, if there is one, to these knowledge bases.
pub(super) fn limited_to(set: Option<&Value>, bases: &[&str]) -> Result<Value, Error> {
    let mut limited = set.cloned().unwrap_or_else(|| json!({}));
    let entry = |base: &&str| match field(&limited, BASES) {
        Value::Null => Ok(json!({BASE_ID: base, SELECTS_ALL: true})),
        allowed => entry_for(allowed, base).cloned().ok_or_else(|| {
            Error::invalid("vector_store_ids", "query_metadata leaves out the knowledge base of one of these")
        }),
    };
    let entries = bases.iter().map(entry).collect::<Result<_, _>>()?;
    put(&mut limited, BASES, entries);
    Ok(limited)
}

pub(super) fn base_ids(set: &Value) -> impl Iterator<Item = &str> {
    field(set, BASES).as_array().into_iter().flatten().filter_map(|entry| field(entry, BASE_ID).as_str())
}

/// Whether a restriction allows every file of a knowledge base.
pub(super) fn shows_all_of(set: &Value, base: &str) -> bool {
    let has_base = field(set, BASES).is_null() || entry_for(field(set, BASES), base).is_some_and(is_whole);
    has_base && check_known_keys(set, &[BASES]).is_ok()
}

/// Whether a restriction names any knowledge base or label, and has no part that could mean all of them.
pub(super) fn restricts(requested: &Value) -> bool {
    let names_base = field(requested, BASES).as_array().is_some_and(|entries| {
        !entries.is_empty()
            && entries.iter().all(|entry| field(entry, BASE_ID).as_str().is_some_and(|id| !id.is_empty()))
    });
    let names_label = is_label_rule(field(requested, LABELS));
    let has_no_empty_part =
        (names_base || field(requested, BASES).is_null()) && (names_label || field(requested, LABELS).is_null());
    (names_base || names_label) && has_no_empty_part && check_known_keys(requested, &[BASES, LABELS]).is_ok()
}

fn narrowed_bases(allowed: &Value, entries: &[Value]) -> Result<Value, Error> {
    if allowed.as_array().is_some_and(|allowed| allowed == entries) {
        return Ok(allowed.clone());
    }
    if entries.is_empty() {
        return Err(Error::invalid(BASES, "an empty list may mean all of them; name at least one"));
    }
    let narrowed_entry = |entry: &Value| {
        check_known_keys(entry, &[BASE_ID, SELECTS_ALL, ID_LISTS[0], ID_LISTS[1]])
            .map_err(|error| error.within(BASES))?;
        let base = field(entry, BASE_ID).as_str().ok_or_else(|| Error::missing(BASE_ID).within(BASES))?;
        let narrowed = match allowed {
            Value::Null => Some(entry.clone()),
            allowed => entry_for(allowed, base).and_then(|set| narrowed_entry(set, entry)),
        };
        narrowed.ok_or_else(|| {
            Error::invalid(BASES, "a request may narrow what the model's configuration sets, but not widen it")
        })
    };
    entries.iter().map(narrowed_entry).collect()
}

/// Returns the entry for one knowledge base, unless the request's may show more than the operator's.
fn narrowed_entry(set: &Value, requested: &Value) -> Option<Value> {
    if is_whole(set) || set == requested {
        return Some(requested.clone());
    }
    if requested.as_object()?.len() == 1 {
        return Some(set.clone());
    }
    if field(set, SELECTS_ALL) != false || field(requested, SELECTS_ALL) == true {
        return None;
    }
    let mut narrowed = set.clone();
    for list in ID_LISTS {
        let allowed = ids(set, list);
        let chosen = field(requested, list);
        if chosen.is_null() || chosen == field(set, list) {
            continue;
        }
        if ids(requested, list).is_empty() || !ids(requested, list).iter().all(|id| allowed.contains(id)) {
            return None;
        }
        put(&mut narrowed, list, chosen.clone());
    }
    Some(narrowed)
}

fn entry_for<'a>(entries: &'a Value, base: &str) -> Option<&'a Value> {
    let is_for_base = |entry: &&Value| field(entry, BASE_ID).as_str().is_some_and(|id| id.eq_ignore_ascii_case(base));
    entries.as_array()?.iter().find(is_for_base)
}

fn is_whole(entry: &Value) -> bool {
    let has_only_known_keys = check_known_keys(entry, &[BASE_ID, SELECTS_ALL, ID_LISTS[0], ID_LISTS[1]]).is_ok();
    let lists_nothing = |list: &&str| field(entry, list).is_null() || *field(entry, list) == json!([]);
    has_only_known_keys && field(entry, SELECTS_ALL) != false && ID_LISTS.iter().all(lists_nothing)
}

fn ids<'a>(entry: &'a Value, list: &str) -> &'a [Value] {
    field(entry, list).as_array().map_or(&[], Vec::as_slice)
}

/// A vendor that cannot read a rule may ignore it, and with it the operator's rule beside it.
fn is_label_rule(rule: &Value) -> bool {
    let is_label = |condition: &Value| {
        let has_id = field(condition, "label_id").as_str().is_some_and(|id| !id.trim().is_empty());
        has_id && check_known_keys(condition, &["label_id"]).is_ok()
    };
    let conditions = rule["conditions"].as_array().filter(|conditions| !conditions.is_empty());
    matches!(rule["operator"].as_str(), Some("AND" | "OR"))
        && check_known_keys(rule, &["operator", "conditions"]).is_ok()
        && conditions.is_some_and(|conditions| {
            conditions.iter().all(|condition| is_label(condition) || is_label_rule(condition))
        })
}

/// Refuses other keys, and a key that comes twice. The vendor reads a key in snake case or in camel case only.
fn check_known_keys(object: &Value, known: &[&str]) -> Result<(), Error> {
    let mut seen = HashSet::new();
    for key in object.as_object().into_iter().flat_map(Map::keys) {
        let name = known.iter().find(|name| key == *name || *key == camel_case(name));
        if !name.is_some_and(|name| seen.insert(name)) {
            return Err(Error::invalid(
                "",
                format!("beside a restriction, only {} may be set, once each", known.join(", ")),
            ));
        }
    }
    Ok(())
}

fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let first = words.next().unwrap_or_default().to_owned();
    words.fold(first, |camel, word| {
        let (initial, rest) = word.split_at(1);
        camel + &initial.to_ascii_uppercase() + rest
    })
}

/// Sets a field, in place of any other spelling of it.
fn put(object: &mut Value, name: &str, value: Value) {
    if let Value::Object(fields) = object {
        fields.retain(|key, _| folded(key) != folded(name));
        fields.insert(name.to_owned(), value);
    }
}

const BASES: &str = "knowledge_bases";
const LABELS: &str = "label_relations";
const BASE_ID: &str = "knowledge_base_id";
const SELECTS_ALL: &str = "has_user_selected_all";
const ID_LISTS: [&str; 2] = ["chatbot_file_ids", "faq_ids"];
