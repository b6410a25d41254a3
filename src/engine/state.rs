//! What all turns under one configuration share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use tokio_util::sync::CancellationToken;

use super::caches::Caches;
use super::fetcher::Fetcher;
use super::keyring::Keyring;
use crate::catalog::{Catalog, McpServers, VectorStores};
use crate::config::{Config, Limits, Pacing};
use crate::mcp::McpClient;
use crate::model::{Digest, Tenant};
use crate::observe::{Observers, Traces};
use crate::store::{OldFormat, Store};

pub(crate) struct Engine {
    pub(crate) catalog: Catalog,
    pub(crate) vector_stores: VectorStores,
    pub(crate) store: Store,
    pub(crate) limits: Limits,
    pub(crate) observers: Observers,
    /// Cancelled when the grace period of a shutdown has ended.
    pub(crate) cut_off: CancellationToken,
    pub(super) mcp: McpServers,
    pub(crate) mcp_client: Arc<McpClient>,
    /// How many of each tenant's erasures this process has acted on.
    pub(super) seen_erasures: Arc<Mutex<HashMap<Tenant, u32>>>,
    pub(super) keyring: Keyring,
    /// Stands for the keys in the configuration. Format 2 encrypted held calls with it.
    pub(super) key_digest: Digest,
    pub(super) caches: Caches,
    pub(super) fetcher: Fetcher,
    pub(crate) pacing: Pacing,
}

impl Engine {
    /// Opens the store, and binds the models to their backends.
    pub(crate) fn new(config: &Config, old_format: OldFormat, traces: Option<Traces>) -> Result<Self, String> {
        let catalog = Catalog::new(config)?;
        let store = Store::open(&config.store, old_format, config.key_digest());
        Ok(Self {
            vector_stores: VectorStores::new(config, &catalog)?,
            mcp: McpServers::new(config)?,
            mcp_client: Arc::new(McpClient::new()),
            seen_erasures: Arc::default(),
            keyring: Keyring::new(config),
            key_digest: config.key_digest(),
            catalog,
            store: store.map_err(|cause| cause.to_string())?.for_tenants(&config.tenants),
            limits: config.limits,
            observers: Observers { traces, inspector: Arc::default(), inspected_keys: config.inspected_keys() },
            cut_off: CancellationToken::new(),
            caches: Caches::new(),
            fetcher: Fetcher::new(config.fetch_hosts.clone())?,
            pacing: config.stream,
        })
    }

    /// Whether any turn may call an MCP server.
    pub(crate) fn has_mcp_servers(&self) -> bool {
        !self.mcp.is_empty()
    }

    /// Makes an engine with new settings, which shares this one's store, MCP sessions, caches and observers.
    pub(crate) fn reconfigured(&self, config: &Config) -> Result<Self, String> {
        let catalog = Catalog::new(config)?;
        Ok(Self {
            vector_stores: VectorStores::new(config, &catalog)?,
            mcp: McpServers::new(config)?,
            mcp_client: self.mcp_client.clone(),
            seen_erasures: self.seen_erasures.clone(),
            keyring: self.keyring.reconfigured(config),
            key_digest: self.key_digest,
            catalog,
            store: self.store.for_tenants(&config.tenants),
            limits: config.limits,
            observers: Observers { inspected_keys: config.inspected_keys(), ..self.observers.clone() },
            cut_off: self.cut_off.clone(),
            caches: self.caches.clone(),
            fetcher: Fetcher::new(config.fetch_hosts.clone())?,
            pacing: config.stream,
        })
    }
}
