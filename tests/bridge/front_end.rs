//! What `POST /v1/responses` accepts and returns, and the routes beside it.

use crate::rig::*;

#[tokio::test]
async fn a_text_answer_has_the_full_event_order() {
    let rig = Rig::start().await;
    let reply = rig.turn(json!({"input": "Hi", "stream": true}), [say("Hel"), say("lo")]).await;
    let kinds: Vec<_> =
        reply.events.iter().map(|event| event["type"].as_str().unwrap().trim_start_matches("response.")).collect();
    assert_eq!(
        kinds.join(" "),
        "created in_progress output_item.added content_part.added output_text.delta output_text.delta output_text.done \
         content_part.done output_item.done completed"
    );
    assert_eq!((reply.text(), reply.thread(), reply.notices()), ("Hello", "new", ""));
    assert_eq!(
        rig.vendor.messages()[0].body,
        json!({"conversation": null, "isStreaming": true, "message": {"content": "Hi"}})
    );
}

#[tokio::test]
async fn text_reaches_the_client_as_it_arrives_and_is_never_compressed() {
    let rig = Rig::start().await;
    let (wait, release) = gate();
    rig.script([say("first"), wait, say(" second")]);
    let mut pending = rig.client.header("accept-encoding", "gzip").begin(json!({"input": "Hi", "stream": true})).await;
    pending.read_until("first", 1).await;
    release.notify_one();
    let reply = pending.finish().await.completed();
    assert_eq!(reply.text(), "first second");
    let headers = ["cache-control", "x-accel-buffering", "content-encoding"].map(|name| reply.header(name));
    assert_eq!(headers, ["no-cache, no-transform", "no", ""]);
}

#[tokio::test]
async fn an_empty_answer_is_one_message_with_empty_text() {
    let rig = Rig::start().await;
    for stream in [false, true] {
        let reply = rig.turn(json!({"input": "Hi", "stream": stream}), []).await;
        assert_eq!((reply.output().len(), &reply.output()[0]["content"][0]["text"]), (1, &json!("")));
    }
}

#[tokio::test]
async fn every_spelling_of_one_user_message_is_sent_verbatim() {
    let rig = Rig::start().await;
    let text = "  訂單 \"A\" <b>\n``` two";
    let nulls = "include instructions max_output_tokens metadata previous_response_id conversation user tools tool_choice \
                 text reasoning stream store truncation temperature parallel_tool_calls background prompt maiagent";
    let nulls: Value = nulls.split_whitespace().map(|field| (field, Value::Null)).collect();
    for body in [
        json!({"input": text}),
        json!({"input": text, "previous_response_id": "", "instructions": "", "include": [], "tools": []}),
        with(json!({"input": [user(text)]}), nulls),
        json!({"input": [{"type": "message", "id": null, "role": "user", "content": [{"type": "input_text", "text": text}]}]}),
        json!({"input": [{"type": null, "role": "user", "content": [{"type": "text", "text": text}], "status": "completed"}]}),
    ] {
        let reply = rig.turn(body, [say("ok")]).await;
        assert_eq!((rig.sent(), reply.notices()), (json!({"content": text}), ""));
    }
}

#[tokio::test]
async fn a_response_echoes_its_request() {
    let rig = Rig::start().await;
    let settings = json!({
        "instructions": "Be brief.", "temperature": 0.1, "top_p": 0.5, "max_output_tokens": 99, "metadata": {"k": "v"},
        "truncation": "auto", "store": false, "parallel_tool_calls": false, "user": "u", "safety_identifier": "s",
        "prompt_cache_key": "p", "tool_choice": "none", "tools": [with(get_order(), json!({"strict": false}))],
    });
    let reply = rig.turn(with(json!({"input": "Hi"}), settings.clone()), [say("ok")]).await;
    assert_eq!(reply.body, with(reply.body.clone(), with(settings, json!({"model": "mai",  "conversation": null}))));
}

#[tokio::test]
async fn unknown_items_are_left_out_and_named_by_index() {
    let rig = Rig::start().await;
    let input = json!([{"type": "additional_tools", "tools": []}, {"type": "later_thing"}, {"type": "reasoning", "summary": []}, user("x")]);
    let reply = rig.turn(json!({"input": input}), [say("ok")]).await;
    assert_eq!((rig.sent_text().as_str(), reply.notices()), ("x", "input[1]=dropped, input[2]=dropped"));
}

#[tokio::test]
async fn bad_input_names_its_field_and_calls_no_vendor() {
    let rig = Rig::start().await;
    let part =
        |part: Value| json!({"input": [{"role": "user", "content": [{"type": "input_text", "text": "x"}, part]}]});
    for (body, param, words) in [
        (json!({"input": null}), "input", "send a string"),
        (json!({"input": []}), "input", "send a string"),
        (json!({"input": 7}), "input", "a string or an array"),
        (json!({"input": ["x"]}), "input[0]", "expected an object"),
        (json!({"input": [{"content": "x"}]}), "input[0].role", "required"),
        (json!({"input": [{"role": "tool", "content": "x"}]}), "input[0].role", "expected one of"),
        (json!({"input": [user("x"), {"role": "user"}]}), "input[1].content", "required"),
        (part(json!({"type": "input_text", "text": 1})), "input[0].content[1].text", "expected a string"),
        (part(json!({"type": "input_audio"})), "input[0].content[1].type", "not supported"),
        (json!({"input": [{"type": "function_call", "name": "f"}]}), "input[0].call_id", "required"),
        (json!({"input": [{"type": "compaction", "encrypted_content": "x"}]}), "input[0].encrypted_content", "altered"),
        (json!({"model": null}), "model", "choose from mai"),
        (json!({"stream": "yes"}), "stream", "expected a boolean"),
        (json!({"temperature": "hot"}), "temperature", "number"),
        (json!({"max_output_tokens": -2}), "max_output_tokens", "-2 is not a whole number"),
        (json!({"truncation": "yes"}), "truncation", "`auto`"),
        (json!({"metadata": {"a": {"b": 1}}}), "metadata", "must be a string"),
        (json!({"user": "u".repeat(2000)}), "user", "limit is 1024"),
        (json!({"conversation": {}}), "conversation.id", "required"),
        (json!({"conversation": "conv_1", "previous_response_id": "resp_1"}), "conversation", "not both"),
        (json!({"tools": {}}), "tools", "expected an array"),
        (json!({"tools": [{"type": "function"}]}), "tools[0].name", "required"),
        (json!({"tools": [{"type": "function", "function": {"name": "f"}}]}), "tools[0].function", "Chat Completions"),
        (json!({"tools": [get_order(), get_order()]}), "tools[1].name", "also named"),
        (json!({"tools": [function("f", json!({"type": "string"}))]}), "tools[0].parameters.type", "object"),
        (json!({"tools": [{"type": "local_shell"}]}), "tools[0].type", "declare it as a function"),
        (json!({"maiagent": {"k".repeat(70_000): null}}), "maiagent", "limit is 65536"),
        (json!({"input": vec![0; 100_001]}), "input", "at most 100000 elements"),
        (
            json!({"input": [{"type": "function_call", "call_id": "c", "name": "f".repeat(513)}]}),
            "input[0].name",
            "512 bytes",
        ),
        (
            json!({"tool_choice": {"type": "allowed_tools", "tools": vec![json!({"type": "mcp"}); 8193]}}),
            "tool_choice.tools[8192]",
            "at most",
        ),
        (json!({"tool_choice": "always"}), "tool_choice", "auto, none and required"),
        (json!({"text": {"format": {"type": "json_schema"}}}), "text.format.schema", "required"),
    ] {
        for stream in [false, true] {
            rig.post(with(json!({"input": "x", "stream": stream}), body.clone())).await.invalid(param, words);
        }
    }
    assert_eq!(rig.vendor.connections(), 0);
}

#[tokio::test]
async fn a_body_that_is_no_json_object_gets_a_json_error() {
    let rig = Rig::start().await;
    let spaced = "\n{ \"\\u006dodel\"\t: \"mai\" ,\r\n\"input\" : [ { \"role\":\"user\" , \"content\":\"x\" } ] , \"tools\":[ ] }\n";
    rig.client.send("POST", "/v1/responses", spaced).await.completed();
    for body in
        [r#"{"a":1,}"#, r#"{,"a":1}"#, r#"{"a":1 "b":2}"#, r#"{"a" 1}"#, r#"{1:1}"#, r#"{"a":[1,]}"#, "{}{}", "{"]
    {
        rig.client.send("POST", "/v1/responses", body).await.refused(400, "invalid_json");
    }
    for body in [&b""[..], b"[]", b"{\"input\":", b"{\"input\":\"\xff\"}", &b"[".repeat(100)] {
        rig.client.send("POST", "/v1/responses", body.to_vec()).await.refused(400, "invalid_json");
    }
    rig.client.send("POST", "/v1/responses", "\u{feff}{\"model\":\"mai\",\"input\":\"x\"}").await.completed();
    rig.post(json!({"messages": [user("x")]})).await.invalid("messages", "Chat Completions");
    let deep = format!(r#"{{"model":"mai","input":"x","metadata":{}1{}}}"#, r#"{"a":"#.repeat(5000), "}".repeat(5000));
    rig.client.send("POST", "/v1/responses", deep).await.invalid("", "limits.nesting");
    rig.client
        .header("content-encoding", "br")
        .send("POST", "/v1/responses", "{}")
        .await
        .refused(415, "unsupported_encoding");
    let huge = rig.client.header("content-length", "40000000").header("expect", "100-continue");
    huge.send("POST", "/v1/responses", "").await.refused(413, "body_too_large");
}

#[tokio::test]
async fn text_cut_in_the_middle_of_an_emoji_is_still_sent() {
    let rig = Rig::start().await;
    rig.client.send("POST", "/v1/responses", r#"{"model":"mai","input":"\ud83d\ude00 hi \ud83d"}"#).await.completed();
    assert_eq!(rig.sent_text().trim_end_matches('\u{fffd}'), "😀 hi ");
}

#[tokio::test]
async fn models_probes_and_unknown_routes_answer_in_json() {
    let rig = Rig::start().await;
    let models = rig.client.send("GET", "/v1/models?client_version=1", "").await.body;
    assert_eq!(
        (&models["object"], &models["data"][0]["id"], &models["data"][0]["object"]),
        (&json!("list"), &json!("mai"), &json!("model"))
    );
    for path in ["/healthz", "/readyz", "/models", "/v1//models/"] {
        assert_eq!(rig.client.send("GET", path, "").await.status, 200, "{path}");
    }
    rig.client.send("POST", "/v1/moderations", "{}").await.refused(404, "not_found");
    let wrong = rig.client.send("GET", "/v1/responses", "").await;
    assert_eq!((wrong.status, wrong.header("allow")), (405, "POST"));
    rig.client.header("upgrade", "websocket").send("GET", "/v1/responses", "").await.invalid("", "handshake");
    assert_has(
        rig.post(json!({"model": "gpt-5", "input": "x"})).await.refused(404, "model_not_found"),
        "choose from mai",
    );
}

#[tokio::test]
async fn the_default_model_serves_unknown_and_missing_names() {
    let rig = Rig::with(Setup { top: "default_model = 'mai'", ..Setup::default() }).await;
    assert_eq!(rig.turn(json!({"model": "gpt-5", "input": "x"}), [say("ok")]).await.body["model"], "mai");
    assert_eq!(rig.turn(json!({"model": null, "input": "x"}), [say("ok")]).await.body["model"], "mai");
}

#[tokio::test]
async fn a_prompt_sent_as_instructions_and_as_a_system_message_is_heard_once() {
    let rig = Rig::start().await;
    rig.turn(json!({"instructions": "Be brief.", "input": [user("x"), system("Be brief.")]}), []).await;
    rig.assert_heard_once(&["Be brief."]);
}

#[tokio::test]
async fn a_tool_list_is_never_taken_for_an_earlier_one_that_starts_alike() {
    let rig = Rig::start().await;
    let named = |names: &[&str]| json!({"input": "x", "tools": names.iter().map(|name| json!({"name": name})).collect::<Value>()});
    for names in [&["a"][..], &["a"], &["a", "b"], &["a"], &[], &["b"]] {
        rig.turn(named(names), []).await;
        assert_eq!(rig.sent_tools(), names);
    }
    rig.client
        .send("POST", "/v1/responses", r#"{"model":"mai","input":"x","tools":[{"name":"b"}]1}"#)
        .await
        .refused(400, "invalid_json");
}
