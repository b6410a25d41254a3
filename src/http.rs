//! The client for all outgoing calls: pooled HTTP/1.1 and HTTP/2 over rustls, through `HTTPS_PROXY` where that is set.
//! Redirects are never followed.

use std::path::Path;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Duration;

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
    /// There was no connection, so it cannot have arrived.
    pub(crate) is_unsent: bool,
    pub(crate) is_timeout: bool,
}

type BoxError = Box<dyn std::error::Error + Send + Sync>;

impl HttpClient {
    /// Makes a client that trusts the system's roots, and those in `ca_file` too.
    pub(crate) fn new(ca_file: Option<&Path>, connect_timeout: Duration) -> Result<Self, String> {
        let builder = ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().map_err(|cause| cause.to_string())?;
        let mut roots = match ca_file {
            Some(path) => private_roots(path)?,
            None => RootCertStore::empty(),
        };
        let tls = LazyLock::new(Box::new(move || {
            roots.extend(SYSTEM_ROOTS.roots.iter().cloned());
            let to_proxy = builder.with_root_certificates(roots).with_no_client_auth();
            let mut to_server = to_proxy.clone();
            to_server.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
            Tls { to_server: Arc::new(to_server), to_proxy: Arc::new(to_proxy) }
        }) as Box<_>);
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(Duration::from_secs(30)));
        let connector =
            Connector { tcp, tls: Arc::new(tls), proxies: Arc::new(Matcher::from_env()), timeout: connect_timeout };
        let mut builder = Client::builder(TokioExecutor::new());
        Ok(Self(builder.pool_timer(TokioTimer::new()).pool_idle_timeout(POOL_IDLE).build(connector)))
    }

    /// Sends a request, and returns when the headers arrive. hyper resends it only if it never left a pooled connection.
    pub(crate) async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Failure> {
        let agent = HeaderValue::from_static(concat!("responses-bridge/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(USER_AGENT, agent);
        self.0.request(request).await.map_err(|failure| {
            let cause = root_cause(&failure);
            Failure {
                is_unsent: failure.is_connect(),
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
    tls: Arc<LazyLock<Tls, Box<dyn FnOnce() -> Tls + Send>>>,
    proxies: Arc<Matcher>,
    /// Covers the name look-up, the tunnel and the TLS handshake too.
    timeout: Duration,
}

struct Tls {
    to_server: Arc<ClientConfig>,
    to_proxy: Arc<ClientConfig>,
}

/// TLS to the vendor, perhaps inside TLS to a proxy.
type Stream = MaybeHttpsStream<MaybeHttpsStream<TokioIo<TcpStream>>>;

impl Connector {
    async fn connect(mut self, uri: Uri) -> Result<Stream, BoxError> {
        if uri.scheme_str() != Some("https") {
            return Ok(MaybeHttpsStream::Http(MaybeHttpsStream::Http(self.tcp.call(uri).await?)));
        }
        let tls = tokio::task::spawn_blocking(move || (self.tls.to_server.clone(), self.tls.to_proxy.clone()));
        let (tls, proxy_tls) = tls.await?;
        let Some(proxy) = self.proxies.intercept(&uri) else {
            return Ok(MaybeHttpsStream::Http(HttpsConnector::from((self.tcp, tls)).call(uri).await?));
        };
        let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpsConnector::from((self.tcp, proxy_tls)));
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

/// Below the five seconds after which many servers close, since a message lost in that race cannot be resent.
const POOL_IDLE: Duration = Duration::from_secs(4);
