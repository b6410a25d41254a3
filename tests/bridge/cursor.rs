//! Requests in the form of Responses on the chat route, as Cursor is reported to send them.

use crate::rig::*;

const PATCH: &str = "*** Begin Patch\n*** End Patch";

fn patch_tool() -> Value {
    let format = json!({"type": "grammar", "syntax": "lark", "definition": "start: /.+/s"});
    json!({"type": "custom", "name": "ApplyPatch", "description": "Edits files.", "format": format})
}

#[tokio::test]
async fn a_responses_body_is_answered_in_chats_form_through_a_tool_loop() {
    let rig = Rig::start().await;
    for stream in [false, true] {
        let base = json!({
            "instructions": "Be brief.", "tools": [get_order(), patch_tool()], "store": false, "messages": [],
            "stream": stream, "stream_options": {"include_usage": true},
        });
        let mut input = vec![user("Where is it?")];
        let first = rig.chat(with(base.clone(), json!({"input": input})), [order_call()]).await;
        assert!(first.body["usage"]["total_tokens"].is_u64() && !first.notices().contains("stream_options"));
        let call = &first.message()["tool_calls"][0];
        assert_eq!(call["function"], json!({"name": "get_order", "arguments": r#"{"order_id":"A1024"}"#}));

        input.push(with(json!({"type": "function_call", "call_id": call["id"]}), call["function"].clone()));
        input.push(json!({"type": "function_call_output", "call_id": call["id"], "output": "on its way"}));
        let second = rig.chat(with(base, json!({"input": input})), [say("Soon.")]).await;
        assert_eq!((second.thread(), &second.message()["content"]), ("continued", &json!("Soon.")));
        rig.assert_heard_once(&["Be brief.", "Where is it?", "on its way"]);
    }
}

#[tokio::test]
async fn a_flat_custom_tool_is_called_and_replayed_as_a_function() {
    let rig = Rig::of_all_kinds().await;
    for model in ["mai", "chat"] {
        let tools = json!([{"type": "function", "function": get_order()}, patch_tool()]);
        let base = json!({"model": model, "tools": tools});
        let forced = json!({"messages": [user("Fix it.")], "tool_choice": {"type": "custom", "name": "ApplyPatch"}});
        let first = rig.chat(with(base.clone(), forced), [call("ApplyPatch", json!({"input": PATCH}))]).await;
        let call = &first.message()["tool_calls"][0];
        assert_eq!(call["function"], json!({"name": "ApplyPatch", "arguments": PATCH}));

        let result = json!({"role": "tool", "tool_call_id": call["id"], "content": "done"});
        let messages = json!({"messages": [user("Fix it."), first.message(), result]});
        assert_eq!(rig.chat(with(base, messages), [say("Fixed.")]).await.thread(), "continued");
    }
    let replayed = &rig.last().body["messages"][1]["tool_calls"][0]["function"]["arguments"];
    assert_eq!(replayed, &json!({"input": PATCH}).to_string());
}

#[tokio::test]
async fn such_a_body_is_stored_only_if_it_says_so_and_cannot_ask_for_what_chat_lacks() {
    let rig = Rig::start().await;
    for (more, status) in [(json!({}), 404), (json!({"store": true}), 200)] {
        let reply = rig.chat(with(json!({"input": "x"}), more), [say("a")]).await;
        assert_eq!(
            rig.client.get(&format!("/v1/chat/completions/{}", reply.id().as_str().unwrap())).await.status,
            status
        );
    }
    for (field, value) in [("previous_response_id", json!("resp_1")), ("background", json!(true))] {
        rig.client.chat(json!({"input": "x", field: value})).await.invalid(field, "/v1/responses");
    }
    rig.client.chat(json!({"input": "x", "messages": [user("y")]})).await.invalid("input", "`messages`");
}
