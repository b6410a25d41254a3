//! A plan fitted to the one vendor that is to answer it.

use std::sync::Arc;

use super::catalog::Model;
use super::constraints::Constraints;
use super::knowledge::SearchPlan;
use super::plan::{Auxiliary, Plan};
use super::retrieval::Retrieval;
use super::threads::Scope;
use super::{Engine, contacts};
use super::{instructions, reply_states};
use crate::config::HostedToolsMode;
use crate::model::{
    Digest, Error, ErrorKind, Fate, Item, Notice, OptionKind, Purpose, RequestOption, ToolChoice, ToolKind, Truncation,
};
use crate::tools::Offer;
use crate::vendors::{FileSource, OptionRule, OptionRules, Options, Prompt};

pub(super) struct Route {
    /// The model whose backend and target answer: the requested one, or one of its fallbacks.
    pub(super) serving_model: Arc<Model>,
    pub(super) scope: Scope,
    pub(super) offer: Offer,
    pub(super) constraints: Constraints,
    pub(super) notices: Vec<Notice>,
    pub(super) has_server_tools: bool,
    search_tool: Option<SearchPlan>,
    requested_native_search: Option<SearchPlan>,
    vendor_options: Options,
    /// The instructions without repeated lines, for a vendor that gets them all in one message.
    shortened_instructions: Option<String>,
}

impl Route {
    pub(super) async fn make(engine: &Engine, plan: &Plan, serving_model: Arc<Model>) -> Result<Arc<Self>, Error> {
        Self::with_choice(engine, plan, serving_model, &plan.tool_choice).await
    }

    /// Whether the model must make a call, and the bridge may have answered one.
    pub(super) fn forces_call(&self) -> bool {
        match &self.constraints.choice {
            ToolChoice::Required | ToolChoice::Allowed { required: true, .. } => true,
            ToolChoice::Named(tool) => tool.kind == ToolKind::Server,
            _ => false,
        }
    }

    /// Returns the route for the rounds after a forced call. Forcing each of them would never let the model answer.
    pub(super) async fn after_tools(&self, engine: &Engine, plan: &Plan) -> Result<Arc<Self>, Error> {
        Self::with_choice(engine, plan, self.serving_model.clone(), &unforced(&plan.tool_choice)).await
    }

    /// Returns the search that the bridge runs as a tool.
    pub(super) fn search_tool(&self) -> Option<&SearchPlan> {
        self.search_tool.as_ref()
    }

    /// Returns the request's own search, if the vendor's retrieval serves it.
    pub(super) fn requested_native_search(&self) -> Option<&SearchPlan> {
        self.requested_native_search.as_ref()
    }

    async fn with_choice(
        engine: &Engine,
        plan: &Plan,
        serving_model: Arc<Model>,
        choice: &ToolChoice,
    ) -> Result<Arc<Self>, Error> {
        let profile = serving_model.backend().profile();
        let retrieval = Retrieval::of(engine, plan, &serving_model)?;
        let mut server_tools = plan.toolbox.server_tools();
        // The results that wait for a client's call are found by that call's id.
        let would_lose_results = plan.client.lacks_call_ids && !profile.remembers;
        let withheld = if would_lose_results { std::mem::take(&mut server_tools.groups) } else { Vec::new() };
        server_tools.groups.extend(retrieval.tool_group());
        let choice = retrieval.choice(server_tools.translate(choice));
        let tools = engine
            .caches
            .tool_set(&engine.store, &plan.tenant, profile, &plan.tool_sources, &server_tools, engine.limits.tools)
            .await?;
        let (offer, constraints) = Constraints::of(plan, &serving_model, &choice, tools, &engine.caches).await?;
        check_hosted_tools(plan, &offer)?;
        check_encrypted_messages(plan, &offer)?;
        let rules = serving_model.option_rules(offer.has_tools());
        let mut notices = option_notices(engine, plan, rules)?;
        notices.extend(tool_notices(&offer, rules)?);
        notices.extend(input_notices(plan, &serving_model, &offer));

        notices.extend_from_slice(&plan.toolbox.notices);
        notices.extend(withheld.iter().map(|group| Notice::new(&group.path, Fate::Dropped, NO_CALL_IDS)));
        if !server_tools.is_empty() {
            notices.retain(|notice| !is_honoured_with_server_tools(plan, notice));
        }

        let vendor = &serving_model.vendor;
        let Retrieval { search_tool, requested_native_search, options } = retrieval;
        let vendor_options = contacts::speak_as_end_user(engine, plan, vendor, options).await?;
        let destination =
            [vendor.name.as_str(), &vendor.base_url, profile.kind, &serving_model.target.id, &vendor_options.scope];
        let tool_access = tool_access(plan, &offer, search_tool.as_ref());
        let scope = Scope::new(plan, &destination, &vendor_options.context, tool_access, profile.remembers);
        let has_later_messages = plan.instructions != plan.opening_instructions;
        let shortened_instructions =
            (profile.remembers && has_later_messages).then(|| instructions::without_revised_lines(plan));
        let has_server_tools = !server_tools.groups.is_empty();
        Ok(Arc::new(Self {
            serving_model,
            scope,
            offer,
            constraints,
            notices,
            has_server_tools,
            search_tool,
            requested_native_search,
            vendor_options,
            shortened_instructions,
        }))
    }

    /// Makes the prompt for a vendor conversation that has heard nothing.
    pub(super) fn opening_prompt<'a>(
        &'a self,
        plan: &'a Plan,
        items: &'a [Item],
        files: &'a dyn FileSource,
    ) -> Prompt<'a> {
        Prompt {
            backend: &self.serving_model.vendor.name,
            target: &self.serving_model.target,
            owner_tag: &self.serving_model.owner_tag,
            vendor_options: &self.vendor_options,
            options: &plan.options,
            stream: plan.stream,
            instructions: self.shortened_instructions.as_deref().unwrap_or(&plan.instructions),
            opening_instructions: &plan.opening_instructions,
            instructions_heard: plan.instructions.is_empty(),
            changed_instructions: None,
            seen: &[],
            unseen: items,
            sent_calls: &[],
            reply_states: &reply_states::NONE,
            files,
            tools: &self.offer,
            tool_choice: &self.constraints.choice,
            format: &plan.format,
            // Text that is held back is checked and sent as one.
            single_message: plan.client.single_message
                || self.constraints.holds_text()
                || plan.purpose != Purpose::Answer,
            demands: &self.constraints.unenforced_demands,
            rejected: None,
            phrases: plan.phrases(),
            max_chars: self.serving_model.settings.max_message_chars,
            may_truncate: plan.settings.truncation == Truncation::Auto,
        }
    }
}

/// Stands for the sources of the tool results that a fingerprint leaves out, if the turn has any.
///
/// Two people with the same words have had the same results only if these were the same too.
fn tool_access(plan: &Plan, offer: &Offer, search: Option<&SearchPlan>) -> Option<Digest> {
    let servers = plan.toolbox.servers.iter().map(|server| server.endpoint.identity());
    let stores = search.iter().flat_map(|search| &search.stores).map(|store| Digest::of([store.name.as_bytes()]));
    let hosted_tools = offer.set.hosted.iter().map(|tool| Digest::of([tool.get().as_bytes()]));
    servers.chain(stores).chain(hosted_tools).reduce(Digest::plus)
}

fn unforced(choice: &ToolChoice) -> ToolChoice {
    match choice {
        ToolChoice::Allowed { tools, hosted, .. } => {
            ToolChoice::Allowed { tools: tools.clone(), hosted: hosted.clone(), required: false }
        }
        _ => ToolChoice::Auto,
    }
}

fn check_hosted_tools(plan: &Plan, offer: &Offer) -> Result<(), Error> {
    let options = plan.options.0.iter().filter(|option| option.kind == OptionKind::HostedTool);
    let mut dropped = offer.set.dropped_hosted.iter().chain(options.map(|option| &option.name));
    match dropped.next() {
        Some(path) if plan.model.settings.hosted_tools == HostedToolsMode::Refuse => {
            let message = "neither the vendor nor the bridge runs this hosted tool, and the model has hosted_tools = \"refuse\"; remove it";
            Err(Error::unsupported(path, message))
        }
        _ => Ok(()),
    }
}

/// Whether a notice is about a field that the vendor lacks, and that the bridge's own tools honour.
fn is_honoured_with_server_tools(plan: &Plan, notice: &Notice) -> bool {
    notice.field == "max_tool_calls" || (notice.field == "include" && plan.shows_passages)
}

fn option_notices(engine: &Engine, plan: &Plan, rules: OptionRules<'_>) -> Result<Vec<Notice>, Error> {
    let mut notices = Vec::new();
    if engine.catalog.falls_to_default(&plan.settings.model) {
        notices.push(Notice::new("model", Fate::Defaulted, DEFAULTED));
    }
    let asks_for_something =
        |option: &&RequestOption| option.value.get() != "{}" || option.kind == OptionKind::HostedTool;
    for option in plan.options.0.iter().filter(asks_for_something) {
        notices.extend(notice(&option.name, rules.rule_for(option))?);
    }
    Ok(notices)
}

fn tool_notices(offer: &Offer, rules: OptionRules<'_>) -> Result<Vec<Notice>, Error> {
    let mut notices = Vec::new();
    if offer.set.has_strict() {
        notices.extend(notice("tools.strict", rules.rule("tools.strict"))?);
    }
    if offer.has_dispatcher() {
        notices.push(Notice::new("tools", Fate::Dispatched, DISPATCHED));
    }
    notices.extend_from_slice(&offer.set.notices);
    Ok(notices)
}

/// Refuses a message that this vendor cannot be sent, since the model would otherwise miss its task.
fn check_encrypted_messages(plan: &Plan, offer: &Offer) -> Result<(), Error> {
    match plan.auxiliary_items.iter().find(|(_, item)| matches!(item, Auxiliary::EncryptedMessage)) {
        Some((index, _)) if !offer.set.limits.runs_hosted => {
            Err(Error::unsupported(format!("input[{index}]"), "only OpenAI can read this message; send its text"))
        }
        _ => Ok(()),
    }
}

fn input_notices(plan: &Plan, serving_model: &Model, offer: &Offer) -> impl Iterator<Item = Notice> {
    plan.auxiliary_items.iter().filter_map(|(index, item)| {
        let reason = match item {
            Auxiliary::Reasoning { owner_tag } if owner_tag.as_ref() != Some(&serving_model.owner_tag) => {
                FOREIGN_REASONING
            }
            Auxiliary::Hosted if offer.set.hosted.is_empty() => FOREIGN_ITEM,
            _ => return None,
        };
        Some(Notice::new(&format!("input[{index}]"), Fate::Dropped, reason))
    })
}

/// Returns the notice that a field's rule calls for, or the error if the rule refuses it.
fn notice(field: &str, rule: &OptionRule) -> Result<Option<Notice>, Error> {
    match rule.fate {
        Fate::Mapped => Ok(None),
        Fate::Refused => Err(Error::new(ErrorKind::UnsupportedParameter, rule.reason).at(field)),
        fate => Ok(Some(Notice::new(field, fate, rule.reason))),
    }
}

const DEFAULTED: &str = "No model has this name, so default_model answers.";
const DISPATCHED: &str =
    "There are more tools than the vendor takes, so the rest are called through one that lists them.";
const NO_CALL_IDS: &str =
    "Beside the legacy functions, this vendor would lose the results of these tools. Send tools instead.";
const FOREIGN_REASONING: &str = "Reasoning goes back only to the backend and target that made it.";
const FOREIGN_ITEM: &str = "Hosted tool calls and unknown item types go only to a vendor that is given hosted tools.";
