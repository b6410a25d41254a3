//! Accepts connections, and speaks HTTP/1.1 on each, inside TLS if that is configured.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::Request;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{sleep, timeout};

use super::body::RequestBody;
use super::connection::ConnectionPermit;
use super::routes::{self, Surface};
use super::state::State;
use super::write_timeout::WriteTimeoutStream;
use crate::quota::Pool;

pub(super) struct Listener {
    socket: TcpListener,
    pub(super) address: SocketAddr,
    surface: Surface,
    open: Pool,
    /// Connections past the limit, which are only told so.
    surplus: Pool,
}

impl Listener {
    pub(super) fn bind(address: SocketAddr, surface: Surface, setting: &str) -> Result<Self, String> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4()? } else { TcpSocket::new_v6()? };
            // On Windows this option would let another program take the port.
            socket.set_reuseaddr(cfg!(unix))?;
            socket.bind(address)?;
            let socket = socket.listen(BACKLOG)?;
            socket.local_addr().map(|address| Self {
                socket,
                address,
                surface,
                open: Pool::default(),
                surplus: Pool::default(),
            })
        };
        bind().map_err(|cause| format!("cannot listen on {address}: {cause}; choose another address with {setting}"))
    }

    pub(super) async fn serve(self, state: Arc<State>) {
        loop {
            // Without TCP_NODELAY the last event of a stream waits some 40 ms for an acknowledgement.
            match self.socket.accept().await.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
                Ok(stream) => self.admit(stream, &state),
                Err(cause) => {
                    tracing::warn!(%cause, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    fn admit(&self, stream: TcpStream, state: &Arc<State>) {
        let serving = state.serving();
        let state = state.clone();
        let is_api = self.surface == Surface::Api;
        let limits = &serving.engine.limits;
        let limit = if is_api { limits.connections } else { MAX_ADMIN_CONNECTIONS };
        let (share, surface, wait) = match self.open.up_to(limit).take_one() {
            Some(share) => (Some(share), self.surface, limits.header_wait),
            None if is_api => (self.surplus.up_to(MAX_SURPLUS).take_one(), Surface::OverLimit, SURPLUS_WAIT),
            None => return,
        };
        let Some(share) = share else { return };
        let permit = Arc::new(ConnectionPermit::new(share));
        let stream = WriteTimeoutStream::new(stream, limits.reader_wait, permit.clone());
        match serving.tls.clone().filter(|_| is_api) {
            None => tokio::spawn(serve_connection(stream, state, permit, surface, wait)),
            Some(tls) => tokio::spawn(async move {
                if let Ok(Ok(secured)) = timeout(wait, tls.accept(stream)).await {
                    serve_connection(secured, state, permit, surface, wait).await;
                }
            }),
        };
    }
}

async fn serve_connection(
    io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    state: Arc<State>,
    permit: Arc<ConnectionPermit>,
    surface: Surface,
    header_wait: Duration,
) {
    let service = service_fn(|request: Request<_>| {
        routes::handle(&state, &permit, request.map(RequestBody::new), surface).map(Ok::<_, Infallible>)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(header_wait).keep_alive(surface != Surface::OverLimit);
    builder.max_buf_size(MAX_BUFFER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(io), service).with_upgrades());
    // Probes are answered to the end, and shutdown does not wait for them.
    if surface == Surface::Admin {
        return drop(connection.await);
    }
    let _work = state.work.token();
    tokio::select! {
        biased;
        _ = connection.as_mut() => return,
        () = state.draining.cancelled() => connection.as_mut().graceful_shutdown(),
    }
    connection.await.ok();
}

/// No limit on memory counts a connection's buffer, and hyper would let it grow to 400 kB. It must hold a request's headers.
const MAX_BUFFER_BYTES: usize = 96 << 10;
const BACKLOG: u32 = 4096;
const MAX_ADMIN_CONNECTIONS: usize = 256;
const MAX_SURPLUS: usize = 256;
const SURPLUS_WAIT: Duration = Duration::from_secs(2);
/// Out of file descriptors, accepting again at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
