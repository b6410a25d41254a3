//! Works out a request's constraints at one vendor.

use std::sync::Arc;

use serde_json::json;

use super::sentences;
use crate::catalog::Model;
use crate::engine::caches::{Caches, FormatSchema};
use crate::engine::prepare::plan::Plan;
use crate::model::{Error, Format, ToolChoice, ToolKind, ToolName, quoted};
use crate::tools::{Offer, ToolSet, VendorCall};

pub(crate) struct Constraints {
    /// The constraints as sentences for the model.
    pub(crate) sentences: Vec<String>,
    /// Those that the vendor is not told in its own terms, so that the first prompt must spell them out.
    pub(crate) unenforced_sentences: Vec<String>,
    /// The request's choice, with each tool's qualified name.
    pub(crate) choice: ToolChoice,
    /// Whether the vendor is told the format in its own terms.
    is_format_native: bool,
    /// The tools that may be called. `None` allows every tool.
    pub(super) allowed: Option<Vec<ToolName>>,
    pub(super) needs_call: bool,
    pub(super) single_call: bool,
    pub(super) json: Option<RequiredJson>,
    is_strict_json: bool,
}

pub(super) enum RequiredJson {
    AnyObject,
    Schema(Arc<FormatSchema>),
}

impl Constraints {
    /// Works out the constraints, and with them which of the tools the vendor is offered.
    pub(crate) async fn of(
        plan: &Plan,
        model: &Model,
        choice: &ToolChoice,
        tools: Arc<ToolSet>,
        caches: &Caches,
    ) -> Result<(Offer, Self), Error> {
        let choice = resolve(choice, &tools)?;
        let allowed = allowed_tools(&choice);
        let needs_call = needs_call(&choice, &tools);
        let may_call = allowed.as_ref().map_or(tools.iter().len(), Vec::len) > 0;
        if needs_call && !may_call {
            let message = "a call is required, but there is no client tool to call; add one to tools";
            return Err(Error::invalid("tool_choice", message));
        }
        let offer = if may_call || model.backend().profile().freezes_tools {
            Offer::new(tools, allowed.iter().flatten().chain(&plan.history.summary.recent_tools))
        } else {
            Offer::withheld(tools)
        };

        let json = match &plan.request.format {
            Format::Text => None,
            Format::JsonObject => Some(RequiredJson::AnyObject),
            Format::JsonSchema { schema, .. } => {
                let schema = caches.format(schema).await.map_err(|error| error.within("text.format.schema"))?;
                Some(RequiredJson::Schema(schema))
            }
        };
        let rules = model.option_rules(offer.has_tools());
        let mut constraints = Self {
            unenforced_sentences: Vec::new(),
            sentences: Vec::new(),
            is_format_native: rules.is_mapped("text.format"),
            single_call: !plan.request.settings.parallel_tool_calls || matches!(choice, ToolChoice::Named(_)),
            is_strict_json: matches!(plan.request.format, Format::JsonSchema { strict: true, .. }),
            choice,
            allowed,
            needs_call,
            json,
        };
        let allowed = constraints.allowed.as_deref();
        let about_calls = sentences::about_calls(allowed, needs_call, constraints.single_call, &offer, plan.phrases());
        let about_format = constraints.json.as_ref().filter(|_| !needs_call).map(|json| {
            let schema = if let RequiredJson::Schema(schema) = json { Some(schema.text.as_str()) } else { None };
            sentences::about_format(&plan.request.format, schema, may_call, plan.phrases())
        });
        let sends_single_call = !constraints.single_call || rules.is_mapped("parallel_tool_calls");
        if !rules.is_mapped("tool_choice") || !sends_single_call {
            constraints.unenforced_sentences.clone_from(&about_calls);
        }
        if !constraints.is_format_native {
            constraints.unenforced_sentences.extend(about_format.clone());
        }
        constraints.sentences = about_calls;
        constraints.sentences.extend(about_format);
        Ok((offer, constraints))
    }

    /// Whether text that starts as bare JSON may stream, since the vendor holds its model to the schema.
    pub(crate) fn trusts_json(&self) -> bool {
        self.is_format_native && self.is_strict_json && !self.needs_call
    }

    /// Whether text must wait for the check, because the client could not take back a wrong answer.
    pub(crate) fn buffers_text(&self) -> bool {
        self.needs_call || self.json.is_some()
    }

    /// Whether [`Self::check`] may run a schema over the reply.
    pub(crate) fn checks_schema(&self, offer: &Offer, calls: &[VendorCall]) -> bool {
        matches!(self.json, Some(RequiredJson::Schema(_))) || (!calls.is_empty() && offer.set.has_validators())
    }
}

fn allowed_tools(choice: &ToolChoice) -> Option<Vec<ToolName>> {
    match choice {
        ToolChoice::Auto | ToolChoice::Required => None,
        ToolChoice::None | ToolChoice::Hosted(_) => Some(Vec::new()),
        ToolChoice::Named(name) => Some(vec![name.clone()]),
        ToolChoice::Allowed { tools, .. } => Some(tools.clone()),
    }
}

/// Whether a client tool must be called. A hosted tool can meet a requirement too, and only the vendor knows if it did.
fn needs_call(choice: &ToolChoice, tools: &ToolSet) -> bool {
    match choice {
        ToolChoice::Auto | ToolChoice::None | ToolChoice::Hosted(_) => false,
        ToolChoice::Required => tools.hosted.is_empty(),
        ToolChoice::Named(_) => true,
        ToolChoice::Allowed { hosted, required, .. } => *required && (hosted.is_empty() || tools.hosted.is_empty()),
    }
}

/// Replaces each name in a choice with the qualified name of the tool that it means.
fn resolve(choice: &ToolChoice, tools: &ToolSet) -> Result<ToolChoice, Error> {
    let qualified_name = |name: &ToolName| match tools.chosen(name) {
        Some(tool) => Ok(tool.name.clone()),
        None => {
            let name = quoted(&name.to_string());
            Err(Error::invalid("tool_choice", format!("no tool is named {name}; add it to tools")))
        }
    };
    match choice {
        ToolChoice::Hosted(tool) if tools.hosted.is_empty() => {
            let kind = quoted(tool["type"].as_str().unwrap_or_default());
            let message = format!("the hosted tool {kind} cannot be forced here; name a tool of your own");
            Err(Error::unsupported("tool_choice", message))
        }
        ToolChoice::Named(name) => Ok(ToolChoice::Named(qualified_name(name)?)),
        ToolChoice::Allowed { tools: names, hosted, required } => {
            let mut hosted = hosted.clone();
            let mut qualified_names = Vec::new();
            for name in names {
                // A choice names the client's tool search and the vendor's alike.
                if name.kind == ToolKind::Search && tools.chosen(name).is_none() && !tools.hosted.is_empty() {
                    hosted.push(json!({"type": "tool_search"}));
                } else {
                    qualified_names.push(qualified_name(name)?);
                }
            }
            Ok(ToolChoice::Allowed { tools: qualified_names, hosted, required: *required })
        }
        other => Ok(other.clone()),
    }
}
