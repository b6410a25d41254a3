//! What is particular to `kind = "messages"`.

use crate::rig::*;

const MODEL: &str = "messages";

/// A rig with the model `messages`, whose table ends with these settings.
async fn rig_with(settings: &str) -> Rig {
    let vendor = Sandbox::start().await.unwrap();
    // Servers publish their URL without the `/v1`.
    let tail = own_tables(MODEL, MODEL, vendor.url(MODEL).trim_end_matches("/v1"), "") + settings;
    Rig::around(vendor, Setup { tail: &tail, ..Setup::default() })
}

fn ask(body: Value) -> Value {
    with(json!({"model": MODEL, "input": "x"}), body)
}

fn block_types(message: &Value) -> Vec<&str> {
    message["content"].as_array().unwrap().iter().map(|block| block["type"].as_str().unwrap()).collect()
}

fn script_refusal(rig: &Rig, message: &str) {
    let error = json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}});
    rig.script_raw(400, "application/json", &error.to_string());
}

#[tokio::test]
async fn signed_thinking_goes_back_unchanged_through_every_front_end() {
    let redacted = json!({"type": "redacted_thinking", "data": "c2VjcmV0"});
    let beats =
        || [think(" Hm,\n"), think("訂單 "), Beat::Item(redacted.clone()), think(""), say("Looking."), order_call()];
    let assert_returned = |rig: &Rig| {
        let reply = &rig.last().body["messages"][1];
        assert_eq!(block_types(reply), ["thinking", "redacted_thinking", "thinking", "text", "tool_use"]);
        assert_eq!((&reply["content"][0]["thinking"], &reply["content"][1]), (&json!(" Hm,\n訂單 "), &redacted));
    };
    let mut rig = rig_with("").await;
    for (front, stream) in FRONTS.into_iter().flat_map(|front| [(front, false), (front, true)]) {
        rig.use_front(front);
        let first = rig.turn(ask(json!({"stream": stream, "tools": [get_order()]})), beats()).await;
        rig.turn(ask(json!({"previous_response_id": first.id(), "input": [output(first.call(), "shipped")]})), [])
            .await;
        assert_returned(&rig);
    }
    for thinking in [json!(null), json!({"type": "adaptive"}), json!({"type": "adaptive", "display": "omitted"})] {
        let tools = json!([{"name": "get_order", "input_schema": {}}]);
        let base = json!({"model": MODEL, "stream": true, "thinking": thinking, "tools": tools});
        let content =
            rig.message(with(base.clone(), json!({"messages": [user("x")]})), beats()).await.body["content"].take();
        let result = json!({"type": "tool_result", "tool_use_id": content.as_array().unwrap().last().unwrap()["id"]});
        let messages =
            json!([user("x"), {"role": "assistant", "content": content}, {"role": "user", "content": [result]}]);
        rig.message(with(base, json!({"messages": messages})), []).await;
        assert_returned(&rig);
    }
    assert_eq!(rig.vendor.requests().len(), rig.vendor.messages().len(), "no request was refused");
}

#[tokio::test]
async fn thinking_that_no_longer_fits_its_prompt_is_left_out() {
    for settings in ["", "messages.thinking = { type = 'enabled', budget_tokens = 2000 }"] {
        let rig = rig_with(settings).await;
        let first = rig.turn(ask(json!({"tools": [get_order()]})), [think("Hm."), order_call()]).await;
        let next = json!({"previous_response_id": first.id(), "input": [output(first.call(), "shipped")], "instructions": "New."});
        assert_eq!(rig.turn(ask(next), [say("Friday.")]).await.text(), "Friday.");
        assert_eq!(block_types(&rig.last().body["messages"][1]), ["tool_use"]);
        assert_eq!(rig.vendor.requests().len(), 3);
    }
}

#[tokio::test]
async fn a_tool_loop_keeps_its_own_thinking_when_older_thinking_no_longer_fits() {
    let mut rig = rig_with("messages.thinking = { type = 'enabled', budget_tokens = 2000 }").await;
    for front in FRONTS {
        rig.use_front(front);
        let after = |last: &Outcome, instructions: &str, input: Value| {
            ask(json!({"previous_response_id": last.id(), "instructions": instructions, "input": [input]}))
        };
        let opening = ask(json!({"tools": [get_order()], "instructions": "It is noon."}));
        let mut last = rig.turn(opening, [think("Old."), order_call()]).await;
        last = rig.turn(after(&last, "It is noon.", output(last.call(), "shipped")), [say("Friday.")]).await;
        last = rig.turn(after(&last, "It is late.", user("And the other?")), [think("First."), order_call()]).await;
        last = rig.turn(after(&last, "It is late.", output(last.call(), "?")), [think("Second."), order_call()]).await;
        rig.turn(after(&last, "It is late.", output(last.call(), "lost")), []).await;

        let sent = rig.last().body;
        let thinking = [1, 5, 7].map(|index| sent["messages"][index]["content"][0]["thinking"].as_str());
        assert_eq!(thinking, [None, Some("First."), Some("Second.")]);
        assert_eq!(sent["thinking"]["type"], "enabled");
    }
}

#[tokio::test]
async fn a_model_that_refuses_an_effort_gets_a_budget() {
    let rig = rig_with("").await;
    for (refusal, max_tokens, budget) in [
        ("adaptive thinking is not supported on this model", 16_000, Some(4096)),
        ("This model does not support the effort parameter.", 3000, Some(1500)),
        ("This model does not support the effort parameter.", 1500, None),
    ] {
        script_refusal(&rig, refusal);
        let request =
            json!({"model": MODEL, "messages": [user("x")], "reasoning_effort": "medium", "max_tokens": max_tokens});
        rig.chat(request, [say("Hi.")]).await;
        let sent = rig.last().body;
        assert_eq!((sent["thinking"]["budget_tokens"].as_u64(), sent.get("output_config")), (budget, None));
    }

    script_refusal(&rig, "adaptive: no");
    script_refusal(&rig, "adaptive: still no");
    assert_has(&rig.post(ask(json!({"reasoning": {"effort": "low"}}))).await.body.to_string(), "still no");
}

#[tokio::test]
async fn a_forced_call_goes_without_thinking_and_the_operators_disabled_stays() {
    for (settings, thinking) in [("", None), ("messages.thinking.type = 'disabled'", Some("disabled"))] {
        let rig = rig_with(settings).await;
        for (effort, choice) in [("high", "required"), ("none", "auto")] {
            let request = json!({"tools": [get_order()], "tool_choice": choice, "reasoning": {"effort": effort}});
            rig.turn(ask(request), [order_call()]).await;
            assert_eq!(rig.last().body["thinking"]["type"].as_str(), thinking);
        }
    }
}

#[tokio::test]
async fn a_union_at_the_root_of_a_tools_schema_moves_into_its_description() {
    let rig = rig_with("").await;
    let by_id = object(json!({"by": {"const": "id"}, "id": {"type": "integer"}}));
    let branches = json!([{"$ref": "#/$defs/by_id"}, object(json!({"by": {"const": "name"}}))]);
    let tool = function("find", json!({"oneOf": branches, "$defs": {"by_id": by_id}}));
    let reply = rig.turn(ask(json!({"tools": [tool]})), [call("find", json!({"by": "id", "id": 7}))]).await;
    assert_eq!(reply.call()["arguments"], r#"{"by":"id","id":7}"#);
    let schema = &rig.last().body["tools"][0]["input_schema"];
    let properties = json!({"by": {"anyOf": [{"const": "id"}, {"const": "name"}]}, "id": {"type": "integer"}});
    assert_eq!(schema["properties"], properties);
    assert_has(schema["description"].as_str().unwrap(), &branches.to_string());
}

#[tokio::test]
async fn an_effort_turns_thinking_on_and_a_budget_gives_way_where_it_would_be_refused() {
    let rig = rig_with("").await;
    for (asked, effort) in [("minimal", Some("low")), ("xhigh", Some("xhigh")), ("none", None)] {
        rig.turn(ask(json!({"reasoning": {"effort": asked}})), []).await;
        let sent = rig.last().body;
        assert_eq!(sent["output_config"]["effort"].as_str(), effort);
        assert_eq!(sent["thinking"]["type"].as_str(), effort.map(|_| "adaptive"));
    }
    let rig = rig_with("messages.thinking = { type = 'enabled', budget_tokens = 2000 }").await;
    for (fields, thinks) in [
        (json!({"reasoning": {"effort": "high"}}), true),
        (json!({"max_output_tokens": 100}), false),
        (json!({"tool_choice": "required"}), false),
    ] {
        rig.turn(ask(with(fields, json!({"tools": [get_order()]}))), [order_call()]).await;
        let sent = rig.last().body;
        assert_eq!((sent["thinking"].is_object(), sent.get("output_config")), (thinks, None));
    }
}

#[tokio::test]
async fn the_prompt_is_cached_by_default_and_usage_counts_the_cached_tokens() {
    let long = json!({"type": "ephemeral", "ttl": "1h"});
    for (settings, mark) in [
        ("", json!({"type": "ephemeral"})),
        ("messages.cache_control = { type = 'ephemeral', ttl = '1h' }", long),
        ("messages.cache_control = false", json!(null)),
    ] {
        let rig = rig_with(settings).await;
        for stream in [false, true] {
            let input = json!([user("One."), assistant("Yes."), user("Two.")]);
            let reply = rig.turn(ask(json!({"instructions": "Be brief.", "input": input, "stream": stream})), []).await;
            let sent = rig.last().body;
            let marked = [&sent["system"], &sent["messages"][0]["content"], &sent["messages"][2]["content"]];
            assert_eq!(marked.map(|blocks| &blocks[0]["cache_control"]), [&mark; 3]);
            let usage = &reply.body["usage"];
            assert_eq!(
                [&usage["input_tokens"], &usage["input_tokens_details"]["cached_tokens"], &usage["output_tokens"]],
                [10, 6, 5]
            );
        }
    }
}

#[tokio::test]
async fn each_front_end_counts_cached_and_thinking_tokens_in_its_own_way() {
    let rig = rig_with("").await;
    let counts =
        json!({"input_tokens": 1, "cache_read_input_tokens": 6, "cache_creation_input_tokens": 3, "output_tokens": 5});
    let usage = with(counts.clone(), json!({"output_tokens_details": {"thinking_tokens": 2}}));
    let reply = json!({"content": [{"type": "text", "text": "Hi."}], "stop_reason": "end_turn", "usage": usage});
    let request = json!({"model": MODEL, "messages": [user("x")]});

    rig.script_raw(200, "application/json", &reply.to_string());
    let usage = rig.client.chat(request.clone()).await.body["usage"].take();
    let paths =
        ["/prompt_tokens", "/prompt_tokens_details/cached_tokens", "/completion_tokens_details/reasoning_tokens"];
    assert_eq!(paths.map(|path| usage.pointer(path).unwrap()), [10, 6, 2]);

    rig.script_raw(200, "application/json", &reply.to_string());
    let usage = rig.client.message(request).await.body["usage"].take();
    assert_eq!(with(usage.clone(), counts), usage);
}

#[tokio::test]
async fn a_schema_is_fitted_or_asked_for_in_words_and_checked_whole() {
    let rig = rig_with("").await;
    let with_schema =
        |schema: Value| ask(json!({"text": {"format": {"type": "json_schema", "name": "n", "schema": schema}}}));
    let bounded = with(
        object(json!({"days": {"$ref": "#/$defs/days"}})),
        json!({"$defs": {"days": {"type": "integer", "minimum": 1}}}),
    );
    rig.script([say(r#"{"days":0}"#)]);
    assert_eq!(rig.turn(with_schema(bounded), [say(r#"{"days":3}"#)]).await.text(), r#"{"days":3}"#);
    let days = json!({"type": "integer", "description": r#"{"minimum":1}"#});
    let fitted = with(object(json!({"days": days})), json!({"additionalProperties": false}));
    assert_eq!(rig.last().body["output_config"]["format"]["schema"], fitted);

    script_refusal(&rig, "The compiled grammar is too large, which would cause performance issues.");
    rig.turn(with_schema(object(json!({"days": {"type": "integer"}}))), [say("{}")]).await;
    assert_eq!(rig.last().body.get("output_config"), None);
    rig.assert_heard_once(&["Reply with JSON alone", r#""days""#]);

    let json_mode = ask(json!({"text": {"format": {"type": "json_object"}}}));
    for request in [
        with_schema(object(json!({"any": {"type": "object"}}))),
        with_schema(object(json!({"next": {"$ref": "#"}}))),
        json_mode,
    ] {
        rig.turn(request, [say("{}")]).await;
        assert_eq!(rig.last().body.get("output_config"), None);
        rig.assert_heard_once(&["Reply with JSON alone"]);
    }
}

#[tokio::test]
async fn a_pdf_is_a_document_and_a_file_without_a_block_is_refused() {
    let rig = rig_with("").await;
    let with_file = |name: &str| {
        let file = json!({"type": "input_file", "filename": name, "file_data": "JVBERi0="});
        ask(json!({"input": [{"role": "user", "content": [file]}]}))
    };
    rig.turn(with_file("a.pdf"), []).await;
    let block = &rig.last().body["messages"][0]["content"][0];
    assert_eq!([&block["type"], &block["title"], &block["source"]["data"]], ["document", "a.pdf", "JVBERi0="]);
    let part =
        json!({"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0="}});
    rig.chat(json!({"model": MODEL, "messages": [{"role": "user", "content": [part]}]}), []).await;
    assert_eq!(&rig.last().body["messages"][0]["content"][0], block);
    rig.turn(with_file("a.txt"), []).await;
    rig.assert_heard_once(&["%PDF-"]);
    rig.post(with_file("a.docx")).await.invalid("input", "convert \"a.docx\"");
}

#[tokio::test]
async fn what_the_api_would_refuse_is_adapted() {
    let rig = rig_with("").await;
    let input = json!([assistant("Hello."), user(" "), assistant("Once upon")]);
    let reply = rig.turn(ask(json!({"input": input, "temperature": 0.2, "user": "ann@a.example"})), []).await;
    assert_eq!(reply.notices(), "temperature=dropped");
    let sent = rig.last();
    assert_eq!(sent.heard, "…\nHello.\n…\nOnce upon\nPlease continue.\n");
    assert!(!sent.body["metadata"]["user_id"].as_str().unwrap().contains("ann@"));
}

#[tokio::test]
async fn each_stop_reason_keeps_its_meaning_in_a_body_that_answers_a_request_for_a_stream() {
    let rig = rig_with("").await;
    let answer = async |reason: Value| {
        let call =
            r#"{"type":"tool_use","id":"toolu_1","name":"get_order","input":{"order_id":12345678901234567890123}}"#;
        rig.script_raw(200, "application/json", &format!(r#"{{"content":[{call}],"stop_reason":{reason}}}"#));
        rig.post(ask(json!({"stream": true, "tools": [get_order()]}))).await
    };
    assert_eq!(answer(json!("tool_use")).await.call()["arguments"], r#"{"order_id":12345678901234567890123}"#);
    for (reason, ours) in [("max_tokens", "max_output_tokens"), ("refusal", "content_filter")] {
        let reply = answer(json!(reason)).await;
        assert_eq!((&reply.body["incomplete_details"]["reason"], reply.types()), (&json!(ours), vec!["message"]));
    }
    assert_has(answer(json!("pause_turn")).await.error(), "pause_turn");
    assert_has(answer(json!(null)).await.error(), "end marker");

    script_refusal(&rig, "prompt is too long: 9 tokens > 8");
    rig.post(ask(json!({}))).await.refused(400, "context_length_exceeded");
}
