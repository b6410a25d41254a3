//! What is particular to `POST /v1/chat/completions`. The shared backend suite and the properties run through it too.

use crate::backends::PNG;
use crate::rig::*;

fn ask(text: &str) -> Value {
    json!({"messages": [user(text)]})
}

fn with_order_tool(body: Value) -> Value {
    with(body, json!({"tools": [{"type": "function", "function": get_order()}]}))
}

#[tokio::test]
async fn a_stream_adds_up_to_the_plain_answer_with_its_reasoning_and_citations() {
    let rig = Rig::of_all_kinds().await;
    let files = json!({"citations": [{"filename": "a.pdf", "file": "https://a.example/a.pdf"}, {"filename": "b.pdf"}]});
    let link = json!({"url": "https://a.example/a.pdf", "title": "a.pdf", "start_index": 6, "end_index": 6});
    for stream in [false, true] {
        let body = with(ask("x"), json!({"stream": stream}));
        let cited = rig.chat(body.clone(), [say("七天"), say(" 內。 "), Beat::Fields(files.clone())]).await;
        assert_eq!(cited.message()["annotations"][0], json!({"type": "url_citation", "url_citation": link}));
        assert_eq!(cited.message()["annotations"][1]["url_citation"]["title"], "b.pdf");
        assert_eq!(cited.body["usage"].is_null(), stream, "a stream has usage only if it asks");

        let body = with(body, json!({"model": "responses"}));
        let thought = rig.chat(body, [think("One."), say("Yes.")]).await;
        assert_eq!([&thought.message()["reasoning_content"], &thought.message()["content"]], ["One.", "Yes."]);
    }
}

#[tokio::test]
async fn legacy_functions_finish_a_loop_in_one_conversation_though_calls_have_no_ids() {
    let rig = Rig::of_all_kinds().await;
    for (kind, stream) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let base = json!({"model": kind, "stream": stream, "functions": [get_order()], "function_call": "auto"});
        let mut messages = vec![user(&format!("Where is it? Stream: {stream}."))];
        for result in ["not yet", "shipped"] {
            let reply = rig.chat(with(base.clone(), json!({"messages": messages})), [order_call()]).await;
            assert_eq!(reply.body["choices"][0]["finish_reason"], "function_call");
            assert_eq!(reply.message()["function_call"]["arguments"], r#"{"order_id":"A1024"}"#);
            let rewritten = json!({"name": "get_order", "arguments": "{ \"order_id\": \"A1024\" }"});
            messages.push(json!({"role": "assistant", "content": null, "function_call": rewritten}));
            messages.push(json!({"role": "function", "name": "get_order", "content": result}));
        }
        let answer = rig.chat(with(base, json!({"messages": messages})), [say("Friday.")]).await;
        assert_eq!(answer.thread(), "continued");
        rig.assert_heard_once(&["Where is it?", "not yet", "shipped"]);
    }
}

#[tokio::test]
async fn every_form_of_tool_choice_is_kept() {
    let rig = Rig::start().await;
    let note = json!({"type": "custom", "custom": {"name": "note", "format": {"type": "text"}}});
    let tools = json!([{"type": "function", "function": get_order()}, note]);
    let named = json!({"type": "function", "function": {"name": "get_order"}});
    let allowed = json!({"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named]}});
    for choice in [named, allowed] {
        rig.script([call("note", json!({"input": "wrong"}))]);
        let reply = rig.chat(with(ask("x"), json!({"tools": tools, "tool_choice": choice})), [order_call()]).await;
        assert_eq!(reply.message()["tool_calls"][0]["function"]["name"], "get_order");
    }
    let choice = json!({"type": "custom", "custom": {"name": "note"}});
    let reply = rig
        .chat(with(ask("x"), json!({"tools": tools, "tool_choice": choice})), [call("note", json!({"input": "a b"}))])
        .await;
    assert_eq!(reply.message()["tool_calls"][0]["custom"], json!({"name": "note", "input": "a b"}));

    rig.script([say("No.")]);
    let legacy = json!({"functions": [get_order()], "function_call": {"name": "get_order"}});
    assert_eq!(rig.chat(with(ask("x"), legacy), [order_call()]).await.notices(), "function_call=emulated");
}

#[tokio::test]
async fn stop_cuts_the_answer_across_chunks_and_the_vendor_never_hears_the_rest_again() {
    let rig = Rig::of_all_kinds().await;
    for (kind, stream) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let base = json!({"model": kind, "stream": stream, "stop": ["\nObservation", "never"]});
        let beats = [say("Action: look\nObs"), say("erv"), say("ation: invented"), order_call()];
        let reply = rig.chat(with(base.clone(), with_order_tool(ask("Go."))), beats).await;
        assert_eq!([&reply.message()["content"], &reply.body["choices"][0]["finish_reason"]], ["Action: look", "stop"]);
        let notices = reply.notices().trim_end_matches(", tools=emulated");
        assert_eq!(notices, if kind == "chat" { "" } else { "stop=emulated" });
        assert_eq!(rig.last().body.get("stop").is_some(), kind == "chat");

        let next = json!({"messages": [user("Go."), assistant("Action: look"), user("Observation: real")]});
        let reply = rig.chat(with(base, next), [say("Almost\nObs")]).await;
        assert_eq!(reply.message()["content"], "Almost\nObs");
        rig.assert_heard_once(&["Go.", "Action: look", "real"]);
    }
}

#[tokio::test]
async fn errors_name_this_apis_own_fields() {
    let rig = Rig::start().await;
    let call = |id: &str| json!({"id": id, "type": "function", "function": {"name": "f", "arguments": "{}"}});
    let calls = |calls: Value| json!({"role": "assistant", "content": "Wait.", "tool_calls": calls});
    let result = |id: &str| json!({"role": "tool", "tool_call_id": id, "content": "r"});
    let part = |part: Value| json!({"messages": [{"role": "user", "content": [{"type": "text", "text": "x"}, part]}]});
    let schema = |schema: Value| json!({"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}});
    for (body, param, words) in [
        (json!({"messages": null}), "messages", "required"),
        (json!({"messages": []}), "messages", "at least one"),
        (json!({"messages": [{"role": "robot", "content": "x"}]}), "messages[0].role", "robot"),
        (json!({"messages": [{"role": "user"}]}), "messages[0].content", "required"),
        (
            json!({"messages": [system("s"), user("x"), calls(json!([call("a")])), result("b")]}),
            "messages[3].tool_call_id",
            "no open call",
        ),
        (
            json!({"messages": [user("x"), calls(json!([call("a"), call("a")]))]}),
            "messages[1].tool_calls",
            "two open calls",
        ),
        (json!({"messages": [user("x"), calls(json!([call("a")])), user("y")]}), "messages", "needs its output"),
        (
            json!({"messages": [user("x"), calls(json!([{"id": "a", "function": {}}]))]}),
            "messages[1].tool_calls[0].function.name",
            "required",
        ),
        (
            json!({"messages": [user("x"), {"role": "function", "name": "f", "content": "r"}]}),
            "messages[1].role",
            "function_call",
        ),
        (part(json!({"type": "input_audio"})), "messages[0].content[1].type", "input_audio"),
        (part(json!({"type": "file", "file": {"file_id": "f"}})), "messages[0].content[1].file.file_id", "/v1/files"),
        (
            part(json!({"type": "image_url", "image_url": {"url": "nope"}})),
            "messages[0].content[1].image_url.url",
            "data URL",
        ),
        (part(json!({"type": "image_url", "image_url": "https://a.example/a.png"})), "messages[0]", "fetch_hosts"),
        (json!({"tools": [{"type": "function"}]}), "tools[0].function", "required"),
        (
            json!({"tools": [{"type": "function", "function": {"name": "f", "parameters": {"type": "string"}}}]}),
            "tools[0].function.parameters.type",
            "object",
        ),
        (json!({"functions": [{"name": ""}]}), "functions[0].name", "1 to 512"),
        (json!({"functions": [get_order()], "function_call": {"name": "g"}}), "function_call", "no tool is named"),
        (schema(json!({"$ref": "#/nowhere"})), "response_format.json_schema.schema", "points at nothing"),
        (json!({"response_format": {"type": "json_schema"}}), "response_format.json_schema", "required"),
        (json!({"n": 0}), "n", "1 to 8"),
        (json!({"n": 9}), "n", "1 to 8"),
        (json!({"n": 2, "store": true}), "n", "a stored completion has one choice"),
        (json!({"modalities": ["text", "audio"]}), "modalities", "only in text"),
        (json!({"max_tokens": "ten"}), "max_tokens", "ten"),
        (json!({"stop": [1]}), "stop[0]", "string"),
    ] {
        rig.client.chat(with(ask("x"), body)).await.invalid(param, words);
    }
    assert_eq!(rig.vendor.messages().len(), 0);

    (0..3).for_each(|_| rig.script([say("No JSON.")]));
    rig.client
        .chat(with(ask("x"), json!({"response_format": {"type": "json_object"}})))
        .await
        .invalid("response_format", "still wrong");
    rig.client.chat(ask(&"x".repeat(400_001))).await.invalid("messages", "max_message_chars");
    assert_eq!(rig.process.turns(26).await.last().unwrap()["param"], "messages");
}

#[tokio::test]
async fn options_reach_a_chat_server_and_are_otherwise_named_in_a_notice() {
    let rig = Rig::of_all_kinds().await;
    let options =
        json!({"max_completion_tokens": 9, "temperature": 0, "seed": 7, "reasoning_effort": "low", "verbosity": "low"});
    let defaults =
        json!({"n": 1, "logprobs": false, "stop": null, "tools": [], "modalities": ["text"], "user": {"id": "u1"}});
    let body = with(with(ask("x"), options), defaults);
    let notices = "max_completion_tokens=emulated, temperature=dropped, seed=dropped, reasoning_effort=dropped, verbosity=dropped";
    assert_eq!(rig.chat(body.clone(), []).await.notices(), notices);

    assert_eq!(rig.chat(with(body, json!({"model": "chat"})), []).await.notices(), "");
    let sent = json!({"max_tokens": 9, "temperature": 0, "seed": 7, "reasoning_effort": "low", "verbosity": "low", "user": "u1"});
    assert_eq!(with(rig.last().body, sent), rig.last().body);

    let foreign = json!({"top_k": 5, "prediction": {"type": "content"}, "maiagent": {"sender": "s"}});
    assert_eq!(rig.chat(with(ask("x"), foreign), []).await.notices(), "top_k=dropped, prediction=dropped");
    assert_eq!(rig.sent()["sender"], "s");
    assert_eq!(rig.turn(json!({"model": "chat", "input": "x", "seed": 7}), []).await.notices(), "seed=dropped");
}

#[tokio::test]
async fn images_and_files_are_uploaded() {
    let rig = Rig::start().await;
    let file =
        json!({"type": "file", "file": {"filename": "收據.txt", "file_data": "data:text/plain;base64,cmVjZWlwdA=="}});
    let content = json!(["Look.", {"type": "image_url", "image_url": {"url": PNG, "detail": "low"}}, file]);
    rig.chat(json!({"messages": [{"role": "user", "content": content}]}), []).await;
    let uploads = rig.vendor.uploads();
    assert!(uploads[0].bytes.starts_with(b"\x89PNG"));
    assert_eq!((uploads[1].filename.as_str(), uploads[1].bytes.as_slice()), ("收據.txt", b"receipt".as_slice()));
}

#[tokio::test]
async fn content_is_stored_only_if_asked_and_can_then_be_read_and_deleted() {
    let rig = Rig::start().await;
    let path = |reply: &Outcome| format!("/v1/chat/completions/{}", reply.id().as_str().unwrap());
    let keyed = rig.client.header("idempotency-key", "k");
    rig.script([say("private answer")]);
    let unstored = keyed.chat(json!({"messages": [system("private prompt"), user("private question")]})).await;
    assert!(!String::from_utf8_lossy(&rig.stored_bytes()).contains("private"));
    assert_has(rig.client.get(&path(&unstored)).await.refused(404, "not_found"), "store: true");

    let stored = rig.chat(with(ask("x"), json!({"store": true, "metadata": {"k": "v"}})), [say("kept")]).await;
    assert_eq!(rig.client.get(&path(&stored)).await.body, stored.body);
    assert_eq!(rig.client.delete(&path(&stored)).await.body["deleted"], true);
    rig.client.get(&path(&stored)).await.refused(404, "not_found");
}

#[tokio::test]
async fn an_idempotency_key_gets_one_turn_however_it_is_delivered() {
    let rig = Rig::start().await;
    for store in [false, true] {
        let keyed = rig.client.header("idempotency-key", &store.to_string());
        let body = with_order_tool(with(ask("x"), json!({"store": store})));
        rig.script([say("Wait."), order_call()]);
        let first = keyed.chat(body.clone()).await;
        let again = keyed.chat(with(body, json!({"stream": true, "stream_options": {"include_usage": true}}))).await;
        assert_eq!((&again.body, again.header("x-bridge-usage")), (&first.body, "estimated"));
        keyed.chat(ask("other")).await.refused(409, "idempotency_key_in_use");
    }
    assert_eq!(rig.vendor.messages().len(), 2);
}

#[tokio::test]
async fn a_silent_stream_gets_empty_deltas_and_a_failure_gets_an_error_chunk() {
    let rig = Rig::with(Setup { top: "stream.heartbeat = '10ms'", ..Setup::default() }).await;
    let (wait, release) = gate();
    rig.script([say("Half"), wait, Beat::Cut]);
    let body = with(ask("x"), json!({"model": "mai", "stream": true}));
    let mut pending = rig.client.open("POST", "/v1/chat/completions", body.to_string()).await;
    pending.read_until(r#""delta":{}"#, 2).await;
    release.notify_one();
    let failed = pending.finish().await;
    assert_eq!([&failed.message()["content"], &failed.body["error"]["code"]], ["Half", "vendor_disconnected"]);
}

#[tokio::test]
async fn keys_limits_and_fallbacks_apply() {
    let tail = "[tenants.a]\napi_key_env = 'A'\nturns_per_minute = 1";
    let rig = Rig::with(Setup { tail, model: "fallbacks = ['chat']", kinds: true, ..TWO_TENANTS }).await;
    rig.client.chat(ask("x")).await.refused(401, "invalid_api_key");
    rig.script_raw(503, "application/json", "{}");
    rig.script([say("Spare.")]);
    let reply = rig.tenant("a").chat(with(ask("x"), json!({"stream": true}))).await;
    assert_eq!((reply.header("x-bridge-model"), &reply.message()["content"]), ("chat", &json!("Spare.")));
    rig.tenant("a").chat(ask("x")).await.refused(429, "rate_limit_exceeded");
}

#[tokio::test]
async fn the_inspector_and_explain_show_a_chat_turn() {
    let rig = Rig::with(Setup { tail: "[inspector]", ..Setup::default() }).await;
    for (store, is_shown) in [(Value::Null, true), (json!(false), false)] {
        rig.chat(with(ask("a question"), json!({"store": store, "stream": true})), [say("an answer")]).await;
        let id = rig.client.get("/inspect/turns").await.body["turns"][0]["id"].take();
        let turn = rig.client.get(&format!("/inspect/turns/{}", id.as_str().unwrap())).await.body.to_string();
        assert_has(&turn, "chat.completion.chunk");
        assert_eq!([turn.contains("a question"), turn.contains("an answer")], [is_shown; 2]);
    }

    let request = with_order_tool(json!({"model": "mai", "messages": [system("s"), user("x")], "max_tokens": 5}));
    std::fs::write(rig.directory.path().join("request.json"), request.to_string()).unwrap();
    let (_, printed) =
        run(command(rig.directory.path()).args(["explain", "--config", "bridge.toml", "request.json"])).await;
    let explained: Value = serde_json::from_str(&printed).unwrap();
    rig.chat(request, []).await;
    assert_eq!(explained["request"]["body"], rig.last().body);
    assert_eq!(explained["adaptations"][0]["notice"], "max_tokens=emulated");
}
