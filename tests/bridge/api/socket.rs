//! WebSocket mode.

use crate::rig::*;

#[tokio::test]
async fn a_warm_up_and_an_unstored_loop_stay_in_one_conversation_on_every_kind() {
    let rig = Rig::of_all_kinds().await;
    let mut socket = rig.client.socket().await.unwrap();
    for (before, kind) in (0..).step_by(3).zip(KINDS) {
        let base = json!({"model": kind, "store": false});
        let opening = json!({"generate": false, "input": [system("Be brief.")], "tools": [get_order()], "metadata": {"warm-up": "yes"}});
        let mut last = socket.turn(with(base.clone(), opening)).await.completed();
        assert_eq!((last.output().len(), rig.vendor.messages().len()), (0, before));

        for (words, reply) in
            [("Where is it?", order_call()), ("shipped", say("Friday.")), ("Thanks!", say("Welcome."))]
        {
            rig.script([reply]);
            let input = if words == "shipped" { output(last.call(), words) } else { user(words) };
            let next = json!({"previous_response_id": last.id(), "input": [input]});
            last = socket.turn(with(base.clone(), next)).await.completed();
            assert_eq!(rig.last().tools, ["get_order"]);
        }
        rig.assert_heard_once(&["Be brief.", "Where is it?", "shipped", "Thanks!"]);
        assert!(!rig.context().contains("Transcript"), "{kind}");
    }
    assert!(!String::from_utf8_lossy(&rig.stored_bytes()).contains("Where is it?"));
}

#[tokio::test]
async fn stored_turns_move_between_a_socket_and_http() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "one"}), [say("a")]).await;
    let mut socket = rig.client.socket().await.unwrap();
    let second = socket.turn(json!({"previous_response_id": first.id(), "input": "two"})).await.completed();
    rig.turn(json!({"previous_response_id": second.id(), "input": "three"}), []).await;
    assert_eq!(rig.conversations(), [["one", "two", "three"]]);
}

#[tokio::test]
async fn messages_are_answered_in_order_and_a_bad_one_costs_only_itself() {
    let rig = Rig::start().await;
    let mut socket = rig.client.socket().await.unwrap();
    rig.script([say("a")]);
    rig.script([say("Hel"), Beat::Pause(std::time::Duration::from_millis(20)), Beat::Cut]);
    rig.script([say("c")]);
    socket.create(json!({"input": "one"})).await;
    socket.send("{not json").await;
    socket.create(json!({"type": "response.steer"})).await;
    socket.create(json!({"input": "x", "background": true})).await;
    socket.create(json!({"input": "two"})).await;
    socket.create(json!({"input": "three"})).await;
    assert_eq!(socket.outcome().await.text(), "a");
    socket.outcome().await.refused(400, "invalid_json");
    socket.outcome().await.invalid("type", "response.create");
    socket.outcome().await.invalid("background", "POST");
    socket.outcome().await.failed("server_error");
    assert_eq!(socket.outcome().await.text(), "c");
}

#[tokio::test]
async fn closing_the_socket_stops_the_vendor() {
    let rig = Rig::start().await;
    let mut socket = rig.client.socket().await.unwrap();
    rig.script([say("Hel"), stall()]);
    socket.create(json!({"input": "x"})).await;
    rig.vendor_has(1).await;
    drop(socket);
    eventually(|| rig.last().abandoned).await;
}

#[tokio::test]
async fn a_socket_is_guarded_like_a_request() {
    let rig = Rig::start().await;
    assert_eq!(rig.client.header("origin", "https://evil.example").socket().await.err(), Some(403));
    rig.post(json!({"input": "x", "generate": false})).await.invalid("generate", "WebSocket");

    let rig = Rig::with(TWO_TENANTS).await;
    assert_eq!(rig.client.socket().await.err(), Some(401));
    let mut socket = rig.tenant("b").socket().await.unwrap();
    Setup { tail: "[tenants.a]\napi_key_env = 'A'", ..TWO_TENANTS }.write(&rig.directory, &rig.vendor);
    rig.process.logged("reloaded", 1).await;
    socket.turn(json!({"input": "x"})).await.refused(401, "invalid_api_key");
    assert!(socket.is_closed().await);
}

#[tokio::test]
async fn what_follows_an_unstored_response_is_not_stored_either() {
    let rig = Rig::start().await;
    let mut socket = rig.client.socket().await.unwrap();
    let first = socket.turn(json!({"input": "private", "store": false})).await.completed();
    let second = socket.turn(json!({"previous_response_id": first.id(), "input": "more"})).await.completed();
    assert!(second.body["store"] == false && !String::from_utf8_lossy(&rig.stored_bytes()).contains("private"));
}

#[tokio::test]
async fn what_idle_connections_remember_gives_way_to_live_requests_oldest_first() {
    let rig =
        Rig::with(Setup { top: "[limits]\nbody_size = '32KiB'\nall_bodies_size = '64KiB'", ..Setup::default() }).await;
    let mut idle = Vec::new();
    for _ in 0..12 {
        let mut socket = rig.client.socket().await.unwrap();
        let first = socket.turn(json!({"input": "x".repeat(7000), "store": false})).await.completed();
        idle.push((socket, json!({"previous_response_id": first.id(), "input": "y"})));
    }
    rig.turn(json!({"input": "x".repeat(14_000)}), []).await;

    let (mut newest, next) = idle.pop().unwrap();
    newest.turn(next).await.completed();
    let (mut oldest, next) = idle.remove(0);
    assert_eq!(oldest.turn(next).await.body["error"]["code"], "previous_response_not_found");
}

#[tokio::test]
async fn lanes_run_side_by_side_and_each_in_order() {
    let rig = Rig::start().await;
    let mut socket = rig.client.socket().await.unwrap();
    let (wait, gate) = gate();
    rig.script([wait, say("slow")]);
    socket.create(json!({"stream_id": "a", "input": "one"})).await;
    rig.vendor_has(1).await;
    rig.script([say("quick")]);
    rig.script([say("after")]);
    socket.create(json!({"stream_id": "a", "input": "two"})).await;
    socket.create(json!({"stream_id": "b", "input": "three"})).await;

    let mut answers = Vec::new();
    while answers.len() < 3 {
        let message = socket.message().await;
        let lane = message["stream_id"].as_str().expect("every event names its lane");
        if message["type"] == "response.completed" {
            answers
                .push(format!("{lane} {}", message["response"]["output"][0]["content"][0]["text"].as_str().unwrap()));
            gate.notify_one();
        }
    }
    assert_eq!(answers, ["b quick", "a slow", "a after"]);
}

#[tokio::test]
async fn a_lane_can_fork_the_unstored_response_of_another_which_keeps_it() {
    let rig = Rig::start().await;
    let mut socket = rig.client.socket().await.unwrap();
    let first = socket.turn(json!({"stream_id": "main", "input": "root", "store": false})).await.completed();
    let next = |lane, input| json!({"stream_id": lane, "previous_response_id": first.id(), "input": input});

    let failed = socket.turn(next("fork", json!([output(&json!({"call_id": "none"}), "x")]))).await;
    assert_eq!((failed.status, &failed.body["stream_id"]), (400, &json!("fork")));
    for (lane, words, other) in [("fork", "left", "right"), ("main", "right", "left")] {
        socket.turn(next(lane, json!(words))).await.completed();
        assert!(rig.context().contains("root") && rig.sent_text().contains(words) && !rig.context().contains(other));
    }
}

#[tokio::test]
async fn stream_ids_are_checked_and_counted() {
    let rig = Rig::start().await;
    let mut socket = rig.client.socket().await.unwrap();
    let warm_up = |id: Value| json!({"stream_id": id, "generate": false, "metadata": {"warm-up": "yes"}});
    for id in [json!(""), json!("a b"), json!(7), json!("x".repeat(257))] {
        socket.turn(warm_up(id)).await.refused(400, "invalid_stream_id");
    }
    for number in 0..32 {
        socket.turn(warm_up(json!(format!("lane.{number}")))).await.completed();
    }
    socket.turn(warm_up(json!("more"))).await.refused(400, "websocket_stream_limit_reached");
    socket.turn(warm_up(json!("lane.0"))).await.completed();
    assert!(socket.turn(warm_up(Value::Null)).await.completed().events[0].get("stream_id").is_none());
}

#[tokio::test]
async fn steering_is_refused_at_once_with_its_input() {
    let rig = Rig::start().await;
    let mut socket = rig.client.socket().await.unwrap();
    let steer = json!({"previous_response_id": "resp_1", "input": [user("Shorter.")]});
    socket.send(&with(steer.clone(), json!({"type": "response.steer"})).to_string()).await;
    let refusal = socket.message().await;
    assert_eq!([&refusal["type"], &refusal["error"]["code"]], ["response.steer.failed", "steering_not_supported"]);
    assert_eq!(refusal["steer"], steer);
}
