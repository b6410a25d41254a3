//! Listening, access, limits, reloading and shutdown. Which API is served is up to the handler that it is given.

mod access;
mod account;
mod body;
mod caller;
mod connection;
mod cors;
mod headers;
mod inspect;
mod listener;
mod reload;
pub(crate) mod response;
mod routes;
mod signals;
mod state;
mod upkeep;
mod write_timeout;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::task::JoinSet;
use tokio::time::timeout;

pub(crate) use self::body::{admit_json, body_too_large};
pub(crate) use self::caller::{Caller, TurnPermit};
use self::listener::Listener;
pub(crate) use self::reload::Reloader;
pub(crate) use self::response::HttpResponse;
use self::routes::Surface;
pub(crate) use self::routes::{path_segments, routed_method};
pub(crate) use self::signals::Stops;
pub(crate) use self::state::State;
use crate::config::{Config, StoreLocation};
use crate::engine::Engine;
use crate::model::{Error, RequestId};
use crate::observe::Traces;
use crate::store::{Finding, OldFormat, OwnerFile, Store};

pub(crate) type HttpRequest = hyper::Request<body::RequestBody>;

/// What the server offers beside its own routes.
pub(crate) struct Api {
    /// Answers a request that has been authenticated.
    pub(crate) handle: fn(Caller, HttpRequest) -> BoxFuture<'static, Result<HttpResponse, Error>>,
    /// Says how the response to a request must be changed, if its client expects another form of errors.
    pub(crate) adapter_for: fn(&HttpRequest) -> Option<ResponseAdapter>,
}

pub(crate) type ResponseAdapter = fn(&mut HttpResponse, RequestId);

pub(crate) struct Server {
    api: Listener,
    admin: Option<Listener>,
    state: Arc<State>,
    /// They are logged after the line with the address, which scripts expect first.
    warnings: Vec<String>,
}

impl Server {
    /// Binds the addresses and opens the store. Fails if the store is another bridge's, or could lose turns.
    pub(crate) async fn bind(config: &Config, handler: Api) -> Result<Self, String> {
        // A stream takes two descriptors, and the usual soft limit is 1,024. Where it cannot be raised, it stands.
        rlimit::increase_nofile_limit(u64::MAX).ok();
        let api = Listener::bind(config.listen, Surface::Api, "--listen")?;
        let admin = config.admin_listen.map(|address| Listener::bind(address, Surface::Admin, "admin_listen"));
        let admin = admin.transpose()?;

        let owner = OwnerFile::lock(&config.store.location)?;
        if let Some(owner) = &owner {
            owner.check(config, api.address)?;
        }
        let mut warnings = Vec::new();
        let engine = Engine::new(config, OldFormat::Upgrade, Traces::start(&mut warnings)?)?;
        let mut store_warnings = Vec::new();
        // A full disk does not stop the start, since clients can still read and delete.
        store_warnings.extend(owner.and_then(|owner| owner.record(config, api.address).err()));
        if let StoreLocation::Redis(_) = config.store.location {
            store_warnings.extend(check_redis(&engine.store).await?);
        }
        warnings.extend(store_warnings.iter().map(|warning| format!("store: {warning}")));
        Ok(Self { api, admin, state: Arc::new(State::new(engine, config, handler)), warnings })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.api.address
    }

    /// Serves until a stop signal, and then shuts down in order. Each further signal skips a wait.
    pub(crate) async fn run(self, mut stops: Stops, reloader: Option<Reloader>) {
        let Self { api, admin, state, warnings } = self;
        let admin_address = admin.as_ref().map(|admin| tracing::field::display(admin.address));
        tracing::info!(address = %api.address, admin_address, version = env!("CARGO_PKG_VERSION"), "listening");
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        state.serving().engine.catalog.log_ignored_keys();
        // What has expired since the last start must not be served. The next sweep reports any failure.
        timeout(FIRST_SWEEP, state.serving().engine.store.sweep()).await.ok();
        let address = api.address;
        let mut serving = JoinSet::new();
        let mut probes = JoinSet::new();
        serving.spawn(api.serve(state.clone()));
        serving.spawn(upkeep::run(state.clone()));
        if let Some(reloader) = reloader {
            serving.spawn(reloader.watch(state.clone(), address));
        }
        if let Some(admin) = admin {
            probes.spawn(admin.serve(state.clone()));
        }

        stops.next().await;
        state.is_stopping.store(true, Ordering::Relaxed);
        tracing::info!(running_turns = state.pools.turns.used(), "stopping; another signal ends the wait");
        timeout(state.serving().shutdown.delay, stops.next()).await.ok();
        serving.shutdown().await;
        let drained = drain(&state, &mut stops).await;
        tracing::info!(drained, "stopped");
    }
}

/// Fails if Redis is known to lose acknowledged turns, and otherwise returns the warnings about it.
///
/// A server that is away does not stop the start. The store judges it again before it sends a write.
async fn check_redis(store: &Store) -> Result<Vec<String>, String> {
    let Ok(findings) = timeout(REDIS_WAIT, store.describe()).await else {
        return Ok(vec!["the settings cannot be read: Redis does not answer".to_owned()]);
    };
    let mut warnings = Vec::new();
    for finding in findings.map_err(|cause| cause.to_string())? {
        match finding {
            Finding::Fine(_) => {}
            Finding::Warning(text) => warnings.push(text),
            Finding::Failure(text) => return Err(text),
        }
    }
    Ok(warnings)
}

/// Returns whether every turn ended by itself.
async fn drain(state: &State, stops: &mut Stops) -> bool {
    let serving = state.serving();
    state.draining.cancel();
    state.work.close();
    let drained = tokio::select! {
        drained = timeout(serving.shutdown.drain, state.work.wait()) => drained.is_ok(),
        () = stops.next() => false,
    };
    serving.engine.cut_off.cancel();
    timeout(LAST_WAIT, state.work.wait()).await.ok();
    timeout(LAST_WAIT, serving.engine.finish()).await.ok();
    if let Ok(Err(cause)) = timeout(LAST_WAIT, serving.engine.store.scrub()).await {
        tracing::warn!(%cause, "cannot clear the store's journal");
    }
    drained
}

const FIRST_SWEEP: Duration = Duration::from_millis(500);
const REDIS_WAIT: Duration = Duration::from_secs(5);
/// For the last events to reach their clients, and once more for what the turns left behind.
pub(crate) const LAST_WAIT: Duration = Duration::from_secs(2);
