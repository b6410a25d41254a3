//! The way to the vendor: pooling, TLS and proxies.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::*;

/// A TLS listener before the sandbox.
struct Tls {
    base_url: String,
    ca_file: tempfile::NamedTempFile,
}

impl Tls {
    async fn before(sandbox: SocketAddr) -> Self {
        let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let ca_file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&ca_file, issued.cert.pem()).unwrap();
        let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let mut config = builder.with_single_cert(vec![issued.cert.into()], issued.signing_key.into()).unwrap();
        config.alpn_protocols = vec![b"http/1.1".to_vec()];

        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base_url = format!("https://localhost:{}/api/v1", listener.local_addr().unwrap().port());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let Ok(mut stream) = acceptor.accept(stream).await else { continue };
                tokio::spawn(
                    async move { copy_bidirectional(&mut stream, &mut TcpStream::connect(sandbox).await?).await },
                );
            }
        });
        Self { base_url, ca_file }
    }

    fn trusted(&self) -> String {
        format!("ca_file = '{}'", self.ca_file.path().display())
    }
}

/// A proxy to loopback ports. Returns its address and the CONNECT requests that it has seen.
async fn proxy() -> (SocketAddr, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let seen = Arc::<Mutex<Vec<String>>>::default();
    let address = listener.local_addr().unwrap();
    let log = seen.clone();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(stream.read_u8().await.unwrap().into());
            }
            let port: u16 = head.split([':', ' ']).nth(2).unwrap().parse().unwrap();
            log.lock().unwrap().push(head);
            stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            tokio::spawn(async move {
                copy_bidirectional(&mut stream, &mut TcpStream::connect(("127.0.0.1", port)).await?).await
            });
        }
    });
    (address, seen)
}

#[tokio::test]
async fn a_private_ca_is_trusted_only_through_ca_file() {
    let vendor = Sandbox::start().await.unwrap();
    let tls = Tls::before(vendor.address()).await;
    let setup = Setup { base_url: Some(&tls.base_url), ..Setup::default() };
    let mut rig = Rig::around(vendor, setup);
    assert_has(rig.post(json!({"input": "x"})).await.refused(502, "vendor_unreachable"), "certificate");
    rig.crash_and_restart(Setup { backend: &tls.trusted(), ..setup });
    for stream in [false, true] {
        assert_eq!(rig.turn(json!({"input": "x", "stream": stream}), [say("o"), say("k")]).await.text(), "ok");
    }
}

#[tokio::test]
async fn https_proxy_is_used_with_its_credentials_unless_no_proxy_matches() {
    for (no_proxy, tunnels) in [("other.example", 1), ("localhost", 0)] {
        let vendor = Sandbox::start().await.unwrap();
        let tls = Tls::before(vendor.address()).await;
        let (address, seen) = proxy().await;
        let env = [("HTTPS_PROXY", &*format!("http://me:pw@{address}")), ("NO_PROXY", no_proxy)];
        let rig = Rig::around(
            vendor,
            Setup { base_url: Some(&tls.base_url), backend: &tls.trusted(), env: &env, ..Setup::default() },
        );
        rig.turn(json!({"input": "x"}), [say("ok")]).await;
        let seen = seen.lock().unwrap();
        assert_eq!(seen.len(), tunnels);
        assert!(
            seen.iter().all(|head| head.starts_with("CONNECT localhost:") && head.contains("Basic bWU6cHc=")),
            "{seen:?}"
        );
    }
}

#[tokio::test]
async fn a_connection_is_used_again_until_it_has_been_idle_for_keep_alive() {
    for (backend, new_connections) in [("", 1), ("timeouts.keep_alive = '1m'", 0)] {
        let rig = Rig::with(Setup { backend, ..Setup::default() }).await;
        for turn in 0..20 {
            rig.turn(json!({"input": "x", "stream": turn % 2 == 0}), [say("ok")]).await;
        }
        // A turn may start while the last reply's end is still being read.
        let used = rig.vendor.connections();
        assert!(used <= 4, "{used} connections for 20 turns");
        tokio::time::sleep(Duration::from_millis(1300)).await;
        rig.turn(json!({"input": "x"}), [say("ok")]).await;
        assert_eq!(rig.vendor.connections(), used + new_connections, "{backend}");
    }
}

#[tokio::test]
async fn a_get_is_sent_again_when_its_connection_closes_unanswered() {
    let vendor = Sandbox::start().await.unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/rebyte/v1", listener.local_addr().unwrap());
    let sandbox = vendor.address();
    tokio::spawn(async move {
        let (mut first, _) = listener.accept().await.unwrap();
        assert_eq!(first.read_u8().await.unwrap(), b'G');
        drop(first);
        while let Ok((mut stream, _)) = listener.accept().await {
            tokio::spawn(async move { copy_bidirectional(&mut stream, &mut TcpStream::connect(sandbox).await?).await });
        }
    });
    let tail = own_tables("own", "rebyte", &url, "").replace(sandbox::MODEL, sandbox::AGENT);
    let rig = Rig::around(vendor, Setup { tail: &tail, ..Setup::default() });
    // The saved agent is read first, so that the turn's instructions can be added to its own.
    rig.turn(json!({"model": "own", "instructions": "Be brief.", "input": "x"}), [say("ok")]).await;
    assert_eq!(rig.vendor.requests(), [format!("GET agents/{}", sandbox::AGENT), "POST agents/sessions".to_owned()]);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let rig = Rig::start().await;
    let elsewhere = Sandbox::start().await.unwrap();
    rig.vendor.script(Reply::Raw {
        status: 307,
        headers: vec![("location", elsewhere.base_url())],
        body: String::new(),
    });
    rig.post(json!({"input": "x"})).await.refused(502, "vendor_url_wrong");
    assert_eq!(elsewhere.connections(), 0);
}
