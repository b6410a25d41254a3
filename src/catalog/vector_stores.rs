//! The vector stores, which are the operator's names for vendors' knowledge bases, and how a turn searches them.

use std::collections::HashMap;
use std::sync::Arc;

use super::models::{Catalog, Model, Vendor};
use crate::config::Config;
use crate::model::{Error, KnowledgeBase, KnowledgeFile, Passage, Tenant, quoted};
use crate::tools::{FileSearchTool, HostedTool, Ranking};
use crate::vendors::{Knowledge, Options};

pub(crate) struct VectorStores {
    stores: Vec<Arc<VectorStore>>,
    /// The stores of each tenant that may not use all.
    allowed: HashMap<Tenant, Vec<String>>,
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
        let limited =
            config.tenants.iter().filter_map(|entry| Some((entry.tenant.clone(), entry.vector_stores.clone()?)));
        Ok(Self { stores, allowed: limited.collect() })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.stores.is_empty()
    }

    pub(crate) fn all(&self) -> &[Arc<VectorStore>] {
        &self.stores
    }

    /// Whether the operator has listed the stores that this tenant may use.
    pub(crate) fn are_listed_for(&self, tenant: &Tenant) -> bool {
        self.allowed.contains_key(tenant)
    }

    pub(crate) fn of_tenant(&self, tenant: &Tenant) -> impl Iterator<Item = &Arc<VectorStore>> {
        let allowed = self.allowed.get(tenant);
        self.stores.iter().filter(move |store| allowed.is_none_or(|names| names.contains(&store.name)))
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
        if model.backend().profile().tool_limits.runs_hosted && !FileSearchTool::ids_in(&tool.json)?.iter().any(is_ours)
        {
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
        let stores: Vec<_> = self.of_tenant(tenant).filter(|store| names.contains(&store.name)).cloned().collect();
        // With no store named, a vendor would retrieve from all that its target has.
        if stores.is_empty() {
            return Err(Error::invalid("model", "this key may use none of the model's vector_stores"));
        }
        Ok(Some(SearchPlan { stores, ranking: Ranking::default(), path: None }))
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
    Ok(ranked(found.into_iter().flatten().collect(), ranking))
}

pub(crate) fn ranked(mut passages: Vec<Passage>, ranking: Ranking) -> Vec<Passage> {
    passages.retain(|passage| passage.score >= ranking.min_score);
    passages.sort_by(|a, b| b.score.total_cmp(&a.score));
    passages.truncate(ranking.max_results);
    passages
}
