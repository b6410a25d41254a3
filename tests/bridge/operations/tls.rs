//! The listener's own TLS.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::*;

fn issue(directory: &std::path::Path) -> CertificateDer<'static> {
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    std::fs::write(directory.join("cert.pem"), issued.cert.pem()).unwrap();
    std::fs::write(directory.join("key.pem"), issued.signing_key.serialize_pem()).unwrap();
    issued.cert.into()
}

async fn turn_trusting(root: &CertificateDer<'static>, address: &str) -> std::io::Result<String> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(root.clone()).unwrap();
    let builder = rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config =
        builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let mut stream = connector.connect("localhost".try_into().unwrap(), TcpStream::connect(address).await?).await?;
    let body = r#"{"model":"mai","input":"x","stream":true}"#;
    let mut reply = String::new();
    let head = format!("POST /v1/responses HTTP/1.1\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
    stream.write_all((head + body).as_bytes()).await?;
    stream.read_to_string(&mut reply).await.map(|_| reply)
}

#[tokio::test]
async fn it_serves_https_with_plain_probes_and_takes_a_renewed_certificate() {
    let files = tempfile::tempdir().unwrap();
    let old = issue(files.path());
    let at = files.path().display();
    let top = format!("admin_listen = '127.0.0.1:0'\n[tls]\ncert_file = '{at}/cert.pem'\nkey_file = '{at}/key.pem'");
    let rig = Rig::with(Setup { top: &top, ..Setup::default() }).await;
    assert!(rig.client.try_post(json!({"input": "x"})).await.is_none(), "plain HTTP is not served");
    assert_has(&turn_trusting(&old, &rig.process.address).await.unwrap(), "response.completed");
    assert_eq!(rig.admin().get("/readyz").await.status, 200);

    let renewed = issue(files.path());
    rig.process.logged("reloaded", 1).await;
    assert!(turn_trusting(&old, &rig.process.address).await.is_err());
    assert_has(&turn_trusting(&renewed, &rig.process.address).await.unwrap(), "response.completed");

    std::fs::write(files.path().join("key.pem"), rcgen::KeyPair::generate().unwrap().serialize_pem()).unwrap();
    assert_has(&rig.process.logged("reload failed", 1).await[0].to_string(), "is not the key of cert_file");
}

#[tokio::test]
async fn rediss_verifies_the_server_and_sends_its_password() {
    if !has_redis() {
        return;
    }
    let directory = tempfile::tempdir().unwrap();
    issue(directory.path());
    let redis = RedisServer::start_with(directory, |port| {
        format!(
            "port 0\ntls-port {port}\ntls-cert-file cert.pem\ntls-key-file key.pem\ntls-auth-clients no\nrequirepass p@ss"
        )
    });
    let trusted = redis.directory.path().join("cert.pem").display().to_string();
    for (password, roots, status) in
        [("p%40ss", &*trusted, 200), ("hunter2", &trusted, 503), ("p%40ss", "/dev/null", 503)]
    {
        let url = format!("rediss://:{password}@localhost:{}", redis.port);
        let rig =
            Rig::with(Setup { env: &[("BRIDGE_STORE", &url), ("SSL_CERT_FILE", roots)], ..Setup::default() }).await;
        let reply = rig.post(json!({"input": "x"})).await;
        assert_eq!(reply.status, status, "{}", reply.body);
        rig.process.turns(1).await;
        assert!(!format!("{} {}", reply.body, rig.process.log()).contains(password));
    }
}
