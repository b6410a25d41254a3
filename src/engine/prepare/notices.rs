//! Lists what a vendor does not get as the request has it, and refuses what the answer cannot do without.

use super::plan::{Plan, VendorSpecificItem};
use crate::catalog::Model;
use crate::config::HostedToolsMode;
use crate::engine::state::Engine;
use crate::model::{Error, ErrorKind, Fate, Notice, OptionKind, RequestOption, ToolChoice, quoted};
use crate::tools::{HostedTool, Offer, ToolSet};
use crate::vendors::OptionRule;

/// Returns the notices for the request's options, tools and input at this model's vendor.
pub(super) fn of_request(
    engine: &Engine,
    plan: &Plan,
    serving_model: &Model,
    offer: &Offer,
    has_server_tools: bool,
) -> Result<Vec<Notice>, Error> {
    let request = &plan.request;
    let rules = serving_model.option_rules(offer.has_tools());
    let mut notices = Vec::new();
    if engine.catalog.falls_to_default(&request.settings.model) {
        notices.push(Notice::new("model", Fate::Defaulted, DEFAULTED));
    }
    let asks_for_something =
        |option: &&RequestOption| option.value.get() != "{}" || option.kind == OptionKind::HostedTool;
    // The vendor lacks these, and the bridge's own tools honour them.
    let is_honoured = |name: &str| name == "max_tool_calls" || (name == "include" && request.shows_passages);
    for option in request.options.0.iter().filter(asks_for_something) {
        if option.kind == OptionKind::HostedTool && plan.model.settings.hosted_tools == Some(HostedToolsMode::Drop) {
            notices.push(Notice::new(&option.name, Fate::Dropped, HOSTED_OPTION));
        } else if !has_server_tools || !is_honoured(&option.name) {
            notices.extend(of_rule(&option.name, rules.rule_for(option))?);
        }
    }

    if offer.has_tools() && serving_model.has_prompted_tools() {
        notices.push(Notice::new("tools", Fate::Emulated, PROMPTED));
    }
    if offer.set.has_strict() {
        notices.extend(of_rule("tools.strict", rules.rule("tools.strict"))?);
    }
    if offer.has_dispatcher() {
        notices.push(Notice::new("tools", Fate::Dispatched, DISPATCHED));
    }
    notices.extend_from_slice(&offer.set.notices);
    for (index, item) in &plan.vendor_specific_items {
        notices.extend(of_input_item(*index, item, serving_model, offer)?);
    }
    notices.extend_from_slice(&plan.toolbox.notices);
    Ok(notices)
}

/// Returns the notice for a model with `tools = "drop"`, or refuses a request that needs a call.
pub(super) fn of_dropped_tools(tools: &ToolSet, choice: &ToolChoice) -> Result<Option<Notice>, Error> {
    if !matches!(choice, ToolChoice::Auto | ToolChoice::None | ToolChoice::Allowed { required: false, .. }) {
        return Err(Error::unsupported("tool_choice", "a call is required, but this model has tools = \"drop\""));
    }
    let has_tools = tools.iter().len() + tools.hosted.len() + tools.dropped_hosted.len() > 0;
    Ok(has_tools.then(|| Notice::new("tools", Fate::Dropped, "The model has tools = \"drop\".")))
}

pub(super) fn without_call_ids(path: &str) -> Notice {
    let reason = "Beside the legacy functions, the results of these tools would be lost. Send tools instead.";
    Notice::new(path, Fate::Dropped, reason)
}

/// Refuses a hosted tool that nobody runs, unless the answer can do without it.
pub(super) async fn check_hosted_tools(engine: &Engine, plan: &Plan, offer: &Offer) -> Result<(), Error> {
    let may_be_dropped = |tool: &HostedTool| match plan.model.settings.hosted_tools {
        Some(mode) => mode == HostedToolsMode::Drop,
        // Codex sends a web search unasked. Without a hosted tool search, the model is offered every tool.
        None if tool.kind.starts_with("web_search") => !plan.request.needs_web_search,
        None => tool.kind == "tool_search" || !plan.wants_answer(),
    };
    let hosted = engine.caches.hosted_tools(&engine.store, &plan.tenant, &plan.tool_sources).await?;
    let is_needed = |tool: &&HostedTool| offer.set.dropped_hosted.contains(&tool.path) && !may_be_dropped(tool);
    let Some(tool) = hosted.iter().find(is_needed) else { return Ok(()) };
    let way_out = match tool.kind.as_str() {
        "file_search" => "name a store that GET /v1/vector_stores lists",
        "mcp" => "name a server of mcp_servers that this key may use, or add its host to mcp_hosts",
        _ => "remove it",
    };
    let message = format!(
        "neither the vendor nor the bridge runs this {} tool; {way_out}, or set hosted_tools = \"drop\" on the model to \
         answer without it",
        quoted(&tool.kind)
    );
    Err(Error::unsupported(&tool.path, message))
}

fn of_input_item(
    index: usize,
    item: &VendorSpecificItem,
    serving_model: &Model,
    offer: &Offer,
) -> Result<Option<Notice>, Error> {
    let path = || format!("input[{index}]");
    let reason = match item {
        VendorSpecificItem::Reasoning { owner_tag } if owner_tag.as_ref() != Some(&serving_model.owner_tag) => {
            FOREIGN_REASONING
        }
        VendorSpecificItem::Hosted if offer.set.hosted.is_empty() => FOREIGN_ITEM,
        // The model would otherwise miss its task.
        VendorSpecificItem::EncryptedMessage if !offer.set.limits.runs_hosted => {
            return Err(Error::unsupported(path(), "only OpenAI can read this message; send its text"));
        }
        VendorSpecificItem::NewHostedOutput if offer.set.hosted.is_empty() => {
            let message = "this vendor has no such tool, so the model would not hear its output; send it as a message";
            return Err(Error::unsupported(path(), message));
        }
        _ => return Ok(None),
    };
    Ok(Some(Notice::new(&path(), Fate::Dropped, reason)))
}

/// Returns the notice that a field's rule calls for, or the error if the rule refuses it.
fn of_rule(field: &str, rule: &OptionRule) -> Result<Option<Notice>, Error> {
    match rule.fate {
        Fate::Mapped => Ok(None),
        Fate::Refused => Err(Error::new(ErrorKind::UnsupportedParameter, rule.reason).at(field)),
        fate => Ok(Some(Notice::new(field, fate, rule.reason))),
    }
}

const DEFAULTED: &str = "No model has this name, so default_model answers.";
const DISPATCHED: &str =
    "There are more tools than the vendor takes, so the rest are called through one that lists them.";
const PROMPTED: &str =
    "The model has tools = \"prompt\", so it is told of its tools in words and writes its calls as text.";
const HOSTED_OPTION: &str = "Nobody runs this hosted tool, and the model has hosted_tools = \"drop\".";
const FOREIGN_REASONING: &str = "Reasoning goes back only to the backend and target that made it.";
const FOREIGN_ITEM: &str = "Hosted tool calls and unknown item types go only to a vendor that is given hosted tools.";
