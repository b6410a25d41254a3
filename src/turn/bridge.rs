//! What all turns under one configuration share.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;

use super::caches::Caches;
use super::fetcher::Fetcher;
use super::retirement::RETIREMENTS;
use crate::archive::{Archive, Retirer};
use crate::catalog::Catalog;
use crate::config::{Config, Limits, Pacing, Secret};
use crate::id::Tenant;
use crate::inspector::Inspector;
use crate::store::{self, Store};
use crate::telemetry::Exporter;

pub(crate) struct Bridge {
    pub(crate) catalog: Catalog,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) limits: Limits,
    pub(crate) common: Arc<Common>,
    pub(super) fetcher: Fetcher,
    pub(super) pacing: Pacing,
    /// While the inspector is on, the keys that it must hide.
    pub(super) inspected_keys: Option<Arc<[Secret]>>,
}

/// What outlasts a change of configuration, beside the store.
pub(crate) struct Common {
    pub(super) caches: Caches,
    pub(super) traces: Option<Exporter>,
    pub(crate) inspector: Inspector,
    /// Cancelled when the time to drain has run out.
    pub(crate) cut_off: CancellationToken,
}

impl Bridge {
    pub(crate) fn new(config: &Config, traces: Option<Exporter>) -> Result<Self, String> {
        let catalog = Catalog::new(config)?;
        let store = store::open(&config.store, config.key_digest()).map_err(|cause| cause.to_string())?;
        let common = Common {
            caches: Caches::new(),
            traces,
            inspector: Inspector::default(),
            cut_off: CancellationToken::new(),
        };
        Self::assemble(config, catalog, store, Arc::new(common))
    }

    /// The same store under new settings.
    pub(crate) fn reconfigured(&self, config: &Config) -> Result<Self, String> {
        Self::assemble(config, Catalog::new(config)?, self.store.clone(), self.common.clone())
    }

    fn assemble(config: &Config, catalog: Catalog, store: Arc<dyn Store>, common: Arc<Common>) -> Result<Self, String> {
        let fetcher = Fetcher::new(config.fetch_hosts.clone())?;
        let inspected_keys = config.inspector.as_ref().map(|own| config.keys().chain(&own.key).cloned().collect());
        Ok(Self { catalog, store, limits: config.limits, common, fetcher, pacing: config.stream, inspected_keys })
    }

    /// Waits for what turns leave behind them: deletions at vendors, releases of locks, and spans.
    pub(crate) async fn finish(&self) {
        RETIREMENTS.close();
        let spans = OptionFuture::from(self.common.traces.as_ref().map(Exporter::flush));
        tokio::join!(RETIREMENTS.wait(), self.store.settle(), spans);
    }

    pub(crate) fn archive<'a>(&'a self, tenant: &'a Tenant) -> Archive<'a> {
        Archive { store: self.store.as_ref(), tenant, retirer: self }
    }

    /// Removes a batch of expired histories and retires abandoned threads. Returns whether more are waiting.
    pub(crate) async fn sweep(&self) -> bool {
        let swept =
            self.store.sweep().await.inspect_err(|cause| tracing::warn!(%cause, "sweep failed")).unwrap_or_default();
        self.retire(swept.threads);
        swept.more
    }
}
