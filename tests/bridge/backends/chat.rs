//! Chat Completions: a legal history out, and whatever servers send back.

use super::PNG;
use crate::rig::*;

fn chat(body: Value) -> Value {
    with(json!({"model": "chat"}), body)
}

fn chunks(deltas: &[Value], finish: &str) -> [Beat; 2] {
    let frames = deltas.iter().map(|delta| json!({"choices": [{"delta": delta}]}));
    let frames = frames.chain([json!({"choices": [{"delta": {}, "finish_reason": finish}]})]);
    [bytes(&frames.map(|frame| format!("data: {frame}\n\n")).collect::<String>()), Beat::Stop]
}

fn roles(rig: &Rig) -> Vec<Value> {
    rig.last().body["messages"].as_array().unwrap().iter().map(|message| message["role"].clone()).collect()
}

#[tokio::test]
async fn a_turns_text_and_calls_share_one_message_and_the_results_come_next() {
    let rig = Rig::of_all_kinds().await;
    let call = |id: &str, arguments: &str| json!({"type": "function_call", "call_id": id, "name": "a.b", "arguments": arguments});
    let (a, b) = (call(&"x".repeat(64), ""), call("c2", "not JSON"));
    let pictured = with(output(&a, ""), json!({"output": [{"type": "input_image", "image_url": PNG}]}));
    rig.turn(chat(json!({"input": [user("x"), a, b, assistant("wait"), output(&b, "2"), pictured]})), []).await;
    assert_eq!(roles(&rig), ["user", "assistant", "tool", "tool", "user"]);
    let messages = &rig.last().body["messages"];
    assert_eq!((&messages[1]["content"], &messages[3]["content"]), (&json!("wait"), &json!("2")));
    assert_eq!(messages[4]["content"][1]["image_url"]["url"], PNG);
}

#[tokio::test]
async fn instructions_become_one_leading_message_unless_the_backend_keeps_them_in_place() {
    let input = json!([user("x"), {"role": "developer", "content": "b"}, user("y")]);
    let rig = Rig::of_all_kinds().await;
    rig.turn(chat(json!({"instructions": "a", "input": input})), []).await;
    assert_eq!(rig.last().body["messages"], json!([system("a\n\nb"), user("x\n\ny")]));

    let tail = format!(
        "[backends.own]\nkind = 'chat'\nbase_url = '{}'\nsystem_messages = 'in-place'\n[models.own]\nbackend = 'own'\ntarget = '{}'",
        rig.vendor.url("chat"),
        sandbox::MODEL
    );
    let keyless = Rig::with(Setup { tail: &tail, ..Setup::default() }).await;
    keyless.post(json!({"model": "own", "input": input})).await.invalid("", "A system message must come first.");
}

#[tokio::test]
async fn reasoning_returns_beside_the_call_that_it_led_to() {
    let rig = Rig::of_all_kinds().await;
    let base = chat(json!({"tools": [get_order()], "store": false}));
    let first = rig.turn(with(base.clone(), json!({"input": "x"})), [think("Look it up."), order_call()]).await;
    rig.turn(with(base, json!({"input": [user("x"), first.output()[0], first.call(), output(first.call(), "1")]})), [])
        .await;
    assert_eq!(rig.last().body["messages"][1]["reasoning_content"], "Look it up.");
}

#[tokio::test]
async fn options_take_their_chat_names_and_tool_options_need_tools() {
    let rig = Rig::of_all_kinds().await;
    let options = chat(json!({
        "input": "JSON?", "temperature": 0.5, "max_output_tokens": 16, "reasoning": {"effort": "low"}, "tool_choice": "none",
        "parallel_tool_calls": false, "text": {"format": {"type": "json_object"}}, "tools": [{"type": "web_search"}],
    }));
    assert_eq!(rig.turn(options, [say("{}")]).await.notices(), "tools[0]=dropped");
    let expected = json!({
        "model": sandbox::MODEL, "messages": [user("JSON?")], "stream": false, "temperature": 0.5, "max_tokens": 16,
        "reasoning_effort": "low", "response_format": {"type": "json_object"},
    });
    assert_eq!(rig.last().body, expected);
}

#[tokio::test]
async fn custom_and_namespaced_tools_go_as_functions_and_come_back_as_declared() {
    let rig = Rig::of_all_kinds().await;
    let tools =
        json!([{"type": "custom", "name": "edit"}, {"type": "namespace", "name": "shop", "tools": [get_order()]}]);
    let beats = [call("edit", json!({"input": "a\nb"})), call("shop__get_order", json!({"order_id": "A"}))];
    let first = rig.turn(chat(json!({"input": "x", "tools": tools})), beats).await;
    assert_eq!((&first.output()[0]["input"], &first.call()["namespace"]), (&json!("a\nb"), &json!("shop")));
    let input: Value = first.output().iter().map(|call| output(call, "ok")).collect();
    rig.turn(chat(json!({"previous_response_id": first.id(), "input": input})), []).await;
    assert_eq!(
        rig.last().body["messages"][1]["tool_calls"][0]["function"],
        json!({"name": "edit", "arguments": r#"{"input":"a\nb"}"#})
    );
}

#[tokio::test]
async fn calls_keep_their_identity_whatever_the_ids_and_indexes() {
    let rig = Rig::of_all_kinds().await;
    let piece = |index: Value, id: Value, name: Value, arguments: &str| json!({"index": index, "id": id, "function": {"name": name, "arguments": arguments}});
    let (none, f) = (|| Value::Null, || json!("f"));
    let [a, b] = [r#"{"n":1}"#, r#"{"n":2}"#];
    for (pieces, expected) in [
        (vec![piece(json!(0), json!("a"), f(), ""), piece(json!(1), json!("b"), f(), "{}")], ["{}", "{}"]),
        (vec![piece(json!(0), json!("a"), f(), a), piece(json!(0), json!("b"), f(), b)], [a, b]),
        (vec![piece(none(), none(), f(), a), piece(none(), none(), f(), b)], [a, b]),
        (
            vec![
                piece(json!(0), json!("a"), f(), "{\"n\""),
                piece(json!(1), json!("a"), f(), b),
                piece(json!(0), json!(""), none(), ":1}"),
            ],
            [a, b],
        ),
    ] {
        let apart: Vec<Value> = pieces.iter().map(|piece| json!({"tool_calls": [piece]})).collect();
        for deltas in [apart, vec![json!({"tool_calls": pieces})]] {
            let body = chat(json!({"input": "x", "stream": true, "tools": [{"type": "function", "name": "f"}]}));
            let reply = rig.turn(body, chunks(&deltas, "stop")).await;
            assert_eq!(reply.output().iter().map(|call| &call["arguments"]).collect::<Vec<_>>(), expected);
        }
    }
}

#[tokio::test]
async fn reasoning_and_text_may_share_a_chunk_or_alternate() {
    let rig = Rig::of_all_kinds().await;
    let deltas =
        [json!({"reasoning": "a", "content": "b"}), json!({"reasoning_content": "c"}), json!({"content": "d"})];
    let reply = rig.turn(chat(json!({"input": "x", "stream": true})), chunks(&deltas, "stop")).await;
    assert_eq!((reply.types(), reply.text()), (vec!["reasoning", "message", "reasoning"], "bd"));
    assert_eq!(reply.body["usage"]["estimated"], true);
}

#[tokio::test]
async fn a_cut_by_the_token_limit_is_incomplete_makes_no_call_and_can_be_continued() {
    let rig = Rig::of_all_kinds().await;
    let half = Beat::Call { id: None, name: "get_order".into(), input: r#"{"order_"#.into() };
    for (model, stream) in [("chat", false), ("chat", true), ("responses", false), ("responses", true)] {
        rig.script([say("Half"), half.clone(), Beat::Length]);
        let cut = rig.post(json!({"model": model, "input": "x", "stream": stream, "tools": [get_order()]})).await;
        assert_eq!(
            (&cut.body["status"], &cut.body["incomplete_details"]),
            (&json!("incomplete"), &json!({"reason": "max_output_tokens"}))
        );
        assert_eq!((cut.types(), &cut.call()["status"]), (vec!["message"], &json!("incomplete")));
        rig.turn(json!({"model": model, "previous_response_id": cut.id(), "input": "More"}), []).await;
        rig.assert_heard_once(&["Half", "More"]);
    }
    rig.script(chunks(&[], "content_filter"));
    assert_eq!(
        rig.post(chat(json!({"input": "x", "stream": true}))).await.body["incomplete_details"]["reason"],
        "content_filter"
    );
}

#[tokio::test]
async fn the_operators_fields_are_defaults_for_the_body() {
    let tail = "[models.chat.chat]\ntemperature = 0.1\ntop_k = 20";
    let rig = Rig::with(Setup { kinds: true, tail, ..Setup::default() }).await;
    rig.turn(chat(json!({"input": "x", "temperature": 0.9, "chat": {"top_k": 1}})), []).await;
    assert_eq!((&rig.last().body["temperature"], &rig.last().body["top_k"]), (&json!(0.9), &json!(20)));
}

#[tokio::test]
async fn calls_after_a_finish_reason_and_reasoning_after_the_text_are_kept() {
    let rig = Rig::of_all_kinds().await;
    let call = |index| json!({"tool_calls": [{"index": index, "function": {"name": "get_order", "arguments": "{}"}}]});
    let [first, _] = chunks(&[json!({"content": "a"}), json!({"reasoning": "late"}), call(0)], "tool_calls");
    let beats = [first].into_iter().chain(chunks(&[call(1)], "tool_calls"));
    let reply = rig.turn(chat(json!({"input": "x", "tools": [get_order()], "stream": true})), beats).await;
    assert_eq!(reply.types(), ["message", "reasoning", "function_call", "function_call"]);
}
