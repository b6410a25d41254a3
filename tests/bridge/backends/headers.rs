//! `headers`, `api_key_header` and a query in `base_url`, on every kind.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::rig::*;

const SETTINGS: &str = "api_key_header = 'X-Api-Key'\nheaders.X-Team = 'shop'\n\
    headers.authorization = { env = 'GATEWAY_KEY', prefix = 'Bearer ' }";
const QUERY: &str = "api-version=2024-10-21&code=query%2Fsecret";
const SECRETS: [&str; 4] = [sandbox::KEY, "gateway-secret", "query%2Fsecret", "query/secret"];

/// Refuses requests until one has this method, and returns its head.
async fn refuse_until(method: &str, listener: &TcpListener) -> String {
    loop {
        let head = refuse_and_quote(listener).await;
        if head.starts_with(method) {
            return head;
        }
    }
}

/// Takes one request, and refuses it with an error that quotes its head. Returns the head.
async fn refuse_and_quote(listener: &TcpListener) -> String {
    let (mut socket, _) = listener.accept().await.unwrap();
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(socket.read_u8().await.unwrap().into());
    }
    let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap_or("0");
    socket.read_exact(&mut vec![0; length.parse().unwrap()]).await.unwrap();
    let body = json!({"error": {"message": format!("query/secret {head}")}}).to_string();
    let reply = format!("HTTP/1.1 400 No\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    socket.write_all(reply.as_bytes()).await.unwrap();
    head
}

#[tokio::test]
async fn every_kind_sends_them_and_shows_no_secret() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1/?{QUERY}", listener.local_addr().unwrap());
    let tail = KINDS.map(|kind| own_tables(kind, kind, &url, SETTINGS)).concat() + "[inspector]";
    let env = [("GATEWAY_KEY", "gateway-secret"), ("BRIDGE_LOG", "trace")];
    let rig = Rig::with(Setup { tail: &tail, env: &env, ..Setup::default() }).await;
    for kind in KINDS {
        let request = json!({"model": kind, "input": "x"});
        // Without its card, an A2A agent is sent nothing.
        let method = if kind == "a2a" { "GET" } else { "POST" };
        let (reply, head) = tokio::join!(rig.post(request.clone()), refuse_until(method, &listener));
        assert!(
            head.starts_with(&format!("{method} /v1/")) && head.contains(&format!("?{QUERY} HTTP/1.1\r\n")),
            "{head}"
        );
        for line in [&format!("x-api-key: {}", sandbox::KEY), "x-team: shop", "authorization: Bearer gateway-secret"] {
            assert_eq!(head.lines().filter(|sent| *sent == line).count(), 1, "{line} in {head}");
        }
        assert_eq!(head.matches(sandbox::KEY).count(), 1, "{head}");

        let turns = rig.client.get("/inspect/turns").await.body;
        let inspected = rig.client.get(&format!("/inspect/turns/{}", turns["turns"][0]["id"].as_str().unwrap())).await;
        let explained = rig.explain(&request, &[]).await;
        for shown in [reply.body, inspected.body, explained].map(|json| json.to_string()) {
            assert_has(&shown, "?api-version=2024-10-21&code=[hidden]");
            assert!(SECRETS.iter().all(|secret| !shown.contains(secret)), "{shown}");
        }
    }
    rig.process.turns(KINDS.len()).await;
    assert!(SECRETS.iter().all(|secret| !rig.process.log().contains(secret)));
}

#[tokio::test]
async fn a_query_joins_the_queries_of_a_vendors_own_routes() {
    let vendor = Sandbox::start().await.unwrap();
    let tail = own_tables("own", "chat", &format!("{}?a=1", vendor.url("anthropic")), "dialect = 'anthropic'");
    let rig = Rig::around(vendor, Setup { tail: &tail, ..Setup::default() });
    let (_, printed) = run(command(rig.directory.path()).args(["check", "--live", "--config", "bridge.toml"])).await;
    assert_has(&printed, "own: the server answers, and has the model");
}

#[tokio::test]
async fn a_mistake_is_named_at_its_place_and_a_pasted_secret_is_not_repeated() {
    let home = tempfile::tempdir().unwrap();
    for (kind, setting, words) in [
        ("chat", "headers.Authorization = 'hunter2'", "set already"),
        ("chat", "headers.x-api-key = 'hunter2'", "secrets never go in this file"),
        ("chat", "headers.x-a = { env = 'hunter2' }", "not the key"),
        ("chat", "headers.x-a = { env = 'UNSET' }", "UNSET is not set"),
        ("chat", "headers.x-a = { value = 'hunter2' }", "write a string, or for a secret"),
        ("chat", "headers.x-a = \"hunter2\\nx-b: 1\"", "one line"),
        ("chat", "headers = { x-a = '1', X-A = '2' }", "set already"),
        ("chat", "headers.content-length = '1'", "the bridge writes"),
        ("chat", "api_key_header = 'api-key: hunter2'", "name alone"),
        ("chat", "dialect = 'gemeni'", "choose from openai, azure"),
        ("chat", "emulate = ['format']", "text.format"),
        ("maiagent", "dialect = 'openai'", "for the kinds chat and responses"),
        ("responses", "alternate_roles = true", "for the kind chat"),
    ] {
        std::fs::write(home.path().join("b.toml"), own_tables("own", kind, "http://127.0.0.1:1", setting)).unwrap();
        let (ok, printed) = run(command(home.path()).args(["check", "--config", "b.toml"])).await;
        assert!(!ok && printed.starts_with("error: b.toml:5:") && !printed.contains("hunter2"), "{setting}: {printed}");
        assert_has(&printed, words);
    }
}
