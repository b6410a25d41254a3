//! Azure's paths, pages in a browser, and requests as clients really write them.

use crate::rig::*;

#[tokio::test]
async fn azures_paths_and_key_header_reach_the_model_that_the_deployment_names() {
    let rig = Rig::with(Setup { kinds: true, ..TWO_TENANTS }).await;
    let client = rig.client.header("api-key", "key-a").header("authorization", "Bearer unused");
    let chat = json!({"model": "mai", "messages": [user("x")]});
    for (path, body, model) in [
        ("/openai/deployments/chat/chat/completions?api-version=2024-10-21", chat.clone(), "chat"),
        ("/openai/deployments/ch%61t/chat/completions", json!({"messages": [user("x")]}), "chat"),
        ("/openai/v1/chat/completions", chat.clone(), "mai"),
        ("/openai/responses?api-version=preview", json!({"model": "mai", "input": "x"}), "mai"),
    ] {
        rig.script([say("a")]);
        let reply = client.post_to(path, body).await;
        assert_eq!((reply.status, reply.header("x-bridge-model")), (200, model), "{path}: {}", reply.body);
    }
    let path = "/openai/deployments/nobody/chat/completions";
    client.post_to(path, chat.clone()).await.refused(404, "model_not_found");
    rig.client.header("api-key", "wrong").post_to(path, chat).await.refused(401, "invalid_api_key");
}

#[tokio::test]
async fn only_a_listed_origin_passes_a_preflight_and_may_read_answers() {
    const SHOP: &str = "https://shop.example";
    const ALLOWED: &str = "access-control-allow-origin";
    let top = "cors_origins = ['HTTPS://Shop.example:443/']";
    for keys in [Setup::default(), TWO_TENANTS] {
        let rig = Rig::with(Setup { top, ..keys }).await;
        let preflight = async |origin: &str, path: &str| {
            let client = rig.client.header("origin", origin).header("access-control-request-method", "POST");
            client.header("access-control-request-headers", "x-stainless-os").open("OPTIONS", path, "").await
        };
        let passed = preflight(SHOP, "/v1/responses").await;
        assert_eq!(passed.status, 204);
        assert_eq!(
            [&passed.headers[ALLOWED], &passed.headers["access-control-allow-headers"]],
            [SHOP, "x-stainless-os"]
        );
        for (origin, path) in
            [("https://shop.example.org", "/v1/responses"), ("http://localhost", "/v1/responses"), (SHOP, "/metrics")]
        {
            let refused = preflight(origin, path).await;
            assert!(refused.status >= 400 && !refused.headers.contains_key(ALLOWED), "{origin} {path}");
        }
        let page = rig.tenant("a").header("origin", SHOP);
        assert_eq!(page.post(json!({"input": "x", "stream": true})).await.completed().header(ALLOWED), SHOP);
        assert_eq!(page.post(json!({})).await.header(ALLOWED), SHOP);
    }
}

#[tokio::test]
async fn numbers_and_ids_are_read_as_they_were_meant() {
    let rig = Rig::of_all_kinds().await;
    for (given, sent) in [
        (json!({"max_tokens": "1024", "temperature": " 0.5"}), json!({"max_tokens": 1024, "temperature": 0.5})),
        (json!({"max_tokens": 1024.0, "user": 42}), json!({"max_tokens": 1024, "user": "42"})),
        (json!({"max_tokens": -1}), json!({"max_tokens": null})),
    ] {
        for body in [json!({"messages": [user("x")]}), json!({"input": "x"})] {
            let path = if body["input"].is_null() { "/v1/chat/completions" } else { "/v1/responses" };
            rig.script([say("a")]);
            let reply = rig.client.post_to(path, with(with(body, json!({"model": "chat"})), given.clone())).await;
            assert_eq!(reply.status, 200, "{}", reply.body);
            for (name, value) in sent.as_object().unwrap() {
                assert_eq!(rig.last().body[name], *value, "{path} {given}");
            }
        }
    }
    for limit in [json!(-2), json!(1.5)] {
        rig.post(json!({"input": "x", "max_output_tokens": limit})).await.invalid("max_output_tokens", "whole number");
    }
}

#[tokio::test]
async fn numbers_and_ids_inside_other_fields_are_read_in_the_same_way() {
    let rig = Rig::of_all_kinds().await;
    rig.script([say("a"), say("b")]);
    let thinking = json!({"type": "enabled", "budget_tokens": "2048"});
    let body = json!({"model": "chat", "max_tokens": 4096, "thinking": thinking, "messages": [user("x")]});
    assert_eq!(rig.client.post_to("/v1/messages", body).await.status, 200);
    assert_eq!(rig.last().body["reasoning_effort"], "low");

    let rule = json!({"type": "compaction", "compact_threshold": 200000.0});
    rig.post(json!({"model": "chat", "input": "x", "context_management": [rule]})).await.completed();

    assert_eq!(rig.client.post_to("/v1/conversations", json!({"user": 42})).await.status, 200);
    assert_eq!(rig.client.delete("/v1/end_users/42").await.body["conversations"], 1);
}

#[tokio::test]
async fn a_system_message_that_alone_follows_a_reply_is_the_next_turn() {
    let rig = Rig::of_all_kinds().await;
    let history = [user("List."), assistant("ls"), system("Ran: a.txt"), assistant("cat"), system("Ran: Hello")];
    for model in ["chat", "messages"] {
        assert_eq!(rig.chat(json!({"model": model, "messages": history}), [say("Done.")]).await.status, 200);
        let sent = rig.last().body["messages"].as_array().unwrap().clone();
        let turns: Vec<_> = sent.iter().filter(|message| message["role"] != "system").collect();
        let roles: Vec<_> = turns.iter().map(|message| &message["role"]).collect();
        assert_eq!(roles, ["user", "assistant", "user", "assistant", "user"], "{model}");
        assert_has(&turns[2].to_string(), "Ran: a.txt");
        assert_has(&turns[4].to_string(), "Ran: Hello");
    }

    let with_question = [user("x"), assistant("y"), system("Be brief."), user("z")];
    rig.chat(json!({"model": "chat", "messages": with_question}), [say("Done.")]).await;
    assert_eq!(rig.last().body["messages"], json!([system("Be brief."), user("x"), assistant("y"), user("z")]));
}

#[tokio::test]
async fn a_thread_hears_a_system_message_again_if_nothing_else_is_new() {
    let rig = Rig::start().await;
    let mut history = vec![system("Run commands."), user("Wait for the build.")];
    rig.chat(json!({"messages": history}), [say("status")]).await;
    for _ in 0..2 {
        history.extend([assistant("status"), system("Ran: still building")]);
        assert_eq!(rig.chat(json!({"messages": history}), [say("status")]).await.thread(), "continued");
        assert_eq!(rig.sent_text().matches("still building").count(), 1, "{}", rig.sent_text());
    }
}

#[tokio::test]
async fn the_session_of_opencode_is_a_chat_id() {
    let rig = Rig::start().await;
    let ask = async |session: &str, messages: Value| {
        rig.script([say("Hi.")]);
        rig.client.header("x-opencode-session-id", session).chat(json!({"messages": messages})).await
    };
    ask("one", json!([system("Be kind and brief. It is day 9."), user("Hello.")])).await;
    let next = json!([system("Be kind and brief. It is day 10."), user("Hello."), assistant("Hi."), user("More.")]);
    assert_eq!(ask("two", next.clone()).await.thread(), "rebuilt");
    assert_eq!(ask("one", next).await.thread(), "continued");
}
