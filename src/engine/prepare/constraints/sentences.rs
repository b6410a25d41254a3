//! Writes a request's constraints as sentences, for a vendor that cannot enforce them.

use crate::model::{Format, Phrasebook, ToolName};
use crate::tools::Offer;

/// `allowed` is `None` if every tool may be called.
pub(super) fn about_calls(
    allowed: Option<&[ToolName]>,
    needs_call: bool,
    single_call: bool,
    offer: &Offer,
    phrases: &Phrasebook,
) -> Vec<String> {
    if !offer.has_tools() {
        return Vec::new();
    }
    let words = &phrases.constraints;
    let mention = |name| offer.set.get(name).map(|tool| offer.mention(tool, phrases));
    let names: Option<Vec<String>> = allowed.map(|names| names.iter().filter_map(mention).collect());
    let mut sentences = Vec::new();
    match (names.as_deref(), needs_call) {
        (None, false) => {}
        (Some([]), _) => return vec![words.call_nothing.to_owned()],
        (None, true) => sentences.push(words.call_any.to_owned()),
        (Some([name]), true) => sentences.push((words.call_this)(name)),
        (Some(names), true) => sentences.push((words.call_one_of)(&names.join(phrases.comma))),
        (Some(names), false) => sentences.push((words.call_only_among)(&names.join(phrases.comma))),
    }
    if single_call {
        sentences.push(words.call_at_most_once.to_owned());
    }
    sentences
}

/// `schema` is `None` if any JSON object will do.
pub(super) fn about_format(format: &Format, schema: Option<&str>, may_call: bool, phrases: &Phrasebook) -> String {
    let words = &phrases.constraints;
    let opening = if may_call { words.json_or_call } else { words.json_only };
    let mut sentences = vec![opening.to_owned()];
    if let Format::JsonSchema { description: Some(description), .. } = format {
        sentences.push((words.json_description)(description));
    }
    sentences.push(schema.map_or_else(|| words.json_object.to_owned(), words.json_schema));
    sentences.join(phrases.space)
}
