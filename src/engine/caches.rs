//! Fitted tool sets and compiled schemas. Each is keyed by the digest of what it was made from, so none can go stale.

use std::sync::Arc;

use bytes::Bytes;
use moka::sync::Cache;

use crate::catalog::Model;
use crate::model::{Blob, ConfigurationUpdate, Digest, Error, Tenant};
use crate::observe::METRICS;
use crate::schema::{self, Compiler, Validator};
use crate::store::{Store, StoreError};
use crate::tools::{HostedTool, ServerTools, Source, ToolSet, hosted_in};

/// A clone shares the entries.
#[derive(Clone)]
pub(super) struct Caches {
    tool_sets: Cache<Digest, Arc<ToolSet>>,
    hosted_tools: Cache<Digest, Arc<[HostedTool]>>,
    formats: Cache<Digest, Arc<FormatSchema>>,
    /// Each with the size of its JSON.
    updates: Cache<Digest, (Arc<ConfigurationUpdate>, usize)>,
}

/// A `tools` array that the request or the model has, or that an earlier turn left in the store.
pub(super) struct ToolSource {
    pub(super) path: String,
    pub(super) digest: Digest,
    json: Option<Bytes>,
    /// Keeps what is inherited of a stored list.
    inherited: fn(Bytes) -> Bytes,
}

impl ToolSource {
    pub(super) fn given(path: impl Into<String>, blob: &Blob) -> Self {
        Self {
            path: path.into(),
            digest: blob.digest,
            json: Some(blob.bytes.clone()),
            inherited: std::convert::identity,
        }
    }

    pub(super) fn stored(path: &str, digest: Digest, inherited: fn(Bytes) -> Bytes) -> Self {
        Self { path: path.to_owned(), digest, json: None, inherited }
    }

    async fn load(&self, store: &Store, tenant: &Tenant) -> Result<Bytes, StoreError> {
        match &self.json {
            Some(json) => Ok(json.clone()),
            None => Ok((self.inherited)(store.required_blob(tenant, self.digest).await?)),
        }
    }
}

/// The compiled schema of a reply's format.
pub(super) struct FormatSchema {
    pub(super) validator: Validator,
    /// The schema on one line, as the model is shown it.
    pub(super) text: String,
    weight: usize,
}

impl Caches {
    pub(super) fn new() -> Self {
        let weight = |bytes: usize| u32::try_from(bytes).unwrap_or(u32::MAX);
        Self {
            tool_sets: Cache::builder()
                .max_capacity(64 << 20)
                .weigher(move |_, set: &Arc<ToolSet>| weight(set.weight))
                .build(),
            hosted_tools: Cache::builder()
                .max_capacity(16 << 20)
                .weigher(move |_, tools: &Arc<[HostedTool]>| {
                    weight(tools.iter().map(|tool| 256 + tool.json.get().len()).sum::<usize>() + 256)
                })
                .build(),
            formats: Cache::builder()
                .max_capacity(16 << 20)
                .weigher(move |_, format: &Arc<FormatSchema>| weight(format.weight))
                .build(),
            updates: Cache::builder().max_capacity(16 << 20).weigher(move |_, (_, bytes)| weight(*bytes)).build(),
        }
    }

    /// Returns the tools of these lists, fitted to the vendor. Stored lists are read only if the cache lacks them.
    pub(super) async fn tool_set(
        &self,
        store: &Store,
        tenant: &Tenant,
        model: &Model,
        sources: &[ToolSource],
        server_tools: &ServerTools,
        max_tools: usize,
    ) -> Result<Arc<ToolSet>, Error> {
        let of_servers = if server_tools.is_empty() { Vec::new() } else { crate::json::bytes(server_tools) };
        let limits = model.tool_limits();
        let limits_name = if model.has_prompted_tools() { "prompt" } else { model.backend().profile().kind };
        let key = Digest::of([limits_name.as_bytes(), &of_servers].into_iter().chain(cache_key_parts(sources)));
        let cached = self.tool_sets.get(&key).filter(|set| set.iter().len() <= max_tools);
        METRICS.cache_read("tools", cached.is_some());
        if let Some(set) = cached {
            return Ok(set);
        }
        let loaded = load_all(store, tenant, sources).await?;
        let server_tools = server_tools.clone();
        let set = Arc::new(run_blocking(move || ToolSet::fit(&loaded, &server_tools, limits, max_tools)).await?);
        self.tool_sets.insert(key, set.clone());
        Ok(set)
    }

    /// Returns the hosted tools that are in force after these lists.
    pub(super) async fn hosted_tools(
        &self,
        store: &Store,
        tenant: &Tenant,
        sources: &[ToolSource],
    ) -> Result<Arc<[HostedTool]>, Error> {
        let key = Digest::of(cache_key_parts(sources));
        if let Some(tools) = self.hosted_tools.get(&key) {
            return Ok(tools);
        }
        let loaded = load_all(store, tenant, sources).await?;
        let tools: Arc<[HostedTool]> = run_blocking(move || hosted_in(&loaded)).await?.into();
        self.hosted_tools.insert(key, tools.clone());
        Ok(tools)
    }

    /// Returns the configuration update that stands in the place of this tool list, or else one that changes nothing.
    pub(super) async fn update(
        &self,
        store: &Store,
        tenant: &Tenant,
        source: &ToolSource,
    ) -> Result<Arc<ConfigurationUpdate>, Error> {
        if let Some((update, _)) = self.updates.get(&source.digest) {
            return Ok(update);
        }
        let json = source.load(store, tenant).await?;
        let update = ConfigurationUpdate::of_tool_list(&json);
        let bytes = 512 + if update.is_some() { json.len() } else { 0 };
        let update = Arc::new(update.unwrap_or_default());
        self.updates.insert(source.digest, (update.clone(), bytes));
        Ok(update)
    }

    /// Returns a format's schema, compiled.
    pub(super) async fn format(&self, schema: &Blob) -> Result<Arc<FormatSchema>, Error> {
        let cached = self.formats.get(&schema.digest);
        METRICS.cache_read("formats", cached.is_some());
        if let Some(format) = cached {
            return Ok(format);
        }
        let json = schema.bytes.clone();
        let compile = move || {
            let schema = schema::parse(&json)?;
            let mut compiler = Compiler::default();
            let validator = compiler.compile(&schema)?;
            Ok(Arc::new(FormatSchema {
                validator,
                text: schema.to_string(),
                weight: 1024 + 16 * json.len() + compiler.weight(),
            }))
        };
        let format = run_blocking(compile).await?;
        self.formats.insert(schema.digest, format.clone());
        Ok(format)
    }
}

/// Lists what tells one series of tool lists from another.
fn cache_key_parts(sources: &[ToolSource]) -> impl Iterator<Item = &[u8]> {
    sources.iter().flat_map(|source| {
        let origin: &[u8] = if source.json.is_some() { b"given" } else { b"stored" };
        [source.path.as_bytes(), origin, &source.digest.0]
    })
}

async fn load_all(store: &Store, tenant: &Tenant, sources: &[ToolSource]) -> Result<Vec<Source>, StoreError> {
    let mut loaded = Vec::with_capacity(sources.len());
    for source in sources {
        loaded.push(Source { path: source.path.clone(), json: source.load(store, tenant).await? });
    }
    Ok(loaded)
}

/// Runs work on another thread. Compiling a schema or checking against one can take a while, and
/// other turns' streams must flow meanwhile.
pub(super) async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::internal)?
}
