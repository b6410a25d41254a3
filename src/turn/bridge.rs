//! What all turns share.

use std::sync::Arc;
use std::time::Duration;

use super::caches::Caches;
use super::files::Fetcher;
use crate::catalog::Catalog;
use crate::config::{Config, Pacing};
use crate::store::{self, Store, Thread};

pub(crate) struct Bridge {
    pub(crate) catalog: Catalog,
    pub(crate) store: Arc<dyn Store>,
    pub(super) caches: Caches,
    pub(super) fetcher: Fetcher,
    pub(super) pacing: Pacing,
}

impl Bridge {
    pub(crate) fn new(config: &Config) -> Result<Self, String> {
        Ok(Self {
            catalog: Catalog::new(config)?,
            fetcher: Fetcher::new(config.fetch_hosts.clone())?,
            store: store::open(&config.store).map_err(|cause| cause.to_string())?,
            caches: Caches::new(),
            pacing: config.stream,
        })
    }

    /// Removes expired histories and retires abandoned threads, for as long as it is polled.
    pub(crate) async fn sweep(self: Arc<Self>) {
        loop {
            match self.store.sweep().await {
                Ok(swept) => {
                    self.retire(swept.threads);
                    if swept.more {
                        tokio::task::yield_now().await;
                        continue;
                    }
                }
                Err(cause) => tracing::warn!(%cause, "sweep failed"),
            }
            tokio::time::sleep(SWEEP_INTERVAL).await;
        }
    }

    pub(super) fn retire(&self, threads: Vec<Thread>) {
        let owned = |thread: Thread| Some((self.catalog.vendor(&thread.backend)?.clone(), thread.state));
        let threads: Vec<_> = threads.into_iter().filter_map(owned).collect();
        if !threads.is_empty() {
            tokio::spawn(async move {
                for (vendor, state) in threads {
                    vendor.backend.retire(&state).await;
                }
            });
        }
    }
}

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
