//! The client for all outgoing calls: pooled HTTP/1.1 over rustls, through `HTTPS_PROXY` where that is set.
//! Redirects are never followed.
//!
//! HTTP/2 is not offered. hyper would put all of a host's requests on one connection, where a server limits their number.

use std::error::Error as _;
use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::header::{HeaderValue, USER_AGENT};
use hyper::{Request, Response, Uri};
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tower_service::Service;

#[derive(Clone)]
pub(crate) struct HttpClient(Client<Connector, Full<Bytes>>);

/// A request that got no reply.
pub(crate) struct Failure {
    pub(crate) cause: String,
    /// None of it was written to a connection, so it cannot have arrived.
    pub(crate) is_unsent: bool,
    pub(crate) is_timeout: bool,
}

type BoxError = Box<dyn std::error::Error + Send + Sync>;

impl HttpClient {
    /// Makes a client that trusts the system's roots, and those in `ca_file` too.
    pub(crate) fn new(ca_file: Option<&Path>, connect_timeout: Duration) -> Result<Self, String> {
        Self::with_keep_alive(ca_file, connect_timeout, DEFAULT_KEEP_ALIVE)
    }

    /// Makes such a client that uses a connection again only if it has been idle for at most `keep_alive`.
    pub(crate) fn with_keep_alive(
        ca_file: Option<&Path>,
        connect_timeout: Duration,
        keep_alive: Duration,
    ) -> Result<Self, String> {
        let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().map_err(|cause| cause.to_string())?;
        let mut roots = match ca_file {
            Some(path) => private_roots(path)?,
            None => RootCertStore::empty(),
        };
        let tls = LazyLock::new(Box::new(move || {
            roots.extend(SYSTEM_ROOTS.roots.iter().cloned());
            let mut tls = builder.with_root_certificates(roots).with_no_client_auth();
            tls.alpn_protocols = vec![b"http/1.1".to_vec()];
            Arc::new(tls)
        }) as Box<_>);
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        let connector =
            Connector { tcp, tls: Arc::new(tls), proxies: Arc::new(Matcher::from_env()), timeout: connect_timeout };
        let mut builder = Client::builder(TokioExecutor::new());
        Ok(Self(builder.pool_timer(TokioTimer::new()).pool_idle_timeout(keep_alive).build(connector)))
    }

    /// Sends a request, and returns when the headers arrive.
    ///
    /// After a quick failure it is sent once more, if it cannot have arrived or its method is safe to repeat.
    pub(crate) async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Failure> {
        let agent = HeaderValue::from_static(concat!("responses-bridge/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(USER_AGENT, agent);
        let started = Instant::now();
        let failure = match self.send_once(request.clone()).await {
            Ok(response) => return Ok(response),
            Err(failure) => failure,
        };
        let is_quick = !failure.is_timeout && started.elapsed() < RESEND_WITHIN;
        if !is_quick || !(failure.is_unsent || request.method().is_idempotent()) {
            return Err(failure);
        }
        let second = self.send_once(request).await;
        second.map_err(|second| Failure { is_unsent: failure.is_unsent && second.is_unsent, ..second })
    }

    async fn send_once(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Failure> {
        self.0.request(request).await.map_err(|failure| {
            let cause = root_cause(&failure);
            // hyper cancels a request whose connection closes before the first byte is written.
            let is_unwritten =
                failure.source().and_then(|inner| inner.downcast_ref()).is_some_and(hyper::Error::is_canceled);
            Failure {
                is_unsent: failure.is_connect() || is_unwritten,
                is_timeout: cause.is::<ConnectTimeout>(),
                cause: cause.to_string(),
            }
        })
    }
}

/// Reads a whole body. One over `max_bytes` is an error.
pub(crate) async fn read_body(body: Incoming, max_bytes: usize) -> Result<Bytes, BoxError> {
    Ok(Limited::new(body, max_bytes).collect().await?.to_bytes())
}

/// Whether a URL's host is among these. The whole authority must match, so a user name or another port does not.
pub(crate) fn is_listed(hosts: &[String], uri: &Uri) -> bool {
    let default_port = match uri.scheme_str() {
        Some("https") => ":443",
        Some("http") => ":80",
        _ => return false,
    };
    let authority = uri.authority().map(|authority| authority.as_str().to_ascii_lowercase()).unwrap_or_default();
    let host = authority.strip_suffix(default_port).unwrap_or(&authority);
    hosts.iter().any(|listed| listed.strip_suffix(default_port).unwrap_or(listed) == host)
}

fn root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a (dyn std::error::Error + 'static) {
    error.source().map_or(error, root_cause)
}

/// Shared by every backend, and by every reload.
static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

fn private_roots(path: &Path) -> Result<RootCertStore, String> {
    let unreadable = |cause| format!("cannot read ca_file {}: {cause}", path.display());
    let certificates: Vec<_> = CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(unreadable)?;
    let mut roots = RootCertStore::empty();
    let (added, _) = roots.add_parsable_certificates(certificates);
    if added == 0 {
        return Err(format!("ca_file {} holds no PEM certificate", path.display()));
    }
    Ok(roots)
}

/// Opens the connections of one client.
#[derive(Clone)]
struct Connector {
    tcp: HttpConnector,
    /// Reading the system's roots takes longer than the rest of start-up, so it waits for the first use.
    tls: Arc<LazyTls>,
    proxies: Arc<Matcher>,
    /// Covers the name look-up, the tunnel and the TLS handshake too.
    timeout: Duration,
}

type LazyTls = LazyLock<Arc<ClientConfig>, Box<dyn FnOnce() -> Arc<ClientConfig> + Send>>;

/// TLS to the vendor, perhaps inside TLS to a proxy.
type Stream = MaybeHttpsStream<MaybeHttpsStream<TokioIo<TcpStream>>>;

impl Connector {
    async fn connect(mut self, uri: Uri) -> Result<Stream, BoxError> {
        if uri.scheme_str() != Some("https") {
            return Ok(MaybeHttpsStream::Http(MaybeHttpsStream::Http(self.tcp.call(uri).await?)));
        }
        let tls = tokio::task::spawn_blocking(move || LazyLock::force(&self.tls).clone()).await?;
        let Some(proxy) = self.proxies.intercept(&uri) else {
            return Ok(MaybeHttpsStream::Http(HttpsConnector::from((self.tcp, tls)).call(uri).await?));
        };
        let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpsConnector::from((self.tcp, tls.clone())));
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        let connected = HttpsConnector::from((tunnel, tls)).call(uri).await;
        connected.map_err(|failure| format!("{} (through HTTPS_PROXY)", root_cause(&*failure)).into())
    }
}

impl Service<Uri> for Connector {
    type Response = Stream;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<Stream, BoxError>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let limit = self.timeout;
        let connecting = self.clone().connect(uri);
        Box::pin(async move { tokio::time::timeout(limit, connecting).await.map_err(|_| ConnectTimeout(limit))? })
    }
}

#[derive(Debug)]
struct ConnectTimeout(Duration);

impl std::fmt::Display for ConnectTimeout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "no connection within {:?} (timeouts.connect)", self.0)
    }
}

impl std::error::Error for ConnectTimeout {}

/// A message that is on its way while the server closes the connection cannot be sent again, since it may have arrived.
/// gunicorn closes an idle connection after two seconds, and this leaves one of them for the round trip.
pub(crate) const DEFAULT_KEEP_ALIVE: Duration = Duration::from_secs(1);
/// A second try after a slow failure would double the wait for a server that is down.
const RESEND_WITHIN: Duration = Duration::from_secs(2);
