//! A session at a server, and the tools that are listed on it, belong to one person.

use super::*;

/// Makes a turn with one call, and returns it with the session of that call.
async fn call_in_session(rig: &Rig, server: &McpServer, client: &Client, body: Value) -> (Outcome, String) {
    rig.script([order_call()]);
    rig.script([say("ok")]);
    let reply = client.post(with(json!({"input": "x"}), body)).await.completed();
    (reply, server.sessions().pop().unwrap())
}

#[tokio::test]
async fn it_is_the_end_users_else_the_chats_else_the_historys() {
    let (rig, server) = shop("").await;
    let session =
        async |chat, body| call_in_session(&rig, &server, &rig.client.header("x-bridge-chat", chat), body).await;
    let ann = session("a", json!({"user": "ann"})).await.1;
    assert_eq!(session("b", json!({"user": "ann"})).await.1, ann);
    let chat = session("a", json!({})).await.1;
    assert_eq!(session("a", json!({})).await.1, chat);

    let (first, history) = session("", json!({})).await;
    let replay = [&[user("x")], first.output(), &[user("more")]].concat();
    for follow_up in [
        json!({"conversation": first.conversation()}),
        json!({"previous_response_id": first.id()}),
        json!({"input": replay, "store": false}),
    ] {
        assert_eq!(session("", follow_up.clone()).await.1, history, "{follow_up}");
    }

    let same_words = json!({"input": [user("x"), assistant("ok"), user("more")]});
    let others =
        [session("a", json!({"user": "bob"})).await, session("b", json!({})).await, session("", same_words).await];
    let all: std::collections::HashSet<_> = others.map(|(_, id)| id).into_iter().chain([ann, chat, history]).collect();
    assert_eq!(all.len(), 6);
}

#[tokio::test]
async fn a_tool_that_one_session_lists_is_offered_to_nobody_else() {
    let (rig, _server) = shop_at("/personal", "").await;
    let mut offered = Vec::new();
    for user in ["ann", "bob", "ann"] {
        rig.turn(json!({"input": "x", "user": user}), [say("ok")]).await;
        offered.push(rig.sent_tools());
    }
    // The first two sessions are the bridge's own.
    assert_eq!(offered, [["of_0_3"], ["of_0_4"], ["of_0_3"]]);
}

#[tokio::test]
async fn it_survives_a_reload_and_a_thousand_other_users_and_ends_with_an_erasure() {
    let (rig, server) = shop("").await;
    let ann = async || call_in_session(&rig, &server, &rig.client, json!({"user": "ann"})).await.1;
    let first = ann().await;
    rig.process.signal("HUP");
    rig.process.logged("reloaded", 1).await;
    let detached = rig.client.header("x-bridge-thread", "detached");
    for group in 0..22 {
        let other = |number| detached.post(json!({"input": "x", "store": false, "user": format!("{group} {number}")}));
        let replies = futures_util::future::join_all((0..50).map(other)).await;
        assert!(replies.iter().all(|reply| reply.status == 200));
    }
    assert_eq!(ann().await, first);
    assert!(!server.ended_sessions().contains(&first));

    assert_eq!(rig.client.delete("/v1/end_users/ann").await.status, 200);
    eventually(|| server.ended_sessions().contains(&first)).await;
    assert_ne!(ann().await, first);
}
