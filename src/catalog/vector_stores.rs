//! The vector stores, which are the operator's names for vendors' knowledge bases, and how a turn searches them.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::models::{Catalog, Model, Vendor};
use super::permissions::Permissions;
use crate::config::Config;
use crate::model::{Error, KnowledgeBase, KnowledgeFile, Passage, Tenant, quoted};
use crate::tools::{FileSearchTool, HostedTool, Ranking};
use crate::vendors::{Knowledge, Options};

pub(crate) struct VectorStores {
    stores: Vec<Arc<VectorStore>>,
    permissions: Permissions,
}

pub(crate) struct VectorStore {
    pub(crate) name: String,
    /// The knowledge base's id at the vendor.
    pub(crate) target: String,
    pub(crate) vendor: Arc<Vendor>,
}

/// Where a turn searches, and which passages it keeps.
#[derive(Clone)]
pub(crate) struct SearchPlan {
    pub(crate) stores: Vec<Arc<VectorStore>>,
    pub(crate) ranking: Ranking,
    /// The path of the request's `file_search` tool. `None` if the search is the model's default.
    pub(crate) path: Option<String>,
}

impl VectorStores {
    pub(crate) fn new(config: &Config, catalog: &Catalog) -> Result<Self, String> {
        let mut stores = Vec::new();
        for (name, settings) in &config.vector_stores {
            let vendor = catalog.vendor(&settings.backend).filter(|vendor| vendor.backend.knowledge().is_some());
            let vendor = vendor
                .ok_or_else(|| format!("{}.backend: this kind of backend has no knowledge bases", settings.place))?;
            stores.push(Arc::new(VectorStore {
                name: name.clone(),
                target: settings.target.clone(),
                vendor: vendor.clone(),
            }));
        }
        Ok(Self { stores, permissions: Permissions::new(config) })
    }

    /// Whether the configuration has neither a store nor a tenant's list of them, and so leaves `file_search` to vendors.
    pub(crate) fn is_empty(&self) -> bool {
        self.stores.is_empty() && !self.permissions.limits_any_retrieval()
    }

    pub(crate) fn all(&self) -> &[Arc<VectorStore>] {
        &self.stores
    }

    pub(crate) fn of_tenant(&self, tenant: &Tenant) -> impl Iterator<Item = &Arc<VectorStore>> {
        self.stores.iter().filter(move |store| self.permissions.allows_store(tenant, &store.name))
    }

    /// Finds a store by the id that clients know. One that the tenant may not use does not exist.
    pub(crate) fn find(&self, tenant: &Tenant, id: &str) -> Result<&Arc<VectorStore>, Error> {
        self.of_tenant(tenant).find(|store| store.id() == id).ok_or_else(|| {
            Error::not_found("", format!("no vector store has the id {}; GET /v1/vector_stores lists them", quoted(id)))
        })
    }

    /// Reads a request's `file_search` tool. Returns `None` if it names only stores of a vendor that runs it itself.
    pub(crate) fn requested_search(
        &self,
        tenant: &Tenant,
        model: &Model,
        tool: &HostedTool,
    ) -> Result<Option<SearchPlan>, Error> {
        let is_ours = |id: &String| self.stores.iter().any(|store| store.id() == *id);
        let may_use_vendors_own = model.tool_limits().runs_hosted && !self.permissions.limits_retrieval(tenant);
        if may_use_vendors_own && !FileSearchTool::ids_in(&tool.json)?.iter().any(is_ours) {
            return Ok(None);
        }
        let FileSearchTool { vector_store_ids, ranking } = FileSearchTool::parse(&tool.json)?;
        let mut stores: Vec<Arc<VectorStore>> = Vec::new();
        for id in &vector_store_ids {
            let store = self.find(tenant, id).map_err(|error| error.at("vector_store_ids"))?;
            if !stores.iter().any(|earlier| earlier.name == store.name) {
                stores.push(store.clone());
            }
        }
        Ok(Some(SearchPlan { stores, ranking, path: Some(tool.path.clone()) }))
    }

    /// Returns the search of a turn that names no store, if the model has one.
    pub(crate) fn default_search(&self, tenant: &Tenant, model: &Model) -> Result<Option<SearchPlan>, Error> {
        let names = &model.settings.vector_stores;
        if names.is_empty() {
            return Ok(None);
        }
        let mut stores: Vec<_> = self.stores.iter().filter(|store| names.contains(&store.name)).cloned().collect();
        // Otherwise a model that answers for the tenant keeps its stores, even as a fallback that the tenant cannot name.
        if self.permissions.limits_retrieval(tenant) {
            stores.retain(|store| self.permissions.allows_store(tenant, &store.name));
        }
        // With no store named, a vendor would retrieve from all that its target has.
        if stores.is_empty() {
            return Err(Error::invalid("model", "this key may use none of the model's vector_stores"));
        }
        Ok(Some(SearchPlan { stores, ranking: Ranking::default(), path: None }))
    }

    /// Holds what the model's vendor retrieves by itself to the tenant's limit, in a turn that names no store there.
    ///
    /// `options` are the request's together with the operator's, which are `configured`.
    pub(crate) fn limit_own_retrieval(
        &self,
        tenant: &Tenant,
        model: &Model,
        configured: &Map<String, Value>,
        options: Options,
    ) -> Result<Options, Error> {
        let Some(knowledge) = model.backend().knowledge() else { return Ok(options) };
        let is_at_vendor = |store: &&Arc<VectorStore>| store.vendor.name == model.vendor.name;
        let allowed = || self.of_tenant(tenant).filter(is_at_vendor).map(|store| store.target.as_str());
        if self.permissions.limits_retrieval(tenant) {
            // The vendor cannot be told to retrieve nothing.
            return knowledge.narrow(options, &allowed().collect::<Vec<_>>())?.ok_or_else(|| {
                let message = "this key may use no knowledge base that this turn could retrieve from; check \
                               query_metadata, or add a store of the model's backend to the tenant's vector_stores";
                Error::invalid("model", message)
            });
        }
        // A store that the tenant may not name must not be reachable by its id at the vendor either.
        for store in self.stores.iter().filter(|store| !self.permissions.allows_store(tenant, &store.name)) {
            let is_named_in = |options: &Options| {
                knowledge.named_bases(options).iter().any(|base| base.eq_ignore_ascii_case(&store.target))
            };
            let is_forbidden = is_at_vendor(&store) && !allowed().any(|target| target == store.target);
            if is_forbidden && is_named_in(&options) && !is_named_in(&model.backend().options(Some(configured), None)?)
            {
                let message = format!("this key may not use the knowledge base {}", quoted(&store.target));
                return Err(Error::invalid(store.vendor_kind(), message));
            }
        }
        Ok(options)
    }
}

impl VectorStore {
    pub(crate) fn id(&self) -> String {
        format!("vs_{}", self.name)
    }

    pub(crate) async fn describe(&self) -> Result<KnowledgeBase, Error> {
        self.vendor.in_time(self.knowledge()?.describe(&self.target)).await
    }

    pub(crate) async fn files(&self) -> Result<Vec<KnowledgeFile>, Error> {
        self.vendor.in_time(self.knowledge()?.files(&self.target)).await
    }

    async fn search(&self, query: &str) -> Result<Vec<Passage>, Error> {
        self.vendor.in_time(self.knowledge()?.search(&self.target, query)).await
    }

    pub(crate) fn knowledge(&self) -> Result<&dyn Knowledge, Error> {
        self.vendor
            .backend
            .knowledge()
            .ok_or_else(|| Error::internal("a vector store's backend has no knowledge bases"))
    }

    /// Returns the kind of its vendor, which is also the name of that vendor's options.
    pub(crate) fn vendor_kind(&self) -> &'static str {
        self.vendor.backend.profile().kind
    }

    /// Fails unless a direct search shows no more than a turn with these options could see.
    pub(crate) fn check_search(&self, options: &Options) -> Result<(), Error> {
        match &options.unmet_requirement {
            Some(error) => Err(error.clone()),
            None => self.knowledge()?.check_search(options, &self.target),
        }
    }
}

impl SearchPlan {
    pub(crate) async fn run(&self, query: &str) -> Result<Vec<Passage>, Error> {
        search(&self.stores, query, self.ranking).await
    }
}

/// Searches the stores side by side, and returns the best passages first.
pub(crate) async fn search(stores: &[Arc<VectorStore>], query: &str, ranking: Ranking) -> Result<Vec<Passage>, Error> {
    let searches = stores.iter().map(|store| store.search(query));
    let found = futures_util::future::try_join_all(searches).await?;
    let mut with_ranks: Vec<_> = found.into_iter().flat_map(|passages| passages.into_iter().enumerate()).collect();
    with_ranks.sort_by_key(|(rank, _)| *rank);
    Ok(ranked(with_ranks.into_iter().map(|(_, passage)| passage).collect(), ranking))
}

/// Chooses among passages that come best first. Their scores change that order only if all of them have one.
pub(crate) fn ranked(mut passages: Vec<Passage>, ranking: Ranking) -> Vec<Passage> {
    passages.retain(|passage| passage.score.is_none_or(|score| score >= ranking.min_score));
    if passages.iter().all(|passage| passage.score.is_some()) {
        passages.sort_by(|a, b| b.score.unwrap_or_default().total_cmp(&a.score.unwrap_or_default()));
    }
    passages.truncate(ranking.max_results);
    passages
}
