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
            assert_eq!(
                [&sent["system"][0]["cache_control"], &sent["messages"][2]["content"][0]["cache_control"]],
                [&mark; 2]
            );
            let usage = &reply.body["usage"];
            assert_eq!(
                [&usage["input_tokens"], &usage["input_tokens_details"]["cached_tokens"], &usage["output_tokens"]],
                [10, 6, 5]
            );
        }
    }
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

    let too_long = json!({"type": "error", "error": {"type": "invalid_request_error", "message": "prompt is too long: 9 tokens > 8"}});
    rig.script_raw(400, "application/json", &too_long.to_string());
    rig.post(ask(json!({}))).await.refused(400, "context_length_exceeded");
}
