//! Input that Codex and OpenAI's newer clients send. Whatever was written for the model reaches it.

use crate::rig::*;

fn agent_message(payload: &str) -> Value {
    let envelope = json!({"type": "input_text", "text": "Message Type: NEW_TASK"});
    let payload = json!({"type": "encrypted_content", "encrypted_content": payload});
    json!({"type": "agent_message", "author": "/root", "recipient": "/root/child", "content": [envelope, payload]})
}

#[tokio::test]
async fn the_task_of_a_sub_agent_is_heard_on_every_kind() {
    let rig = Rig::of_all_kinds().await;
    for kind in KINDS {
        let reply = rig.turn(json!({"model": kind, "input": [agent_message("Count the crates.")]}), []).await;
        rig.assert_heard_once(&["/root", "NEW_TASK", "Count the crates."]);
        assert_eq!(reply.notices(), "");
    }
}

#[tokio::test]
async fn an_output_without_a_call_id_is_heard_once_and_the_chat_goes_on() {
    let rig = Rig::of_all_kinds().await;
    let event =
        json!({"type": "function_call_output", "namespace": "ci", "name": "notify", "output": "The build is red."});
    for kind in KINDS {
        let base = json!({"model": kind, "store": false});
        let first = rig.turn(with(base.clone(), json!({"input": [user("Watch it."), event]})), [say("Oh.")]).await;
        let replay = json!({"input": [user("Watch it."), event, first.output()[0], user("And now?")]});
        assert_eq!(rig.turn(with(base, replay), []).await.thread(), "continued");
        rig.assert_heard_once(&["ci.notify", "The build is red.", "And now?"]);
    }
}

#[tokio::test]
async fn an_encrypted_part_of_an_output_is_heard_if_it_is_plain_text_and_otherwise_refused() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "x", "tools": [get_order()]}), [order_call()]).await;
    let answer = |text: &str| {
        let parts = json!({"output": [{"type": "encrypted_content", "encrypted_content": text}]});
        json!({"previous_response_id": first.id(), "input": [with(output(first.call(), ""), parts)]})
    };
    rig.post(answer("gAAAAABpQ")).await.invalid("input[0].output[0].encrypted_content", "only OpenAI");
    rig.turn(answer("shipped"), []).await;
    assert_eq!(rig.sent_text(), order_result("shipped"));
}

#[tokio::test]
async fn a_summary_counts_under_each_name_that_codex_has_for_it() {
    let rig = Rig::start().await;
    rig.script([say("The gist.")]);
    let compacted = rig.client.post_to("/v1/responses/compact", json!({"model": "mai", "input": "x"})).await;
    for kind in ["compaction_summary", "context_compaction"] {
        rig.turn(json!({"input": [with(compacted.call().clone(), json!({"type": kind})), user(kind)]}), []).await;
        assert_has(&rig.sent_text(), "The gist.");
    }
}

#[tokio::test]
async fn an_image_in_an_assistants_message_is_refused_since_no_vendor_would_see_it() {
    let rig = Rig::start().await;
    let image = json!({"role": "assistant", "content": [{"type": "input_image", "image_url": crate::backends::PNG}]});
    rig.post(json!({"input": [user("x"), image, user("y")]})).await.invalid("input[1].content", "user message");
}

#[tokio::test]
async fn a_task_that_openai_encrypted_goes_to_a_responses_server_and_is_refused_elsewhere() {
    let rig = Rig::of_all_kinds().await;
    let input = json!([user("x"), agent_message("gAAAAABpQ")]);
    let reply = rig.turn(json!({"model": "responses", "input": input}), []).await;
    assert_eq!((&rig.last().body["input"][1], reply.notices()), (&input[1], ""));
    for kind in ["maiagent", "chat"] {
        rig.post(json!({"model": kind, "input": input})).await.invalid("input[1]", "only OpenAI");
    }
}

#[tokio::test]
async fn a_null_keyword_in_a_tools_parameters_counts_as_absent() {
    let rig = Rig::of_all_kinds().await;
    for parameters in [json!({"type": null, "properties": {}}), json!({"properties": null, "required": null})] {
        let tools = json!([function("ping", parameters)]);
        for kind in ["maiagent", "chat"] {
            let reply = rig.turn(json!({"model": kind, "input": "x", "tools": tools}), [call("ping", json!({}))]).await;
            assert_eq!(reply.arguments(), json!({}));
        }
        assert_eq!(rig.last().body["tools"][0]["function"]["parameters"], object(json!({})));
    }
}
