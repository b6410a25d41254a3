//! What a request demands of its reply: `tool_choice`, strict tools, a single call, and a format.

mod check;
mod demands;

use std::sync::Arc;

pub(super) use self::check::{ValidReply, Violation};
use super::caches::{Caches, FormatSchema};
use super::catalog::Model;
use super::plan::Plan;
use crate::model::{Error, Format, ToolChoice, ToolName, quoted};
use crate::tools::{Offer, ToolSet, VendorCall};

pub(super) struct Constraints {
    /// The constraints as sentences for the model.
    pub(super) demands: Vec<String>,
    /// Those that the vendor is not told in its own terms, so that the first prompt must spell them out.
    pub(super) unenforced_demands: Vec<String>,
    /// The request's choice, with each tool's whole name.
    pub(super) choice: ToolChoice,
    /// Whether the vendor is told the format in its own terms.
    is_format_native: bool,
    /// The tools that may be called. `None` allows every tool.
    allowed: Option<Vec<ToolName>>,
    needs_call: bool,
    single_call: bool,
    json: Option<RequiredJson>,
    is_strict_json: bool,
}

enum RequiredJson {
    AnyObject,
    Schema(Arc<FormatSchema>),
}

impl Constraints {
    /// Works out the constraints, and with them which of the tools the vendor is offered.
    pub(super) async fn of(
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
            Offer::new(tools, allowed.iter().flatten().chain(&plan.history.position.recent_tools))
        } else {
            Offer::withheld(tools)
        };

        let json = match &plan.format {
            Format::Text => None,
            Format::JsonObject => Some(RequiredJson::AnyObject),
            Format::JsonSchema { schema, .. } => {
                let schema = caches.format(schema).await.map_err(|error| error.within("text.format.schema"))?;
                Some(RequiredJson::Schema(schema))
            }
        };
        let rules = model.option_rules(offer.has_tools());
        let mut constraints = Self {
            unenforced_demands: Vec::new(),
            demands: Vec::new(),
            is_format_native: rules.is_mapped("text.format"),
            single_call: !plan.settings.parallel_tool_calls || matches!(choice, ToolChoice::Named(_)),
            is_strict_json: matches!(plan.format, Format::JsonSchema { strict: true, .. }),
            choice,
            allowed,
            needs_call,
            json,
        };
        let about_calls = demands::about_calls(&constraints, &offer, plan.phrases());
        let about_format = demands::about_format(&constraints, &plan.format, may_call, plan.phrases());
        let sends_single_call = !constraints.single_call || rules.is_mapped("parallel_tool_calls");
        if !rules.is_mapped("tool_choice") || !sends_single_call {
            constraints.unenforced_demands.clone_from(&about_calls);
        }
        if !constraints.is_format_native {
            constraints.unenforced_demands.extend(about_format.clone());
        }
        constraints.demands = about_calls;
        constraints.demands.extend(about_format);
        Ok((offer, constraints))
    }

    /// Whether text that starts as bare JSON may stream, since the vendor holds its model to the schema.
    pub(super) fn trusts_json(&self) -> bool {
        self.is_format_native && self.is_strict_json && !self.needs_call
    }

    /// Whether text must wait for the check, because the client could not take back a wrong answer.
    pub(super) fn holds_text(&self) -> bool {
        self.needs_call || self.json.is_some()
    }

    /// Whether [`Self::check`] may run a schema over the reply.
    pub(super) fn checks_schema(&self, offer: &Offer, calls: &[VendorCall]) -> bool {
        matches!(self.json, Some(RequiredJson::Schema(_))) || (!calls.is_empty() && offer.set.has_strict())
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

/// Replaces each name in a choice with the whole name of the tool that it means.
fn resolve(choice: &ToolChoice, tools: &ToolSet) -> Result<ToolChoice, Error> {
    let whole_name = |name: &ToolName| match tools.chosen(name) {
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
        ToolChoice::Named(name) => Ok(ToolChoice::Named(whole_name(name)?)),
        ToolChoice::Allowed { tools: names, hosted, required } => Ok(ToolChoice::Allowed {
            tools: names.iter().map(whole_name).collect::<Result<_, _>>()?,
            hosted: hosted.clone(),
            required: *required,
        }),
        other => Ok(other.clone()),
    }
}
