//! Decides what a turn may retrieve, and whether its vendor or the bridge searches. Restrictions only ever narrow.

use serde_json::{Map, Value};

use super::inheritance;
use super::plan::Plan;
use crate::catalog::{Model, SearchPlan, VectorStore};
use crate::engine::state::Engine;
use crate::model::{Error, RequestOptions, Tenant, ToolChoice};
use crate::tools::ToolGroup;
use crate::vendors::{Backend, Options};

pub(super) struct Retrieval {
    /// The search that the bridge runs as a tool, for a vendor that does not keep the stores itself.
    pub(super) search_tool: Option<SearchPlan>,
    /// The request's own search, if the vendor's retrieval serves it.
    pub(super) requested_native_search: Option<SearchPlan>,
    /// The serving vendor's own options.
    pub(super) options: Options,
}

impl Retrieval {
    /// Fails where a restriction is missing that the operator requires, or where a search could not honour one.
    pub(super) fn of(engine: &Engine, plan: &Plan, serving_model: &Model) -> Result<Self, Error> {
        let mut options = vendor_options(plan, serving_model, serving_model.backend())?;
        if let Some(error) = options.unmet_requirement.take() {
            return Err(error);
        }
        let has_own_stores = !plan.model.settings.vector_stores.is_empty();
        let search = match &plan.toolbox.search {
            Some(search) => Some(search.clone()),
            None if has_own_stores => engine.vector_stores.default_search(&plan.tenant, &plan.model)?,
            None => engine.vector_stores.default_search(&plan.tenant, serving_model)?,
        };
        let Some(search) = search else {
            return Ok(Self { search_tool: None, requested_native_search: None, options });
        };

        let (own, foreign): (Vec<_>, Vec<_>) =
            search.stores.iter().partition(|store| store.vendor.name == serving_model.vendor.name);
        if let Some(store) = own.first() {
            let bases: Vec<&str> = own.iter().map(|store| store.target.as_str()).collect();
            options = store.knowledge()?.narrow(options, &bases)?;
        }
        // A vendor that keeps all the stores itself retrieves from them without a tool.
        if foreign.is_empty() {
            let requested_native_search = search.path.is_some().then_some(search);
            return Ok(Self { search_tool: None, requested_native_search, options });
        }
        for store in &search.stores {
            store.check_search(&vendor_options(plan, serving_model, store.vendor.backend.as_ref())?)?;
        }
        Ok(Self { search_tool: Some(search), requested_native_search: None, options })
    }

    /// Declares the search tool, if the turn has one.
    pub(super) fn tool_group(&self) -> Option<ToolGroup> {
        let search = self.search_tool.as_ref()?;
        let names: Vec<&str> = search.stores.iter().map(|store| store.name.as_str()).collect();
        Some(ToolGroup::search(search.path.clone().unwrap_or_else(|| "vector_stores".to_owned()), &names.join(", ")))
    }

    /// Adapts a choice to a vendor that retrieves for every message, and so always meets a demand for a search.
    pub(super) fn choice(&self, choice: ToolChoice) -> ToolChoice {
        if self.requested_native_search.is_none() {
            return choice;
        }
        let is_search = |tool: &Value| tool["type"] == "file_search";
        match choice {
            ToolChoice::Required => ToolChoice::Auto,
            ToolChoice::Hosted(tool) if is_search(&tool) => ToolChoice::None,
            ToolChoice::Allowed { tools, hosted, .. } if hosted.iter().any(is_search) => {
                ToolChoice::Allowed { tools, hosted, required: false }
            }
            choice => choice,
        }
    }
}

impl Engine {
    /// Fails unless the tenant may read a store outside any turn.
    ///
    /// That must not show more than its models do, unless the operator has given it this very store.
    pub(crate) fn check_direct_access(
        &self,
        tenant: &Tenant,
        store: &VectorStore,
        options: &RequestOptions,
    ) -> Result<(), Error> {
        let by_kind = inheritance::vendor_options(Map::new(), options)?;
        let requested = by_kind.get(store.vendor_kind()).and_then(Value::as_object);
        let backend = &store.vendor.backend;
        store.check_search(&backend.options(None, requested)?)?;
        if self.vector_stores.are_listed_for(tenant) {
            return Ok(());
        }
        let mut refusal = None;
        for model in self.catalog.models_of(tenant) {
            let configured = model.vendor_options(store.vendor_kind());
            let can_retrieve = model.vendor.name == store.vendor.name || configured.is_some();
            match backend.options(configured, requested).and_then(|options| store.check_search(&options)) {
                Ok(()) if can_retrieve => return Ok(()),
                Ok(()) => {}
                Err(error) => refusal = Some(error),
            }
        }
        refusal.map_or(Ok(()), |error| {
            Err(error.detail("To allow it all the same, list the store in this tenant's vector_stores."))
        })
    }
}

/// Combines a backend's own options from the configuration and from the request.
fn vendor_options(plan: &Plan, serving_model: &Model, backend: &dyn Backend) -> Result<Options, Error> {
    let kind = backend.profile().kind;
    let configured = match (serving_model.vendor_options(kind), plan.model.vendor_options(kind)) {
        (Some(own), Some(of_requested)) if serving_model.name != plan.model.name => {
            backend.fallback_options(own, of_requested)?
        }
        (own, of_requested) => own.or(of_requested).cloned().unwrap_or_default(),
    };
    let requested = plan.inherited.vendor_options.get(kind).and_then(Value::as_object);
    backend.options(Some(&configured), requested)
}
