//! Notices, and what is MaiAgent's own: citations, `sender`, `queryMetadata` and `metadata`.

use crate::rig::*;

#[tokio::test]
async fn hints_are_dropped_with_a_notice_and_defaults_pass_in_silence() {
    let rig = Rig::start().await;
    let defaults = json!({"input": "x", "tool_choice": "auto", "parallel_tool_calls": true, "background": false, "include": [], "text": {"format": {"type": "text"}}});
    assert_eq!(rig.turn(defaults, []).await.notices(), "");

    let hints = json!({
        "input": "x", "temperature": 0.2, "reasoning": {"effort": "low"}, "include": ["reasoning.encrypted_content"],
        "client_metadata": {"a": "b"}, "odd\r\nname": 1, "text": {"verbosity": "low"}, "tools": [{"type": "web_search"}],
    });
    let reply = rig.turn(hints, []).await;
    let fields = ["temperature", "reasoning", "include", "client_metadata", "odd??name", "text.verbosity", "tools[0]"];
    assert_eq!(reply.notices(), fields.map(|field| format!("{field}=dropped")).join(", "));
    assert_eq!(rig.sent(), json!({"content": "x"}));

    let many: Value = (0..100).map(|n| (format!("f{n}"), 1)).collect();
    assert!(rig.turn(with(many, json!({"input": "x"})), []).await.notices().ends_with("f23=dropped, more=76"));
}

#[tokio::test]
async fn what_cannot_be_honoured_is_refused_by_name() {
    let rig = Rig::start().await;
    for (field, value) in [("prompt", json!({"id": "pmpt_1"})), ("moderation", json!({"model": "m"}))] {
        let reply = rig.post(json!({"input": "x", field: value})).await;
        assert!(reply.refused(400, "unsupported_parameter").starts_with(field));
    }
}

#[tokio::test]
async fn a_field_that_changes_the_answer_is_never_only_a_notice() {
    let rig = Rig::of_all_kinds().await;
    let on_both = [
        ("audio", json!({"voice": "alloy", "format": "wav"}), "only in text"),
        ("guided_choice", json!(["yes", "no"]), "JSON Schema"),
        ("guided_json", json!({"type": "object"}), "response_format"),
        ("guided_regex", json!("[0-9]+"), "pattern"),
        ("system", json!("Be brief."), "system message"),
        ("data_sources", json!([{"type": "azure_search"}]), "remove it"),
    ];
    let on_responses = [
        ("messages", json!([user("y")]), "`input`"),
        ("response_format", json!({"type": "json_object"}), "text.format"),
        ("logit_bias", json!({"7": -100}), "/v1/chat/completions"),
        ("n", json!(2), "one request for each"),
        ("logprobs", json!(true), "`include`"),
    ];
    let on_chat = [
        ("web_search_options", json!({}), "web_search"),
        ("input", json!("y"), "`messages`"),
        ("instructions", json!("Be brief."), "system message"),
        ("max_output_tokens", json!(16), "max_completion_tokens"),
        ("text", json!({"format": {"type": "json_object"}}), "response_format"),
        ("previous_response_id", json!("resp_1"), "whole history"),
    ];
    for model in KINDS {
        for (field, value, way_out) in on_both.iter().chain(&on_responses) {
            rig.post(json!({"model": model, "input": "x", *field: value})).await.invalid(field, way_out);
        }
        for (field, value, way_out) in on_both.iter().chain(&on_chat) {
            let body = json!({"model": model, "messages": [user("x")], *field: value});
            rig.client.chat(body).await.invalid(field, way_out);
        }
    }
    assert!(rig.vendor.messages().is_empty());

    let idle = json!({
        "n": 1, "logprobs": false, "top_logprobs": 0, "stop": [], "logit_bias": {}, "modalities": ["text"], "audio": null,
        "system": "", "background": false, "previous_response_id": "",
    });
    rig.turn(with(idle.clone(), json!({"input": "x"})), []).await;
    rig.chat(with(idle, json!({"messages": [user("x")]})), []).await;
}

#[tokio::test]
async fn citations_become_annotations_once_per_file() {
    let rig = Rig::start().await;
    let file =
        json!({"id": "vendor-id", "filename": "退貨.pdf", "file": "https://files.invalid/1.pdf", "fileType": "pdf"});
    let node = |filename: &str| json!({"chatbotTextNode": {"id": "vendor-id", "text": "…", "filename": filename}, "score": 0.9});
    let sources = json!({"citations": [file, file, 7], "citationNodes": [node("退貨.pdf"), node("faq 2.md"), node("faq 2.md"), {}]});
    for stream in [false, true] {
        let reply = rig
            .turn(json!({"input": "x", "stream": stream}), [say("七天"), Beat::Fields(sources.clone()), say("內")])
            .await;
        let cite = |title: &str, url: &str| json!({"type": "url_citation", "url": url, "title": title, "start_index": 3, "end_index": 3});
        let expected =
            json!([cite("退貨.pdf", "https://files.invalid/1.pdf"), cite("faq 2.md", "urn:knowledge:faq%202%2Emd")]);
        assert_eq!(reply.output()[0]["content"][0]["annotations"], expected);
        assert_eq!(
            rig.turn(json!({"input": [user("x"), reply.output()[0], user("y")]}), []).await.thread(),
            "continued"
        );
    }
}

#[tokio::test]
async fn a_requests_own_options_go_on_every_message_and_are_inherited_like_tools() {
    let rig = Rig::start().await;
    let restriction = json!({"knowledge_bases": [{"knowledge_base_id": "a"}]});
    let options = json!({"sender": "contact-1", "query_metadata": restriction, "metadata": {"timezone": "UTC"}});
    let sent = json!({"sender": "contact-1", "queryMetadata": restriction, "metadata": {"timezone": "UTC"}});
    let first = rig.turn(json!({"input": "1", "user": "not-a-sender", "maiagent": options}), [say("a")]).await;
    let next = json!({"conversation": first.conversation(), "user": "not-a-sender", "input": "2"});
    rig.script([call("unknown", json!({}))]);
    assert_eq!(rig.turn(next.clone(), [say("b")]).await.thread(), "continued");
    for mut message in rig.vendor.messages() {
        message.body["message"].as_object_mut().unwrap().remove("content");
        assert_eq!(message.body["message"], sent);
    }

    let moved = json!({"metadata": {"timezone": "Asia/Taipei"}});
    assert_eq!(rig.turn(with(next.clone(), json!({"maiagent": moved})), [say("c")]).await.thread(), "continued");
    assert_eq!(rig.sent(), with(with(sent, moved), json!({"content": "2"})), "what a follow-up leaves out stays");
    rig.turn(with(next.clone(), json!({"maiagent": {"queryMetadata": null}})), [say("d")]).await;
    assert_eq!((&rig.sent()["sender"], rig.sent().get("queryMetadata")), (&json!("contact-1"), None));
    assert_eq!(rig.turn(with(next, json!({"maiagent": {}})), []).await.thread(), "rebuilt");
    assert_eq!(rig.sent().as_object().unwrap().len(), 1);
}

#[tokio::test]
async fn a_request_may_add_to_the_operators_options_but_not_change_them() {
    let model = "maiagent.query_metadata.knowledge_bases = [{ knowledge_base_id = 'public' }]\n\
                 maiagent.metadata.time_zone = 'UTC'";
    let rig = Rig::with(Setup { model, ..Setup::default() }).await;
    let ask = |options: Value| json!({"input": "x", "maiagent": options});
    rig.turn(
        ask(json!({"sender": "c", "query_metadata": null, "metadata": {"page": "/cart", "time_zone": "UTC"}})),
        [],
    )
    .await;
    let expected = json!({"content": "x", "sender": "c", "queryMetadata": {"knowledge_bases": [{"knowledge_base_id": "public"}]}, "metadata": {"time_zone": "UTC", "page": "/cart"}});
    assert_eq!(rig.sent(), expected);
    for (options, param, words) in [
        (
            json!({"queryMetadata": {"knowledge_bases": [{"knowledge_base_id": "private"}]}}),
            "maiagent.query_metadata.knowledge_bases",
            "not widen",
        ),
        (json!({"metadata": {"timeZone": "CET"}}), "maiagent.metadata", "cannot change"),
        (json!({"sender": " "}), "maiagent.sender", "contact"),
        (json!({"sender": 7}), "maiagent.sender", "contact"),
        (json!({"content": "x"}), "maiagent.content", "expected sender"),
        (json!("x"), "maiagent", "expected a map"),
    ] {
        rig.post(ask(options)).await.invalid(param, words);
    }
}

#[tokio::test]
async fn thousands_of_keys_or_system_messages_are_merged_whole() {
    let rig = Rig::start().await;
    let keys: Value = (0..7000).map(|n| (format!("{n:x}"), json!(1))).collect();
    rig.post(json!({"input": "x", "maiagent": keys})).await.invalid("maiagent.0", "expected sender");

    let numbered = |letter: char| (0..10_000).map(move |n| system(&format!("{letter}{n}")));
    let input: Value = numbered('a').chain([user("x")]).chain(numbered('b')).collect();
    rig.script([say("The gist.")]);
    let compacted = rig.client.post_to("/v1/responses/compact", json!({"model": "mai", "input": input})).await;
    assert_eq!(compacted.output().len(), 20_002);
}
