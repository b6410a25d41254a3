//! The odd replies of Chat Completions servers, and the right reading of each.

use crate::rig::*;

fn ask(more: Value) -> Value {
    let tools = ["find_parcel", "find", "ping"].map(|name| json!({"type": "function", "name": name}));
    with(json!({"model": "chat", "input": "x", "tools": tools}), more)
}

/// Has the vendor stream these events and then `[DONE]`.
fn script_events(rig: &Rig, events: &[Value]) {
    let events: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    rig.script_raw(200, "text/event-stream", &(events + "data: [DONE]\n\n"));
}

fn script_body(rig: &Rig, body: &Value) {
    rig.script_raw(200, "application/json", &body.to_string());
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"delta": delta}]})
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"delta": {}, "finish_reason": reason}]})
}

fn completion(message: Value, reason: &str) -> Value {
    json!({"choices": [{"message": message, "finish_reason": reason}]})
}

fn usage() -> Value {
    json!({"choices": [], "usage": {"prompt_tokens": 2, "completion_tokens": 16}})
}

fn piece(index: impl Into<Value>, id: impl Into<Value>, name: &str, arguments: &str) -> Value {
    json!({"index": index.into(), "id": id.into(), "function": {"name": name, "arguments": arguments}})
}

/// Each call of a reply as its name and its arguments.
fn calls(reply: &Outcome) -> Vec<String> {
    let calls = reply.output().iter().filter(|item| item["type"] == "function_call");
    calls.map(|call| format!("{} {}", call["name"].as_str().unwrap(), call["arguments"].as_str().unwrap())).collect()
}

fn reasoning(reply: &Outcome) -> &str {
    reply.output()[0]["summary"][0]["text"].as_str().unwrap_or_default()
}

const N1: &str = r#"{"n":1}"#;
const N2: &str = r#"{"n":2}"#;

#[tokio::test]
async fn the_pieces_of_a_stream_make_the_calls_that_the_model_meant() {
    let rig = Rig::of_all_kinds().await;
    let name = |name| piece(0, "", name, "");
    let more = |arguments| piece(0, "", "", arguments);
    let one: &[&str] = &[r#"find_parcel {"n":1}"#];
    let two: &[&str] = &[r#"find {"n":1}"#, r#"find {"n":2}"#];
    let cases = [
        ("a split name", vec![name("find_"), name("parcel"), more(N1)], one),
        ("a name split after another tool's", vec![name("find"), piece(0, "", "_parcel", N1)], one),
        ("a growing name", vec![name("find_"), name("find_parcel"), more(N1)], one),
        ("the name last", vec![more(N1), name("find_parcel")], one),
        ("the name each time", vec![piece(0, "a", "find_parcel", "{\"n\""), piece(0, "a", "find_parcel", ":1}")], one),
        ("a new id each time", vec![piece(0, "a", "find_parcel", "{\"n\""), piece(0, "b", "find_parcel", ":1}")], one),
        ("a new index each time", vec![piece(0, "a", "find_parcel", "{\"n\""), piece(1, "", "", ":1}")], one),
        ("a placeholder first", vec![piece(0, "a", "find_parcel", "{}"), more("{\"n\""), more(":1}")], one),
        ("a placeholder last", vec![piece(0, "a", "find_parcel", N1), more("{}")], one),
        ("the whole call again", vec![piece(0, "a", "find_parcel", N1), piece(0, "a", "find_parcel", N1)], one),
        ("growing arguments", vec![name("find_parcel"), more("{\"n"), more("{\"n\":"), more(N1)], one),
        ("an empty entry", vec![piece(0, "a", "find_parcel", N1), piece(1, "", "", ""), Value::Null], one),
        ("a negative index", vec![piece(-1, 7, "find_parcel", "{\"n\""), piece(-1, 7, "", ":1}")], one),
        ("an index as text", vec![piece("0", "a", "find_parcel", "{\"n\""), more(":1}")], one),
        ("no wrapper", vec![json!({"name": "find_parcel", "arguments": {"n": 1}})], one),
        ("one id and one index", vec![piece(0, "a", "find", N1), piece(0, "a", "find", N2)], two),
        ("no arguments", vec![name("find"), piece(0, "", "ping", "null")], &["find {}", "ping {}"]),
        ("a nested object", vec![name("find"), more("{\"n\":"), more(N1), more("}")], &[r#"find {"n":{"n":1}}"#]),
        (
            "a brace in a string",
            vec![name("find"), more(r#"{"n":"\"}"#), more("{}"), more("\"}")],
            &[r#"find {"n":"\"}{}"}"#],
        ),
    ];
    for (case, pieces, expected) in cases {
        let deltas = pieces.iter().map(|piece| delta(json!({"tool_calls": [piece]})));
        script_events(&rig, &deltas.chain([finish("tool_calls")]).collect::<Vec<_>>());
        assert_eq!(calls(&rig.post(ask(json!({"stream": true}))).await.completed()), expected, "{case}");
    }
}

#[tokio::test]
async fn a_call_is_found_wherever_the_server_puts_it() {
    let rig = Rig::of_all_kinds().await;
    let text = json!({"content": "Wait."});
    let function = json!({"name": "find", "arguments": N1});
    let call = json!({"tool_calls": [{"function": function}]});
    let both = with(text.clone(), call.clone());
    for events in [
        vec![json!({"choices": [{"delta": text}, {"index": 1, "delta": call}]}), finish("stop")],
        vec![delta(text.clone()), json!({"choices": [{"delta": {}, "message": both, "finish_reason": "stop"}]})],
        vec![delta(both.clone()), finish("stop"), completion(both.clone(), "stop")],
        vec![completion(both.clone(), "stop")],
    ] {
        script_events(&rig, &events);
        let reply = rig.post(ask(json!({"stream": true}))).await.completed();
        assert_eq!((reply.text(), calls(&reply)), ("Wait.", vec![format!("find {N1}")]), "{events:?}");
    }
    for body in [
        json!({"choices": [{"message": text, "finish_reason": "tool_calls"}, {"message": call}]}),
        completion(json!({"content": "Wait.", "function_call": function}), "function_call"),
        completion(with(both.clone(), json!({"function_call": function})), "stop"),
        completion(json!({"content": "Wait.", "tool_calls": {"function": function}}), "stop"),
        json!({"choices": [{"message": both, "delta": {"content": ""}, "finish_reason": 0}], "error": {}}),
    ] {
        script_body(&rig, &body);
        let reply = rig.post(ask(json!({}))).await.completed();
        assert_eq!((reply.text(), calls(&reply)), ("Wait.", vec![format!("find {N1}")]), "{body}");
    }
    script_body(&rig, &completion(json!({"content": "Wait.", "tool_calls": "find()"}), "stop"));
    rig.post(ask(json!({}))).await.refused(502, "vendor_garbled");
}

#[tokio::test]
async fn half_an_emoji_waits_for_its_other_half_on_any_kind() {
    let rig = Rig::of_all_kinds().await;
    let halves = [r"Sent \ud83d", r"\udce6 today \\ud83d \udce6."];
    for (model, event, end) in [
        ("chat", r#"{"choices":[{"delta":{"content":"TEXT"}}]}"#, finish("stop")),
        ("maiagent", r#"{"content":"TEXT","done":false}"#, json!({"done": true})),
        ("responses", r#"{"type":"response.output_text.delta","delta":"TEXT"}"#, json!({"type": "response.completed"})),
    ] {
        let events = halves.map(|half| format!("data: {}\n\n", event.replace("TEXT", half)));
        rig.script_raw(200, "text/event-stream", &format!("{}data: {end}\n\n", events.concat()));
        let reply = rig.post(json!({"model": model, "input": "x", "stream": true})).await.completed();
        assert_eq!(reply.text(), "Sent 📦 today \\ud83d \u{fffd}.", "{model}");
    }
    let cut = r#"{"choices":[{"message":{"content":"\ud83d\udce6 \ud83d"},"finish_reason":"stop"}]}"#;
    rig.script_raw(200, "application/json", cut);
    assert_eq!(rig.post(ask(json!({}))).await.completed().text(), "📦 \u{fffd}");
}

#[tokio::test]
async fn a_reply_is_read_by_its_bytes_whatever_its_content_type() {
    let rig = Rig::of_all_kinds().await;
    let body = completion(json!({"content": "Hi."}), "stop");
    for (content_type, bytes) in
        [("text/event-stream", format!("\n {body}")), ("application/json", format!("data: {body}"))]
    {
        rig.script_raw(200, content_type, &bytes);
        assert_eq!(rig.post(ask(json!({}))).await.completed().text(), "Hi.");
    }
}

#[tokio::test]
async fn an_ending_that_says_cut_or_failed_is_never_completed() {
    let rig = Rig::of_all_kinds().await;
    let half = || json!({"content": "Half"});
    for (reasons, expected) in [
        ("stop eos end_turn STOP tool_calls", "completed"),
        ("length max_tokens MAX_TOKENS model_length model_context_window_exceeded", "max_output_tokens"),
        ("content_filter sensitive SAFETY recitation guardrail_intervened", "content_filter"),
        ("error network_error abort cancelled insufficient_system_resource", "failed"),
    ] {
        for reason in reasons.split(' ') {
            let native = json!({"choices": [{"finish_reason": "stop", "native_finish_reason": reason}]});
            script_body(&rig, &completion(half(), reason));
            script_events(&rig, &[delta(half()), native]);
            for stream in [false, true] {
                let body = rig.post(ask(json!({"stream": stream}))).await.body;
                let ending = body["incomplete_details"]["reason"].as_str().or(body["status"].as_str());
                assert_eq!(ending.unwrap_or("failed"), expected, "{reason}: {body}");
            }
        }
    }
    let error = json!({"message": "It broke."});
    for last in [
        format!("data: {}", with(finish("stop"), json!({"x_groq": {"error": "It broke."}}))),
        format!("data: {}", json!({"choices": [{"finish_reason": "stop", "error": error}]})),
        format!("data: {}", json!({"object": "error", "message": "It broke."})),
        format!("error: {error}"),
        json!({"error": error}).to_string(),
    ] {
        rig.script_raw(200, "text/event-stream", &format!("data: {}\n\n{last}\n\ndata: [DONE]\n\n", delta(half())));
        assert_has(rig.post(ask(json!({"stream": true}))).await.error(), "It broke.");
    }
    script_body(&rig, &json!({"code": 1001, "msg": "It broke."}));
    assert_has(rig.post(ask(json!({}))).await.refused(502, "vendor_error"), "It broke.");
}

#[tokio::test]
async fn a_reply_without_a_finish_reason_needs_other_proof_of_its_end() {
    let rig = Rig::of_all_kinds().await;
    let text = || delta(json!({"content": "4"}));
    script_body(&rig, &completion(json!({"content": "4", "function_call": {"name": "", "arguments": ""}}), ""));
    assert_eq!(rig.post(ask(json!({}))).await.completed().types(), ["message"]);
    script_events(&rig, &[text(), usage()]);
    assert_eq!(rig.post(ask(json!({"stream": true}))).await.completed().text(), "4");
    script_events(&rig, &[text(), usage()]);
    assert_eq!(rig.post(ask(json!({"stream": true, "max_output_tokens": 16}))).await.body["status"], "incomplete");

    let running_usage = with(usage(), text());
    for events in [vec![text()], vec![usage(), text()], vec![running_usage], vec![usage()]] {
        script_events(&rig, &events);
        assert_has(rig.post(ask(json!({"stream": true}))).await.error(), "before its end marker");
    }
    rig.script_raw(200, "text/event-stream", &format!("data: {}\n\ndata: {}\n\n", text(), usage()));
    assert_has(rig.post(ask(json!({"stream": true}))).await.error(), "before its end marker");
}

#[tokio::test]
async fn a_call_that_the_server_threw_away_is_asked_for_again() {
    let rig = Rig::of_all_kinds().await;
    let groq = json!({"error": {"code": "tool_use_failed", "type": "invalid_request_error", "message": "Bad call."}});
    for (status, body) in [
        (400, groq.clone()),
        (200, groq.clone()),
        (200, completion(json!({}), "function_call_filter: MALFORMED_FUNCTION_CALL")),
        (200, completion(json!({"tool_calls": []}), "tool_calls")),
    ] {
        rig.script_raw(status, "application/json", &body.to_string());
        assert_eq!(calls(&rig.turn(ask(json!({})), [call("ping", json!({}))]).await), ["ping {}"], "{body}");
        assert_has(&rig.last().heard, "Your last reply was not accepted");
    }
    for _ in 0..3 {
        rig.script_raw(400, "application/json", &groq.to_string());
    }
    assert_has(rig.post(ask(json!({}))).await.refused(400, "promise_not_kept"), "Bad call.");
}

#[tokio::test]
async fn reasoning_is_kept_out_of_the_answer_wherever_it_comes() {
    let rig = Rig::of_all_kinds().await;
    let as_json = json!({"text": {"format": {"type": "json_object"}}, "stream": true});
    let tagged = "\n<think>1 < 2</think>\n\n{\"crates\":41}";
    let letters = tagged.chars().map(|letter| json!({"content": letter})).collect();
    let answer = json!({"content": "{\"crates\":41}"});
    let thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": "1 < 2"}]});
    for deltas in [
        vec![json!({"content": tagged})],
        letters,
        vec![json!({"content": [thinking, {"type": "text", "text": answer["content"]}]})],
        vec![json!({"reasoning_details": [{"type": "reasoning.text", "text": "1 < 2"}]}), answer.clone()],
        vec![json!({"reasoning": "1 < 2", "reasoning_content": "1 < 2"}), answer.clone()],
        vec![json!({"reasoning_content": {"text": "1 < 2"}, "content": {"crates": 41}})],
    ] {
        script_events(&rig, &deltas.iter().cloned().map(delta).chain([finish("stop")]).collect::<Vec<_>>());
        let reply = rig.post(ask(as_json.clone())).await.completed();
        assert_eq!((reasoning(&reply), reply.text()), ("1 < 2", r#"{"crates":41}"#), "{deltas:?}");
    }
    for text in ["<thi", " <b>x</b>", "Write <think>x</think>."] {
        script_body(&rig, &completion(json!({"content": text}), "stop"));
        assert_eq!(rig.post(ask(json!({}))).await.completed().text(), text);
    }
}

#[tokio::test]
async fn usage_adds_up_under_whatever_names() {
    let rig = Rig::of_all_kinds().await;
    let counts = json!({"prompt_tokens": 12, "completion_tokens": 2});
    // The input, its cached and its written part, the output, and its reasoning.
    for (more, expected) in [
        (json!({"total_tokens": 354, "completion_tokens_details": {"reasoning_tokens": 340}}), [12, 0, 0, 342, 340]),
        (json!({"total_tokens": 354}), [12, 0, 0, 342, 340]),
        (json!({"total_tokens": 14, "completion_tokens_details": {"reasoning_tokens": 1}}), [12, 0, 0, 2, 1]),
        (json!({"prompt_tokens_details": {"cached_tokens": 3, "cache_write_tokens": 4}}), [12, 3, 4, 2, 0]),
        (json!({"prompt_cache_hit_tokens": 5}), [12, 5, 0, 2, 0]),
        (json!({"num_cached_tokens": 5.0, "prompt_tokens": "12"}), [12, 5, 0, 2, 0]),
        (
            json!({"cache_read_input_tokens": 80, "cache_creation_input_tokens": 6, "total_tokens": 100}),
            [98, 80, 6, 2, 0],
        ),
    ] {
        let usage = json!({"usage": with(counts.clone(), more)});
        script_body(&rig, &with(completion(json!({"content": "4"}), "stop"), usage.clone()));
        script_events(&rig, &[with(finish("stop"), json!({"x_groq": usage}))]);
        for stream in [false, true] {
            let got = rig.post(ask(json!({"stream": stream}))).await.completed().body["usage"].take();
            let (input, output) = (&got["input_tokens_details"], &got["output_tokens_details"]);
            let parts = [&input["cached_tokens"], &input["cache_write_tokens"]];
            let read = [&got["input_tokens"], parts[0], parts[1], &got["output_tokens"], &output["reasoning_tokens"]];
            assert_eq!(read.map(|count| count.as_u64().unwrap()), expected, "{usage}");
        }
    }
}

#[tokio::test]
async fn sources_beside_the_choices_become_citations_once() {
    let rig = Rig::of_all_kinds().await;
    let urls = json!({"citations": ["https://a.example/", "https://b.example/"]});
    script_events(
        &rig,
        &[with(delta(json!({"content": "Yes[1]."})), urls.clone()), with(finish("stop"), urls.clone())],
    );
    let reply = rig.post(ask(json!({"stream": true}))).await.completed();
    let annotations = reply.output()[0]["content"][0]["annotations"].as_array().unwrap();
    assert_eq!(annotations.iter().map(|annotation| annotation["url"].clone()).collect::<Value>(), urls["citations"]);
}

#[tokio::test]
async fn a_whole_reply_of_maiagent_needs_no_done() {
    let rig = Rig::of_all_kinds().await;
    let ask = || rig.post(json!({"model": "maiagent", "input": "x"}));
    script_body(&rig, &json!({"conversationId": "c1", "content": "Hi."}));
    assert_eq!(ask().await.completed().text(), "Hi.");
    for body in [json!({"content": "Hi", "done": false}), json!({"conversationId": "c1"})] {
        script_body(&rig, &body);
        ask().await.refused(502, "vendor_disconnected");
    }
}
