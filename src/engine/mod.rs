//! Runs turns: a `TurnRequest` goes in, and `TurnEvent`s come out. Knows no wire format and no vendor by name.

mod answer;
mod approvals;
mod caches;
mod catalog;
mod commit;
mod compaction;
mod constraints;
mod contacts;
mod decisions;
mod downstream;
mod dry_run;
mod exchange;
mod fallback;
mod fetcher;
mod files;
mod held_calls;
pub(crate) mod history;
mod inheritance;
mod instructions;
pub(crate) mod knowledge;
mod output;
mod plan;
mod reply;
mod reply_states;
mod retirement;
mod retrieval;
mod route;
mod session;
mod sink;
mod stop;
mod stored;
mod survey;
mod threads;
mod tool_calls;
mod tool_loop;
mod toolbox;
mod transcript;
mod turn;
mod updates;
pub(crate) mod uploads;
mod usage;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use self::caches::Caches;
use self::catalog::Catalog;
pub(crate) use self::catalog::Model;
use self::fetcher::Fetcher;
pub(crate) use self::inheritance::loaded_tools;
use self::knowledge::VectorStores;
pub(crate) use self::output::replay;
pub(crate) use self::sink::Sink;
pub(crate) use self::survey::{ServerListing, Survey};
use self::toolbox::McpServers;
use crate::config::{Config, Limits, Pacing};
use crate::model::Digest;

use crate::observe::{Observers, Traces};
use crate::store::{OldFormat, Store};
pub(crate) use crate::vendors::is_vendor_options;

/// What all turns under one configuration share.
pub(crate) struct Engine {
    pub(crate) catalog: Catalog,
    pub(crate) vector_stores: VectorStores,
    pub(crate) store: Store,
    pub(crate) limits: Limits,
    pub(crate) observers: Observers,
    /// Cancelled when shutdown's time to drain has run out.
    pub(crate) cut_off: CancellationToken,
    mcp: McpServers,
    /// Stands for the keys in the configuration, which the store does not hold.
    key_digest: Digest,
    caches: Caches,
    fetcher: Fetcher,
    pacing: Pacing,
}

impl Engine {
    /// Opens the store, and binds the models to their backends.
    pub(crate) fn new(config: &Config, old_format: OldFormat, traces: Option<Traces>) -> Result<Self, String> {
        let catalog = Catalog::new(config)?;
        let store = Store::open(&config.store, old_format, config.key_digest());
        Ok(Self {
            vector_stores: VectorStores::new(config, &catalog)?,
            mcp: McpServers::new(config)?,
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

    /// Makes an engine with new settings, which shares this one's store, caches and observers.
    pub(crate) fn reconfigured(&self, config: &Config) -> Result<Self, String> {
        let catalog = Catalog::new(config)?;
        Ok(Self {
            vector_stores: VectorStores::new(config, &catalog)?,
            mcp: McpServers::new(config)?,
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

    /// Waits for what turns leave behind them: deletions at vendors, releases of locks, and spans.
    pub(crate) async fn finish(&self) {
        let spans = async {
            if let Some(exporter) = &self.observers.traces {
                exporter.flush().await;
            }
        };
        tokio::join!(self.finish_deletions(), self.store.settle(), spans);
    }
}
