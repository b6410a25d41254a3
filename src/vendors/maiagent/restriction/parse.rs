//! Reads a restriction as an operator or a client writes it.
//!
//! MaiAgent may ignore a part that it cannot read, and then shows more. So whatever is empty, unknown or ambiguous is
//! an error.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::{BASES, Base, LABELS, NO_ID, Restriction};
use crate::model::{Error, quoted, shortened};
use crate::tools::folded;
use crate::vendors::maiagent::fields::flag;

impl Restriction {
    pub(in crate::vendors::maiagent) fn parse(written: &Value) -> Result<Self, Error> {
        let [bases, labels] = known_fields(written, [BASES, LABELS])?;
        if bases.is_none() && labels.is_none() {
            return Err(Error::invalid(
                "",
                format!("this restricts nothing; set {BASES} or {LABELS}, or leave it out"),
            ));
        }
        Ok(Self {
            knowledge_bases: bases.map(knowledge_bases).transpose().map_err(|error| error.within(BASES))?,
            label_relations: labels.map(label_rule).transpose().map_err(|error| error.within(LABELS))?,
        })
    }

    /// Returns the form that [`Self::parse`] reads back unchanged.
    pub(in crate::vendors::maiagent) fn to_written(&self) -> Value {
        let list = |ids: &Option<Vec<String>>| ids.as_ref().map_or(json!(ALL), |ids| json!(ids));
        let entry = |base: &Base| match base.is_whole() {
            true => json!(base),
            false => json!({BASE_ID: base.id, FILES: list(&base.chatbot_file_ids), FAQS: list(&base.faq_ids)}),
        };
        let bases: Option<Value> = self.knowledge_bases.as_ref().map(|bases| bases.iter().map(entry).collect());
        json!({BASES: bases, LABELS: self.label_relations})
    }
}

fn knowledge_bases(list: &Value) -> Result<Vec<Base>, Error> {
    let bases = at_least_one(list, base)?;
    let mut seen = HashSet::new();
    match bases.iter().find(|base| !seen.insert(base.id.to_ascii_lowercase())) {
        Some(base) => {
            Err(Error::invalid("", format!("{} comes twice; give each knowledge base one entry", quoted(&base.id))))
        }
        None => Ok(bases),
    }
}

fn base(entry: &Value) -> Result<Base, Error> {
    let [base_id, selects_all, files, faqs] = known_fields(entry, [BASE_ID, SELECTS_ALL, FILES, FAQS])?;
    let base_id = required(BASE_ID, base_id, id)?;
    let selects_all =
        selects_all.map(|value| flag(value).ok_or_else(|| Error::invalid(SELECTS_ALL, "write true or false")));
    let selects_all = selects_all.transpose()?;
    if selects_all.is_none() && files.is_none() && faqs.is_none() {
        return Ok(Base::whole(base_id, None));
    }

    let files = selection(files).map_err(|error| error.within(FILES))?;
    let faqs = selection(faqs).map_err(|error| error.within(FAQS))?;
    let has_ids = [&files, &faqs].into_iter().flatten().any(|ids| !ids.is_empty());
    if selects_all == Some(true) && has_ids {
        let message = "MaiAgent does not say what true means beside a list of ids; write false to allow only those";
        return Err(Error::invalid(SELECTS_ALL, message));
    }
    if selects_all == Some(true) || (files.is_none() && faqs.is_none()) {
        return Ok(Base::whole(base_id, Some(true)));
    }
    if !has_ids && files.is_some() && faqs.is_some() {
        let message = format!("this selects nothing, which may mean everything; name an id in {FILES} or {FAQS}");
        return Err(Error::invalid("", message));
    }
    let never_empty = |ids: Vec<String>| if ids.is_empty() { vec![NO_ID.to_owned()] } else { ids };
    Ok(Base {
        id: base_id,
        has_user_selected_all: Some(false),
        chatbot_file_ids: files.map(never_empty),
        faq_ids: faqs.map(never_empty),
    })
}

/// Reads a list of ids, or `None` for all. A list that is left out allows nothing, though MaiAgent would allow all.
fn selection(list: Option<&Value>) -> Result<Option<Vec<String>>, Error> {
    match list {
        None => Ok(Some(Vec::new())),
        Some(Value::Array(ids)) => each(ids, id).map(Some),
        Some(Value::String(word)) if word.trim().eq_ignore_ascii_case(ALL) => Ok(None),
        Some(_) => Err(Error::invalid("", format!("write a list of ids, or \"{ALL}\""))),
    }
}

fn label_rule(rule: &Value) -> Result<Value, Error> {
    let [operator, conditions] = known_fields(rule, ["operator", "conditions"])?;
    let operator = operator.and_then(Value::as_str).unwrap_or_default().trim().to_ascii_uppercase();
    if !matches!(operator.as_str(), "AND" | "OR") {
        return Err(Error::invalid("operator", "write AND or OR"));
    }
    let conditions = required("conditions", conditions, |list| at_least_one(list, label_condition))?;
    Ok(json!({"operator": operator, "conditions": conditions}))
}

fn label_condition(condition: &Value) -> Result<Value, Error> {
    match known_fields(condition, [LABEL_ID, "operator", "conditions"])? {
        [label, None, None] => Ok(json!({LABEL_ID: required(LABEL_ID, label, id)?})),
        [None, ..] => label_rule(condition),
        _ => Err(Error::invalid("", "write either a label_id, or an operator with conditions")),
    }
}

fn id(value: &Value) -> Result<String, Error> {
    let id = value.as_str().map(str::trim).filter(|id| !id.is_empty());
    id.map(str::to_owned).ok_or_else(|| Error::invalid("", "write an id, as a string that is not empty"))
}

fn required<T>(name: &str, value: Option<&Value>, read: fn(&Value) -> Result<T, Error>) -> Result<T, Error> {
    read(value.ok_or_else(|| Error::missing(name))?).map_err(|error| error.within(name))
}

fn at_least_one<T>(list: &Value, read: fn(&Value) -> Result<T, Error>) -> Result<Vec<T>, Error> {
    match list.as_array() {
        None => Err(Error::invalid("", "expected a list")),
        Some(entries) if entries.is_empty() => Err(Error::invalid("", "an empty list may mean all; name at least one")),
        Some(entries) => each(entries, read),
    }
}

fn each<T>(entries: &[Value], read: fn(&Value) -> Result<T, Error>) -> Result<Vec<T>, Error> {
    let read = |(index, entry)| read(entry).map_err(|error| error.within(format_args!("[{index}]")));
    entries.iter().enumerate().map(read).collect()
}

/// Returns an object's values under these names, in snake case or camel case. Any other key is an error.
fn known_fields<'a, const N: usize>(object: &'a Value, names: [&str; N]) -> Result<[Option<&'a Value>; N], Error> {
    let expected = || names.join(", ");
    let object =
        object.as_object().ok_or_else(|| Error::invalid("", format!("expected an object with {}", expected())))?;
    let mut values = [None; N];
    for (key, value) in object {
        let Some((_, slot)) = names.iter().zip(&mut values).find(|(name, _)| folded(name) == folded(key)) else {
            return Err(Error::invalid(shortened(key, 64), format!("unknown key; choose from {}", expected())));
        };
        if !value.is_null() && slot.replace(value).is_some() {
            return Err(Error::invalid(shortened(key, 64), "this key comes twice, in two spellings"));
        }
    }
    Ok(values)
}

const BASE_ID: &str = "knowledge_base_id";
const SELECTS_ALL: &str = "has_user_selected_all";
const FILES: &str = "chatbot_file_ids";
const FAQS: &str = "faq_ids";
const LABEL_ID: &str = "label_id";
const ALL: &str = "all";
