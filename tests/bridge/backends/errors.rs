//! A vendor's error keeps its cause, in whatever shape it comes.

use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::*;

fn error(message: &str, more: Value) -> Value {
    json!({"error": with(json!({"message": message, "type": "invalid_request_error"}), more)})
}

fn words(message: &str) -> Value {
    error(message, json!({}))
}

#[tokio::test]
async fn only_a_history_that_is_too_long_is_context_length_exceeded() {
    let rig = Rig::of_all_kinds().await;
    let upstream = words("prompt is too long: 210000 tokens > 200000 maximum").to_string();
    for body in [
        words("prompt token count of 70211 exceeds the limit of 64000"),
        words("This model's maximum prompt length is 131072 but the request contains 140000 tokens."),
        words("Please reduce the length of the messages or completion."),
        error("No.", json!({"code": "context_length_exceeded"})),
        error("string too long", json!({"param": "messages[0].content"})),
        error("Provider returned error", json!({"code": 400, "metadata": {"raw": upstream}})),
        json!([words("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).")]),
    ] {
        for status in [400, 200] {
            let body = if status == 200 { body.get(0).unwrap_or(&body) } else { &body };
            rig.script_raw(status, "application/json", &body.to_string());
            rig.post(json!({"model": "chat", "input": "x"})).await.refused(400, "context_length_exceeded");
        }
    }

    let fast_api =
        json!([{"loc": ["body", "user"], "msg": "Extra inputs are not permitted", "input": "context window"}]);
    for (model, body, cause) in [
        (
            "maiagent",
            json!({"message": {"sender": ["Ensure this field has no more than 36 characters."]}}),
            "message.sender: Ensure this field",
        ),
        ("chat", error("string too long", json!({"param": "messages[1].tool_call_id"})), "messages[1].tool_call_id"),
        ("chat", words("max_tokens is too long for this prompt"), "max_tokens"),
        ("chat", json!({"object": "error", "message": {"detail": fast_api}}), "user: Extra inputs"),
    ] {
        rig.script_raw(400, "application/json", &body.to_string());
        assert_has(rig.post(json!({"model": model, "input": "x"})).await.refused(400, "vendor_refused"), cause);
    }
}

#[tokio::test]
async fn a_spent_quota_is_not_retried_and_like_a_lack_of_capacity_goes_to_the_fallback() {
    let tail = format!("[models.guarded]\nbackend = 'chat'\ntarget = '{}'\nfallbacks = ['responses']", sandbox::MODEL);
    let top = "[stream]\nhold = '1m'\nheartbeat = '1m'";
    let setup = Setup { kinds: true, top, tail: &tail, ..Setup::default() };
    let mut rig = Rig::with(setup).await;
    let quota = error("Check your plan.", json!({"code": "insufficient_quota"}));
    let tokens_per_minute = error("Request too large", json!({"code": "rate_limit_exceeded", "type": "tokens"}));
    let spent = (429, "insufficient_quota", "false", "");
    for (status, body, (our_status, code, should_retry, wait)) in [
        (429, quota.to_string(), spent),
        (200, format!("data: {quota}\n\n"), spent),
        (402, words("Insufficient Balance").to_string(), spent),
        (400, words("Your credit balance is too low.").to_string(), spent),
        (498, error("Try later.", json!({"code": "capacity_exceeded"})).to_string(), (502, "vendor_error", "", "")),
        (413, tokens_per_minute.to_string(), (429, "rate_limit_exceeded", "", "1")),
        (200, error("Busy.", json!({"code": 429})).to_string(), (429, "rate_limit_exceeded", "", "1")),
    ] {
        for stream in [false, true] {
            rig.script_raw(status, "text/plain", &body);
            let reply = rig.post(json!({"model": "chat", "input": "x", "stream": stream})).await;
            reply.refused(our_status, code);
            assert_eq!((reply.header("x-should-retry"), reply.header("retry-after")), (should_retry, wait), "{body}");

            // That failure may have cooled the backend down.
            rig.crash_and_restart(setup);
            rig.script_raw(status, "text/plain", &body);
            let reply = rig.turn(json!({"model": "guarded", "input": "x", "stream": stream}), [say("Here.")]).await;
            assert_eq!(reply.header("x-bridge-model"), "responses", "{body}");
        }
    }
    rig.script([say("Half"), bytes(&format!("data: {quota}\n\n"))]);
    rig.post(json!({"model": "chat", "input": "x", "stream": true})).await.failed("insufficient_quota");
}

#[tokio::test]
async fn a_refusal_that_the_operator_must_mend_says_what_the_vendor_said() {
    let rig = Rig::of_all_kinds().await;
    let ask = || rig.post(json!({"model": "chat", "input": "x"}));
    for (status, body, cause) in [
        (404, words("No endpoints found that support tool use.").to_string(), "support tool use"),
        (404, "404 page not found".to_owned(), "page not found"),
        (400, error("It was retired.", json!({"code": "model_not_found"})).to_string(), "It was retired."),
    ] {
        rig.script_raw(status, "text/plain", &body);
        let reply = ask().await;
        assert_has(reply.refused(502, "vendor_target_not_found"), cause);
        assert_has(reply.error(), "models.chat.target");
    }
    rig.script_raw(400, "application/json", r#"{"code": "Invalid", "error": "Incorrect API key provided: sa***ey"}"#);
    assert!(!ask().await.refused(502, "vendor_key_rejected").contains("sa***ey"));

    rig.vendor.script(Reply::Raw {
        status: 429,
        headers: vec![("retry-after-ms", "2500".into())],
        body: String::new(),
    });
    assert_eq!(ask().await.header("retry-after"), "3");
}

#[tokio::test]
async fn a_tls_failure_in_the_middle_of_a_reply_is_named() {
    let issued = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let root = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&root, issued.cert.pem()).unwrap();
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let config = config.with_single_cert(vec![issued.cert.into()], key.into()).unwrap();

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base_url = format!("https://{}/api/v1", listener.local_addr().unwrap());
    let backend = format!("ca_file = '{}'", root.path().display());
    let rig = Rig::with(Setup { base_url: Some(&base_url), backend: &backend, ..Setup::default() }).await;
    let turn = rig.client.begin(json!({"input": "x", "stream": true}));
    let vendor = async {
        let (socket, _) = listener.accept().await.unwrap();
        let mut tls = tokio_rustls::TlsAcceptor::from(Arc::new(config)).accept(socket).await.unwrap();
        assert!(tls.read(&mut [0; 4096]).await.unwrap() > 0);
        let start = "HTTP/1.1 200 OK\r\ncontent-length: 999\r\n\r\ndata: {\"content\":\"Hel\"}\n\n";
        tls.write_all(start.as_bytes()).await.unwrap();
        tls
    };
    let (mut pending, mut tls) = tokio::join!(turn, vendor);
    pending.read_until("Hel", 1).await;
    let record_of_noise = [[23, 3, 3, 0, 32].as_slice(), &[7; 32]].concat();
    tls.get_mut().0.write_all(&record_of_noise).await.unwrap();
    assert_has(pending.finish().await.failed("server_error"), "cannot decrypt");
}
