//! What all turns under one configuration share.

use std::sync::Arc;

use super::caches::Caches;
use super::files::Fetcher;
use crate::archive::{Archive, Retirer};
use crate::catalog::Catalog;
use crate::config::{Config, Pacing};
use crate::id::Tenant;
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
            store: store::open(&config.store, config.key_digest()).map_err(|cause| cause.to_string())?,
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

impl Retirer for Bridge {
    fn retire(&self, threads: Vec<Thread>) {
        let owned = |thread: Thread| {
            let vendor = self.catalog.vendor(&thread.backend).filter(|vendor| vendor.remembers());
            if vendor.is_none() {
                let vendor_conversation = thread.state.split(' ').next();
                tracing::warn!(
                    backend = thread.backend,
                    vendor_conversation,
                    "cannot delete a vendor conversation: its backend is gone"
                );
            }
            Some((vendor?.clone(), thread.state))
        };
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
