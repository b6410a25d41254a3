//! What MaiAgent cannot enforce is instructed, verified, and corrected at most twice.

use crate::rig::*;

fn strict_order() -> Value {
    let mut tool = with(get_order(), json!({"strict": true}));
    tool["parameters"]["additionalProperties"] = json!(false);
    tool["parameters"]["properties"]["order_id"]["minLength"] = json!(2);
    tool
}

fn eta_format() -> Value {
    let schema = json!({"type": "object", "properties": {"eta_days": {"type": "integer"}}, "required": ["eta_days"], "additionalProperties": false});
    json!({"format": {"type": "json_schema", "name": "eta", "strict": true, "schema": schema}})
}

fn tools() -> Value {
    json!([strict_order(), function("other", object(json!({}))), function("env", json!({"type": "object"}))])
}

#[tokio::test]
async fn each_broken_promise_is_corrected_in_the_same_thread_and_fails_on_the_third_try() {
    let other = || call("other", json!({}));
    let named = json!({"type": "function", "name": "get_order"});
    let allowed = |mode: &str| json!({"tool_choice": {"type": "allowed_tools", "mode": mode, "tools": [named, {"type": "web_search"}]}});
    let env = |input: Value| vec![call("env", input)];
    let cases = [
        (
            json!({"tool_choice": "required"}),
            "You must call one of",
            vec![say("No.")],
            "It called no tool",
            "tool_choice",
        ),
        (
            json!({"tool_choice": named}),
            "must call the tool get_order",
            vec![other()],
            "other may not be called",
            "tool_choice",
        ),
        (allowed("auto"), "must be one of: get_order.", vec![other()], "other may not be called", "tool_choice"),
        (allowed("required"), "must call the tool get_order", vec![say("No.")], "It called no tool", "tool_choice"),
        (
            json!({"parallel_tool_calls": false}),
            "at most one tool call",
            vec![order_call(), other()],
            "made 2 calls",
            "parallel_tool_calls",
        ),
        (json!({}), "x", vec![call("get_order", json!({"order_id": "A"}))], "at #/order_id", "tools"),
        (json!({}), "x", vec![call("get_order", json!({"order_id": "A1", "rush": true}))], "rush", "tools"),
        (json!({}), "x", vec![other(), call("nope", json!({}))], "no tool named \"nope\"", "tools"),
        (json!({}), "x", env(json!({"arguments": "{broken"})), "not valid JSON", "tools"),
        (json!({}), "x", env(json!({"arguments": "[1]"})), "must be a JSON object", "tools"),
        (json!({}), "x", env(json!({"arguments": {"my_var": 1}})), "string of JSON text", "tools"),
        (json!({}), "x", env(json!({"my_var": 1})), "inside `arguments`", "tools"),
    ];
    for (options, demand, wrong, fault, param) in cases {
        let rig = Rig::start().await;
        let body = with(json!({"input": "x", "tools": tools()}), options);
        (0..2).for_each(|_| rig.script(wrong.clone()));
        let reply = rig.turn(with(body.clone(), json!({"stream": true})), [say("Sorry."), order_call()]).await;
        assert_eq!(reply.arguments(), json!({"order_id": "A1024"}));
        assert_ne!(reply.text(), "No.", "text is held back under a forced call");

        let result = [output(reply.call(), "r")];
        rig.turn(json!({"previous_response_id": reply.id(), "input": result}), [say("ok")]).await;
        let [messages] = &rig.conversations()[..] else { panic!("one conversation expected") };
        assert_has(&messages[0], demand);
        for correction in &messages[1..3] {
            assert!(correction.starts_with("Your last reply was not accepted"));
            assert_has(correction, fault);
        }
        assert_eq!(messages[3], order_result("r"), "a demand holds for one reply");
        assert!(rig.vendor.messages().iter().all(|message| message.body["message"]["clientTools"][2].is_object()));

        (0..3).for_each(|_| rig.script(wrong.clone()));
        rig.post(body).await.invalid(param, "after 2 corrections");
        assert_eq!(rig.vendor.messages().len(), 7);
    }
}

#[tokio::test]
async fn under_tool_choice_none_no_tool_is_sent_or_returned_and_the_list_is_still_remembered() {
    let rig = Rig::start().await;
    rig.script([order_call()]);
    let reply = rig.turn(json!({"input": "x", "tools": [get_order()], "tool_choice": "none"}), [say("Text.")]).await;
    assert_eq!((reply.text(), reply.output().len(), reply.notices()), ("Text.", 1, "tool_choice=emulated"));
    assert_eq!(rig.vendor.messages()[0].body["message"], json!({"content": "x"}));
    rig.turn(json!({"previous_response_id": reply.id(), "input": "y"}), []).await;
    assert_eq!(rig.sent_tools(), ["get_order"]);
}

#[tokio::test]
async fn a_required_call_that_never_comes_points_at_agent_mode() {
    let rig = Rig::with(Setup { top: "[stream]\nhold = '1ms'", ..Setup::default() }).await;
    let body = json!({"input": "Where is A1024?", "tools": [get_order()], "tool_choice": "required"});
    (0..3).for_each(|_| rig.script([say("No.")]));
    rig.post(body.clone()).await.invalid("tool_choice", "MaiAgent ignores tools unless the assistant is in Agent mode");
    rig.script([Beat::Pause(std::time::Duration::from_millis(50)), say("No.")]);
    (0..2).for_each(|_| rig.script([say("No.")]));
    assert_has(rig.post(with(body, json!({"stream": true}))).await.failed("invalid_prompt"), "Agent mode");
}

#[tokio::test]
async fn a_choice_that_cannot_be_met_is_refused_before_the_vendor_is_called() {
    let rig = Rig::start().await;
    for (tools, choice, words) in [
        (json!([]), json!("required"), "no client tool"),
        (json!([{"type": "web_search"}]), json!("required"), "no client tool"),
        (json!([{"type": "web_search"}]), json!({"type": "web_search"}), "hosted tool"),
        (tools(), json!({"type": "function", "name": "missing"}), "no tool is named \"missing\""),
        (
            tools(),
            json!({"type": "allowed_tools", "tools": [{"type": "function", "name": "missing"}]}),
            "no tool is named",
        ),
    ] {
        rig.post(json!({"input": "x", "tools": tools, "tool_choice": choice})).await.invalid("tool_choice", words);
    }
    assert_eq!(rig.vendor.connections(), 0);
}

#[tokio::test]
async fn the_first_attempts_text_streams_at_once_and_a_corrections_apology_is_dropped() {
    let rig = Rig::start().await;
    let (wait, release) = gate();
    rig.script([say("Checking."), wait, call("nope", json!({}))]);
    rig.script([say("Sorry."), order_call()]);
    let mut pending = rig.client.begin(json!({"input": "x", "tools": tools(), "stream": true})).await;
    pending.read_until("Checking.", 1).await;
    release.notify_one();
    assert_eq!(pending.finish().await.completed().text(), "Checking.");

    for stream in [false, true] {
        rig.script([say("Checking."), call("nope", json!({}))]);
        let reply =
            rig.turn(json!({"input": "x", "tools": tools(), "stream": stream}), [say("I cannot look that up.")]).await;
        assert_eq!(reply.text(), "Checking.\n\nI cannot look that up.", "without a call, the correction is the answer");
    }
}

#[tokio::test]
async fn structured_output_comes_back_bare_with_its_bytes() {
    let rig = Rig::start().await;
    let json = "{\"eta_days\": 3}";
    for text in [
        json.to_owned(),
        format!("\n{json} "),
        format!("```json\n{json}\n```"),
        format!("Here:\n````\n{json}\n````\nDone."),
        format!("```{json}```"),
    ] {
        for format in [eta_format(), json!({"format": {"type": "json_object"}})] {
            let beats = text.split_inclusive(' ').map(say);
            let reply = rig.turn(json!({"input": "x", "text": format, "stream": true}), beats).await;
            assert_eq!((reply.text(), reply.notices()), (json, "text.format=emulated"));
            assert_eq!(reply.body["text"]["format"]["type"], format["format"]["type"]);
            assert_has(&rig.sent_text(), "Requirements for this reply only:\n```\nReply with JSON alone");
        }
    }
    let code = r#"{"code": "```js\n1\n```"}"#;
    let reply = rig
        .turn(
            json!({"input": "x", "text": {"format": {"type": "json_object"}}}),
            [say(&format!("```json\n{code}\n```"))],
        )
        .await;
    assert_eq!(reply.text(), code);
}

#[tokio::test]
async fn wrong_structured_output_never_reaches_the_client() {
    let rig = Rig::start().await;
    rig.script([say("Three days.")]);
    rig.script([say(r#"{"etaDays": 3}"#)]);
    let reply =
        rig.turn(json!({"input": "x", "text": eta_format(), "stream": true}), [say(r#"{"eta_days": 3}"#)]).await;
    assert_eq!(reply.text(), r#"{"eta_days": 3}"#);
    assert!(
        rig.sent_text().contains("not the required JSON")
            && rig.sent_text().contains(&eta_format()["format"]["schema"].to_string())
    );

    (0..3).for_each(|_| rig.script([say("[1]")]));
    let next = json!({"conversation": reply.conversation(), "input": "y"});
    rig.post(with(next.clone(), json!({"text": {"format": {"type": "json_object"}}})))
        .await
        .invalid("text.format", "must be an object");
    assert_eq!(rig.turn(next, []).await.thread(), "rebuilt", "a failed check spends the thread");
}

#[tokio::test]
async fn a_format_applies_to_the_answer_and_not_to_a_remark_beside_a_call() {
    let rig = Rig::start().await;
    let reply = rig
        .turn(json!({"input": "x", "text": eta_format(), "tools": [get_order()]}), [say("Checking."), order_call()])
        .await;
    assert_eq!(reply.output().len(), 1);
    assert_has(&rig.sent_text(), "Unless you call a tool, reply with JSON");
}

#[tokio::test]
async fn strict_checks_formats_and_the_look_aheads_that_zod_writes() {
    let rig = Rig::start().await;
    let schema = object(
        json!({"to": {"type": "string", "format": "email", "pattern": r"^(?!\.)(?!.*\.\.)[a-z.]+@[a-z.]+$"}, "on": {"type": "string", "format": "date"}}),
    );
    let body = json!({"input": "x", "tools": [with(function("mail", schema), json!({"strict": true}))]});
    rig.script([call("mail", json!({"to": "a..b@c.d"}))]);
    rig.script([call("mail", json!({"on": "tomorrow"}))]);
    let right = json!({"to": "a.b@c.d", "on": "2027-01-02"});
    let reply = rig.turn(body, [call("mail", right.clone())]).await;
    assert_eq!((reply.arguments(), reply.notices()), (right, "tools.strict=emulated"));
}

#[tokio::test]
async fn a_correction_names_the_value_inside_a_union() {
    let rig = Rig::start().await;
    let schema = object(json!({"to": {"anyOf": [{"type": "null"}, object(json!({"zip": {"type": "string"}}))]}}));
    rig.script([say(r#"{"to": {"zip": 1}}"#)]);
    rig.turn(json!({"input": "x", "text": {"format": {"type": "json_schema", "schema": schema}}}), [say("{}")]).await;
    assert_has(&rig.sent_text(), "at #/to/zip, value is not of type \"string\"");
}

#[tokio::test]
async fn a_nullable_argument_that_the_model_left_out_is_null_under_strict_only() {
    let rig = Rig::start().await;
    let note = json!({"anyOf": [{"type": "string"}, {"type": "null"}]});
    let branch =
        |key: &str| with(object(json!({key: note})), json!({"required": [key], "additionalProperties": false}));
    let schema = object(json!({"giftNote": note, "either": {"anyOf": [branch("a"), branch("b")]}, "extra": note}));
    let tool = function("f", with(schema, json!({"required": ["giftNote", "either"]})));
    let made = json!({"either": {"a": "x"}});
    for (strict, received) in [(true, with(made.clone(), json!({"giftNote": null}))), (false, made.clone())] {
        let body = json!({"input": "x", "tools": [with(tool.clone(), json!({"strict": strict}))]});
        assert_eq!(rig.turn(body, [call("f", made.clone())]).await.arguments(), received);
    }
}

#[tokio::test]
async fn a_strict_tool_without_parameters_takes_no_arguments() {
    let rig = Rig::start().await;
    rig.script([call("f", json!({"extra": 1}))]);
    let body = json!({"input": "x", "tools": [{"type": "function", "name": "f", "strict": true}]});
    assert_eq!(rig.turn(body, [call("f", json!({}))]).await.arguments(), json!({}));
}

#[tokio::test]
async fn patterns_are_read_as_javascript_reads_them() {
    let rig = Rig::start().await;
    for (pattern, wrong, right) in
        [(r"^[\w-.]+@x$", "a,b@x", "a-b.c@x"), (r"^[\d-\.]\w-$", "1a.", "-a-"), ("^a[^]b$", "ab", "a\nb")]
    {
        let format = json!({"format": {"type": "json_schema", "schema": {"type": "string", "pattern": pattern}}});
        rig.script([say(&json!(wrong).to_string())]);
        let right = json!(right).to_string();
        assert_eq!(rig.turn(json!({"input": "x", "text": format}), [say(&right)]).await.text(), right);
    }
}
