//! Writes a request's constraints as sentences, for a vendor that cannot enforce them.

use super::{Constraints, RequiredJson};
use crate::model::Format;
use crate::tools::Offer;

pub(super) fn write(constraints: &Constraints, offer: &Offer, format: &Format, may_call: bool) -> Vec<String> {
    let mut demands = Vec::new();
    if offer.sent().next().is_some() {
        demands.extend(about_calls(constraints, offer));
    }
    if let Some(json) = constraints.json.as_ref().filter(|_| !constraints.needs_call) {
        demands.push(about_format(json, format, may_call));
    }
    demands
}

fn about_calls(constraints: &Constraints, offer: &Offer) -> Vec<String> {
    let mention = |name| offer.set.get(name).map(|tool| offer.mention(tool));
    let names: Option<Vec<String>> =
        constraints.allowed.as_ref().map(|names| names.iter().filter_map(mention).collect());
    let mut demands = Vec::new();
    match (names.as_deref(), constraints.needs_call) {
        (None, false) => {}
        (Some([]), _) => return vec!["Call no tool.".to_owned()],
        (None, true) => demands.push("You must call one of the application's tools.".to_owned()),
        (Some([name]), true) => demands.push(format!("You must call the tool {name}, and no other.")),
        (Some(names), true) => {
            demands.push(format!("You must call one of these tools, and no other: {}.", names.join(", ")))
        }
        (Some(names), false) => demands.push(format!("If you call a tool, it must be one of: {}.", names.join(", "))),
    }
    if constraints.single_call {
        demands.push("Make at most one tool call.".to_owned());
    }
    demands
}

fn about_format(json: &RequiredJson, format: &Format, may_call: bool) -> String {
    let opening = if may_call { "Unless you call a tool, reply" } else { "Reply" };
    let mut sentences = vec![format!("{opening} with JSON alone, with no other text and no Markdown fence.")];
    if let Format::JsonSchema { description: Some(description), .. } = format {
        sentences.push(format!("It is described as {description:?}."));
    }
    sentences.push(match json {
        RequiredJson::Schema(schema) => format!("It must match this JSON Schema: {}", schema.text),
        RequiredJson::AnyObject => "It must be one object.".to_owned(),
    });
    sentences.join(" ")
}
