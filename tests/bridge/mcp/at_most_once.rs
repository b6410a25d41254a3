//! No call runs twice: not for a retry, a fallback or a Stop.

use super::*;

#[tokio::test]
async fn a_turn_that_fails_after_a_call_is_not_to_be_retried() {
    let (rig, server) = shop("").await;
    let client = rig.client.header("idempotency-key", "k");
    rig.script_raw(429, "application/json", "{}");
    assert_ne!(client.post(json!({"input": "x"})).await.header("x-should-retry"), "false");

    rig.script([order_call()]);
    rig.script_raw(503, "application/json", "{}");
    let failed = client.post(json!({"input": "x"})).await;
    // The AI SDK ignores the header, and retries every 5xx.
    assert_eq!((failed.status, failed.header("x-should-retry")), (424, "false"));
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
async fn an_sdks_retry_runs_no_call_again_but_a_second_first_attempt_does() {
    let (rig, server) = shop("").await;
    for (number, front) in FRONTS.into_iter().enumerate() {
        let client = rig.client.through(front);
        let body = json!({"input": format!("Refund it, {number}."), "store": false});
        let before = server.calls().len();
        rig.script([call_for("wait", "A1")]);
        let timed_out = attempt(&client, 0).spawn(body.clone());
        eventually(|| server.calls().len() == before + 1).await;
        timed_out.abort();

        let messages = rig.vendor.messages().len();
        for retry in 1..3 {
            let refusal = attempt(&client, retry).post(body.clone()).await;
            assert_has(refusal.refused(409, "tool_already_called"), "Idempotency-Key");
            assert_eq!(refusal.header("x-should-retry"), "false");
        }
        assert_eq!(rig.vendor.messages().len(), messages);

        rig.script([call_for("refund", "A1")]);
        attempt(&client, 0).post(body.clone()).await.completed();
        attempt(&client, 1).post(body).await.refused(409, "tool_already_called");
        assert_eq!(server.calls().len(), before + 2);
    }
}

#[tokio::test]
async fn a_retry_runs_if_its_own_first_attempt_made_no_call() {
    let (rig, server) = shop("").await;
    let body = json!({"input": "Check the order."});
    for round in 1..3 {
        rig.script_raw(429, "application/json", "{}");
        assert_eq!(attempt(&rig.client, 0).post(body.clone()).await.status, 429);
        rig.script([order_call()]);
        attempt(&rig.client, 1).post(body.clone()).await.completed();
        assert_eq!(server.calls().len(), round);
    }
    rig.script([order_call()]);
    attempt(&rig.client.header("x-bridge-chat", "another"), 1).post(body).await.completed();
}

#[tokio::test]
async fn a_first_attempt_that_its_retry_has_overtaken_makes_no_call() {
    let (rig, server) = shop("").await;
    let body = json!({"input": "Refund it."});
    let (held, gate) = gate();
    rig.script([held, call_for("refund", "A1")]);
    let first = attempt(&rig.client, 0).spawn(body.clone());
    rig.vendor_has(1).await;
    rig.script([call_for("refund", "A1")]);
    attempt(&rig.client, 1).post(body).await.completed();
    gate.notify_one();
    first.await.unwrap().refused(409, "tool_already_called");
    assert_eq!(server.calls(), ["A1"]);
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
    rig.assert_heard_once(&["B2 is refunded", "may have taken effect"]);
}
