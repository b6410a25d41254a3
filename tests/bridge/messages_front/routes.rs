//! Keys, errors, the count of tokens and the list of models.

use super::*;

#[tokio::test]
async fn both_versions_and_both_key_headers_work_and_a_wrong_key_gets_anthropics_error() {
    let rig = Rig::with(TWO_TENANTS).await;
    let bare = rig.client.header("x-api-key", "key-a");
    let clients = [rig.tenant("a"), bare.header("authorization", "Bearer other"), bare];
    for (client, version) in clients.iter().flat_map(|client| [(client, "2023-06-01"), (client, "2026-10-21")]) {
        let reply = client.header("anthropic-version", version).message(ask("x")).await;
        assert_eq!((reply.status, reply.header("request-id")), (200, reply.header("x-request-id")));
    }
    for client in [rig.client.clone(), rig.client.header("x-api-key", "wrong"), rig.client.header("x-api-key", "")] {
        let reply = client.message(ask("x")).await;
        assert_has(reply.refused(401, "invalid_api_key"), "x-api-key");
        assert_eq!([&reply.body["type"], &reply.body["error"]["type"]], ["error", "authentication_error"]);
        assert_eq!(reply.body["request_id"], reply.header("x-request-id"));
    }
}

#[tokio::test]
async fn a_vendors_refusal_has_anthropics_type_and_words() {
    let rig = Rig::of_all_kinds().await;
    let too_long = r#"{"error": {"code": "context_length_exceeded"}}"#;
    for stream in [false, true] {
        for (theirs, body, ours, kind, start) in [
            (400, too_long, 400, "invalid_request_error", "prompt is too long"),
            (429, "{}", 429, "rate_limit_error", "the vendor"),
            (402, "{}", 429, "billing_error", "the vendor"),
            (500, "{}", 502, "api_error", "the vendor"),
        ] {
            rig.script_raw(theirs, "application/json", body);
            let reply = rig.client.message(with(ask("x"), json!({"model": "chat", "stream": stream}))).await;
            assert_eq!((reply.status, &reply.body["error"]["type"]), (ours, &json!(kind)));
            assert!(reply.error().starts_with(start), "{}", reply.error());
            assert_eq!(reply.header("retry-after").is_empty(), kind != "rate_limit_error");
        }
    }
    assert_eq!(rig.client.get("/v1/messages").await.body["type"], "error");
    assert_eq!(rig.client.get("/v1/messages/batches").await.body["error"]["type"], "not_found_error");
}

#[tokio::test]
async fn tokens_are_counted_as_the_turn_counts_them_under_any_base_url() {
    let rig = Rig::start().await;
    let body = with(ask("Where is it?"), json!({"model": "mai", "system": "Be brief.", "tools": [order_tool()]}));
    let turn = rig.message(body.clone(), [say("Here.")]).await;
    for path in ["/v1/messages/count_tokens?beta=true", "/v1/v1/messages/count_tokens"] {
        let counted = rig.client.post_to(path, body.clone()).await;
        assert_eq!(counted.body, json!({"input_tokens": turn.body["usage"]["input_tokens"]}));
    }
    assert_eq!(rig.vendor.messages().len(), 1);
}

#[tokio::test]
async fn anthropics_clients_get_the_models_in_their_own_form_and_in_pages() {
    let rig = Rig::of_all_kinds().await;
    let client = rig.client.header("anthropic-version", "2023-06-01");
    let all = client.get("/v1/models?limit=1000").await.body;
    let models = all["data"].as_array().unwrap();
    assert_eq!((models.len(), &all["has_more"]), (KINDS.len() + 1, &json!(false)));
    let id = |index: usize| models[index]["id"].as_str().unwrap();
    for query in [format!("after_id={}", id(0)), format!("before_id={}", id(3))] {
        let page = client.get(&format!("/v1/models?limit=2&{query}")).await.body;
        assert_eq!(page, json!({"data": models[1..3], "has_more": true, "first_id": id(1), "last_id": id(2)}));
    }
    assert_eq!(client.get("/v1/models/mai").await.body["type"], "model");
    assert_eq!(client.get("/v1/models/nobody").await.body["error"]["type"], "not_found_error");
    client.get("/v1/models?limit=0").await.invalid("limit", "above 0");
    assert_eq!(rig.client.get("/v1/models").await.body["object"], "list");
}

#[tokio::test]
async fn the_inspector_shows_no_token_of_a_refused_mcp_server() {
    let rig = Rig::with(Setup { tail: "[inspector]", ..Setup::default() }).await;
    let servers = json!({"mcp_servers": [{"type": "url", "authorization_token": "hunter2"}]});
    let reply = rig.client.message(with(ask("Visible."), servers)).await;
    let shown = rig.client.get(&format!("/inspect/turns/{}", reply.header("request-id"))).await.body.to_string();
    assert!(shown.contains("Visible.") && !shown.contains("hunter2"), "{shown}");
}
