//! Who may use the bridge, and what never leaves it.

use crate::rig::*;

const TENANTS: Setup = Setup {
    kinds: false,
    tail: "",
    top: "[tenants.a]\napi_key_env = 'KEY_A'\n[tenants.b]\napi_key_env = 'KEY_B'",
    env: &[("KEY_A", "key-a"), ("KEY_B", "key-b")],
    backend: "",
    model: "",
    base_url: None,
};

#[tokio::test]
async fn with_tenants_every_route_but_the_probes_needs_a_key() {
    let rig = Rig::with(TENANTS).await;
    for client in [
        rig.client.clone(),
        rig.client.header("authorization", "Bearer key-"),
        rig.client.header("authorization", "Basic key-a"),
    ] {
        client.post(json!({"input": "x"})).await.refused(401, "invalid_api_key");
        client.send("GET", "/v1/models", "").await.refused(401, "invalid_api_key");
        assert_eq!(client.send("GET", "/readyz", "").await.status, 200);
    }
    assert_eq!(rig.vendor.connections(), 0);
    rig.client
        .header("authorization", "bearer key-a")
        .header("host", "bridge.example")
        .post(json!({"input": "x"}))
        .await
        .completed();
}

#[tokio::test]
async fn another_tenants_ids_and_vendor_ids_behave_as_if_they_never_existed() {
    let rig = Rig::with(TENANTS).await;
    let [a, b] = ["Bearer key-a", "Bearer key-b"].map(|key| rig.client.header("authorization", key));
    rig.script([say("Hello")]);
    let first = a.post(json!({"input": "hi"})).await.completed();
    let vendor_id = rig.vendor.messages()[0].conversation.clone().unwrap();
    assert!(!first.body.to_string().contains(&vendor_id));

    let real = [first.id(), first.conversation(), &first.output()[0]["id"]].map(|id| id.as_str().unwrap().to_owned());
    let invented = real.clone().map(|id| id.replacen("_0", "_1", 1));
    let mut seen = Vec::new();
    for [response, conversation, item] in [real, invented, [0; 3].map(|_| vendor_id.clone())] {
        for (id, body) in [
            (&response, json!({"previous_response_id": response, "input": "x"})),
            (&conversation, json!({"conversation": conversation, "input": "x"})),
            (&item, json!({"input": [{"type": "item_reference", "id": item}]})),
        ] {
            let reply = b.post(body).await;
            seen.push((reply.status, reply.body.to_string().replace(id, "ID")));
        }
    }
    assert_eq!(seen[..3].iter().map(|(status, _)| *status).collect::<Vec<_>>(), [400, 404, 404]);
    assert_eq!((&seen[..3], &seen[..3], rig.vendor.messages().len()), (&seen[3..6], &seen[6..], 1));
    for answer in [first.output()[0].clone(), assistant("Hello")] {
        assert_eq!(b.post(json!({"input": [user("hi"), answer, user("x")]})).await.thread(), "rebuilt");
    }
}

#[tokio::test]
async fn without_keys_a_web_page_cannot_spend_the_vendor_key() {
    let rig = Rig::start().await;
    for (name, value) in [
        ("origin", "https://site.example"),
        ("origin", "null"),
        ("origin", "http://localhost.site.example"),
        ("host", "site.example:8080"),
        ("host", "127.0.0.1.site.example"),
    ] {
        assert_has(
            rig.client.header(name, value).post(json!({"input": "x"})).await.refused(403, "foreign_origin"),
            name,
        );
    }
    assert_eq!(rig.vendor.connections(), 0);
    for (name, value) in [("origin", "http://localhost:3000"), ("host", "LOCALHOST"), ("host", "[::1]:8080")] {
        rig.client.header(name, value).post(json!({"input": "x"})).await.completed();
    }
}

#[tokio::test]
async fn the_admin_address_serves_probes_alone() {
    let rig = Rig::with(Setup { top: "admin_listen = '127.0.0.1:0'", ..Setup::default() }).await;
    let admin = Client::new(rig.process.listening["admin_address"].as_str().unwrap()).header("host", "pod.example");
    assert_eq!(admin.send("GET", "/readyz", "").await.status, 200);
    admin.post(json!({"input": "x"})).await.refused(404, "not_found");
}

#[tokio::test]
async fn each_turn_logs_one_line_without_content_or_secrets() {
    let rig = Rig::with(Setup { env: &[("BRIDGE_LOG", "trace")], ..Setup::default() }).await;
    let first =
        rig.turn(json!({"input": "private", "instructions": "private", "temperature": 0}), [say("private")]).await;
    let vendor_id = rig.vendor.messages()[0].conversation.clone().unwrap();
    let echo = json!({"detail": format!("private {} {vendor_id}", sandbox::KEY)});
    rig.script_raw(500, "application/json", &echo.to_string());
    let failed = rig.post(json!({"previous_response_id": first.id(), "input": "private"})).await;
    assert_has(failed.refused(502, "vendor_error"), "private [hidden] [hidden]");
    rig.post(json!({"input": "x", "truncation": "private"})).await.invalid("truncation", "private");

    let turns = rig.process.turns(3).await;
    let expected = json!({
        "request_id": first.header("x-request-id"), "response_id": first.id(), "tenant": "default", "model": "mai",
        "backend": "mai", "outcome": "completed", "status": 200, "thread": "new", "vendor_conversation": vendor_id,
        "notices": "temperature=dropped",
    });
    assert_eq!(turns[0], with(turns[0].clone(), expected));
    assert_eq!(
        turns.iter().map(|turn| &turn["outcome"]).collect::<Vec<_>>(),
        ["completed", "vendor_error", "invalid_value"]
    );
    let log = json!(turns).to_string();
    assert!(!log.contains("private") && !log.contains(sandbox::KEY), "{log}");
}
