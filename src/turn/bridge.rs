//! What all turns under one configuration share.

use std::sync::Arc;

use super::caches::Caches;
use super::files::Fetcher;
use crate::catalog::Catalog;
use crate::config::{Config, Pacing};
use crate::store::{self, Store, Thread};

pub(crate) struct Bridge {
    pub(crate) catalog: Catalog,
    pub(crate) store: Arc<dyn Store>,
    pub(super) caches: Arc<Caches>,
    pub(super) fetcher: Fetcher,
    pub(super) pacing: Pacing,
}

impl Bridge {
    pub(crate) fn new(config: &Config) -> Result<Self, String> {
        Ok(Self {
            catalog: Catalog::new(config)?,
            fetcher: Fetcher::new(config.fetch_hosts.clone())?,
            store: store::open(&config.store).map_err(|cause| cause.to_string())?,
            caches: Arc::new(Caches::new()),
            pacing: config.stream,
        })
    }

    /// The same store under new settings.
    pub(crate) fn reconfigured(&self, config: &Config) -> Result<Self, String> {
        Ok(Self {
            catalog: Catalog::new(config)?,
            fetcher: Fetcher::new(config.fetch_hosts.clone())?,
            store: self.store.clone(),
            caches: self.caches.clone(),
            pacing: config.stream,
        })
    }

    /// Removes a batch of expired histories and retires abandoned threads. Returns whether more are waiting.
    pub(crate) async fn sweep(&self) -> bool {
        let swept =
            self.store.sweep().await.inspect_err(|cause| tracing::warn!(%cause, "sweep failed")).unwrap_or_default();
        self.retire(swept.threads);
        swept.more
    }

    pub(super) fn retire(&self, threads: Vec<Thread>) {
        let owned = |thread: Thread| Some((self.catalog.vendor(&thread.backend)?.clone(), thread.state));
        let threads: Vec<_> = threads.into_iter().filter(|thread| !thread.state.is_empty()).filter_map(owned).collect();
        if !threads.is_empty() {
            tokio::spawn(async move {
                for (vendor, state) in threads {
                    vendor.retire(&state).await;
                }
            });
        }
    }
}
