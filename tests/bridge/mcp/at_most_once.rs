//! No call runs twice: not for a retry, a fallback, a kill or a replayed approval.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

#[tokio::test]
async fn a_turn_that_fails_after_a_call_is_not_to_be_retried() {
    let (rig, server) = shop("").await;
    let client = rig.client.header("idempotency-key", "k");
    rig.script_raw(429, "application/json", "{}");
    assert_ne!(client.post(json!({"input": "x"})).await.header("x-should-retry"), "false");

    rig.script([order_call()]);
    rig.script_raw(503, "application/json", "{}");
    assert_eq!(client.post(json!({"input": "x"})).await.header("x-should-retry"), "false");
    let repeat = client.post(json!({"input": "x"})).await;
    assert_has(repeat.error(), "had called a tool");
    assert_eq!((repeat.header("x-should-retry"), server.calls().len(), rig.vendor.messages().len()), ("false", 1, 3));
}

#[tokio::test]
async fn a_fallback_gets_the_results_so_far() {
    let (rig, server) = shop_with("", Setup { kinds: true, model: "fallbacks = ['chat']", ..Setup::default() }).await;
    for stream in [false, true] {
        rig.script([say("Let me look."), order_call()]);
        rig.script_raw(503, "application/json", "{}");
        let reply = rig.turn(json!({"input": "the question", "stream": stream}), [say("It has shipped.")]).await;
        assert_eq!((reply.types(), rig.last().kind), (vec!["message", "mcp_call", "message"], "chat"));
        rig.assert_heard_once(&["the question", "Let me look.", "A1024 has shipped"]);
    }
    assert_eq!(server.calls().len(), 2);
}

#[tokio::test]
async fn in_a_storm_of_kills_retries_and_replays_no_order_is_refunded_twice() {
    storm(&[]).await;
}

#[tokio::test]
async fn nor_is_one_refunded_twice_on_a_cluster_or_behind_a_sentinel() {
    for layout in [Layout::Cluster, Layout::Sentinel].into_iter().filter(|_| has_redis()) {
        let redis = Deployment::start(layout);
        storm(&[("BRIDGE_STORE", &redis.url())]).await;
    }
}

/// Each job is one refund, for which the stand-in's model asks whenever a message names the order.
async fn storm(env: &[(&str, &str)]) {
    let server = McpServer::start().await;
    let vendor = Sandbox::start().await.unwrap();
    let tail = own_tables("spare", "maiagent", &vendor.base_url(), "") + &server.table("shop");
    let setup = Setup { model: "fallbacks = ['spare']", tail: &tail, env, ..Setup::default() };
    let mut rig = Rig::around(vendor, setup);
    let mut random = StdRng::seed_from_u64(15);
    for job in 0..40 {
        let order = format!("A{}", 1000 + job);
        let needs_approval = random.random_bool(0.5);
        let tool = mcp_tool(
            json!({"allowed_tools": ["wait"], "require_approval": if needs_approval { "always" } else { "never" }}),
        );
        let mut body = json!({"input": format!("call the tool wait for {order}"), "tools": [tool], "stream": random.random_bool(0.5)});
        if needs_approval {
            let asked = rig.post(body.clone()).await.completed();
            let approval =
                json!({"type": "mcp_approval_response", "approval_request_id": asked.call()["id"], "approve": true});
            body = with(body, json!({"previous_response_id": asked.id(), "input": [approval]}));
        }
        // An approval is its own guard, so only the other jobs bring a key.
        let client =
            |rig: &Rig| if needs_approval { rig.client.clone() } else { rig.client.header("idempotency-key", &order) };
        let attempt = |client: Client, body: Value| tokio::spawn(async move { client.try_post(body).await });

        let attempts = [attempt(client(&rig), body.clone()), attempt(client(&rig), body.clone())];
        eventually(|| server.calls().contains(&order)).await;
        match random.random_range(0..5) {
            0 => {
                let cancelled = server.cancelled();
                rig.crash_and_restart(setup);
                eventually(|| server.cancelled() > cancelled).await;
            }
            fault => {
                match fault {
                    1 => rig.script_raw(503, "application/json", "{}"),
                    2 => rig.script([say("half"), Beat::Cut]),
                    3 => rig.vendor.forget(),
                    _ => {}
                }
                server.release(1);
            }
        }
        futures_util::future::join_all(attempts).await;
        client(&rig).post(body).await;
        assert_eq!(server.calls().len(), job + 1, "{order}");
    }
}

#[tokio::test]
async fn no_fallback_follows_a_round_that_broke_off() {
    let vendor = Sandbox::start().await.unwrap();
    let server = McpServer::start().await;
    let tail = own_tables("slow", "chat", &vendor.url("chat"), "timeouts.overall = '2s'") + &server.table("shop");
    let model = "mcp_servers = ['shop']\nfallbacks = ['slow', 'chat']";
    let rig = Rig::around(vendor, Setup { kinds: true, model, tail: &tail, ..Setup::default() });
    rig.script_raw(503, "application/json", "{}");
    rig.script([call_for("refund", "A1"), call_for("wait", "B2")]);
    assert_has(rig.post(json!({"input": "x"})).await.error(), "timeouts.overall");
    assert_eq!(rig.vendor.messages().len(), 2);
}

#[tokio::test]
async fn a_stopped_stream_keeps_every_call_that_had_started() {
    let (rig, server) = shop("").await;
    rig.script([call_for("wait", "A1"), call_for("refund", "B2")]);
    let turn = rig.client.spawn(json!({"input": "x", "stream": true}));
    eventually(|| server.calls().len() == 2).await;
    rig.process.logged("tool call", 1).await;
    turn.abort();
    let id = rig.process.turns(1).await[0]["response_id"].take();
    rig.turn(json!({"previous_response_id": id, "input": "go on"}), [say("ok")]).await;
    rig.assert_heard_once(&["B2 is refunded", "may or may not have taken effect"]);
}
