//! What all connections share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, PoisonError, RwLock};

use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::access::Access;
use super::quota::Pool;
use crate::config::{Config, InspectorSettings, Shutdown};
use crate::id::now_millis;
use crate::turn::Bridge;

pub(super) struct State {
    serving: RwLock<Arc<Serving>>,
    pub(super) turns: Pool,
    pub(super) bodies: Pool,
    /// The connections and turns that shutdown waits for.
    pub(super) work: TaskTracker,
    /// Set by the first stop signal.
    pub(super) is_leaving: AtomicBool,
    /// Cancelled when no more requests are taken.
    pub(super) draining: CancellationToken,
    /// In seconds since 1970.
    pub(super) started_at: u64,
}

/// One configuration. A request keeps the one that it began under.
pub(super) struct Serving {
    pub(super) bridge: Arc<Bridge>,
    pub(super) access: Access,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) inspector: Option<InspectorSettings>,
    pub(super) shutdown: Shutdown,
}

impl State {
    pub(super) fn new(bridge: Bridge, config: &Config) -> Self {
        let (turns, bodies, work, is_leaving, draining) = Default::default();
        let serving = RwLock::new(Serving::new(bridge, config, None));
        Self { serving, turns, bodies, work, is_leaving, draining, started_at: now_millis() / 1000 }
    }

    pub(super) fn serving(&self) -> Arc<Serving> {
        self.serving.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn reconfigure(&self, config: &Config) -> Result<(), String> {
        let earlier = self.serving();
        let serving = Serving::new(earlier.bridge.reconfigured(config)?, config, Some(&earlier.access));
        serving.bridge.catalog.log_ignored_keys();
        *self.serving.write().unwrap_or_else(PoisonError::into_inner) = serving;
        Ok(())
    }
}

impl Serving {
    fn new(bridge: Bridge, config: &Config, earlier: Option<&Access>) -> Arc<Self> {
        let (access, tls) = (Access::new(&config.tenants, earlier), config.tls.clone().map(TlsAcceptor::from));
        Arc::new(Self {
            bridge: Arc::new(bridge),
            access,
            tls,
            inspector: config.inspector.clone(),
            shutdown: config.shutdown,
        })
    }
}
