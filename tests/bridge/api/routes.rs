//! Compressed bodies, single models, and routes that do not exist.

use std::io::Write;

use crate::rig::*;

fn encoded(encoding: &str, body: &[u8]) -> Vec<u8> {
    if encoding == "zstd" {
        return zstd::encode_all(body, 1).unwrap();
    }
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn a_compressed_body_is_read_and_held_to_the_limit_once_decoded() {
    let rig = Rig::start().await;
    for encoding in ["gzip", "zstd"] {
        let client = rig.client.header("content-encoding", encoding);
        let body = encoded(encoding, br#"{"model": "mai", "input": "squeezed"}"#);
        client.send("POST", "/v1/responses", body.clone()).await.completed();
        assert_eq!(rig.sent_text(), "squeezed");
        client.send("POST", "/v1/responses", body[..body.len() - 6].to_vec()).await.invalid("", "Content-Encoding");
        let bomb = encoded(encoding, &[b' '; 1 << 20]).repeat(1000);
        client.send("POST", "/v1/responses", bomb).await.refused(413, "body_too_large");
    }
    rig.client.header("content-encoding", "br").post(json!({})).await.refused(415, "unsupported_encoding");
}

#[tokio::test]
async fn a_model_is_found_by_any_legal_name() {
    let tail = format!("[models.'team/shop 2']\nbackend = 'mai'\ntarget = '{}'", sandbox::CHATBOT);
    let rig = Rig::with(Setup { tail: &tail, ..Setup::default() }).await;
    let listed = rig.client.get("/v1/models").await;
    for path in ["/v1/models/team/shop%202", "/v1/models/team%2Fshop%202"] {
        assert_eq!(rig.client.get(path).await.body, listed.body["data"][1]);
    }
    rig.client.get("/v1/models/nobody").await.refused(404, "model_not_found");
}

#[tokio::test]
async fn unknown_routes_and_methods_get_json() {
    let rig = Rig::start().await;
    assert_has(rig.client.post_to("/v1/moderations", json!({})).await.refused(404, "not_found"), "/v1/responses");
    rig.client.post_to("/v1/responses/responses/x", json!({})).await.refused(404, "not_found");
    for (path, allowed) in
        [("responses", "POST"), ("responses/x", "GET, DELETE"), ("conversations/x/items", "GET, POST")]
    {
        let reply = rig.client.send("PUT", &format!("/v1/{path}"), "").await;
        reply.refused(405, "method_not_allowed");
        assert_eq!(reply.header("allow"), allowed);
    }
}
