//! What a request promises about its reply: the words to ask for it, and the check.

use std::sync::Arc;

use serde_json::value::RawValue;

use super::caches::{Caches, FormatSchema};
use super::plan::Plan;
use crate::backend::Profile;
use crate::error::{Error, quoted};
use crate::item::ToolName;
use crate::notice::Fate;
use crate::responses::{Format, ToolChoice};
use crate::tools::{Offer, ToolSet, VendorCall};

pub(super) struct Promises {
    /// For the model, as sentences.
    pub(super) demands: Vec<String>,
    /// With each tool's whole name.
    pub(super) choice: ToolChoice,
    /// Whether the vendor is told in its own terms, so that the demands are needed only in a correction.
    is_native: bool,
    /// `None` allows every tool.
    allowed: Option<Vec<ToolName>>,
    needs_call: bool,
    single_call: bool,
    json: Option<Json>,
    is_strict_json: bool,
}

enum Json {
    AnyObject,
    Schema(Arc<FormatSchema>),
}

/// A reply that keeps every promise.
pub(super) struct Kept {
    pub(super) text: String,
    pub(super) calls: Vec<(ToolName, String)>,
}

pub(super) struct Breach {
    /// The request field whose promise was broken first.
    pub(super) param: &'static str,
    /// For the model, as sentences.
    pub(super) faults: Vec<String>,
    pub(super) call_missing: bool,
}

impl Promises {
    pub(super) async fn of(
        plan: &Plan,
        profile: &Profile,
        tools: Arc<ToolSet>,
        caches: &Caches,
    ) -> Result<(Offer, Self), Error> {
        let choice = resolved(&plan.tool_choice, &tools)?;
        // A hosted tool can meet a requirement too, and only the vendor knows whether it did.
        let (allowed, needs_call) = match &choice {
            ToolChoice::Auto => (None, false),
            ToolChoice::None | ToolChoice::Hosted(_) => (Some(Vec::new()), false),
            ToolChoice::Required => (None, tools.hosted.is_empty()),
            ToolChoice::Named(name) => (Some(vec![name.clone()]), true),
            ToolChoice::Allowed { tools: names, hosted, required } => {
                (Some(names.clone()), *required && (hosted.is_empty() || tools.hosted.is_empty()))
            }
        };
        let callable = allowed.as_ref().map_or(tools.iter().len(), Vec::len);
        if needs_call && callable == 0 {
            return Err(Error::invalid(
                "tool_choice",
                "a call is required, but there is no client tool to call; add one to tools",
            ));
        }
        let offer = match callable {
            0 if !profile.freezes_tools => Offer::withheld(tools),
            _ => Offer::new(tools, allowed.iter().flatten().chain(&plan.history.position.recent_tools)),
        };
        let json = match &plan.format {
            Format::Text => None,
            Format::JsonObject => Some(Json::AnyObject),
            Format::JsonSchema { schema, .. } => {
                Some(Json::Schema(caches.format(schema).await.map_err(|error| error.within("text.format.schema"))?))
            }
        };
        let mut promises = Self {
            demands: Vec::new(),
            is_native: profile.rule("tool_choice").fate == Fate::Mapped,
            single_call: !plan.parallel_calls || matches!(choice, ToolChoice::Named(_)),
            is_strict_json: matches!(plan.format, Format::JsonSchema { strict: true, .. }),
            choice,
            allowed,
            needs_call,
            json,
        };
        if offer.sent().next().is_some() {
            promises.demands = promises.call_demands(&offer);
        }
        promises.demands.extend(promises.format_demand(&plan.format, callable > 0));
        Ok((offer, promises))
    }

    pub(super) fn unenforced_demands(&self) -> &[String] {
        if self.is_native { &[] } else { &self.demands }
    }

    /// Whether text that starts as bare JSON may stream, since the vendor holds its model to the schema.
    pub(super) fn trusts_json(&self) -> bool {
        self.is_native && self.is_strict_json && !self.needs_call
    }

    /// Whether text must wait for the check, because the client could not take back a wrong answer.
    pub(super) fn holds_text(&self) -> bool {
        self.needs_call || self.json.is_some()
    }

    /// Whether [`Self::verify`] may run a schema over the reply.
    pub(super) fn checks_schema(&self, offer: &Offer, calls: &[VendorCall]) -> bool {
        matches!(self.json, Some(Json::Schema(_))) || (!calls.is_empty() && offer.set.has_strict())
    }

    /// Text that `is_sent` already cannot be taken out of a fence.
    pub(super) fn verify(
        &self,
        offer: &Offer,
        text: &str,
        is_sent: bool,
        calls: &[VendorCall],
    ) -> Result<Kept, Breach> {
        let mut faults: Vec<(&'static str, String)> = Vec::new();
        let mut kept = Kept { text: text.to_owned(), calls: Vec::with_capacity(calls.len()) };
        for call in calls {
            match (offer.read(call), self.allowed.as_deref()) {
                (_, Some([])) => faults.push(("tool_choice", "No tool may be called now. Answer in text.".to_owned())),
                (Ok((tool, _)), Some(allowed)) if !allowed.contains(&tool) => {
                    let name = offer.set.get(&tool).map_or(&tool.name, |fitted| &fitted.sent.name);
                    faults.push(("tool_choice", format!("The tool {name} may not be called now.")));
                }
                (Ok(call), _) => kept.calls.push(call),
                (Err(fault), _) => faults.push(("tools", fault)),
            }
        }
        let call_missing = self.needs_call && calls.is_empty();
        if call_missing {
            faults.push(("tool_choice", "It called no tool.".to_owned()));
        }
        if self.single_call && calls.len() > 1 {
            faults.push(("parallel_tool_calls", format!("It made {} calls, and only one is allowed.", calls.len())));
        }
        match self.json.as_ref().map(|json| json.extract(text, is_sent)) {
            None => {}
            Some(Ok(_)) if is_sent => kept.text.clear(),
            Some(Ok(bare)) => kept.text = bare,
            // The SDKs parse every text as the format, even a remark beside a call.
            Some(Err(_)) if !calls.is_empty() || call_missing => kept.text.clear(),
            Some(Err(fault)) => faults.push(("text.format", format!("It is not the required JSON: {fault}."))),
        }

        let Some(&(param, _)) = faults.first() else { return Ok(kept) };
        faults.dedup();
        Err(Breach {
            param,
            faults: faults.into_iter().take(MAX_FAULTS).map(|(_, fault)| fault).collect(),
            call_missing,
        })
    }

    fn call_demands(&self, offer: &Offer) -> Vec<String> {
        let mention = |name| offer.set.get(name).map(|tool| offer.mention(tool));
        let names = self.allowed.as_ref().map(|names| names.iter().filter_map(mention).collect::<Vec<_>>());
        let which = match (names.as_deref(), self.needs_call) {
            (None, false) => None,
            (Some([]), _) => return vec!["Call no tool.".to_owned()],
            (None, true) => Some("You must call one of the application's tools.".to_owned()),
            (Some([name]), true) => Some(format!("You must call the tool {name}, and no other.")),
            (Some(names), true) => {
                Some(format!("You must call one of these tools, and no other: {}.", names.join(", ")))
            }
            (Some(names), false) => Some(format!("If you call a tool, it must be one of: {}.", names.join(", "))),
        };
        which.into_iter().chain(self.single_call.then(|| "Make at most one tool call.".to_owned())).collect()
    }

    fn format_demand(&self, format: &Format, may_call: bool) -> Option<String> {
        let opening = if may_call { "Unless you call a tool, reply" } else { "Reply" };
        let demand = format!("{opening} with JSON alone, with no other text and no Markdown fence.");
        match (self.json.as_ref().filter(|_| !self.needs_call)?, format) {
            (Json::Schema(schema), Format::JsonSchema { description, .. }) => {
                let purpose =
                    description.as_ref().map(|text| format!(" It is described as {text:?}.")).unwrap_or_default();
                Some(format!("{demand}{purpose} It must match this JSON Schema: {}", schema.text))
            }
            _ => Some(format!("{demand} It must be one object.")),
        }
    }
}

impl Json {
    /// The JSON in a reply, bare. Models put a fence and remarks around it whatever they are told.
    fn extract(&self, text: &str, must_be_bare: bool) -> Result<String, String> {
        let parse = |text| serde_json::from_str::<&RawValue>(text).map(RawValue::get);
        let json = parse(text)
            .or_else(|cause| fenced(text).filter(|_| !must_be_bare).map_or(Err(cause), parse))
            .map_err(|cause| cause.to_string())?;
        match self {
            Self::Schema(schema) => schema.validator.check(json)?,
            Self::AnyObject if !json.starts_with('{') => return Err("it must be an object".to_owned()),
            Self::AnyObject => {}
        }
        Ok(json.to_owned())
    }
}

/// From the first fence to the last, without the language name. Strings inside the JSON may hold fences too.
fn fenced(text: &str) -> Option<&str> {
    let (_, rest) = text.split_once("```")?;
    let inside = rest.rsplit_once("```")?.0.trim_matches('`');
    Some(["json", "JSON"].into_iter().find_map(|language| inside.strip_prefix(language)).unwrap_or(inside))
}

fn resolved(choice: &ToolChoice, tools: &ToolSet) -> Result<ToolChoice, Error> {
    Ok(match choice {
        ToolChoice::Hosted(tool) if tools.hosted.is_empty() => {
            let kind = quoted(tool["type"].as_str().unwrap_or_default());
            let message = format!("the hosted tool {kind} cannot be forced here; name a tool of your own");
            return Err(Error::unsupported("tool_choice", message));
        }
        ToolChoice::Named(name) => ToolChoice::Named(chosen(tools, name)?),
        ToolChoice::Allowed { tools: names, hosted, required } => ToolChoice::Allowed {
            tools: names.iter().map(|name| chosen(tools, name)).collect::<Result<_, _>>()?,
            hosted: hosted.clone(),
            required: *required,
        },
        other => other.clone(),
    })
}

fn chosen(tools: &ToolSet, name: &ToolName) -> Result<ToolName, Error> {
    let message = || format!("no tool is named {}; add it to tools", quoted(&name.to_string()));
    tools.chosen(name).map(|tool| tool.name.clone()).ok_or_else(|| Error::invalid("tool_choice", message()))
}

const MAX_FAULTS: usize = 8;
