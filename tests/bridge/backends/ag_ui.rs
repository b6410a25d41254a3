//! What is particular to AG-UI. `tests/agents` has the real servers.

use crate::rig::*;

fn ask(body: Value) -> Value {
    with(json!({"model": "ag-ui"}), body)
}

fn after(reply: &Outcome, input: impl Into<Value>) -> Value {
    ask(json!({"previous_response_id": reply.id(), "input": input.into()}))
}

fn event(kind: &str, fields: Value) -> Beat {
    Beat::Item(with(json!({"type": kind}), fields))
}

fn own_tool_round() -> [Beat; 2] {
    let result = json!({"messageId": "r1", "toolCallId": "own", "content": "17 on the shelf"});
    [call_as(Some("own"), "get_stock", json!({})), event("TOOL_CALL_RESULT", result)]
}

fn pause(interrupts: Value) -> Beat {
    Beat::Fields(json!({"outcome": {"type": "interrupt", "interrupts": interrupts}}))
}

fn approval() -> [Beat; 2] {
    let schema = with(object(json!({"approved": {"type": "boolean"}})), json!({"required": ["approved"]}));
    let interrupt = json!({"id": "i1", "toolCallId": "own", "message": "May I?", "responseSchema": schema});
    [call_as(Some("own"), "refund", json!({"order_id": "A1"})), pause(json!([interrupt]))]
}

fn payloads(rig: &Rig) -> Vec<Value> {
    rig.last().body["resume"].as_array().into_iter().flatten().map(|entry| entry["payload"].clone()).collect()
}

#[tokio::test]
async fn the_agents_own_calls_come_back_under_their_ids_and_are_never_stored_in_clear() {
    let mut rig = Rig::of_all_kinds().await;
    let base = ask(json!({"store": false, "tools": [get_order()]}));
    let mut history = vec![user("Where is it?")];
    let beats = [say("Wait.")].into_iter().chain(own_tool_round()).chain([order_call()]);
    let first = rig.turn(with(base.clone(), json!({"input": history})), beats).await;
    assert_eq!(first.types(), ["message", "function_call"]);
    let opening = rig.last().body;

    rig.crash_and_restart(Setup { kinds: true, ..Setup::default() });
    history.extend(first.output().iter().cloned().chain([output(first.call(), "shipped")]));
    assert_eq!(rig.turn(with(base, json!({"input": history})), []).await.thread(), "continued");
    let body = rig.last().body;
    let [_, reply, own_result, result] = body["messages"].as_array().unwrap().as_slice() else { panic!("{body}") };
    assert_eq!(body["threadId"], opening["threadId"]);
    assert_eq!(reply["id"], format!("{}-reply", opening["runId"].as_str().unwrap()));
    assert_eq!(
        [&reply["toolCalls"][0]["id"], &reply["toolCalls"][1]["id"], &result["toolCallId"]],
        ["own", "v1", "v1"]
    );
    assert_eq!([&own_result["id"], &own_result["content"]], ["r1", "17 on the shelf"]);
    let stored = String::from_utf8_lossy(&rig.stored_bytes()).into_owned();
    assert!(!stored.contains("Where is it?") && !stored.contains("on the shelf"));
}

#[tokio::test]
async fn a_thread_whose_messages_no_key_opens_is_rebuilt() {
    let mut rig = Rig::of_all_kinds().await;
    let first = rig.turn(ask(json!({"store": false, "input": [user("One.")]})), [say("A.")]).await;
    let stored = rig.turn(ask(json!({"input": "Three."})), [say("B.")]).await;
    rig.crash_and_restart(Setup { kinds: true, env: &[("VENDOR_KEY", "another.long-key")], ..Setup::default() });
    // The stand-in refuses the new key, but the error's header still shows the decision.
    let replay = ask(json!({"store": false, "input": [user("One."), first.output()[0], user("Two.")]}));
    assert_eq!(rig.post(replay).await.thread(), "rebuilt");
    assert_eq!(rig.post(after(&stored, "Four.")).await.thread(), "continued");
}

#[tokio::test]
async fn shared_state_goes_back_with_its_patches() {
    let rig = Rig::of_all_kinds().await;
    let patch = json!([
        {"op": "add", "path": "/cart/-", "value": "toaster"},
        {"op": "replace", "path": "/total", "value": 2},
        {"op": "copy", "from": "/cart/0", "path": "/a~1b"},
        {"op": "move", "from": "/old", "path": "/new"},
        {"op": "remove", "path": "/private"},
    ]);
    let snapshot = json!({"snapshot": {"cart": ["kettle"], "total": 1, "old": true}});
    let beats = [event("STATE_SNAPSHOT", snapshot), event("STATE_DELTA", json!({"delta": patch})), say("Added.")];
    let first = rig.turn(ask(json!({"input": "x"})), beats).await;
    rig.turn(after(&first, "y"), []).await;
    assert_eq!(
        rig.last().body["state"],
        json!({"cart": ["kettle", "toaster"], "total": 2, "a/b": "kettle", "new": true})
    );
}

#[tokio::test]
async fn only_the_agents_own_words_are_the_answer() {
    let rig = Rig::of_all_kinds().await;
    let chunk = |fields| event("TEXT_MESSAGE_CHUNK", fields);
    let beats = [
        chunk(json!({"messageId": "s", "subagentRunId": "s1", "delta": "A subagent's notes."})),
        chunk(json!({"messageId": "u", "role": "user", "delta": "An echo."})),
        chunk(json!({"messageId": "a", "delta": "Let me "})),
        chunk(json!({"delta": "look."})),
        chunk(json!({"messageId": "b", "delta": "{\"days\":3}"})),
    ];
    let chat = rig.chat(ask(json!({"messages": [user("x")]})), beats.clone()).await;
    assert_eq!(chat.message()["content"], "Let me look.\n\n{\"days\":3}");
    let as_json = rig.turn(ask(json!({"input": "x", "text": {"format": {"type": "json_object"}}})), beats).await;
    assert_eq!(as_json.text(), "{\"days\":3}");
}

#[tokio::test]
async fn an_answer_that_repeats_a_remark_is_still_the_answer() {
    let rig = Rig::of_all_kinds().await;
    let first = rig.turn(ask(json!({"input": "x", "tools": [get_order()]})), [say("OK."), order_call()]).await;
    assert_eq!(rig.turn(after(&first, [output(first.call(), "shipped")]), [say("OK.")]).await.text(), "OK.");
}

#[tokio::test]
async fn only_a_plain_yes_approves() {
    let rig = Rig::of_all_kinds().await;
    for (answer, approved) in [("Yes!", Some(true)), ("否", Some(false)), ("yes, but only half", None)] {
        let asked = rig.turn(ask(json!({"input": "Pay me back."})), approval()).await;
        assert_eq!(asked.text(), r#"May I? The agent wants to run refund with {"order_id":"A1"}. Answer yes or no."#);
        assert_eq!((asked.types(), asked.notices()), (vec!["message"], "answer=awaited"));
        let next = rig.turn(after(&asked, answer), []).await;
        assert_eq!(payloads(&rig), Vec::from_iter(approved.map(|approved| json!({"approved": approved}))));
        if approved.is_none() {
            assert_eq!(next.thread(), "rebuilt");
            rig.assert_heard_once(&["Pay me back.", "only half"]);
        }
    }
}

#[tokio::test]
async fn several_interrupts_take_a_line_each_and_new_instructions_follow_later() {
    let rig = Rig::of_all_kinds().await;
    let interrupts = json!([
        {"id": "i1", "message": "Which city?"},
        {"id": "i2", "message": "How many?", "responseSchema": {"type": "integer"}},
    ]);
    let asked = rig.turn(ask(json!({"input": "Book it."})), [pause(interrupts)]).await;
    assert_has(asked.text(), "1. Which city?\n2. How many? Answer with JSON");
    let instructions = json!({"instructions": "Be brief."});
    let booked = rig.turn(with(after(&asked, "Oslo\n2"), instructions.clone()), [say("Booked.")]).await;
    assert_eq!(payloads(&rig), [json!("Oslo"), json!(2)]);
    rig.turn(with(after(&booked, "Thanks!"), instructions), []).await;
    rig.assert_heard_once(&["Book it.", "Be brief.", "Thanks!"]);
}

#[tokio::test]
async fn the_bridges_own_words_never_answer_a_question() {
    let rig = Rig::of_all_kinds().await;
    let question = || event("CUSTOM", json!({"name": "on_interrupt", "value": "Shall I?"}));
    let wants_json = ask(json!({"input": "x", "text": {"format": {"type": "json_object"}}}));
    let refusal = rig.turn(wants_json, [question()]).await;
    assert_eq!(refusal.output()[0]["content"][0]["refusal"], "Shall I?");
    let compacting = json!([{"type": "compaction", "compact_threshold": 1000}]);
    let asked =
        rig.turn(ask(json!({"input": "word ".repeat(2000), "context_management": compacting})), [question()]).await;
    assert_eq!((asked.types(), rig.vendor.messages().len()), (vec!["message"], 2));

    rig.script([say("The gist.")]);
    let compacted = rig.client.post_to("/v1/responses/compact", ask(json!({"previous_response_id": asked.id()}))).await;
    assert_eq!((compacted.status, payloads(&rig)), (200, vec![]));
}

#[tokio::test]
async fn a_pause_beside_a_clients_call_is_asked_after_the_result() {
    let rig = Rig::of_all_kinds().await;
    let first = rig
        .turn(ask(json!({"input": "x", "tools": [get_order()]})), approval().into_iter().chain([order_call()]))
        .await;
    assert_eq!(first.types(), ["function_call"]);
    let asked = rig.post(after(&first, [output(first.call(), "shipped")])).await.completed();
    assert_has(asked.text(), "May I?");
    rig.turn(after(&asked, "yes"), []).await;
    assert_eq!((rig.last().heard.as_str(), payloads(&rig)), ("shipped\n", vec![json!({"approved": true})]));
}

#[tokio::test]
async fn a_bad_reply_is_an_error_that_names_its_cause() {
    let rig = Rig::of_all_kinds().await;
    let outcome = |outcome: Value| Beat::Fields(json!({"outcome": outcome}));
    let doubling = Vec::from_iter((0..64).map(|n| json!({"op": "copy", "from": "", "path": format!("/{n}")})));
    let long_state = json!({"snapshot": {"text": "x".repeat(1 << 20)}});
    for (beats, code, words) in [
        (vec![outcome(json!({"type": "cancelled"}))], "vendor_error", "was cancelled"),
        (vec![outcome(json!({"type": "postponed"}))], "vendor_error", "does not know"),
        (vec![pause(json!([]))], "vendor_error", "names no interrupt"),
        (vec![event("RUN_ERROR", json!({"message": "Out of order."}))], "vendor_error", "Out of order."),
        (vec![event("TOOL_CALL_ARGS", json!({"toolCallId": "x", "delta": "{}"}))], "vendor_garbled", "not the JSON"),
        (vec![event("TEXT_MESSAGE_CONTENT", json!({"delta": 7}))], "vendor_garbled", "not the JSON"),
        (vec![bytes("data: {\"choices\": []}\n\n")], "vendor_garbled", "not the JSON"),
        (
            vec![event("STATE_SNAPSHOT", long_state), event("STATE_DELTA", json!({"delta": doubling}))],
            "vendor_garbled",
            "vendor_event_size",
        ),
    ] {
        rig.script([say("Half")].into_iter().chain(beats));
        assert_has(rig.post(ask(json!({"input": "x"}))).await.refused(502, code), words);
    }
    rig.script_raw(200, "application/json", r#"{"answer": "Hi."}"#);
    assert_has(rig.post(ask(json!({"input": "x"}))).await.refused(502, "vendor_garbled"), "base_url and kind");
}

#[tokio::test]
async fn the_url_is_used_as_written_and_the_models_table_adds_fields() {
    let vendor = Sandbox::start().await.unwrap();
    let table = |name: &str, url: String| {
        format!(
            "[backends.{name}]\nkind = 'ag-ui'\nbase_url = '{url}'\napi_key_env = 'VENDOR_KEY'\n\
             [models.{name}]\nbackend = '{name}'\nag-ui.forwardedProps.region = 'tw'\n"
        )
    };
    let tail = table("right", vendor.url("ag-ui")) + &table("slash", vendor.url("ag-ui") + "/");
    let rig = Rig::around(vendor, Setup { tail: &tail, ..Setup::default() });
    rig.turn(json!({"model": "right", "input": "x"}), []).await;
    assert_eq!(rig.last().body["forwardedProps"], json!({"region": "tw"}));
    let wrong = rig.post(json!({"model": "slash", "input": "x"})).await;
    assert_has(wrong.refused(502, "vendor_url_wrong"), "check backends.slash.base_url");
}

#[tokio::test]
async fn an_erasure_removes_the_messages_and_lists_the_thread() {
    let rig = Rig::of_all_kinds().await;
    rig.turn(ask(json!({"input": "x", "user": "ann", "store": false})), [say("Hi.")]).await;
    assert_eq!(rig.client.get("/v1/end_users/ann").await.body["encrypted_records"], 1);
    let erased = rig.client.delete("/v1/end_users/ann").await.body;
    assert_eq!(
        erased["remaining"]["vendor_conversations"],
        json!([{"backend": "ag-ui", "id": rig.last().body["threadId"]}])
    );
    assert_eq!(rig.client.get("/v1/end_users/ann").await.body["encrypted_records"], 0);
}
