//! Searches that a Responses server runs itself: OpenAI's for deferred tools, and xAI's on X.

use super::dialects::rig_with;
use crate::rig::*;

fn deferred(tool: Value) -> Value {
    with(tool, json!({"defer_loading": true}))
}

fn tools() -> Value {
    let members = [function("greet", object(json!({}))), deferred(get_order())];
    let shop = json!({"type": "namespace", "name": "shop", "description": "Orders.", "tools": members});
    json!([{"type": "tool_search"}, deferred(function("weather", object(json!({})))), shop])
}

fn ask(model: &str, fields: Value) -> Value {
    with(json!({"model": model, "input": "x", "tools": tools()}), fields)
}

fn sent_types(rig: &Rig) -> Vec<String> {
    rig.last().body["input"].as_array().unwrap().iter().map(|item| item["type"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn the_search_and_the_namespace_reach_the_client_and_go_back() {
    let rig = Rig::of_all_kinds().await;
    for (name, namespace) in [("get_order", "shop"), ("weather", "weather")] {
        for stream in [false, true] {
            let first = rig.turn(ask("responses", json!({"stream": stream})), [call(name, json!({}))]).await;
            assert_eq!(first.types(), ["tool_search_call", "tool_search_output", "function_call"]);
            assert_eq!([&first.call()["name"], &first.call()["namespace"]], [name, namespace]);
            assert_eq!((&first.output()[1]["tools"][0]["name"], first.notices()), (&json!(namespace), ""));
            assert_eq!(rig.last().body["tools"], json!([tools()[1], tools()[2], tools()[0]]));

            let result = output(first.call(), "sunny");
            let replay = [&[user("x")], first.output(), std::slice::from_ref(&result)].concat();
            for follow_up in [json!({"previous_response_id": first.id(), "input": [result]}), json!({"input": replay})]
            {
                rig.turn(ask("responses", follow_up), [say("ok")]).await;
                let items =
                    ["message", "tool_search_call", "tool_search_output", "function_call", "function_call_output"];
                assert_eq!(sent_types(&rig), items);
                let sent = &rig.last().body["input"][3];
                assert_eq!([&sent["name"], &sent["namespace"]], [name, namespace]);
            }

            // A vendor without a search hears the call under the name that its tool has there.
            rig.turn(ask("chat", json!({"input": replay})), [say("ok")]).await;
            let called = rig.last().body["messages"][1]["tool_calls"][0]["function"]["name"].take();
            assert!(rig.last().tools.iter().any(|tool| called == *tool), "{called}");
        }
    }
}

#[tokio::test]
async fn a_call_of_another_vendor_and_a_rejected_one_get_their_namespace() {
    let rig = Rig::of_all_kinds().await;
    let first = rig.turn(ask("chat", json!({})), [call("shop__get_order", json!({}))]).await;
    assert_eq!(first.notices(), "tools[0]=dropped");
    rig.script([call("greet", json!("no object"))]);
    let follow_up = json!({"previous_response_id": first.id(), "input": [output(first.call(), "shipped")]});
    let second = rig.turn(ask("responses", follow_up), [call("greet", json!({}))]).await;
    assert_eq!([&second.call()["name"], &second.call()["namespace"]], ["greet", "shop"]);
    let sent = rig.last().body["input"].take();
    assert_eq!([&sent[1]["name"], &sent[1]["namespace"]], ["get_order", "shop"]);
    assert_eq!([&sent[3]["name"], &sent[3]["namespace"]], ["greet", "shop"]);
}

#[tokio::test]
async fn without_a_search_every_tool_is_offered_at_once() {
    let rig = Rig::of_all_kinds().await;
    let nothing_deferred = json!({"tools": [{"type": "tool_search"}, get_order()]});
    assert_eq!(rig.turn(ask("responses", nothing_deferred), []).await.notices(), "tools[0]=dropped");

    let named = json!({"type": "function", "name": "get_order"});
    let reply = rig.turn(ask("responses", json!({"tool_choice": named})), [call("shop__get_order", json!({}))]).await;
    assert_eq!((reply.types(), &reply.call()["namespace"]), (vec!["function_call"], &json!("shop")));

    for (listed, sent) in
        [(json!([named]), vec!["shop__get_order"]), (json!([named, tools()[0]]), vec!["shop", "tool_search"])]
    {
        rig.turn(ask("responses", json!({"tool_choice": {"type": "allowed_tools", "tools": listed}})), []).await;
        assert_eq!(rig.last().tools, sent);
    }

    let rig = rig_with("responses", "vllm", "dialect = 'vllm'").await;
    assert_eq!(rig.turn(ask("own", json!({})), []).await.notices(), "tools.tool_search=dropped");
    assert_eq!(rig.last().tools, ["weather", "shop__greet", "shop__get_order"]);
}

#[tokio::test]
async fn a_search_that_xai_has_run_is_an_item_and_no_call() {
    let rig = rig_with("responses", "xai", "dialect = 'xai'").await;
    let search = json!({
        "type": "custom_tool_call", "id": "ctc_1", "call_id": "xs_call-1", "name": "x_keyword_search",
        "input": r#"{"query":"kettle"}"#, "status": "completed",
    });
    let ask =
        |fields| with(json!({"model": "own", "input": "x", "tools": [{"type": "x_search"}, get_order()]}), fields);
    for stream in [false, true] {
        let first = rig.turn(ask(json!({"stream": stream})), [Beat::Item(search.clone()), say("Two posts.")]).await;
        assert_eq!(first.types(), ["custom_tool_call", "message"]);
        assert_eq!(first.output()[0], with(search.clone(), json!({"id": first.output()[0]["id"]})));

        let replay = [&[user("x")], first.output(), &[user("More?")]].concat();
        for follow_up in [json!({"previous_response_id": first.id(), "input": "More?"}), json!({"input": replay})] {
            let second = rig.turn(ask(follow_up), [Beat::Item(search.clone()), order_call()]).await;
            assert_eq!(second.types(), ["custom_tool_call", "function_call"]);
            rig.assert_heard_once(&["Two posts.", "More?"]);
        }
    }
}
