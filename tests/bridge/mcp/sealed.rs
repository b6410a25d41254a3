//! What is sealed under `store: false` needs a configured key, and any one of them will do.

use super::*;

const FIRST: &str = "the-first-key-of-a";
const NEXT: &str = "the-next-key-of-a";

#[tokio::test]
async fn a_kept_result_opens_after_a_tenant_is_added_or_a_key_is_rotated_and_with_no_other_keys() {
    let server = McpServer::start().await;
    let tail = server.table("shop") + "[tenants.a]\napi_key_env = 'A'\n";
    let more = tail.clone() + "[tenants.b]\napi_key_env = 'B'\n";
    let rig =
        Rig::with(Setup { model: "mcp_servers = ['shop']", tail: &tail, env: &[("A", FIRST)], ..Setup::default() });
    let mut rig = rig.await;
    let client = |rig: &Rig, key: &str| rig.client.header("authorization", &format!("Bearer {key}"));
    let base = json!({"tools": [weather()], "store": false});

    let mut follow_ups = Vec::new();
    for order in ["A1", "A2", "A3"] {
        rig.script([call_for("refund", order), weather_call()]);
        let first = client(&rig, FIRST).post(with(base.clone(), json!({"input": order}))).await.completed();
        let input = [user(order), first.call().clone(), output(first.call(), "sunny")];
        follow_ups.push(with(base.clone(), json!({"input": input})));
    }
    assert!(!String::from_utf8_lossy(&rig.stored_bytes()).contains("refunded"));

    // The last has the store and every id, but no key that the rows were sealed under. Its vendor needs none.
    let keyless_vendor = format!(
        "{tail}[backends.open]\nkind = 'chat'\nbase_url = '{}'\nheaders.authorization = {{ env = 'OPEN', prefix = 'Bearer ' }}\n\
         [models.open]\nbackend = 'open'\ntarget = '{}'\nmcp_servers = ['shop']",
        rig.vendor.url("chat"),
        sandbox::MODEL
    );
    for (follow_up, (tail, key, vendor_key, model, opens)) in follow_ups.into_iter().zip([
        (&more, FIRST, sandbox::KEY, "mai", true),
        (&tail, NEXT, sandbox::KEY, "mai", true),
        (&keyless_vendor, NEXT, "another-vendor-key", "open", false),
    ]) {
        let env = [("A", key), ("B", "the-key-of-b"), ("VENDOR_KEY", vendor_key), ("OPEN", sandbox::KEY)];
        let setup = Setup { model: "mcp_servers = ['shop']", tail, env: &env, ..Setup::default() };
        rig.crash_and_restart(setup);
        rig.script([say("ok")]);
        client(&rig, key).post(with(follow_up, json!({"model": model}))).await.completed();
        let told = ["is refunded", "may have taken effect"].map(|words| rig.last().heard.contains(words));
        assert_eq!(told, [opens, !opens], "{}", rig.last().heard);
    }
}

#[tokio::test]
async fn a_logged_call_is_not_readable_in_the_store_and_goes_with_an_erasure() {
    let (rig, _server) = shop("").await;
    let chat = rig.client.header("x-bridge-chat", "c");
    let body = json!({"input": "x", "store": false, "user": "ann"});
    rig.script([call_for("refund", "private-order")]);
    rig.script([Beat::Fail]);
    chat.post(body.clone()).await.error();
    assert!(!String::from_utf8_lossy(&rig.stored_bytes()).contains("private-order"));

    rig.client.delete("/v1/end_users/ann").await;
    rig.script([say("ok")]);
    chat.post(body).await.completed();
    assert!(!rig.context().contains("private-order"));
}
