//! A real nginx before the sandbox, with TLS and HTTP/2, and a link to it that has a delay.

use std::io::Write;
use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

pub(crate) struct Nginx {
    child: Child,
    directory: TempDir,
    port: u16,
}

/// Relays connections on a loopback port, and holds each byte back for half a round trip.
pub(crate) struct Link {
    port: u16,
    faults: Arc<Faults>,
    _relay: JoinSet<()>,
}

#[derive(Default)]
struct Faults {
    connections_to_drop: AtomicUsize,
    cut: Notify,
}

impl Nginx {
    /// Starts it with these directives. Without nginx on this machine, it says what is left out, and in CI that is a failure.
    pub(crate) async fn before(sandbox: SocketAddr, directives: &str) -> Option<Self> {
        let Some(program) = PROGRAMS.into_iter().find(|program| Command::new(program).arg("-v").output().is_ok())
        else {
            assert!(std::env::var_os("CI").is_none_or(|value| value.is_empty()), "CI must have nginx");
            // The test harness hides what `eprintln!` writes in a test that passes.
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            let line = format!("left out, since nginx is missing (apt-get install nginx): {test}\n");
            std::io::stderr().write_all(line.as_bytes()).unwrap();
            return None;
        };
        let directory = tempfile::tempdir().unwrap();
        let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        std::fs::write(directory.path().join("cert.pem"), issued.cert.pem()).unwrap();
        std::fs::write(directory.path().join("key.pem"), issued.signing_key.serialize_pem()).unwrap();

        // These ports lie below those that the system hands out, and nginx ends if its port is taken.
        for port in std::iter::repeat_with(|| rand::random_range(20_000..32_000)).take(5) {
            std::fs::write(directory.path().join("nginx.conf"), configuration(port, sandbox, directives)).unwrap();
            let mut command = Command::new(program);
            command.arg("-p").arg(directory.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
            let mut child = command.stdin(Stdio::null()).spawn().unwrap();
            while child.try_wait().unwrap().is_none() {
                // It writes this file once it listens.
                if directory.path().join("nginx.pid").exists() {
                    return Some(Self { child, directory, port });
                }
                sleep(Duration::from_millis(10)).await;
            }
        }
        panic!("nginx did not start");
    }

    /// The backend's setting that trusts its certificate.
    pub(crate) fn trusted(&self) -> String {
        format!("ca_file = '{}'", self.directory.path().join("cert.pem").display())
    }

    /// For each request so far, its number on its connection.
    pub(crate) fn request_numbers(&self) -> Vec<u32> {
        let log = std::fs::read_to_string(self.directory.path().join("access.log")).unwrap();
        log.lines().map(|line| line.parse().unwrap()).collect()
    }

    pub(crate) fn link(&self, round_trip: Duration) -> Link {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let listener = socket.listen(1024).unwrap();
        let port = listener.local_addr().unwrap().port();
        let faults = Arc::<Faults>::default();
        let mut relay = JoinSet::new();
        relay.spawn(accept(listener, self.port, round_trip / 2, faults.clone()));
        Link { port, faults, _relay: relay }
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

impl Link {
    /// MaiAgent's base URL through this link.
    pub(crate) fn base_url(&self) -> String {
        format!("https://127.0.0.1:{}/api/v1", self.port)
    }

    /// Closes the next connections before their TLS handshakes.
    pub(crate) fn drop_next(&self, connections: usize) {
        self.faults.connections_to_drop.store(connections, Ordering::Relaxed);
    }

    /// Closes every open connection.
    pub(crate) fn cut(&self) {
        self.faults.cut.notify_waiters();
    }
}

async fn accept(listener: TcpListener, port: u16, delay: Duration, faults: Arc<Faults>) {
    let mut connections = JoinSet::new();
    while let Ok((near, _)) = listener.accept().await {
        let take_one = |left: usize| left.checked_sub(1);
        if faults.connections_to_drop.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take_one).is_ok() {
            continue;
        }
        let faults = faults.clone();
        connections.spawn(async move {
            let far = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            near.set_nodelay(true).unwrap();
            far.set_nodelay(true).unwrap();
            let (from_near, to_near) = near.into_split();
            let (from_far, to_far) = far.into_split();
            let both_ways =
                async { tokio::join!(delayed(from_near, to_far, delay), delayed(from_far, to_near, delay)) };
            tokio::select! {
                _ = both_ways => {}
                () = faults.cut.notified() => {}
            }
        });
    }
}

/// Copies one direction. Its end is delayed too, so a request can be on its way to a connection that has been closed.
async fn delayed(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) {
    let (queue, mut queued) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            queue.send((Instant::now() + delay, buffer[..length].to_vec())).ok();
        }
        queue.send((Instant::now() + delay, Vec::new())).ok();
    };
    let write = async move {
        while let Some((due, bytes)) = queued.recv().await {
            sleep_until(due).await;
            if to.write_all(&bytes).await.is_err() {
                break;
            }
        }
    };
    tokio::join!(read, write);
}

fn configuration(port: u16, sandbox: SocketAddr, directives: &str) -> String {
    let paths =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path {name};")).concat();
    format!(
        "daemon off; master_process off; pid nginx.pid;
        events {{ worker_connections 4096; }}
        http {{
            {paths}
            log_format numbers $connection_requests;
            access_log access.log numbers;
            upstream sandbox {{ server {sandbox}; keepalive 64; }}
            server {{
                listen 127.0.0.1:{port} ssl http2 backlog=1024;
                ssl_certificate cert.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.2 TLSv1.3;
                {directives}
                location / {{
                    proxy_pass http://sandbox; proxy_http_version 1.1; proxy_set_header Connection ''; proxy_buffering off;
                }}
            }}
        }}"
    )
}

/// Debian keeps it outside an ordinary user's PATH.
const PROGRAMS: [&str; 2] = ["nginx", "/usr/sbin/nginx"];
