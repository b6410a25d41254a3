//! Servers that fail, and the limits of the loop.

use super::*;

#[tokio::test]
async fn a_call_that_fails_is_a_result_for_the_model_and_shows_on_its_item() {
    let (rig, server) = shop("timeout = '1s'").await;
    for (tool, kind, words) in [
        ("broken", "mcp_tool_execution_error", "the warehouse is closed"),
        ("rejected", "mcp_protocol_error", "Bad parameters."),
        ("huge", "mcp_protocol_error", "limits.tool_result_size"),
        ("wait", "http_error", "did not answer within 1s"),
        ("nonsense", "http_error", ""),
    ] {
        rig.script([call_for(tool, tool)]);
        let reply = rig.turn(json!({"input": "x", "stream": true}), [say("sorry")]).await;
        let item = &reply.output()[0];
        assert_eq!([&item["status"], &item["error"]["type"]], ["failed", kind], "{item}");
        assert_has(&item["error"].to_string(), words);
        assert_has(&rig.sent_text(), words);
    }
    assert_eq!(server.calls().len(), 5);
}

/// A bridge that read on would find the answer unfinished, or above `limits.vendor_event_size`.
#[tokio::test]
async fn a_result_with_too_much_text_is_refused_before_it_has_been_read() {
    let (rig, server) = shop("").await;
    for order in ["endless application/json", "endless text/event-stream"] {
        rig.script([call_for("get_order", order)]);
        rig.turn(json!({"input": "x"}), [say("sorry")]).await;
        assert_has(&rig.sent_text(), "limits.tool_result_size");
    }
    assert_eq!(server.calls().len(), 2);
}

#[tokio::test]
async fn a_call_that_is_refused_in_a_live_session_is_not_sent_again() {
    let (rig, server) = shop("").await;
    for (order, words) in [("malformed", "session has ended"), ("missing", "404")] {
        rig.script([call_for("get_order", order)]);
        let reply = rig.turn(json!({"input": "x"}), [say("sorry")]).await;
        assert_has(&reply.output()[0]["error"].to_string(), words);
    }
    assert_eq!(server.calls(), ["malformed", "missing"]);
}

#[tokio::test]
async fn a_restarted_server_is_called_once_and_one_that_is_down_fails_only_the_call() {
    let (mut rig, mut server) = shop("").await;
    for (order, expired_status) in [("A", 404), ("B", 400), ("C", 404)] {
        rig.script([call_for("get_order", order)]);
        assert_eq!(rig.turn(json!({"input": "x"}), [say("ok")]).await.output()[0]["status"], "completed");
        server.restart(expired_status);
    }
    assert_eq!(server.calls(), ["A", "B", "C"]);

    server.stop().await;
    rig.script([order_call()]);
    assert_eq!(rig.turn(json!({"input": "x"}), [say("sorry")]).await.output()[0]["error"]["type"], "http_error");

    rig.crash_and_restart(Setup { model: "mcp_servers = ['shop']", tail: &server.table("shop"), ..Setup::default() });
    let unlisted = rig.post(json!({"input": "x", "stream": true})).await;
    assert_has(unlisted.refused(424, "http_error"), "\"shop\"");
    assert_eq!(unlisted.body["error"]["type"], "external_connector_error");
}

#[tokio::test]
async fn a_model_that_never_stops_calling_meets_the_limit() {
    let (rig, server) = shop_with("", Setup { top: "[limits]\ntool_rounds = 3", ..Setup::default() }).await;
    for _ in 0..4 {
        rig.script([order_call()]);
    }
    let reply = rig.post(json!({"input": "x"})).await;
    assert_has(reply.error(), "limits.tool_rounds");
    assert_eq!((server.calls().len(), reply.header("x-should-retry")), (3, "false"));
}

#[tokio::test]
async fn the_turns_overall_time_holds_for_its_tools_too() {
    let (rig, server) = shop_with("", Setup { backend: "timeouts.overall = '1s'", ..Setup::default() }).await;
    rig.script([call_for("wait", "A")]);
    assert_has(rig.post(json!({"input": "x"})).await.error(), "timeouts.overall");
    eventually(|| server.cancelled() == 1).await;
}

#[tokio::test]
async fn a_client_that_leaves_cancels_the_call() {
    let (rig, server) = shop("").await;
    for (count, stream) in [(1, false), (2, true)] {
        rig.script([call_for("wait", "A")]);
        let turn = rig.client.spawn(json!({"input": "x", "stream": stream}));
        eventually(|| server.calls().len() == count).await;
        turn.abort();
        eventually(|| server.cancelled() == count).await;
        assert_eq!(rig.process.logged("tool call", count).await[count - 1]["outcome"], "cancelled");
    }
    assert_eq!(rig.vendor.messages().len(), 2);
}

#[tokio::test]
async fn a_conversation_that_is_lost_between_rounds_is_rebuilt_with_the_results() {
    let (rig, server) = shop("").await;
    rig.script([call_for("wait", "A")]);
    rig.script([say("ok")]);
    let turn = rig.client.spawn(json!({"input": "the question"}));
    eventually(|| server.calls().len() == 1).await;
    rig.vendor.forget();
    server.release(1);
    assert_eq!(turn.await.unwrap().completed().types(), ["mcp_call", "message"]);
    rig.assert_heard_once(&["the question", "A was worth the wait"]);
}
