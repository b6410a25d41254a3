//! Blocks, stop reasons and usage, plain and streamed.

use super::*;

#[tokio::test]
async fn thinking_is_shown_only_as_the_request_asks() {
    let rig = Rig::of_all_kinds().await;
    for stream in [false, true] {
        let answer = async |thinking: Value| {
            let body = with(ask("x"), json!({"model": "responses", "stream": stream, "thinking": thinking}));
            rig.message(body, [think("Hm"), think("m."), say("Yes.")]).await.body["content"].take()
        };
        assert_eq!(answer(json!(null)).await, json!([text("Yes.")]));
        assert_eq!(answer(json!({"type": "disabled"})).await, json!([text("Yes.")]));
        assert_eq!(rig.last().body["reasoning"], json!(null));

        let omitted = answer(json!({"type": "adaptive", "display": "omitted"})).await;
        assert_eq!(omitted, json!([{"type": "thinking", "thinking": "", "signature": "unsigned"}, text("Yes.")]));
        let shown = answer(json!({"type": "enabled", "budget_tokens": 5000})).await;
        assert_eq!([&shown[0]["thinking"], &shown[1]["text"]], ["Hmm.", "Yes."]);
        assert_eq!(rig.last().body["reasoning"], json!({"effort": "medium", "summary": "auto"}));
    }
}

#[tokio::test]
async fn sources_are_citations_and_an_empty_answer_has_one_block() {
    let rig = Rig::start().await;
    let files = json!({"citations": [{"filename": "a.pdf", "file": "https://a.example/a.pdf"}]});
    for stream in [false, true] {
        let body = with(ask("x"), json!({"stream": stream}));
        let cited = rig.message(body.clone(), [say("七天"), say("內。"), Beat::Fields(files.clone())]).await;
        let block = &cited.body["content"][0];
        assert_eq!([&block["text"], &block["citations"][0]["url"]], ["七天內。", "https://a.example/a.pdf"]);
        assert_eq!(cited.body["usage"]["estimated"], true);
        assert!(cited.body["usage"]["input_tokens"].as_u64() > Some(0));
        assert_eq!(rig.message(body, []).await.body["content"], json!([text("")]));
    }
}

#[tokio::test]
async fn the_answer_names_the_stop_sequence_at_every_kind() {
    let rig = Rig::of_all_kinds().await;
    for (kind, stream) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let body = with(ask("Go."), json!({"model": kind, "stream": stream, "stop_sequences": ["never", "END"]}));
        let reply = rig.message(body.clone(), [say("One E"), say("ND two")]).await;
        assert_eq!([&reply.body["content"][0]["text"], &reply.body["stop_sequence"]], ["One ", "END"]);
        assert!(!rig.last().body.to_string().contains("never"), "a vendor that stopped would not say where");
        assert_eq!(rig.message(body, [say("One E")]).await.body["stop_reason"], "end_turn");
    }
}

#[tokio::test]
async fn a_cut_a_refusal_and_a_warm_up_have_their_stop_reasons() {
    let rig = Rig::of_all_kinds().await;
    for stream in [false, true] {
        let body = with(ask("x"), json!({"model": "chat", "stream": stream}));
        assert_eq!(rig.message(body.clone(), [say("Half"), Beat::Length]).await.body["stop_reason"], "max_tokens");
        assert_eq!(rig.last().body["max_tokens"], 1024);

        let usage =
            json!({"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 80}});
        let refusal = json!({"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}], "usage": usage});
        rig.script_raw(200, "application/json", &refusal.to_string());
        let refused = rig.client.message(body.clone()).await.body;
        assert_eq!([&refused["stop_reason"], &refused["content"][0]["text"]], ["refusal", "No."]);
        assert_eq!([&refused["usage"]["input_tokens"], &refused["usage"]["cache_read_input_tokens"]], [20, 80]);

        let before = rig.vendor.messages().len();
        assert_eq!(rig.client.message(with(body, json!({"max_tokens": 0}))).await.body["stop_reason"], "max_tokens");
        assert_eq!(rig.vendor.messages().len(), before);
    }
}

#[tokio::test]
async fn a_tool_choice_and_a_format_are_kept() {
    let rig = Rig::start().await;
    for choice in [json!({"type": "any"}), json!({"type": "tool", "name": "get_order"})] {
        rig.script([say("No.")]);
        let reply =
            rig.message(with(ask("x"), json!({"tools": [order_tool()], "tool_choice": choice})), [order_call()]).await;
        assert_eq!(reply.body["content"][0]["input"], json!({"order_id": "A1024"}));
        assert_eq!(reply.notices(), "tool_choice=emulated, max_tokens=emulated");
    }
    let single = json!({"tools": [order_tool()], "tool_choice": {"type": "auto", "disable_parallel_tool_use": true}});
    rig.script([order_call(), call_as(Some("v2"), "get_order", json!({"order_id": "B2"}))]);
    assert_eq!(rig.message(with(ask("x"), single), [order_call()]).await.body["content"].as_array().unwrap().len(), 1);

    let format = json!({"type": "json_schema", "schema": object(json!({"days": {"type": "integer"}}))});
    for field in [json!({"output_config": {"format": format}}), json!({"output_format": format})] {
        rig.script([say(r#"{"days": "three"}"#)]);
        let reply = rig.message(with(ask("x"), field), [say(r#"{"days":3}"#)]).await;
        assert_eq!(reply.body["content"], json!([text(r#"{"days":3}"#)]));
    }
}

#[tokio::test]
async fn a_stream_that_fails_ends_with_an_error_event_and_a_silent_one_has_pings() {
    let rig = Rig::with(Setup { tail: "[stream]\nheartbeat = '20ms'", ..Setup::default() }).await;
    let (wait, gate) = gate();
    rig.script([say("Half"), wait, Beat::Cut]);
    let body = with(ask("x"), json!({"model": "mai", "stream": true}));
    let mut pending = rig.client.open("POST", "/v1/messages", body.to_string()).await;
    pending.read_until("event: ping", 2).await;
    gate.notify_one();
    let error = pending.finish().await.body["error"].take();
    assert_eq!([&error["type"], &error["code"]], ["api_error", "vendor_disconnected"]);
}

#[tokio::test]
async fn an_idempotency_key_repeats_the_answer_in_either_delivery() {
    let rig = Rig::start().await;
    let client = rig.client.header("idempotency-key", "once");
    let body = with(ask("x"), json!({"stop_sequences": ["END"]}));
    rig.script([say("One END")]);
    let first = client.message(body.clone()).await;
    assert_eq!(first.body["stop_sequence"], "END");
    assert_eq!(client.message(with(body, json!({"stream": true}))).await.body, first.body);
    assert_eq!(rig.vendor.messages().len(), 1);
}
