//! Decides what a turn may retrieve, and whether its vendor or the bridge searches. Restrictions only ever narrow.

use serde_json::{Map, Value};

use super::inheritance;
use super::plan::Plan;
use crate::catalog::{Model, SearchPlan, VectorStore};
use crate::engine::state::Engine;
use crate::model::{Error, RequestOptions, Tenant, ToolChoice};
use crate::tools::ToolGroup;
use crate::vendors::{Backend, Knowledge, Options, check_vendor_options};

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
        let serving_kind = serving_model.backend().profile().kind;
        // Another vendor's options are inherited, and a fallback or a search may need them.
        for (kind, requested) in plan.inherited.vendor_options.iter().filter(|(kind, _)| *kind != serving_kind) {
            check_vendor_options(kind, None, requested.as_object())?;
        }
        let configured = configured_options(plan, serving_model, serving_model.backend())?;
        let mut options = serving_model.backend().options(Some(&configured), requested_options(plan, serving_kind))?;
        if let Some(error) = options.unmet_requirement.take() {
            return Err(error);
        }
        let has_own_stores = !plan.model.settings.vector_stores.is_empty();
        let search = match &plan.toolbox.search {
            Some(search) => Some(search.clone()),
            None if has_own_stores => engine.vector_stores.default_search(&plan.tenant, &plan.model)?,
            None => engine.vector_stores.default_search(&plan.tenant, serving_model)?,
        };
        let is_own = |store: &VectorStore| store.vendor.name == serving_model.vendor.name;
        let stores = search.iter().flat_map(|search| &search.stores);
        let own: Vec<&VectorStore> = stores.map(AsRef::as_ref).filter(|store| is_own(store)).collect();
        let is_requested = plan.toolbox.search.is_some();
        let options = match own.first() {
            Some(store) => narrowed(store.knowledge()?, options, &own, is_requested)?,
            None => engine.vector_stores.limit_own_retrieval(&plan.tenant, serving_model, &configured, options)?,
        };
        let search = match search {
            Some(search) if search.stores.len() > own.len() => search,
            // A vendor that keeps all the stores itself retrieves from them without a tool.
            search => {
                let requested_native_search = search.filter(|_| is_requested);
                return Ok(Self { search_tool: None, requested_native_search, options });
            }
        };
        for store in &search.stores {
            let backend = store.vendor.backend.as_ref();
            let configured = configured_options(plan, serving_model, backend)?;
            store.check_search(&backend.options(Some(&configured), requested_options(plan, store.vendor_kind()))?)?;
            if is_requested {
                engine.check_whole_store(&plan.tenant, store, &plan.inherited.vendor_options)?;
            }
        }
        Ok(Self { search_tool: Some(search), requested_native_search: None, options })
    }

    /// Declares the search tool, if the turn has one.
    pub(super) fn tool_group(&self) -> Option<ToolGroup> {
        let search = self.search_tool.as_ref()?;
        let names: Vec<&str> = search.stores.iter().map(|store| store.name.as_str()).collect();
        Some(ToolGroup::search(search.path.clone().unwrap_or_else(|| "vector_stores".to_owned()), &names.join(", ")))
    }

    /// Adapts a choice to a vendor that retrieves for every message, and so always satisfies a required search.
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
    pub(crate) fn check_direct_access(
        &self,
        tenant: &Tenant,
        store: &VectorStore,
        options: &RequestOptions,
    ) -> Result<(), Error> {
        self.check_whole_store(tenant, store, &inheritance::vendor_options(Map::new(), options)?)
    }

    /// Fails if a search of the whole store would show more than the request allows, or than the tenant's models do.
    fn check_whole_store(
        &self,
        tenant: &Tenant,
        store: &VectorStore,
        by_kind: &Map<String, Value>,
    ) -> Result<(), Error> {
        let requested = by_kind.get(store.vendor_kind()).and_then(Value::as_object);
        let backend = &store.vendor.backend;
        store.check_search(&backend.options(None, requested)?)?;
        let mut refusal = None;
        for model in self.catalog.models_of(tenant) {
            let configured = model.vendor_options(store.vendor_kind());
            let can_retrieve = model.vendor.name == store.vendor.name
                || configured.is_some()
                || model.settings.vector_stores.contains(&store.name);
            match backend.options(configured, requested).and_then(|options| store.check_search(&options)) {
                Ok(()) if can_retrieve => return Ok(()),
                Ok(()) => {}
                Err(error) => refusal = Some(error),
            }
        }
        let way_out =
            "To allow it, give this key a model that lists the store in vector_stores and has no restriction.";
        refusal.map_or(Ok(()), |error| Err(error.detail(way_out)))
    }
}

/// Limits a vendor's retrieval to stores that it keeps.
/// A restriction may leave out some, unless the request names them.
fn narrowed(
    knowledge: &dyn Knowledge,
    options: Options,
    stores: &[&VectorStore],
    are_requested: bool,
) -> Result<Options, Error> {
    let bases: Vec<&str> = stores.iter().map(|store| store.target.as_str()).collect();
    let has_all = |options: &Options| {
        let named = knowledge.named_bases(options);
        bases.iter().all(|base| named.iter().any(|named| named.eq_ignore_ascii_case(base)))
    };
    match knowledge.narrow(options, &bases)? {
        Some(options) if !are_requested || has_all(&options) => Ok(options),
        _ if are_requested => {
            Err(Error::invalid("vector_store_ids", "query_metadata leaves out the knowledge base of one of these"))
        }
        _ => Err(Error::invalid(
            "model",
            "query_metadata leaves out all of the model's vector_stores that this key may use",
        )),
    }
}

/// Returns the operator's table for a kind of backend. At a fallback, the requested model's holds too.
fn configured_options(plan: &Plan, serving_model: &Model, backend: &dyn Backend) -> Result<Map<String, Value>, Error> {
    let kind = backend.profile().kind;
    match (serving_model.vendor_options(kind), plan.model.vendor_options(kind)) {
        (Some(own), Some(of_requested)) if serving_model.name != plan.model.name => {
            backend.fallback_options(own, of_requested)
        }
        (own, of_requested) => Ok(own.or(of_requested).cloned().unwrap_or_default()),
    }
}

fn requested_options<'a>(plan: &'a Plan, kind: &str) -> Option<&'a Map<String, Value>> {
    plan.inherited.vendor_options.get(kind)?.as_object()
}
