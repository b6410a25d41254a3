//! A Responses server: what passes through, and to whom.

use crate::rig::*;

#[tokio::test]
async fn native_options_and_hosted_tools_pass_through_and_their_items_come_back() {
    let rig = Rig::of_all_kinds().await;
    let options = json!({
        "tools": [{"type": "web_search", "search_context_size": "low"}], "tool_choice": {"type": "web_search"},
        "reasoning": {"effort": "high"}, "include": ["reasoning.encrypted_content"], "max_output_tokens": 99,
    });
    let search =
        json!({"type": "web_search_call", "id": "ws_vendor", "status": "completed", "action": {"query": "tents"}});
    for stream in [false, true] {
        let body = with(options.clone(), json!({"model": "responses", "input": "x", "stream": stream}));
        let first = rig.turn(body, [Beat::Item(search.clone()), say("Found.")]).await;
        assert_eq!((first.notices(), first.types()), ("", vec!["web_search_call", "message"]));
        assert_eq!(with(rig.last().body, options.clone()), rig.last().body);
        assert!(!first.body.to_string().contains("vendor"));

        let next = json!({"model": "responses", "previous_response_id": first.id(), "input": "y"});
        rig.turn(with(next, json!({"tools": options["tools"]})), []).await;
        assert_eq!(rig.last().body["input"][1], first.output()[0]);
    }
}

#[tokio::test]
async fn encrypted_reasoning_goes_back_only_to_the_backend_that_made_it() {
    let vendor = Sandbox::start().await.unwrap();
    let tail = format!(
        "[backends.other]\nkind = 'responses'\nbase_url = '{}'\napi_key_env = 'VENDOR_KEY'\n[models.other]\nbackend = 'other'\ntarget = '{}'",
        vendor.url("responses"),
        sandbox::MODEL
    );
    let rig = Rig::around(vendor, Setup { kinds: true, tail: &tail, ..Setup::default() });
    let base = json!({"model": "responses", "tools": [get_order()], "store": false});
    let first = rig.turn(with(base.clone(), json!({"input": "x"})), [think("plan"), order_call()]).await;
    let replay = with(base, json!({"input": [user("x"), first.output()[0], first.call(), output(first.call(), "1")]}));

    rig.turn(replay.clone(), []).await;
    assert_eq!(rig.last().body["input"][1]["encrypted_content"], "secret of plan");
    assert_eq!(rig.turn(with(replay, json!({"model": "other"})), []).await.notices(), "input[1]=dropped");
    assert!(!rig.last().body.to_string().contains("plan"));
}

#[tokio::test]
async fn an_item_counts_once_whichever_events_a_server_leaves_out() {
    let rig = Rig::of_all_kinds().await;
    let message =
        json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hello"}]});
    let call =
        json!({"type": "function_call", "call_id": "c", "name": "get_order", "arguments": r#"{"order_id":"A"}"#});
    let delta = json!({"type": "response.output_text.delta", "delta": "Hel"});
    let done = |item: &Value| json!({"type": "response.output_item.done", "item": item});
    let end = |output: Value| json!({"type": "response.completed", "response": {"output": output}});
    let both = json!([message, call]);
    for events in [
        vec![end(both.clone())],
        vec![delta.clone(), end(both.clone())],
        vec![delta, done(&message), done(&call), end(json!([]))],
        vec![done(&message), end(both)],
    ] {
        let wire: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
        let reply = rig
            .turn(
                json!({"model": "responses", "input": "x", "stream": true, "tools": [get_order()]}),
                [bytes(&wire), Beat::Stop],
            )
            .await;
        assert_eq!((reply.types(), reply.text()), (vec!["message", "function_call"], "Hello"));
    }
}

#[tokio::test]
async fn an_answer_that_used_up_the_limit_is_incomplete_whatever_the_server_says() {
    let rig = super::dialects::rig_with("responses", "vllm", "min_output_tokens = 1").await;
    for (limit, status) in [(5, "incomplete"), (6, "completed")] {
        rig.script([say("Five tokens.")]);
        assert_eq!(
            rig.post(json!({"model": "own", "input": "x", "max_output_tokens": limit})).await.body["status"],
            status
        );
    }
}

#[tokio::test]
async fn several_messages_keep_their_order_phases_and_citations_and_go_back_so() {
    let rig = Rig::of_all_kinds().await;
    let link =
        json!({"type": "url_citation", "url": "https://a.example", "title": "A", "start_index": 0, "end_index": 5});
    let message = |phase: &str, text: &str, annotations: Value| {
        let part = json!({"type": "output_text", "text": text, "annotations": annotations});
        Beat::Item(json!({"type": "message", "role": "assistant", "phase": phase, "content": [part]}))
    };
    let search = Beat::Item(json!({"type": "web_search_call", "id": "ws_1", "status": "completed"}));
    let beats =
        [message("commentary", "Searching.", json!([])), search, message("final_answer", "Found.", json!([link]))];
    for stream in [false, true] {
        let base = json!({"model": "responses", "tools": [{"type": "web_search"}], "stream": stream});
        let first = rig.turn(with(base.clone(), json!({"input": "x"})), beats.clone()).await;
        let [remark, search, answer] = first.output() else { panic!("three items expected: {}", first.body) };
        assert_eq!(
            [&remark["phase"], &search["type"], &answer["phase"]],
            ["commentary", "web_search_call", "final_answer"]
        );
        assert_eq!(answer["content"][0]["annotations"], json!([link]));

        let replay = json!({"input": [user("x"), remark, search, answer, user("y")], "store": false});
        for next in [json!({"previous_response_id": first.id(), "input": "y"}), replay] {
            rig.turn(with(base.clone(), next), []).await;
            let sent = &rig.last().body["input"];
            assert_eq!(
                [&sent[1]["phase"], &sent[2]["type"], &sent[3]["phase"]],
                ["commentary", "web_search_call", "final_answer"]
            );
        }
        let joined =
            rig.chat(json!({"model": "responses", "messages": [user("x")], "stream": stream}), beats.clone()).await;
        assert_eq!(joined.message()["content"], "Searching.\n\nFound.");
        assert_eq!(joined.message()["annotations"][0]["url_citation"]["start_index"], 12);
    }
}
