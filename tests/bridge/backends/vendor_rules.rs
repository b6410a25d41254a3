//! Rules of particular vendors that a request or a reply would otherwise break. Each stand-in enforces its own.

use super::PNG;
use super::dialects::rig_with;
use crate::rig::*;

const PDF: &str = "data:application/pdf;base64,JVBERg==";

fn with_file(model: &str, name: &str, data: &str) -> Value {
    let part = json!({"type": "input_file", "filename": name, "file_data": data});
    json!({"model": model, "input": [{"role": "user", "content": [part]}]})
}

#[tokio::test]
async fn a_rebyte_account_without_credit_goes_to_the_fallback() {
    let vendor = Sandbox::start().await.unwrap();
    let tail = own_tables("own", "rebyte", &vendor.url("rebyte"), "cool_down = '1ns'") + "fallbacks = ['chat']";
    let rig = Rig::around(vendor, Setup { kinds: true, tail: &tail, ..Setup::default() });
    for code in [
        "usage_limit_exceeded",
        "credit_balance_exhausted",
        "organization_spend_limit_exceeded",
        "project_spend_limit_exceeded",
        "organization_usage_limit_exceeded",
        "billing_not_active",
    ] {
        rig.script([Beat::FailAs(code)]);
        rig.post(json!({"model": "rebyte", "input": "x"})).await.refused(429, "insufficient_quota");
        for stream in [false, true] {
            rig.script([Beat::FailAs(code)]);
            let reply = rig.turn(json!({"model": "own", "input": "x", "stream": stream}), [say("ok")]).await;
            assert_eq!((reply.text(), rig.last().kind), ("ok", "chat"), "{code}");
        }
    }
    for code in ["cyber_policy", "misalignment_policy_violation"] {
        rig.script([Beat::FailAs(code)]);
        rig.post(json!({"model": "own", "input": "x"})).await.refused(400, "vendor_refused");
    }
}

#[tokio::test]
async fn a_rebyte_turn_that_reaches_its_token_limit_is_incomplete() {
    let rig = Rig::of_all_kinds().await;
    for stream in [false, true] {
        // After a cut, the bridge polls for the turn's end.
        for beats in [vec![say("Half"), Beat::Length], vec![Beat::Cut, say("Half"), Beat::Length]] {
            rig.script(beats);
            let reply = rig.post(json!({"model": "rebyte", "input": "x", "stream": stream})).await;
            assert_eq!(reply.body["incomplete_details"]["reason"], "max_output_tokens", "{}", reply.body);
            assert_eq!(reply.text(), "Half");
            rig.turn(json!({"model": "rebyte", "previous_response_id": reply.id(), "input": "Go on."}), []).await;
            assert_has(&rig.context(), "Go on.");
        }
    }
}

#[tokio::test]
async fn a_limit_below_the_servers_lowest_is_raised_and_the_bridge_cuts() {
    let rig = Rig::of_all_kinds().await;
    let ask = |limit: u64| json!({"model": "responses", "messages": [user("x")], "max_tokens": limit});
    let long = "one two three four five six seven eight nine ten eleven twelve";
    let reply = rig.chat(ask(1), [say(long)]).await;
    assert_eq!((&rig.last().body["max_output_tokens"], reply.notices()), (&json!(16), "max_tokens=emulated"));
    assert_eq!(reply.body["choices"][0]["finish_reason"], "length");
    assert!(reply.message()["content"].as_str().unwrap().len() < long.len());

    let reply = rig.chat(ask(16), [say(long)]).await;
    assert_eq!((&reply.message()["content"], reply.notices()), (&json!(long), ""));

    for (kind, settings) in [("responses", "dialect = 'vllm'"), ("responses", "min_output_tokens = 1"), ("chat", "")] {
        let rig = rig_with(kind, "vllm", settings).await;
        assert_eq!(rig.chat(with(ask(1), json!({"model": "own"})), [say("one")]).await.notices(), "");
        let sent = rig.last().body;
        assert!(sent["max_output_tokens"] == 1 || sent["max_tokens"] == 1, "{sent}");
    }
}

#[tokio::test]
async fn json_mode_has_the_word_where_the_server_looks_for_it() {
    let rig = Rig::of_all_kinds().await;
    for model in ["responses", "chat"] {
        for (rules, question) in [("Answer in JSON.", "When?"), ("Be brief.", "When, as json?"), ("Be brief.", "When?")]
        {
            let format = json!({"type": "json_object"});
            let body = json!({"model": model, "messages": [system(rules), user(question)], "response_format": format});
            assert_eq!(rig.chat(body, [say("{}")]).await.message()["content"], "{}");
            rig.assert_heard_once(&[rules, question]);
            assert_eq!(rig.last().heard.to_lowercase().matches("json").count(), 1, "{}", rig.last().heard);
        }
    }
}

#[tokio::test]
async fn the_detail_original_is_high_at_a_chat_server() {
    let rig = Rig::of_all_kinds().await;
    let input = json!([{"role": "user", "content": [{"type": "input_image", "image_url": PNG, "detail": "original"}]}]);
    assert_eq!(rig.turn(json!({"model": "chat", "input": input}), []).await.notices(), "detail=dropped");
    assert_eq!(rig.last().body["messages"][0]["content"][0]["image_url"]["detail"], "high");
    assert_eq!(rig.turn(json!({"model": "responses", "input": input}), []).await.notices(), "");
    assert_eq!(rig.last().body["input"][0]["content"][0]["detail"], "original");
}

#[tokio::test]
async fn ollamas_model_can_call_a_tool_beside_a_format() {
    let rig = Rig::of_all_dialects().await;
    let format = json!({"format": {"type": "json_object"}});
    let reply = rig
        .turn(json!({"model": "ollama", "input": "x", "tools": [get_order()], "text": format}), [order_call()])
        .await;
    assert_eq!((reply.types(), reply.notices()), (vec!["function_call"], "text.format=emulated"));
}

#[tokio::test]
async fn groq_gets_neither_verbosity_nor_a_pdf() {
    for kind in ["chat", "responses"] {
        let rig = rig_with(kind, "groq", "dialect = 'groq'").await;
        let reply = rig.turn(json!({"model": "own", "input": "x", "text": {"verbosity": "low"}}), []).await;
        assert_eq!(reply.notices(), "text.verbosity=dropped");
        assert!(!rig.last().body.to_string().contains("verbosity"));

        rig.post(with_file("own", "a.pdf", PDF)).await.invalid("input", "send the text of \"a.pdf\"");
        rig.turn(with_file("own", "a.txt", "data:text/plain,Friday"), []).await;
        rig.assert_heard_once(&["Friday"]);
    }
}

#[tokio::test]
async fn mistral_gets_a_pdf_in_its_own_form_and_no_other_binary_file() {
    for settings in ["dialect = 'mistral'", "document_urls = true\nfile_parts = false"] {
        let rig = rig_with("chat", "mistral", settings).await;
        rig.turn(with_file("own", "a.pdf", PDF), []).await;
        assert_eq!(rig.last().body["messages"][0]["content"], json!([{"type": "document_url", "document_url": PDF}]));
        rig.post(with_file("own", "a.zip", "data:application/zip;base64,UEs=")).await.invalid("input", "PDFs");
    }
}
