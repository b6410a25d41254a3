//! Each tenant's keys, models and limits.

use crate::rig::*;

async fn rig_where_a_has(settings: &str) -> Rig {
    let tail = format!("[tenants.b]\napi_key_env = 'B'\n[tenants.a]\napi_key_env = ['A', 'NEXT']\n{settings}");
    let env = &[("A", "key-a"), ("NEXT", "key-next"), ("B", "key-b")];
    Rig::with(Setup { top: "default_model = 'mai'", kinds: true, tail: &tail, env, ..Setup::default() }).await
}

#[tokio::test]
async fn either_key_of_a_tenant_reaches_its_histories() {
    let rig = rig_where_a_has("").await;
    let first = rig.tenant("a").post(json!({"input": "x"})).await.completed();
    assert_eq!(
        rig.tenant("next").post(json!({"previous_response_id": first.id(), "input": "y"})).await.thread(),
        "continued"
    );
}

#[tokio::test]
async fn a_model_that_is_not_allowed_does_not_exist() {
    let rig = rig_where_a_has("models = ['chat']").await;
    let a = rig.tenant("a");
    for model in ["mai", "rebyte", "served-by-the-default"] {
        let refusal = a.post(json!({"model": model, "input": "x"})).await;
        assert!(refusal.refused(404, "model_not_found").ends_with("choose from chat"));
        a.socket().await.unwrap().turn(json!({"model": model, "input": "x"})).await.refused(404, "model_not_found");
        a.post_to("/v1/responses/compact", json!({"model": model, "input": "x"})).await.refused(404, "model_not_found");
        a.get(&format!("/v1/models/{model}")).await.refused(404, "model_not_found");
    }
    a.get("/metrics").await.refused(404, "not_found");
    assert_eq!(rig.vendor.connections(), 0);
    assert_eq!(a.get("/v1/models").await.body["data"].as_array().unwrap().len(), 1);
    a.post(json!({"model": "chat", "input": "x"})).await.completed();
    rig.tenant("b").post(json!({"input": "x"})).await.completed();
}

#[tokio::test]
async fn past_its_rate_a_tenant_is_told_when_to_come_back_even_after_a_reload() {
    let rig = rig_where_a_has("turns_per_minute = 1").await;
    rig.tenant("a").post(json!({"input": "x"})).await.completed();
    rig.process.signal("HUP");
    rig.process.logged("reloaded", 1).await;
    let refusal = rig.tenant("next").post(json!({"input": "x"})).await;
    assert_has(refusal.refused(429, "rate_limit_exceeded"), "turns_per_minute");
    assert!((2..=60).contains(&refusal.header("retry-after").parse::<u32>().unwrap()));
    rig.tenant("a").socket().await.unwrap().turn(json!({"input": "x"})).await.refused(429, "rate_limit_exceeded");
    rig.tenant("b").post(json!({"input": "x"})).await.completed();
    assert_eq!(rig.vendor.messages().len(), 2);
    let no_failure = r#"bridge_failures_total{model="",outcome="rate_limit_exceeded"} 0"#;
    assert_has(&rig.tenant("b").metrics().await, no_failure);
}

#[tokio::test]
async fn a_background_turn_counts_as_concurrent_until_it_ends() {
    let rig = rig_where_a_has("concurrent_turns = 1").await;
    let a = rig.tenant("a");
    let (wait, release) = gate();
    rig.script([wait, say("late")]);
    let job = a.post(json!({"input": "x", "background": true})).await;
    rig.vendor_has(1).await;
    let refusal = a.post(json!({"input": "x"})).await;
    assert_has(refusal.refused(429, "rate_limit_exceeded"), "concurrent_turns");
    assert_eq!(refusal.header("retry-after"), "1");
    rig.tenant("b").post(json!({"input": "x"})).await.completed();
    release.notify_one();
    a.get(&job.path("?stream=true")).await.completed();
    for _ in 0..20 {
        a.post(json!({"input": "x"})).await.completed();
    }
}

#[tokio::test]
async fn on_every_route_another_tenants_id_reads_like_an_invented_one() {
    let rig = Rig::with(TWO_TENANTS).await;
    let a = rig.tenant("a");
    let b = rig.tenant("b");
    let turn = a.post(json!({"input": "x", "background": true, "stream": true})).await.completed();
    let real = [turn.id(), turn.conversation(), &turn.output()[0]["id"]].map(|id| id.as_str().unwrap().to_owned());
    let mut seen = [Vec::new(), Vec::new()];
    for (ids, seen) in [real.clone(), real.clone().map(|id| id.replacen("_0", "_1", 1))].iter().zip(&mut seen) {
        let [response, conversation, item] = ids;
        let mut replies = Vec::new();
        let routes = format!(
            "GET responses/{response},GET responses/{response}?stream=true,GET responses/{response}/input_items,\
             POST responses/{response}/cancel,DELETE responses/{response},GET conversations/{conversation},\
             POST conversations/{conversation},GET conversations/{conversation}/items,\
             POST conversations/{conversation}/items,GET conversations/{conversation}/items/{item},\
             DELETE conversations/{conversation}/items/{item},DELETE conversations/{conversation}"
        );
        for (method, path) in routes.split(',').map(|route| route.split_once(' ').unwrap()) {
            replies.push(b.send(method, &format!("/v1/{path}"), json!({"items": [user("x")]}).to_string()).await);
        }
        let continuation = json!({"model": "mai", "previous_response_id": response, "input": "x"});
        replies.push(b.post_to("/v1/responses/compact", continuation.clone()).await);
        replies.push(b.socket().await.unwrap().turn(continuation).await);
        replies.push(b.post_to("/v1/conversations", json!({"items": [{"type": "item_reference", "id": item}]})).await);
        assert!(replies.iter().all(|reply| matches!(reply.status, 400 | 404)), "{replies:?}");
        seen.extend(
            replies.iter().map(|reply| ids.iter().fold(reply.body.to_string(), |body, id| body.replace(id, "ID"))),
        );
    }
    assert_eq!(seen[0], seen[1]);
    assert_eq!(a.get(&format!("/v1/conversations/{}/items", real[1])).await.listed().len(), 2);
}
