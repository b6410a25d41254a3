//! A plan fitted to the one vendor that is to answer it. Making a route changes nothing, here or at the vendor.

use std::sync::Arc;

use super::constraints::Constraints;
use super::notices;
use super::plan::Plan;
use super::retrieval::Retrieval;
use crate::catalog::{Model, SearchPlan};
use crate::config::ToolsMode;
use crate::engine::state::Engine;
use crate::history::{HistoryMode, Instructions};
use crate::model::{ConversationId, Error, Notice, Settings, ToolChoice, ToolKind, TurnHeader};
use crate::tools::{Offer, ServerTools};
use crate::vendors::Options;

pub(crate) struct Route {
    /// The model whose backend and target answer: the requested one, or one of its fallbacks.
    pub(crate) serving_model: Arc<Model>,
    pub(crate) offer: Offer,
    pub(crate) constraints: Constraints,
    pub(crate) notices: Vec<Notice>,
    pub(crate) has_server_tools: bool,
    /// The search that the bridge runs as a tool.
    pub(crate) search_tool: Option<SearchPlan>,
    /// The request's own search, if the vendor's retrieval serves it.
    pub(crate) native_search: Option<SearchPlan>,
    pub(crate) vendor_options: Options,
    /// The limit on the answer's tokens, if the vendor cannot be given it.
    pub(crate) token_limit: Option<u64>,
    pub(crate) wants_logprobs: bool,
    /// Set for a fallback that adds instructions of its own.
    instructions: Option<Instructions>,
}

impl Route {
    pub(crate) async fn make(engine: &Engine, plan: &Plan, model: Arc<Model>) -> Result<Arc<Self>, Error> {
        Self::with_choice(engine, plan, model, &plan.request.tool_choice).await
    }

    /// Fails if the fallback could show what the route to the `requested` model may not.
    pub(crate) async fn of_fallback(
        engine: &Engine,
        plan: &Plan,
        fallback: Arc<Model>,
        requested: &Self,
    ) -> Result<Arc<Self>, Error> {
        let profile = fallback.backend().profile();
        // A bare model retrieves only through the bridge's search, which checks restrictions itself.
        let is_other_agent = profile.keeps_threads && profile.kind != plan.model.backend().profile().kind;
        if is_other_agent && requested.vendor_options.is_restricted {
            return Err(Error::unsupported(
                "model",
                "this fallback has knowledge of its own, and cannot keep the restriction",
            ));
        }
        Self::make(engine, plan, fallback).await
    }

    /// Returns the instructions that its vendor gets.
    pub(crate) fn instructions<'a>(&'a self, plan: &'a Plan) -> &'a Instructions {
        self.instructions.as_ref().unwrap_or(&plan.instructions)
    }

    /// Whether the model must make a call, and the bridge may have answered one.
    pub(crate) fn forces_call(&self) -> bool {
        match &self.constraints.choice {
            ToolChoice::Required | ToolChoice::Allowed { required: true, .. } => true,
            ToolChoice::Named(tool) => tool.kind == ToolKind::Server,
            _ => false,
        }
    }

    /// Returns the route for the rounds after a forced call. Forcing each of them would never let the model answer.
    pub(crate) async fn after_tools(&self, engine: &Engine, plan: &Plan) -> Result<Arc<Self>, Error> {
        let choice = match plan.request.tool_choice.clone() {
            ToolChoice::Allowed { tools, hosted, .. } => ToolChoice::Allowed { tools, hosted, required: false },
            _ => ToolChoice::Auto,
        };
        Self::with_choice(engine, plan, self.serving_model.clone(), &choice).await
    }

    pub(crate) fn header(&self, plan: &Plan, conversation: Option<ConversationId>) -> TurnHeader {
        TurnHeader {
            id: plan.id,
            created_at: plan.id.minted_at(),
            conversation,
            instructions: plan.request.instructions.clone(),
            tools: self.offer.set.plain_functions.clone(),
            settings: Settings { model: plan.model.name_in_replies.clone(), ..plan.request.settings.clone() },
        }
    }

    async fn with_choice(
        engine: &Engine,
        plan: &Plan,
        serving_model: Arc<Model>,
        choice: &ToolChoice,
    ) -> Result<Arc<Self>, Error> {
        let profile = serving_model.backend().profile();
        let retrieval = Retrieval::of(engine, plan, &serving_model)?;
        let mut notices = Vec::new();
        let mut server_tools = plan.toolbox.server_tools();
        // The results that wait for a client's call are found by that call's id, or else stay in the chat's thread.
        let keeps_thread =
            profile.keeps_threads && plan.identity.chat.is_some() && plan.identity.mode != Some(HistoryMode::Exact);
        if plan.request.client.lacks_call_ids && !keeps_thread {
            notices.extend(server_tools.groups.drain(..).map(|group| notices::without_call_ids(&group.path)));
        }
        server_tools.groups.extend(retrieval.tool_group());

        let mut choice = retrieval.choice(server_tools.translate(choice));
        let tool_set = async |sources, server_tools: &ServerTools| {
            engine
                .caches
                .tool_set(&engine.store, &plan.tenant, &serving_model, sources, server_tools, engine.limits.tools)
                .await
        };
        let mut tools = tool_set(&plan.tool_sources, &server_tools).await?;
        if serving_model.settings.tools == ToolsMode::Drop {
            notices.extend(notices::of_dropped_tools(&tools, &choice)?);
            choice = ToolChoice::Auto;
            server_tools = ServerTools::default();
            tools = tool_set(&[], &server_tools).await?;
        }
        let (offer, constraints) = Constraints::of(plan, &serving_model, &choice, tools, &engine.caches).await?;
        if offer.has_tools() {
            serving_model.check_kind_takes_tools()?;
        }
        if !offer.set.dropped_hosted.is_empty() {
            Box::pin(notices::check_hosted_tools(engine, plan, &offer)).await?;
        }
        let of_request = notices::of_request(engine, plan, &serving_model, &offer, !server_tools.is_empty())?;
        let notices = [of_request, notices].concat();

        let rules = serving_model.option_rules(offer.has_tools());
        let options = &plan.request.options;
        Ok(Arc::new(Self {
            token_limit: options.token_limit().filter(|limit| !rules.takes_token_limit(*limit)),
            wants_logprobs: options.wants_logprobs(),
            instructions: plan.instructions_with(&serving_model.settings.instructions),
            serving_model,
            offer,
            constraints,
            notices,
            has_server_tools: !server_tools.groups.is_empty(),
            search_tool: retrieval.search_tool,
            native_search: retrieval.requested_native_search,
            vendor_options: retrieval.options,
        }))
    }
}
