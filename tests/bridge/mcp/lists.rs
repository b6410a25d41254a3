//! Tool lists are read again in the background, so a server that hangs stalls no turn that has one.

use std::time::Duration;

use super::*;

async fn offered(rig: &Rig, user: Option<&str>) -> Vec<String> {
    rig.turn(json!({"input": "x", "user": user}), [say("ok")]).await;
    rig.sent_tools()
}

async fn turns_go_on_while_the_server_hangs(path: &str) {
    let (rig, server) = shop_at(path, "").await;
    server.list_briefly(1);
    rig.script([order_call()]);
    assert_eq!(offered(&rig, Some("ann")).await, ["get_order"]);

    server.hang();
    server.list_briefly(2);
    while server.waiting() == 0 {
        tokio::time::sleep(Duration::from_millis(250)).await;
        assert_eq!(offered(&rig, None).await, ["get_order"]);
    }
    for user in [Some("ann"), Some("bob"), None] {
        assert_eq!(offered(&rig, user).await, ["get_order"]);
    }
    // A turn that had waited for the server would have ended only by giving its request up.
    assert_eq!(server.cancelled(), 0);
    assert!(server.waiting() <= 2, "only the common list and Ann's are read");

    server.recover();
    for user in [None, Some("ann")] {
        for _ in 0..400 {
            if offered(&rig, user).await.len() == 2 {
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        assert_eq!(rig.sent_tools(), ["get_order", "refund"]);
    }
}

#[tokio::test]
async fn turns_go_on_while_a_server_with_sessions_hangs() {
    turns_go_on_while_the_server_hangs("/mcp").await;
}

#[tokio::test]
async fn turns_go_on_while_a_server_without_sessions_hangs() {
    turns_go_on_while_the_server_hangs("/stateless").await;
}

#[tokio::test]
async fn a_refresh_that_fails_is_logged_and_the_list_stands() {
    let (rig, mut server) = shop("").await;
    server.list_briefly(1);
    offered(&rig, None).await;
    server.stop().await;
    tokio::time::sleep(Duration::from_millis(5100)).await;
    assert_eq!(offered(&rig, None).await, ["get_order"]);
    assert_eq!(rig.process.logged("MCP tool list not refreshed", 1).await[0]["host"], "127.0.0.1");
    assert_eq!(offered(&rig, None).await, ["get_order"]);
}

#[tokio::test]
async fn nobody_gets_another_persons_list_while_the_server_hangs() {
    let (rig, server) = shop_at("/personal", "timeout = '2s'").await;
    let anns = offered(&rig, Some("ann")).await;
    server.hang();
    assert_eq!(offered(&rig, Some("ann")).await, anns);
    assert_ne!(offered(&rig, Some("bob")).await, anns);
}
