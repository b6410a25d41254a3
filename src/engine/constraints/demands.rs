//! Writes a request's constraints as sentences, for a vendor that cannot enforce them.

use super::{Constraints, RequiredJson};
use crate::model::{Format, Phrasebook};
use crate::tools::Offer;

pub(super) fn about_calls(constraints: &Constraints, offer: &Offer, phrases: &Phrasebook) -> Vec<String> {
    if !offer.has_tools() {
        return Vec::new();
    }
    let words = &phrases.demands;
    let mention = |name| offer.set.get(name).map(|tool| offer.mention(tool, phrases));
    let names: Option<Vec<String>> =
        constraints.allowed.as_ref().map(|names| names.iter().filter_map(mention).collect());
    let mut demands = Vec::new();
    match (names.as_deref(), constraints.needs_call) {
        (None, false) => {}
        (Some([]), _) => return vec![words.call_nothing.to_owned()],
        (None, true) => demands.push(words.call_any.to_owned()),
        (Some([name]), true) => demands.push((words.call_this)(name)),
        (Some(names), true) => demands.push((words.call_one_of)(&names.join(phrases.comma))),
        (Some(names), false) => demands.push((words.call_only_among)(&names.join(phrases.comma))),
    }
    if constraints.single_call {
        demands.push(words.call_at_most_once.to_owned());
    }
    demands
}

pub(super) fn about_format(
    constraints: &Constraints,
    format: &Format,
    may_call: bool,
    phrases: &Phrasebook,
) -> Option<String> {
    let json = constraints.json.as_ref().filter(|_| !constraints.needs_call)?;
    let words = &phrases.demands;
    let opening = if may_call { words.json_or_call } else { words.json_only };
    let mut sentences = vec![opening.to_owned()];
    if let Format::JsonSchema { description: Some(description), .. } = format {
        sentences.push((words.json_description)(description));
    }
    sentences.push(match json {
        RequiredJson::Schema(schema) => (words.json_schema)(&schema.text),
        RequiredJson::AnyObject => words.json_object.to_owned(),
    });
    Some(sentences.join(phrases.space))
}
