//! What is particular to A2A. `tests/agents` has the real servers.

use crate::rig::*;

const CARD: &str = "GET .well-known/agent-card.json";

async fn start() -> Rig {
    let vendor = Sandbox::start().await.unwrap();
    let url = vendor.url("a2a");
    let tail = format!(
        "[backends.a2a]\nkind = 'a2a'\nbase_url = '{url}'\napi_key_env = 'VENDOR_KEY'\n\
         [models.a2a]\nbackend = 'a2a'\na2a.metadata.region = 'tw'\n"
    );
    Rig::around(vendor, Setup { tail: &tail, ..Setup::default() })
}

/// A rig for each version, with streams and without, and the methods that send and cancel there.
async fn each_manner(test: impl AsyncFn(&Rig, &str)) {
    for (version, streams, send, cancel) in [
        ("1.0", true, "SendStreamingMessage", "CancelTask"),
        ("1.0", false, "SendMessage", "CancelTask"),
        ("0.3.0", true, "message/stream", "tasks/cancel"),
        ("0.3.0", false, "message/send", "tasks/cancel"),
    ] {
        println!("{send}");
        let rig = start().await;
        let url = rig.vendor.url("a2a");
        let card = match version {
            "1.0" => {
                json!({"supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": version}]})
            }
            _ => json!({"url": url, "protocolVersion": version}),
        };
        rig.vendor.override_route(CARD, 200, with(card, json!({"capabilities": {"streaming": streams}})));
        test(&rig, cancel).await;
        assert_eq!(rig.last().body["method"], send);
    }
}

fn ask(body: Value) -> Value {
    with(json!({"model": "a2a"}), body)
}

fn after(reply: &Outcome, input: &str) -> Value {
    ask(json!({"previous_response_id": reply.id(), "input": input}))
}

fn status(state: &str, words: &str) -> Beat {
    Beat::Fields(json!({"state": format!("TASK_STATE_{state}"), "message": {"parts": [{"text": words}]}}))
}

fn artifact(id: &str, part: Value, flags: Value) -> Beat {
    Beat::Item(with(json!({"artifact": {"artifactId": id, "parts": [part]}}), flags))
}

#[tokio::test]
async fn a_chat_with_a_question_stays_in_one_context_until_that_is_lost() {
    each_manner(async |rig, _| {
        let first = rig
            .turn(ask(json!({"input": "Book it."})), [say("One "), say("seat."), status("INPUT_REQUIRED", "Where to?")])
            .await;
        assert_eq!((first.text(), first.notices()), ("One seat.\n\nWhere to?", "answer=awaited"));
        assert_eq!(rig.last().body["params"]["metadata"], json!({"region": "tw"}));

        let instructions = json!({"instructions": "Be brief.", "stream": true});
        let second = rig.turn(with(after(&first, "Oslo"), instructions.clone()), [say("Booked.")]).await;
        assert_eq!((second.text(), rig.last().heard.as_str()), ("Booked.", "Oslo\n"));
        assert!(rig.last().body["params"]["message"]["taskId"].is_string());

        let third = rig.turn(with(after(&second, "Thanks!"), instructions), [say("Bye.")]).await;
        assert_eq!(third.thread(), "continued");
        rig.assert_heard_once(&["Book it.", "Oslo", "Be brief.", "Thanks!"]);

        rig.vendor.forget();
        assert_eq!(rig.turn(after(&third, "Wait!"), []).await.thread(), "rebuilt");
        rig.assert_heard_once(&["Book it.", "Oslo", "Booked.", "Wait!"]);
        assert_eq!(rig.vendor.requests().iter().filter(|line| *line == CARD).count(), 1);
    })
    .await;
}

#[tokio::test]
async fn a_client_that_leaves_cancels_the_task() {
    each_manner(async |rig, cancel| {
        rig.script([say("Half"), stall()]);
        let turn = rig.client.spawn(ask(json!({"input": "x"})));
        rig.vendor_has(1).await;
        turn.abort();
        rig.vendor_got(cancel, 1).await;
    })
    .await;
}

#[tokio::test]
async fn a_task_is_cancelled_even_if_its_id_comes_after_the_client_has_left() {
    let rig = start().await;
    let (wait, release) = gate();
    rig.script([wait, say("Half"), stall()]);
    let turn = rig.client.spawn(ask(json!({"input": "x"})));
    rig.vendor_has(1).await;
    turn.abort();
    rig.process.turns(1).await;
    release.notify_one();
    rig.vendor_got("CancelTask", 1).await;
}

#[tokio::test]
async fn a_task_that_does_not_complete_with_an_answer_is_an_error() {
    each_manner(async |rig, _| {
        for (beats, words) in [
            (vec![say("Half"), Beat::Fail], "task failed"),
            (vec![say("Half"), status("REJECTED", "Not my job.")], "Not my job."),
            (vec![say("Half"), status("CANCELED", "")], "was cancelled"),
            (vec![say("Half"), status("POSTPONED", "")], "does not know"),
            (vec![say("")], "without an answer"),
        ] {
            rig.script(beats);
            assert_has(rig.post(ask(json!({"input": "x"}))).await.refused(502, "vendor_error"), words);
        }
    })
    .await;
}

#[tokio::test]
async fn a_bad_reply_is_an_error_and_a_broken_stream_cancels_its_task() {
    let rig = start().await;
    rig.script([say("Half"), Beat::Stop]);
    rig.post(ask(json!({"input": "x"}))).await.refused(502, "vendor_disconnected");
    rig.vendor_got("CancelTask", 1).await;
    for (body, status, code) in [
        (r#"{"error": {"code": -32005, "message": "No images."}}"#, 400, "unsupported_value"),
        (r#"{"error": {"code": -32603, "message": "Oops."}}"#, 502, "vendor_error"),
        (r#"{"error": {"code": -32009, "message": "Too new."}}"#, 502, "vendor_url_wrong"),
        (r#"{"choices": []}"#, 502, "vendor_garbled"),
        (r#"{"result": {}}"#, 502, "vendor_disconnected"),
    ] {
        rig.script_raw(200, "application/json", body);
        rig.post(ask(json!({"input": "x"}))).await.refused(status, code);
    }
}

#[tokio::test]
async fn each_artifact_comes_once_and_in_one_piece() {
    let rig = start().await;
    let text = |id, text: &str, flags| artifact(id, json!({"text": text}), flags);
    let beats = [
        text("a", "Roses ", json!({})),
        text("b", "Violets ", json!({})),
        text("a", "are red.", json!({"append": true})),
        text("b", "are blue.", json!({"append": true})),
        text("a", "Roses are red.", json!({"lastChunk": true})),
        artifact("c", json!({"data": {"count": 2}}), json!({})),
        artifact(
            "d",
            json!({"url": "https://files.invalid/a b.png", "mediaType": "image/png", "filename": "a"}),
            json!({}),
        ),
    ];
    for stream in [false, true] {
        let reply = rig.turn(ask(json!({"input": "x", "stream": stream})), beats.clone()).await;
        assert_eq!(
            reply.text(),
            "Roses are red.\n\nViolets are blue.\n\n![a](https://files.invalid/a%20b.png)\n\n{\"count\":2}"
        );
    }
    let as_json = ask(json!({"input": "x", "text": {"format": {"type": "json_object"}}}));
    assert_eq!(rig.turn(as_json, beats).await.text(), r#"{"count":2}"#);
    assert_eq!(rig.turn(ask(json!({"input": "x"})), [status("COMPLETED", "Only here.")]).await.text(), "Only here.");

    let replaced = [text("a", "A draft.", json!({})), text("a", "The answer.", json!({}))];
    assert_eq!(rig.turn(ask(json!({"input": "x"})), replaced.clone()).await.text(), "The answer.");
    rig.script(replaced);
    assert_has(rig.post(ask(json!({"input": "x", "stream": true}))).await.error(), "replaced text");
}

#[tokio::test]
async fn an_agent_without_tasks_gets_the_history_each_time() {
    let rig = start().await;
    rig.script_raw(
        200,
        "application/json",
        r#"{"result": {"message": {"contextId": "c 1", "parts": [{"text": "Hi."}]}}}"#,
    );
    let first = rig.post(ask(json!({"input": "Hello.", "user": "ann"}))).await.completed();
    assert_eq!(rig.turn(with(after(&first, "Go on."), json!({"user": "ann"})), []).await.thread(), "rebuilt");
    rig.assert_heard_once(&["Hello.", "Hi.", "Go on."]);
    assert_eq!(rig.client.delete("/v1/end_users/ann").await.body["vendor_conversations_remaining"], 2);
}

#[tokio::test]
async fn a_card_cannot_lead_the_key_to_another_origin() {
    let other = Sandbox::start().await.unwrap();
    let rig = start().await;
    let interfaces = json!([
        {"url": rig.vendor.url("grpc"), "protocolBinding": "GRPC", "protocolVersion": "1.0"},
        {"url": other.url("a2a"), "protocolBinding": "JSONRPC", "protocolVersion": "1.0", "tenant": "shop"},
    ]);
    rig.vendor.override_route(CARD, 200, json!({"supportedInterfaces": interfaces}));
    assert_eq!(rig.turn(ask(json!({"input": "x"})), [say("Hi.")]).await.text(), "Hi.");
    assert_eq!((other.connections(), &rig.last().body["params"]["tenant"]), (0, &json!("shop")));
}

#[tokio::test]
async fn a_missing_or_useless_card_names_the_setting() {
    let rig = start().await;
    for (status, words) in [(404, "no agent card"), (200, "over JSON-RPC")] {
        rig.vendor.override_route(CARD, status, json!({"url": rig.vendor.url("a2a"), "preferredTransport": "GRPC"}));
        let reply = rig.post(ask(json!({"input": "x"}))).await;
        assert_has(reply.refused(502, "vendor_url_wrong"), words);
        assert_has(reply.error(), "backends.a2a.base_url");
    }
}
