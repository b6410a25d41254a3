//! Listening, routes, authentication, bodies and errors as HTTP. Knows nothing of vendors.

mod access;
mod body;
mod caller;
mod reload;
mod reply;
mod routes;
mod signals;
mod sinks;
mod socket;
mod stored;
mod turns;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub(crate) use self::reload::Reloader;
use self::routes::{Routes, Serving, Surface};
pub(crate) use self::signals::stop_signal;
use crate::config::Config;
use crate::turn::Bridge;

pub(crate) struct Server {
    api: TcpListener,
    admin: Option<TcpListener>,
    pub(crate) address: SocketAddr,
    admin_address: Option<SocketAddr>,
    routes: Arc<Routes>,
}

impl Server {
    pub(crate) async fn bind(config: &Config) -> Result<Self, String> {
        let (api, address) = listen(config.listen, "--listen").await?;
        let (admin, admin_address) = match config.admin_listen {
            Some(address) => Some(listen(address, "admin_listen").await?).unzip(),
            None => (None, None),
        };
        let routes = Arc::new(Routes::new(Serving::new(Bridge::new(config)?, config)));
        Ok(Self { api, admin, address, admin_address, routes })
    }

    /// Serves until `stop`, then gives the running turns a while to finish.
    pub(crate) async fn run(self, stop: impl Future<Output = ()>, reloader: Option<Reloader>) {
        let admin_address = self.admin_address.map(tracing::field::display);
        tracing::info!(address = %self.address, admin_address, version = env!("CARGO_PKG_VERSION"), "listening");
        self.routes.serving().bridge.catalog.log_ignored_keys();
        let mut chores = JoinSet::new();
        chores.spawn(sweep(self.routes.clone()));
        reloader.map(|reloader| chores.spawn(reloader.watch(self.routes.clone())));
        let (closing, _) = watch::channel(());
        let mut stop = pin!(stop);
        loop {
            let (stream, surface) = tokio::select! {
                stream = accept(Some(&self.api)) => (stream, Surface::Api),
                stream = accept(self.admin.as_ref()) => (stream, Surface::Admin),
                () = &mut stop => break,
            };
            tokio::spawn(converse(stream, self.routes.clone(), surface, closing.subscribe()));
        }
        drop((self.api, self.admin, chores));
        closing.send_replace(());
        let idle = async {
            tokio::join!(closing.closed(), self.routes.open_turns.acquire_many(caller::MAX_OPEN_TURNS as u32))
        };
        let drained = tokio::time::timeout(DRAIN_WAIT, idle).await.is_ok();
        tracing::info!(drained, "stopped");
    }
}

async fn converse(stream: TcpStream, routes: Arc<Routes>, surface: Surface, mut closing: watch::Receiver<()>) {
    let service = service_fn(move |request| routes.clone().handle(request, surface).map(Ok::<_, Infallible>));
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEADER_WAIT);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service).with_upgrades());
    tokio::select! {
     _ = connection.as_mut() => return,
     _ = closing.changed() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok();
}

async fn sweep(routes: Arc<Routes>) {
    loop {
        while routes.serving().bridge.sweep().await {
            tokio::task::yield_now().await;
        }
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
}

async fn listen(address: SocketAddr, setting: &str) -> Result<(TcpListener, SocketAddr), String> {
    let failed = |cause| format!("cannot listen on {address}: {cause}; choose another address with {setting}");
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    let bound = listener.local_addr().map_err(failed)?;
    Ok((listener, bound))
}

async fn accept(listener: Option<&TcpListener>) -> TcpStream {
    let Some(listener) = listener else { return std::future::pending().await };
    loop {
        // Without TCP_NODELAY the last event of a stream waits some 40 ms for an acknowledgement.
        match listener.accept().await.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
            Ok(stream) => return stream,
            Err(cause) => {
                tracing::warn!(%cause, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
/// Also how long an idle connection stays open. Above the 90 s of common client pools, so that they close first.
const HEADER_WAIT: Duration = Duration::from_secs(120);
/// Within the 30 s that Kubernetes grants by default.
const DRAIN_WAIT: Duration = Duration::from_secs(25);
/// Out of file descriptors, accepting again at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
