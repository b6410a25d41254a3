//! Servers as they really are: behind a redirect, and with tools and results that break the schema.

use super::*;

#[tokio::test]
async fn a_redirect_is_followed_within_its_origin_alone() {
    let (rig, server) = shop_at("/moved", "").await;
    rig.script([order_call()]);
    rig.turn(json!({"input": "x"}), [say("ok")]).await;
    assert_eq!(server.calls(), ["A1024"]);

    let other = McpServer::start().await;
    let (rig, _server) = shop_at(&format!("/away?{}", other.url), "").await;
    assert_has(rig.post(json!({"input": "x"})).await.refused(424, "http_error"), "same origin");
    assert!(other.requests("initialize").is_empty());
}

#[tokio::test]
async fn an_odd_tool_or_block_costs_only_itself_and_a_number_keeps_every_digit() {
    const NUMBER: &str = "123456789012345678901";
    let server = McpServer::start().await;
    let tail = server.table("shop").replace("/mcp", "/odd");
    let rig = Rig::with(Setup { kinds: true, tail: &tail, ..Setup::default() }).await;
    let input = format!(r#"{{"id":{NUMBER}}}"#);
    rig.script([Beat::Call { id: Some("v1".to_owned()), name: "ledger".to_owned(), input }]);
    let reply = rig.turn(json!({"model": "chat", "input": "x", "tools": [mcp_tool(json!({}))]}), [say("ok")]).await;
    assert_eq!(rig.last().tools, ["ledger", "get_order", "refund"]);
    assert_has(&server.raw_calls()[0], NUMBER);
    for part in ["hologram", "plain", NUMBER] {
        assert_has(reply.output()[1]["output"].as_str().unwrap(), part);
    }
}
