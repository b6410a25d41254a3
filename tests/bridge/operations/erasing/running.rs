//! An erasure reaches what is under way, on any replica.

use super::*;

#[tokio::test]
async fn a_turn_that_is_running_on_any_replica_stores_nothing_after_an_erasure() {
    let rig = Rig::of_all_kinds().await;
    let (_other, replica) = rig.replica(Setup::default());
    let parent = rig.turn(json!({"user": "ann", "input": "first"}), [say("a")]).await;
    let ways = [
        json!({"user": "ann"}),
        json!({"user": "ann", "model": "chat"}),
        json!({"safety_identifier": "ann", "model": "rebyte", "stream": true}),
        json!({"previous_response_id": parent.id()}),
        json!({"user": "bob", "input": "0800-000-123"}),
    ];
    let mut running = Vec::new();
    for (nth, way) in ways.into_iter().enumerate() {
        let (wait, release) = gate();
        rig.script([wait, say(if nth == 4 { "b" } else { PHONE })]);
        let client = replica.header("idempotency-key", &nth.to_string());
        running.push((client.spawn(with(json!({"input": PHONE}), way)), release));
        rig.vendor_has(nth + 2).await;
    }
    assert_eq!(rig.client.delete("/v1/end_users/ann").await.body["deleted"], true);

    let mut replies = Vec::new();
    for (turn, release) in running {
        release.notify_one();
        replies.push(turn.await.unwrap());
    }
    replica.get(&replies.pop().unwrap().completed().path("")).await.completed();
    replies[0].refused(400, "end_user_erased");
    // The erasure has Rebyte delete the session, which may end that turn first.
    replies.remove(2).error();
    replies.iter().for_each(|reply| assert_has(reply.error(), "was erased while this request ran"));
    assert!(!has_text(&rig, PHONE) && has_text(&rig, "0800-000-123"));
    eventually(|| rig.vendor.requests().iter().any(|line| line.starts_with("DELETE "))).await;
    rig.turn(json!({"user": "ann", "input": "I am back."}), [say("Welcome.")]).await;
}

#[tokio::test]
async fn another_replica_ends_the_persons_sessions_and_empties_its_inspector() {
    let server = McpServer::start().await;
    let setup =
        Setup { top: "[inspector]", model: "mcp_servers = ['shop']", tail: &server.table("shop"), ..Setup::default() };
    let rig = Rig::with(setup).await;
    let (_other, replica) = rig.replica(setup);
    for name in ["bob", "ann"] {
        rig.script([order_call()]);
        rig.turn(json!({"user": name, "input": PHONE}), [say("ok")]).await;
    }
    assert_has(&rig.client.get("/inspect/turns").await.body.to_string(), PHONE);
    replica.delete("/v1/end_users/ann").await;
    let [of_bob, of_ann] = server.sessions().try_into().unwrap();
    eventually(|| server.ended_sessions().contains(&of_ann)).await;
    assert!(!server.ended_sessions().contains(&of_bob));
    assert!(!rig.client.get("/inspect/turns").await.body.to_string().contains(PHONE));
}

#[tokio::test]
async fn a_websocket_cannot_go_on_from_what_it_holds_of_an_erased_person() {
    let rig = Rig::start().await;
    let mut socket = rig.client.socket().await.unwrap();
    let first = socket.turn(json!({"user": "ann", "input": PHONE, "store": false})).await.completed();
    rig.client.delete("/v1/end_users/bob").await;
    let second = socket.turn(json!({"previous_response_id": first.id(), "input": "x"})).await.completed();
    rig.client.delete("/v1/end_users/ann").await;
    let third = socket.turn(json!({"previous_response_id": second.id(), "input": "x"})).await;
    third.refused(400, "previous_response_not_found");
}

#[tokio::test]
async fn a_replay_of_a_persons_stored_turn_is_theirs_even_if_it_names_nobody() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"user": "ann", "input": PHONE}), [say("a")]).await;
    let replay = json!({"input": [user(PHONE), first.output()[0], user("more")]});
    let deleted = rig.turn(replay.clone(), [say("b")]).await;
    rig.client.delete(&deleted.path("")).await;
    let (wait, release) = gate();
    rig.script([wait, say("c")]);
    let running = rig.client.spawn(replay);
    rig.vendor_has(3).await;

    assert_eq!(remaining_in(&rig.client.delete("/v1/end_users/ann").await.body).len(), 2);
    release.notify_one();
    running.await.unwrap().refused(400, "end_user_erased");
    assert!(!has_text(&rig, PHONE));
}

#[tokio::test]
async fn a_retry_that_was_waiting_for_its_key_stores_nothing_after_an_erasure() {
    let rig = Rig::with(Setup { env: &[("BRIDGE_LOG", "trace")], ..Setup::default() }).await;
    let (wait, release) = gate();
    rig.script([wait, say("a")]);
    let send = || rig.client.header("idempotency-key", "k").spawn(json!({"user": "ann", "input": PHONE}));
    let first = send();
    rig.vendor_has(1).await;
    let calls = rig.process.logged("store call", 0).await.len();
    let retry = send();
    // Only the retry is reading by now.
    rig.process.logged("store call", calls + 5).await;
    rig.client.delete("/v1/end_users/ann").await;
    release.notify_one();
    for request in [first, retry] {
        request.await.unwrap().refused(400, "end_user_erased");
    }
    assert!(!has_text(&rig, PHONE) && rig.vendor.messages().len() == 1);
}
