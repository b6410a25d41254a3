//! Listening, routes, authentication, bodies and errors as HTTP. Knows nothing of vendors.

mod access;
mod body;
mod caller;
mod inspect;
mod listener;
mod quota;
mod reload;
mod reply;
mod routes;
mod signals;
mod sinks;
mod socket;
mod state;
mod stored;
mod turns;
mod wire;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use self::listener::Listener;
pub(crate) use self::reload::Reloader;
use self::routes::Surface;
pub(crate) use self::signals::Stops;
use self::state::State;
use crate::config::Config;
use crate::telemetry::Exporter;
use crate::turn::Bridge;

pub(crate) struct Server {
    api: Listener,
    admin: Option<Listener>,
    state: Arc<State>,
}

impl Server {
    pub(crate) fn bind(config: &Config) -> Result<Self, String> {
        // A stream takes two descriptors, and the usual soft limit is 1,024. Where it cannot be raised, it stands.
        rlimit::increase_nofile_limit(u64::MAX).ok();
        Ok(Self {
            api: Listener::bind(config.listen, Surface::Api, "--listen")?,
            admin: config
                .admin_listen
                .map(|address| Listener::bind(address, Surface::Admin, "admin_listen"))
                .transpose()?,
            state: Arc::new(State::new(Bridge::new(config, Exporter::start()?)?, config)),
        })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.api.address
    }

    /// Serves until a stop signal, and then shuts down in order. Each further signal skips a wait.
    pub(crate) async fn run(self, mut stops: Stops, reloader: Option<Reloader>) {
        let Self { api, admin, state } = self;
        let admin_address = admin.as_ref().map(|admin| tracing::field::display(admin.address));
        tracing::info!(address = %api.address, admin_address, version = env!("CARGO_PKG_VERSION"), "listening");
        state.serving().bridge.catalog.log_ignored_keys();
        let (mut serving, mut probes) = (JoinSet::new(), JoinSet::new());
        serving.spawn(api.serve(state.clone()));
        serving.spawn(sweep(state.clone()));
        reloader.map(|reloader| serving.spawn(reloader.watch(state.clone())));
        admin.map(|admin| probes.spawn(admin.serve(state.clone())));

        stops.next().await;
        state.is_leaving.store(true, Ordering::Relaxed);
        tracing::info!(running_turns = state.turns.used(), "stopping; another signal ends the wait");
        timeout(state.serving().shutdown.delay, stops.next()).await.ok();
        serving.shutdown().await;
        let drained = drain(&state, &mut stops).await;
        tracing::info!(drained, "stopped");
    }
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
    serving.bridge.common.cut_off.cancel();
    timeout(LAST_WAIT, state.work.wait()).await.ok();
    timeout(LAST_WAIT, serving.bridge.finish()).await.ok();
    drained
}

async fn sweep(state: Arc<State>) {
    loop {
        while state.serving().bridge.sweep().await {
            tokio::task::yield_now().await;
        }
        sleep(SWEEP_INTERVAL).await;
    }
}

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// For the last events to reach their clients, and once more for what the turns left behind.
const LAST_WAIT: Duration = Duration::from_secs(2);
