//! What a server attached to a reply goes back to it, and to no other.

use crate::rig::*;

/// A streamed reply with the server's own call id, signed reasoning, and fields that no dialect knows.
fn script_signed_call(rig: &Rig) {
    let detail = |more| json!({"reasoning_details": [with(json!({"type": "reasoning.text", "index": 0}), more)]});
    let function = json!({"name": "get_order", "arguments": r#"{"order_id":"A1"}"#, "seal": "kept-function"});
    let deltas = [
        with(detail(json!({"text": "kept-", "signature": ""})), json!({"reasoning": "kept-", "channel": "analysis"})),
        with(detail(json!({"text": "thought"})), json!({"reasoning": "thought", "token_id": 7})),
        detail(json!({"signature": "kept-signature"})),
        json!({"content": "Wait.", "x_state": {"a": "kept-message"}}),
        json!({"tool_calls": [{"index": 0, "id": "kept.get_order:0", "function": function}]}),
        json!({"tool_calls": [{"index": 0, "extra_content": {"google": {"thought_signature": "kept-call"}}}]}),
    ];
    let mut events: String = deltas.iter().map(|delta| event(json!({"choices": [{"delta": delta}]}))).collect();
    events += &event(json!({"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}));
    rig.script_raw(200, "text/event-stream", &events);
}

fn event(data: Value) -> String {
    format!("data: {data}\n\n")
}

fn signed_message() -> Value {
    json!({
        "role": "assistant",
        "content": "Wait.",
        "reasoning": "kept-thought",
        "reasoning_details": [{"type": "reasoning.text", "index": 0, "text": "kept-thought", "signature": "kept-signature"}],
        "x_state": {"a": "kept-message"},
        "tool_calls": [{
            "type": "function",
            "id": "kept.get_order:0",
            "function": {"name": "get_order", "arguments": r#"{"order_id":"A1"}"#, "seal": "kept-function"},
            "extra_content": {"google": {"thought_signature": "kept-call"}},
        }],
    })
}

fn opening(model: &str, store: bool) -> Value {
    json!({"model": model, "input": [user("x")], "tools": [get_order()], "store": store})
}

/// Answers the first reply's call. A bare replay keeps nothing but the text and the call with its id.
fn continuation(mode: &str, opening: Value, first: &Outcome) -> Value {
    let result = output(first.call(), "shipped");
    let next = match mode {
        "previous_response_id" => json!({mode: first.id(), "input": [result]}),
        "conversation" => json!({mode: first.conversation(), "input": [result]}),
        "replay" => json!({"input": ([&[user("x")], first.output(), &[result]].concat())}),
        _ => json!({"input": [user("x"), assistant("Wait."), with(first.call().clone(), json!({"id": null})), result]}),
    };
    with(opening, next)
}

const MODES: [(&str, bool); 6] = [
    ("previous_response_id", true),
    ("conversation", true),
    ("replay", true),
    ("replay", false),
    ("bare replay", true),
    ("bare replay", false),
];

#[tokio::test]
async fn a_chat_server_gets_its_message_back_as_it_made_it_however_the_client_continues() {
    for front in FRONTS {
        let mut rig = Rig::of_all_kinds().await;
        rig.use_front(front);
        for (mode, store) in MODES {
            script_signed_call(&rig);
            let first = rig.post(opening("chat", store)).await.completed();
            assert!(!first.body.to_string().contains("kept.get_order"), "{}", first.body);
            rig.turn(continuation(mode, opening("chat", store), &first), [say("Friday.")]).await;
            let messages = &rig.last().body["messages"];
            assert_eq!(messages[1], signed_message(), "{mode}, store: {store}");
            assert_eq!(messages[2]["tool_call_id"], "kept.get_order:0");
        }
    }
}

#[tokio::test]
async fn a_responses_server_gets_its_reasoning_phase_and_call_back_however_the_client_continues() {
    let reasoning = json!({"type": "reasoning", "summary": [], "encrypted_content": "kept-reasoning"});
    let message = json!({"type": "message", "role": "assistant", "phase": "commentary"});
    let call =
        json!({"type": "function_call", "call_id": "kept-id", "name": "get_order", "arguments": "{}", "seal": "kept"});
    let said = with(message.clone(), json!({"content": [{"type": "output_text", "text": "Wait."}]}));
    let made = with(call.clone(), json!({"id": "fc_1", "status": "completed"}));
    let reply = json!({"status": "completed", "output": [reasoning, said, made]});
    let result = json!({"type": "function_call_output", "call_id": "kept-id", "output": "shipped"});
    let expected = [reasoning, with(message, json!({"content": "Wait."})), call, result];
    for front in FRONTS {
        let mut rig = Rig::of_all_kinds().await;
        rig.use_front(front);
        for (mode, store) in MODES {
            rig.script_raw(200, "application/json", &reply.to_string());
            let first = rig.post(opening("responses", store)).await.completed();
            rig.turn(continuation(mode, opening("responses", store), &first), [say("Friday.")]).await;
            assert_eq!(rig.last().body["input"].as_array().unwrap()[1..], expected, "{mode}, store: {store}");
        }
    }
}

#[tokio::test]
async fn none_of_it_reaches_another_vendor_target_or_tenant() {
    let tail = format!("{}\n[models.other]\nbackend = 'chat'\ntarget = 'another'", TWO_TENANTS.tail);
    let rig = Rig::with(Setup { kinds: true, tail: &tail, ..TWO_TENANTS }).await;
    for front in FRONTS {
        let client = rig.tenant("a").through(front);
        for model in ["maiagent", "rebyte", "responses"] {
            script_signed_call(&rig);
            let first = client.post(opening("chat", true)).await.completed();
            rig.script([say("Friday.")]);
            client.post(continuation("replay", opening(model, true), &first)).await.completed();
            assert!(!rig.last().body.to_string().contains("kept"), "{}", rig.last().body);
        }
    }

    script_signed_call(&rig);
    let first = rig.tenant("a").post(opening("chat", true)).await.completed();
    rig.tenant("b").post(continuation("bare replay", opening("chat", true), &first)).await.completed();
    assert!(!rig.last().body.to_string().contains("kept"), "{}", rig.last().body);

    // The stand-in has one model, so `explain` shows what another target would get.
    for (model, gets_it) in [("chat", true), ("other", false)] {
        let request = continuation("previous_response_id", opening(model, true), &first);
        let explained = rig.explain(&request, &["--tenant", "a"]).await;
        assert_eq!(explained["request"].to_string().contains("kept"), gets_it, "{explained}");
    }
}

#[tokio::test]
async fn under_store_false_it_outlives_a_restart_and_cannot_be_read_in_the_store() {
    let setup = Setup { kinds: true, ..Setup::default() };
    let mut rig = Rig::with(setup).await;
    script_signed_call(&rig);
    let first = rig.post(opening("chat", false)).await.completed();
    rig.crash_and_restart(setup);

    let stored = rig.stored_bytes();
    for secret in [b"kept-".as_slice(), b"kept.get_order"] {
        assert!(memchr::memmem::find(&stored, secret).is_none(), "{secret:?}");
    }
    rig.turn(continuation("bare replay", opening("chat", false), &first), []).await;
    assert_eq!(rig.last().body["messages"][1], signed_message());
}

#[tokio::test]
async fn under_store_false_the_store_and_the_responses_id_do_not_open_it() {
    let vendor = Sandbox::start().await.unwrap();
    let by_header = "headers.authorization = { env = 'OPEN', prefix = 'Bearer ' }";
    let tail = own_tables("chat", "chat", &vendor.url("chat"), by_header).replace("api_key_env = 'VENDOR_KEY'", "");
    let env = |key| [("VENDOR_KEY", key), ("OPEN", sandbox::KEY)];
    let mut rig = Rig::around(vendor, Setup { tail: &tail, env: &env("the-operators-key"), ..Setup::default() });
    script_signed_call(&rig);
    let first = rig.client.header("idempotency-key", "k").post(opening("chat", false)).await.completed();

    rig.crash_and_restart(Setup { tail: &tail, env: &env("somebody-elses-key"), ..Setup::default() });
    rig.turn(continuation("bare replay", opening("chat", false), &first), []).await;
    assert!(!rig.last().body.to_string().contains("kept"), "{}", rig.last().body);
}

#[tokio::test]
async fn it_goes_with_a_deleted_response() {
    let rig = Rig::of_all_kinds().await;
    script_signed_call(&rig);
    let first = rig.post(opening("chat", true)).await.completed();
    assert_eq!(rig.client.delete(&first.path("")).await.body["deleted"], true);
    rig.turn(continuation("bare replay", opening("chat", true), &first), []).await;
    assert!(!rig.last().body.to_string().contains("kept"), "{}", rig.last().body);
}

#[tokio::test]
async fn a_rejected_call_goes_back_with_its_signature_too() {
    let rig = Rig::of_all_kinds().await;
    script_signed_call(&rig);
    let ping = json!({"model": "chat", "input": "x", "tools": [{"type": "function", "name": "ping"}]});
    rig.turn(ping, [call("ping", json!({}))]).await;
    let rejected = &rig.last().body["messages"][1];
    for field in ["tool_calls", "reasoning_details"] {
        assert_eq!(rejected[field], signed_message()[field]);
    }
}

#[tokio::test]
async fn reasoning_goes_back_in_the_form_in_which_it_came() {
    let rig = Rig::of_all_kinds().await;
    let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]});
    let calls = json!([{"type": "function", "id": "v1", "function": {"name": "get_order", "arguments": "{}"}}]);
    for form in [
        json!({"content": "<think>Hm.</think>\n\nWait."}),
        json!({"content": [thinking, {"type": "text", "text": "Wait."}]}),
        json!({"content": "Wait.", "reasoning_text": "Hm.", "reasoning_opaque": "abc"}),
        json!({"content": "Wait.", "thinking_blocks": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]}),
    ] {
        let message = with(json!({"role": "assistant", "tool_calls": calls}), form);
        rig.script_raw(200, "application/json", &json!({"choices": [{"message": message}]}).to_string());
        let first = rig.post(opening("chat", false)).await.completed();
        rig.turn(continuation("bare replay", opening("chat", false), &first), []).await;
        assert_eq!(rig.last().body["messages"][1], message);
    }
}

#[tokio::test]
async fn a_signature_on_a_message_without_calls_goes_back_and_unsigned_blocks_do_not() {
    let rig = Rig::of_all_kinds().await;
    let message = json!({
        "content": "Hi.",
        "extra_content": {"google": {"thought": true, "thought_signature": "s"}},
        "reasoning_details": [{"type": "reasoning.text", "format": "anthropic-claude-v1", "text": "Hm."}],
    });
    rig.script_raw(200, "application/json", &json!({"choices": [{"message": message}]}).to_string());
    let first = rig.post(json!({"model": "chat", "input": "x"})).await.completed();
    rig.turn(json!({"model": "chat", "previous_response_id": first.id(), "input": "y"}), []).await;
    let signature = json!({"extra_content": {"google": {"thought_signature": "s"}}});
    assert_eq!(rig.last().body["messages"][1], with(assistant("Hi."), signature));
}

#[tokio::test]
async fn an_id_that_a_server_gives_twice_goes_back_once_and_ids_stay_as_the_history_grows() {
    let rig = Rig::of_all_kinds().await;
    let mut last = rig.turn(opening("chat", true), [order_call()]).await;
    let mut earlier_ids = Vec::new();
    for _ in 0..3 {
        last = rig.turn(continuation("previous_response_id", opening("chat", true), &last), [order_call()]).await;
        let messages = rig.last().body["messages"].take();
        let ids = messages.as_array().unwrap().iter().filter_map(|message| message.get("tool_call_id"));
        let ids: Vec<Value> = ids.cloned().collect();
        let (new_id, old_ids) = ids.split_last().unwrap();
        assert!(ids[0] == "v1" && old_ids == earlier_ids && !old_ids.contains(new_id), "{ids:?}");
        earlier_ids = ids;
    }
}
