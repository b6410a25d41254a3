//! What OpenAI's own service does beyond the Open Responses specification.

use crate::rig::*;

#[tokio::test]
async fn a_format_is_echoed_with_its_schema_now_and_later() {
    let rig = Rig::start().await;
    let schema = object(json!({"b": {"type": "string"}, "a": {"type": "integer"}}));
    let format = json!({"type": "json_schema", "name": "n", "description": "d", "strict": false, "schema": schema});
    let text = json!({"format": format, "verbosity": "low"});
    let reply = rig.turn(json!({"input": "x", "text": text, "stream": true}), [say("{}")]).await;
    let stored = rig.client.get(&reply.path("")).await;
    for response in [&reply.events[0]["response"], &reply.body, &stored.body] {
        assert_eq!(response["text"].to_string(), text.to_string());
    }
}

#[tokio::test]
async fn the_tier_and_the_reasoning_are_echoed_as_they_were_in_force() {
    let rig = Rig::of_all_kinds().await;
    let asked = json!({"input": "x", "service_tier": "flex", "reasoning": {"effort": "high"}});
    let in_force = |response: &Value| json!([response["service_tier"], response["reasoning"]]);
    let as_asked = json!(["flex", {"effort": "high", "summary": null}]);

    let dropped = rig.turn(with(asked.clone(), json!({"stream": true})), []).await;
    assert_eq!(in_force(&dropped.events[0]["response"]), as_asked);
    assert_eq!(in_force(&dropped.body), json!(["default", null]));

    let asked = with(asked, json!({"model": "responses"}));
    assert_eq!(in_force(&rig.turn(asked.clone(), []).await.body), as_asked);

    let reasoning = json!({"effort": "xhigh", "summary": "detailed"});
    let reported = json!({"status": "completed", "output": [], "service_tier": "priority", "reasoning": reasoning});
    rig.script_raw(200, "application/json", &reported.to_string());
    let reply = rig.post(asked).await;
    assert_eq!(in_force(&rig.client.get(&reply.path("")).await.body), json!(["priority", reasoning]));
    assert_eq!(in_force(&reply.body), json!(["priority", reasoning]));
}

#[tokio::test]
async fn a_prewarm_generates_nothing() {
    let rig = Rig::start().await;
    let body = json!({"input": "x", "prompt_cache_options": {"prewarm": true}, "metadata": {"warm-up": "yes"}});
    for more in [json!({}), json!({"stream": true}), json!({"background": true})] {
        let reply = rig.post(with(body.clone(), more)).await.completed();
        assert_eq!((reply.output().len(), &reply.body["store"]), (0, &json!(false)));
    }
    let mut socket = rig.client.socket().await.unwrap();
    assert!(socket.turn(with(body, json!({"generate": true}))).await.completed().output().is_empty());
    assert!(rig.vendor.messages().is_empty());
}

#[tokio::test]
async fn a_background_response_starts_queued() {
    let rig = Rig::start().await;
    rig.script([stall()]);
    let started = rig.post(json!({"input": "x", "background": true})).await;
    assert_eq!(started.body["status"], "queued");
    rig.vendor_has(1).await;
    assert_eq!(rig.client.get(&started.path("")).await.body["status"], "in_progress");

    let streamed = rig.post(json!({"input": "y", "background": true, "stream": true})).await.completed();
    assert_eq!(streamed.events[1]["type"], "response.queued");
}

/// Scripts a reply of `kind` in which the model refuses.
fn script_refusal(rig: &Rig, kind: &str, stream: bool) {
    let message =
        json!({"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "I will not."}]});
    let response = json!({"status": "completed", "output": [message]});
    let choice = |field: &str, text, finish| json!({"choices": [{field: {"refusal": text}, "finish_reason": finish}]});
    let events = match (kind, stream) {
        ("chat", false) => vec![choice("message", "I will not.", json!("stop"))],
        ("chat", true) => vec![choice("delta", "I will", Value::Null), choice("delta", " not.", json!("stop"))],
        (_, false) => vec![response],
        (_, true) => vec![
            json!({"type": "response.refusal.delta", "delta": "I will"}),
            json!({"type": "response.completed", "response": response}),
        ],
    };
    if stream {
        rig.script_raw(
            200,
            "text/event-stream",
            &events.iter().map(|event| format!("data: {event}\n\n")).collect::<String>(),
        );
    } else {
        rig.script_raw(200, "application/json", &events[0].to_string());
    }
}

#[tokio::test]
async fn a_refusal_is_a_refusal_on_both_front_ends_and_is_never_corrected() {
    let rig = Rig::of_all_kinds().await;
    let part = json!([{"type": "refusal", "refusal": "I will not."}]);
    for (kind, stream) in [("chat", false), ("chat", true), ("responses", false), ("responses", true)] {
        for format in ["text", "json_object"] {
            let base = json!({"model": kind, "stream": stream});
            script_refusal(&rig, kind, stream);
            let reply = rig.post(with(base.clone(), json!({"input": "x", "text": {"format": {"type": format}}}))).await;
            assert_eq!((reply.types(), &reply.call()["content"]), (vec!["message"], &part));
            assert_eq!(rig.client.get(&reply.path("")).await.completed().output(), reply.output());

            script_refusal(&rig, kind, stream);
            let reply = rig
                .client
                .chat(with(base, json!({"messages": [user("x")], "response_format": {"type": format}})))
                .await;
            assert_eq!(
                [&reply.message()["refusal"], &reply.message()["content"]],
                [&json!("I will not."), &Value::Null]
            );
            assert_eq!(rig.vendor.take_messages().len(), 2);
        }
    }
}

#[tokio::test]
async fn a_tools_callers_and_output_schema_reach_a_responses_server_and_get_notices_elsewhere() {
    let rig = Rig::of_all_kinds().await;
    let fields = json!({"allowed_callers": ["programmatic"], "output_schema": {"type": "string"}, "async": true});
    let ask = |kind: &str| json!({"model": kind, "input": "x", "tools": [with(get_order(), fields.clone())]});
    assert_eq!(rig.turn(ask("responses"), []).await.notices(), "tools[0].async=dropped");
    let sent = rig.last().body["tools"][0].take();
    assert_eq!(
        [&sent["allowed_callers"], &sent["output_schema"]],
        [&fields["allowed_callers"], &fields["output_schema"]]
    );

    for kind in ["maiagent", "chat"] {
        let notices = "tools[0].allowed_callers=dropped, tools[0].output_schema=dropped, tools[0].async=dropped";
        assert_eq!(rig.turn(ask(kind), []).await.notices(), notices);
        assert!(!rig.last().body.to_string().contains("programmatic"));
    }
}

#[tokio::test]
async fn a_calls_caller_reaches_the_client_and_goes_back_with_the_call_and_its_output() {
    let rig = Rig::of_all_kinds().await;
    let caller = json!({"type": "program", "caller_id": "call_p"});
    let program = json!({"type": "program", "id": "p", "call_id": "call_p", "code": "f()", "fingerprint": "f"});
    let made =
        json!({"type": "function_call", "call_id": "c", "name": "get_order", "arguments": "{}", "caller": caller});
    let base = json!({"model": "responses", "tools": [get_order(), {"type": "programmatic_tool_calling"}]});
    rig.script_raw(200, "application/json", &json!({"status": "completed", "output": [program, made]}).to_string());
    let first = rig.post(with(base.clone(), json!({"input": "x"}))).await.completed();
    assert_eq!(first.call()["caller"], caller);

    let by_id = json!({"previous_response_id": first.id(), "input": [output(first.call(), "shipped")]});
    let from_elsewhere = json!({"input": [user("x"), program, made, output(&made, "shipped")]});
    for next in [by_id, from_elsewhere] {
        rig.turn(with(base.clone(), next.clone()), []).await;
        let input = rig.last().body["input"].take();
        assert_eq!(
            [&input[1]["call_id"], &input[2]["caller"], &input[3]["caller"]],
            [&json!("call_p"), &caller, &caller]
        );

        rig.turn(with(next, json!({"model": "chat", "tools": [get_order()]})), []).await;
        assert!(!rig.last().body.to_string().contains("call_p"));
    }
}
