//! Every way in which a turn can fail, and what is left of its thread afterwards.

use std::time::Duration;

use crate::rig::*;

/// Runs `fail` on a second turn, and returns how a third from the same parent reaches the vendor.
async fn thread_after(rig: &Rig, fail: impl AsyncFn(Value)) -> String {
    let first = rig.turn(json!({"input": "one"}), [say("a")]).await;
    let next = json!({"conversation": first.conversation(), "input": "two"});
    fail(next.clone()).await;
    rig.turn(next, [say("b")]).await.thread().to_owned()
}

fn streamed(body: Value) -> Value {
    with(body, json!({"stream": true}))
}

#[tokio::test]
async fn a_reply_without_the_end_marker_fails_and_spends_its_thread() {
    let rig = Rig::start().await;
    let half_a_frame = bytes("data: {\"content\":\"lo");
    for ending in
        [vec![Beat::Cut], vec![Beat::Stop], vec![bytes("data: [DONE]\n\n"), Beat::Stop], vec![half_a_frame, Beat::Stop]]
    {
        let thread = thread_after(&rig, async |body| {
            rig.script([say("Hel"), order_call()].into_iter().chain(ending.clone()));
            let reply = rig.post(with(streamed(body), json!({"tools": [get_order()]}))).await;
            assert_has(reply.failed("server_error"), "before its end marker");
            assert_eq!((reply.output().len(), reply.text()), (1, "Hel"), "no call leaves a failed turn");
            rig.post(json!({"previous_response_id": reply.id(), "input": "x"}))
                .await
                .refused(400, "previous_response_not_found");
        });
        assert_eq!(thread.await, "rebuilt");
    }
    for beats in
        [vec![bytes("{\"content\":"), Beat::Cut], vec![bytes("{\"content\":\"Hel\",\"done\":false}"), Beat::Stop]]
    {
        rig.script(beats);
        let reply = rig.post(json!({"input": "x"})).await;
        reply.refused(502, "vendor_disconnected");
        assert_eq!(reply.header("x-should-retry"), "false");
    }
}

#[tokio::test]
async fn a_quick_failure_keeps_its_status_and_only_a_refusal_keeps_the_thread() {
    let rig = Rig::with(Setup { top: "[stream]\nhold = '1m'\nheartbeat = '1m'", ..Setup::default() }).await;
    let html = "text/html";
    let json = "application/json";
    for (vendor, kind, body, status, code, words, retry, thread) in [
        (502, html, "<html>Bad gateway</html>", 502, "vendor_error", "answered 502", "false", "rebuilt"),
        (200, json, "<html>Sign in</html>", 502, "vendor_garbled", "not the JSON", "false", "rebuilt"),
        (200, json, r#"{"error": "quota used up"}"#, 502, "vendor_error", "quota used up", "false", "rebuilt"),
        (
            200,
            json,
            r#"{"done": true, "contentPayload": [{"type": "client_tool_call"}]}"#,
            502,
            "vendor_garbled",
            "not the JSON",
            "false",
            "rebuilt",
        ),
        (
            400,
            json,
            r#"{"message": {"content": ["Not allowed."]}}"#,
            400,
            "vendor_refused",
            "Not allowed.",
            "",
            "continued",
        ),
        (
            400,
            json,
            r#"{"message": {"content": ["Too long."]}}"#,
            400,
            "context_length_exceeded",
            "Too long.",
            "",
            "continued",
        ),
        (413, html, "<html>", 400, "context_length_exceeded", "too large", "", "continued"),
        (401, json, "{}", 502, "vendor_key_rejected", "VENDOR_KEY (backends.mai.api_key_env)", "false", "continued"),
        (301, html, "", 502, "vendor_url_wrong", "backends.mai.base_url", "false", "continued"),
        (429, json, r#"{"detail": "Slow down."}"#, 429, "rate_limit_exceeded", "Slow down.", "", "continued"),
    ] {
        for stream in [false, true] {
            let after = thread_after(&rig, async |request| {
                let before = rig.vendor.messages().len();
                rig.script_raw(vendor, kind, body);
                let reply = rig.post(with(request, json!({"stream": stream}))).await;
                assert_has(reply.refused(status, code), words);
                assert!(!reply.body.to_string().contains("<html>"));
                assert_eq!((reply.header("x-should-retry"), rig.vendor.messages().len()), (retry, before + 1));
            });
            assert_eq!(after.await, thread, "{vendor} {body}");
        }
    }
}

#[tokio::test]
async fn a_rate_limit_keeps_its_wait() {
    let rig = Rig::start().await;
    for (given, passed) in [(Some("7"), "7"), (Some("2.5"), "3"), (Some("soon"), "1"), (None, "1")] {
        let headers = given.map(|wait| ("retry-after", wait.to_owned())).into_iter().collect();
        rig.vendor.script(Reply::Raw { status: 429, headers, body: String::new() });
        assert_eq!(rig.post(json!({"input": "x"})).await.header("retry-after"), passed);
    }
}

#[tokio::test]
async fn a_wrong_key_or_chatbot_names_the_setting_to_fix() {
    let model = "[models.typo]\nbackend = 'mai'\ntarget = 'no-such-bot'";
    let mut rig = Rig::with(Setup { model, ..Setup::default() }).await;
    assert_has(
        rig.post(json!({"model": "typo", "input": "x"})).await.refused(502, "vendor_target_not_found"),
        "models.typo.target",
    );
    rig.crash_and_restart(Setup { env: &[("VENDOR_KEY", "wrong")], ..Setup::default() });
    assert_has(rig.post(json!({"input": "x"})).await.refused(502, "vendor_key_rejected"), "backends.mai.api_key_env");
}

#[tokio::test]
async fn a_lost_thread_is_rebuilt_only_once() {
    let rig = Rig::start().await;
    let thread = thread_after(&rig, async |body| {
        let detail = json!({"detail": format!("Quota of {} used up.", sandbox::CHATBOT)}).to_string();
        (0..2).for_each(|_| rig.script_raw(403, "application/json", &detail));
        assert_has(rig.post(body).await.refused(502, "vendor_key_rejected"), "Quota of [hidden] used up.");
    });
    assert_eq!((thread.await.as_str(), rig.vendor.messages().len()), ("continued", 4));
}

#[tokio::test]
async fn a_failure_after_the_stream_began_has_a_code_on_which_clients_act() {
    let rig = Rig::with(Setup { top: "[stream]\nhold = '1ms'", ..Setup::default() }).await;
    for frame in ["data: {\"error\":{\"message\":\"model down\"}}\n\n", "event: error\ndata: model down\n\n"] {
        rig.script([say("Hel"), bytes(frame)]);
        assert_has(rig.post(json!({"input": "x", "stream": true})).await.failed("server_error"), "model down");
    }
    let too_long = r#"{"message": {"content": ["Too long."]}}"#;
    for (status, body, code) in
        [(429, "{}", "rate_limit_exceeded"), (400, too_long, "context_length_exceeded"), (400, "{}", "invalid_prompt")]
    {
        // The refusal answers a correction, so the stream has surely begun.
        rig.script([say("Hel"), call("unknown", json!({})), Beat::Pause(Duration::from_millis(20))]);
        rig.script_raw(status, "application/json", body);
        rig.post(json!({"input": "x", "stream": true})).await.failed(code);
    }
}

#[tokio::test]
async fn an_unreachable_vendor_may_be_retried() {
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let base_url = format!("http://{}/api/v1", socket.local_addr().unwrap());
    let rig = Rig::with(Setup { base_url: Some(&base_url), ..Setup::default() }).await;
    let reply = rig.post(json!({"input": "x"})).await;
    reply.refused(502, "vendor_unreachable");
    assert_eq!(reply.header("x-should-retry"), "");
}

#[tokio::test]
async fn each_time_limit_ends_its_own_kind_of_silence() {
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let base_url = format!("https://{}/api/v1", mute.local_addr().unwrap());
    let rig =
        Rig::with(Setup { backend: "timeouts.connect = '100ms'", base_url: Some(&base_url), ..Setup::default() }).await;
    let reply = rig.post(json!({"input": "x"})).await;
    assert_has(reply.refused(504, "vendor_unreachable"), "timeouts.connect");
    assert_eq!(reply.header("x-should-retry"), "");

    let rig = Rig::with(Setup { backend: "timeouts.first_byte = '100ms'", ..Setup::default() }).await;
    rig.script([stall()]);
    let reply = rig.post(json!({"input": "x"})).await;
    assert_has(reply.refused(504, "vendor_timeout"), "timeouts.first_byte");
    assert_eq!(reply.header("x-should-retry"), "false");

    let rig = Rig::with(Setup { backend: "timeouts.idle = '100ms'", ..Setup::default() }).await;
    rig.script([say("Hel"), stall()]);
    assert_has(rig.post(json!({"input": "x", "stream": true})).await.failed("server_error"), "timeouts.idle");
    eventually(|| rig.vendor.messages()[0].abandoned).await;

    let rig = Rig::with(Setup { backend: "timeouts.overall = '1s'", ..Setup::default() }).await;
    rig.script((0..1000).flat_map(|_| [say("."), Beat::Pause(Duration::from_millis(20))]));
    assert_has(rig.post(json!({"input": "x", "stream": true})).await.failed("server_error"), "timeouts.overall");
}

#[tokio::test]
async fn a_healthy_stream_outlasts_the_limits_on_silence() {
    let rig = Rig::with(Setup { backend: "timeouts = { first_byte = '1s', idle = '1s' }", ..Setup::default() }).await;
    let beats = (0..40).flat_map(|_| [say("."), Beat::Pause(Duration::from_millis(40))]);
    assert_eq!(rig.turn(json!({"input": "x", "stream": true}), beats).await.text().len(), 40);
}

#[tokio::test]
async fn heartbeats_are_events_and_cover_the_wait_for_the_vendors_headers() {
    let rig = Rig::with(Setup { top: "[stream]\nhold = '1h'\nheartbeat = '20ms'", ..Setup::default() }).await;
    let (before, start) = gate();
    let (between, resume) = gate();
    rig.script([before, say("Hel"), between, say("lo")]);
    let mut pending = rig.client.begin(json!({"input": "x", "stream": true})).await;
    pending.read_until("event: response.in_progress", 3).await;
    start.notify_one();
    pending.read_until("Hel", 1).await;
    let beats = pending.received().matches("event: response.in_progress").count();
    pending.read_until("event: response.in_progress", beats + 2).await;
    resume.notify_one();
    assert_eq!(pending.finish().await.completed().text(), "Hello");
}

#[tokio::test]
async fn a_client_that_leaves_cancels_the_vendor_call_and_frees_its_conversation() {
    for (stream, beats) in [(false, vec![stall()]), (true, vec![stall()]), (true, vec![say("Hel"), stall()])] {
        let rig = Rig::start().await;
        let thread = thread_after(&rig, async |body| {
            rig.script(beats.clone());
            let body = with(body, json!({"stream": stream}));
            if beats.len() == 2 {
                rig.client.begin(body).await.read_until("Hel", 1).await;
            } else {
                let turn = rig.client.spawn(body);
                rig.vendor_has(2).await;
                turn.abort();
            }
            eventually(|| rig.vendor.messages()[1].abandoned).await;
            assert_eq!(rig.process.turns(2).await[1]["outcome"], "client_departed");
        });
        assert_eq!(thread.await, "rebuilt");
    }
}

#[tokio::test]
async fn a_vendor_cannot_send_without_end() {
    let rig = Rig::start().await;
    rig.script([bytes(&"x".repeat(17 << 20)), stall()]);
    assert_has(rig.post(json!({"input": "x"})).await.refused(502, "vendor_garbled"), "limits.vendor_event_size");
    rig.script((0..257).map(|_| order_call()));
    assert_has(
        rig.post(json!({"input": "x", "tools": [get_order()]})).await.refused(502, "vendor_garbled"),
        "256 calls",
    );
}

#[tokio::test]
async fn what_the_evidence_leaves_open_is_tolerated() {
    let rig = Rig::start().await;
    let call = r#"{"type":"client_tool_call","tool_call_id":"v1","name":"get_order","input":{"order_id":"A1"}}"#;
    let snake = format!(
        r#"data:{{"conversation_id":"c","content":null,"content_payload":{{"items":[7,{{"type":"thought"}},{call}]}}}}"#
    );
    let repeat =
        format!(r#"data: {{"content":"Hello","done":true,"error":null,"contentPayload":{{"items":[{call}]}}}}"#);
    let wire = format!(
        "\u{feff}: ping\r\n\r\nevent: ping\ndata: .\n\ndata: ping\n\nid: 1\ndata: {{\"content\":\ndata: \"Hel\"}}\r\r{snake}\n\n{repeat}"
    );
    rig.script_raw(200, "text/event-stream", &wire);
    let reply = rig.post(json!({"input": "x", "tools": [get_order()]})).await.completed();
    assert_eq!((reply.text(), reply.output().len(), reply.arguments()), ("Hello", 2, json!({"order_id": "A1"})));

    rig.script_raw(200, "application/json; charset=utf-8", r#"{"content": "no id", "done": true}"#);
    let reply = rig.post(json!({"input": "x", "stream": true})).await.completed();
    assert_eq!(rig.turn(json!({"previous_response_id": reply.id(), "input": "y"}), []).await.thread(), "rebuilt");

    let done_but_open = [bytes("data: {\"content\":\"ok\",\"done\":true}\n\n"), stall()];
    assert_eq!(rig.turn(json!({"input": "x", "stream": true}), done_but_open).await.text(), "ok");
}

#[tokio::test]
async fn on_sigterm_a_running_turn_finishes_and_the_exit_is_clean() {
    let mut rig = Rig::start().await;
    let (wait, release) = gate();
    rig.script([say("Hel"), wait, say("lo")]);
    let pending = rig.client.begin(json!({"input": "x", "stream": true})).await;
    assert_eq!(pending.status, 200);
    rig.process.signal("TERM");
    eventually(|| std::net::TcpStream::connect(&rig.process.address).is_err()).await;
    release.notify_one();
    assert_eq!(pending.finish().await.completed().text(), "Hello");
    assert!(rig.process.wait().success());
}
