//! The way to the vendor: pooling, TLS, HTTP/2 and proxies.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use crate::rig::*;

/// A TLS listener before the sandbox, which speaks only HTTP/2 or only HTTP/1.1.
struct Tls {
    base_url: String,
    ca_file: tempfile::NamedTempFile,
}

impl Tls {
    async fn before(sandbox: SocketAddr, http2: bool) -> Self {
        let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let ca_file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&ca_file, issued.cert.pem()).unwrap();
        let builder = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let mut config = builder.with_single_cert(vec![issued.cert.into()], issued.signing_key.into()).unwrap();
        config.alpn_protocols = vec![if http2 { b"h2".to_vec() } else { b"http/1.1".to_vec() }];

        let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let base_url = format!("https://localhost:{}/api/v1", listener.local_addr().unwrap().port());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let Ok(mut stream) = acceptor.accept(stream).await else { continue };
                if http2 {
                    let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
                    let forward = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
                        *request.uri_mut() = format!("http://{sandbox}{}", request.uri().path()).parse().unwrap();
                        *request.version_mut() = hyper::Version::HTTP_11;
                        client.request(request)
                    });
                    tokio::spawn(
                        hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                            .serve_connection(TokioIo::new(stream), forward),
                    );
                } else {
                    tokio::spawn(async move {
                        copy_bidirectional(&mut stream, &mut TcpStream::connect(sandbox).await?).await
                    });
                }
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
    for http2 in [false, true] {
        let vendor = Sandbox::start().await.unwrap();
        let tls = Tls::before(vendor.address(), http2).await;
        let setup = Setup { base_url: Some(&tls.base_url), ..Setup::default() };
        let mut rig = Rig::around(vendor, setup);
        assert_has(rig.post(json!({"input": "x"})).await.refused(502, "vendor_unreachable"), "certificate");
        rig.crash_and_restart(Setup { backend: &tls.trusted(), ..setup });
        for stream in [false, true] {
            assert_eq!(rig.turn(json!({"input": "x", "stream": stream}), [say("o"), say("k")]).await.text(), "ok");
        }
    }
}

#[tokio::test]
async fn https_proxy_is_used_with_its_credentials_unless_no_proxy_matches() {
    for (no_proxy, tunnels) in [("other.example", 1), ("localhost", 0)] {
        let vendor = Sandbox::start().await.unwrap();
        let tls = Tls::before(vendor.address(), false).await;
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
async fn connections_are_reused_but_not_after_five_idle_seconds() {
    let rig = Rig::start().await;
    for turn in 0..20 {
        rig.turn(json!({"input": "x", "stream": turn % 2 == 0}), [say("ok")]).await;
    }
    // A turn may start while the last reply's end is still being read.
    let used = rig.vendor.connections();
    assert!(used <= 4, "{used} connections for 20 turns");
    tokio::time::sleep(Duration::from_millis(4500)).await;
    rig.turn(json!({"input": "x"}), [say("ok")]).await;
    assert_eq!(rig.vendor.connections(), used + 1);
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
