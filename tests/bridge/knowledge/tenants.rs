//! A tenant's lists limit what its turns retrieve, and which servers they reach.

use super::*;

/// Has the tenant `a` with no limit, and `b` with these.
async fn rig_where_b_has(limits: &str, model: &str, tail: &str) -> Rig {
    let tail = format!("{tail}\n{}\n{limits}", TWO_TENANTS.tail);
    library(Setup { model, tail: &tail, ..TWO_TENANTS }).await
}

fn second_model(name: &str, settings: &str) -> String {
    format!("[models.{name}]\nbackend = 'mai'\ntarget = '{}'\n{settings}\n", sandbox::CHATBOT)
}

#[tokio::test]
async fn a_tenants_stores_bound_every_kind_of_turn() {
    let rig = rig_where_b_has("vector_stores = ['manuals']", "", "").await;
    let b = rig.tenant("b");
    let assert_bound = || {
        assert_eq!(sent_bases(&rig), [sandbox::MANUALS]);
        assert_eq!(rig.vendor.take_messages().len(), 1);
    };
    let question = json!({"input": QUESTION});
    b.post(question.clone()).await.completed();
    assert_bound();
    b.chat(json!({"messages": [user(QUESTION)], "stream": true})).await;
    assert_bound();
    b.socket().await.unwrap().turn(question.clone()).await.completed();
    assert_bound();
    b.post(json!({"input": QUESTION, "background": true, "stream": true})).await.completed();
    assert_bound();
    b.post_to("/v1/responses/compact", json!({"model": "mai", "input": QUESTION})).await;
    assert_bound();
    b.post(with(question.clone(), json!({"maiagent": only(&[sandbox::POLICIES, sandbox::MANUALS])}))).await.completed();
    assert_bound();

    b.post(with(question.clone(), json!({"maiagent": only(&[sandbox::POLICIES])}))).await.invalid("model", "this key");
    let of_vendor = json!({"model": "responses", "input": "x", "tools": file_search(&["vs_at_openai"])});
    b.post(of_vendor).await.refused(404, "not_found");
    rig.tenant("a").post(question).await.completed();
    assert_eq!((sent_bases(&rig).len(), rig.vendor.messages().len()), (0, 1));
}

#[tokio::test]
async fn a_tenants_stores_bound_a_fallback_and_pass_over_one_that_has_none_of_them() {
    let tail = second_model("spare", "vector_stores = ['policies', 'manuals']");
    let rig = rig_where_b_has("vector_stores = ['manuals']", "fallbacks = ['maiagent', 'spare']", &tail).await;
    rig.script_raw(503, "application/json", "{}");
    let reply = rig.tenant("b").post(json!({"input": QUESTION})).await.completed();
    assert_eq!((reply.header("x-bridge-model"), rig.vendor.messages().len()), ("spare", 2));
    assert_eq!(sent_bases(&rig), [sandbox::MANUALS]);
}

#[tokio::test]
async fn a_vendor_that_retrieves_is_not_asked_for_a_tenant_with_no_store_there() {
    let rig = rig_where_b_has("vector_stores = []", "", "").await;
    rig.tenant("b").post(json!({"input": "x"})).await.invalid("model", "the tenant's vector_stores");
    rig.tenant("b").post(json!({"model": "chat", "input": "x"})).await.completed();

    // The bridge would search the store, but this other assistant would also retrieve from its own.
    let rig = rig_where_b_has("vector_stores = ['manuals']", "", "").await;
    let elsewhere = json!({"model": "maiagent", "input": "x", "tools": file_search(&["vs_manuals"])});
    rig.tenant("b").post(elsewhere).await.invalid("model", "the tenant's vector_stores");
    assert!(rig.vendor.messages().is_empty());
}

#[tokio::test]
async fn a_tenant_with_models_has_their_servers_and_stores_until_it_lists_others() {
    let server = McpServer::start().await;
    let tail = second_model("other", "mcp_servers = ['shop']\nvector_stores = ['policies']") + &server.table("shop");
    let with_server = json!({"input": "x", "tools": [{"type": "mcp", "server_label": "shop"}]});
    let with_store = json!({"input": "x", "tools": file_search(&["vs_policies"])});
    let with_base = json!({"input": "x", "maiagent": only(&[sandbox::POLICIES])});

    let rig = rig_where_b_has("models = ['mai']", "fallbacks = ['other']", &tail).await;
    let b = rig.tenant("b");
    b.post(with_server.clone()).await.invalid("tools[0]", "that this key may use");
    b.post(with_store.clone()).await.refused(404, "not_found");
    b.post(with_base.clone()).await.invalid("maiagent", "may not use the knowledge base");
    assert!(rig.vendor.requests().is_empty() && server.requests("initialize").is_empty());
    rig.script_raw(503, "application/json", "{}");
    b.post(json!({"input": "x"})).await.completed();
    assert_eq!(sent_bases(&rig), [sandbox::POLICIES], "a fallback answers from its own stores");

    for limits in
        ["models = ['mai', 'other']", "models = ['mai']\nmcp_servers = ['shop']\nvector_stores = ['policies']"]
    {
        let rig = rig_where_b_has(limits, "", &tail).await;
        for body in [&with_server, &with_store, &with_base] {
            rig.tenant("b").post(body.clone()).await.completed();
        }
    }
}

#[tokio::test]
async fn a_tenant_whose_servers_are_limited_names_a_url_only_on_its_own_hosts() {
    let server = McpServer::start().await;
    let hosts = format!("mcp_hosts = ['{}']", server.host());
    let by_url = json!({"input": "x", "tools": [{"type": "mcp", "server_label": "any", "server_url": server.url}]});
    let with_hosts = format!("models = ['mai']\n{hosts}");
    for (limits, status) in [("models = ['mai']", 400), ("mcp_servers = []", 400), (&with_hosts, 200), ("", 200)] {
        let tail = format!("{}\n{limits}", TWO_TENANTS.tail);
        let rig = Rig::with(Setup { top: &hosts, tail: &tail, ..TWO_TENANTS }).await;
        assert_eq!(rig.tenant("b").post(by_url.clone()).await.status, status, "{limits}");
        assert_eq!(server.requests("initialize").is_empty(), status == 400, "{limits}");
    }
}

#[tokio::test]
async fn listing_a_store_for_a_tenant_does_not_lift_its_models_restriction() {
    let labels =
        "maiagent.query_metadata.label_relations = { operator = 'OR', conditions = [{ label_id = 'public' }] }";
    let by_route = json!({"query": QUESTION});
    let by_tool = json!({"model": "chat", "input": "x", "tools": file_search(&["vs_manuals"])});
    let rig = rig_where_b_has("models = ['mai', 'chat']\nvector_stores = ['manuals']", labels, "").await;
    let b = rig.tenant("b");
    b.post_to("/v1/vector_stores/vs_manuals/search", by_route.clone()).await.invalid("maiagent", "cannot be held");
    b.post(by_tool).await.invalid("maiagent", "give this key a model");
    assert!(rig.vendor.requests().is_empty());

    let open = format!("[models.open]\nbackend = 'chat'\ntarget = '{}'\nvector_stores = ['manuals']", sandbox::MODEL);
    let rig = rig_where_b_has("models = ['mai', 'open']", labels, &open).await;
    assert_eq!(rig.tenant("b").post_to("/v1/vector_stores/vs_manuals/search", by_route).await.status, 200);
}
