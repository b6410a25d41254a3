//! What all connections share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, PoisonError, RwLock};

use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Api;
use super::access::Access;
use crate::config::{Config, InspectorSettings, Shutdown};
use crate::engine::Engine;
use crate::model::now_seconds;
use crate::observe::{METRICS, UNLISTED_MODEL};
use crate::quota::Pool;

pub(crate) struct State {
    pub(super) api: Api,
    serving: RwLock<Arc<Serving>>,
    pub(super) pools: Pools,
    /// The connections and turns that shutdown waits for.
    pub(crate) work: TaskTracker,
    /// Set by the first stop signal.
    pub(super) is_stopping: AtomicBool,
    /// Cancelled when no more requests are taken.
    pub(crate) draining: CancellationToken,
    /// In seconds since 1970.
    pub(crate) started_at: u64,
}

/// What tenants share.
#[derive(Clone, Default)]
pub(super) struct Pools {
    /// Those on which a request has been authenticated.
    pub(super) connections: Pool,
    pub(super) turns: Pool,
    pub(super) memory: Pool,
}

/// One configuration. A request keeps the one that it began under.
pub(super) struct Serving {
    pub(super) engine: Arc<Engine>,
    pub(super) access: Access,
    pub(super) cors_origins: Vec<String>,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) inspector: Option<InspectorSettings>,
    pub(super) shutdown: Shutdown,
}

impl State {
    pub(super) fn new(engine: Engine, config: &Config, api: Api) -> Self {
        Self {
            api,
            serving: RwLock::new(Serving::new(engine, config, None)),
            pools: Pools::default(),
            work: TaskTracker::new(),
            is_stopping: AtomicBool::new(false),
            draining: CancellationToken::new(),
            started_at: now_seconds(),
        }
    }

    pub(super) fn serving(&self) -> Arc<Serving> {
        self.serving.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub(super) fn reconfigure(&self, config: &Config) -> Result<(), String> {
        let earlier = self.serving();
        let serving = Serving::new(earlier.engine.reconfigured(config)?, config, Some(&earlier.access));
        serving.engine.catalog.log_ignored_keys();
        *self.serving.write().unwrap_or_else(PoisonError::into_inner) = serving;
        Ok(())
    }
}

impl Serving {
    fn new(engine: Engine, config: &Config, earlier: Option<&Access>) -> Arc<Self> {
        declare_metrics(&engine, config);
        Arc::new(Self {
            engine: Arc::new(engine),
            access: Access::new(&config.tenants, earlier),
            cors_origins: config.cors_origins.clone(),
            tls: config.tls.clone().map(TlsAcceptor::from),
            inspector: config.inspector.clone(),
            shutdown: config.shutdown,
        })
    }
}

/// Starts the counters of a configuration at 0, so that an alert sees their first event.
fn declare_metrics(engine: &Engine, config: &Config) {
    let catalog = &engine.catalog;
    for model in catalog.models() {
        METRICS.declare_model(&model.name, &model.vendor.name);
        for fallback in model.settings.fallbacks.iter().filter_map(|name| catalog.named(name)) {
            METRICS.declare_fallback(&model.name, &fallback.name, &fallback.vendor.name);
        }
    }
    if let Some(settings) = &config.any_chatbot {
        METRICS.declare_model(UNLISTED_MODEL, &settings.backend);
    }
    for vendor in config.backends.keys().filter_map(|name| catalog.vendor(name)) {
        if vendor.backend.profile().keeps_threads {
            METRICS.declare_threads(&vendor.name);
        }
    }
    for tenant in engine.store.tenants() {
        METRICS.declare_tenant(tenant.name());
    }
}
