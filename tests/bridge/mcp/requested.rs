//! OpenAI's `mcp` tool in a request.

use super::*;

#[tokio::test]
async fn events_come_in_the_order_of_openai() {
    let (rig, _server) = unlisted_shop().await;
    rig.script([order_call()]);
    let reply = rig.turn(json!({"input": "x", "stream": true, "tools": [mcp_tool(json!({}))]}), [say("ok")]).await;
    let kinds: Vec<_> =
        reply.events.iter().map(|event| event["type"].as_str().unwrap().trim_start_matches("response.")).collect();
    let expected = "created in_progress output_item.added mcp_list_tools.in_progress mcp_list_tools.completed output_item.done \
        output_item.added mcp_call.in_progress mcp_call_arguments.delta mcp_call_arguments.done mcp_call.completed output_item.done";
    assert_eq!(kinds[..12].join(" "), expected);
    assert_eq!(reply.output()[0]["tools"][1]["annotations"], json!({"read_only": false}));
    let call = &reply.output()[1];
    assert_eq!(
        [&call["arguments"], &call["output"], &call["status"]],
        [r#"{"order_id":"A1024"}"#, "A1024 has shipped", "completed"]
    );
    assert_eq!(reply.notices(), "");
}

#[tokio::test]
async fn both_the_configuration_and_the_request_limit_the_tools() {
    let (rig, _server) = shop("allowed_tools = ['get_order', 'refund', 'wait']").await;
    for (allowed, expected) in [
        (json!(["refund", "photo"]), &["refund"][..]),
        (json!({"read_only": true}), &["get_order", "wait"]),
        (json!({"tool_names": ["refund", "wait"], "read_only": true}), &["wait"]),
        (json!([]), &[]),
    ] {
        rig.turn(json!({"input": "x", "tools": [mcp_tool(json!({"allowed_tools": allowed}))]}), [say("ok")]).await;
        assert_eq!(rig.sent_tools(), expected);
    }
}

#[tokio::test]
async fn a_forced_call_is_forced_only_once() {
    let (rig, server) = unlisted_shop().await;
    let named = json!({"type": "mcp", "server_label": "shop", "name": "get_order"});
    for choice in [named, json!({"type": "mcp", "server_label": "shop"}), json!("required")] {
        for kind in ["maiagent", "chat"] {
            rig.script([say("I would rather not.")]);
            rig.script([order_call()]);
            let body = json!({"model": kind, "input": "x", "tools": [mcp_tool(json!({}))], "tool_choice": choice});
            let reply = rig.turn(body, [say("It has shipped.")]).await;
            assert_eq!(
                (reply.types(), reply.text()),
                (vec!["mcp_list_tools", "mcp_call", "message"], "It has shipped.")
            );
        }
    }
    assert_eq!(server.calls().len(), 6);
}

#[tokio::test]
async fn calls_past_max_tool_calls_are_not_run_and_the_model_is_told() {
    let (rig, server) = shop("").await;
    rig.script([call_for("get_order", "A"), call_for("get_order", "B"), call_for("get_order", "C")]);
    rig.script([call_for("get_order", "D")]);
    let reply = rig.turn(json!({"input": "x", "max_tool_calls": 2}), [say("ok")]).await;
    assert_eq!((reply.types(), reply.notices()), (vec!["mcp_call", "mcp_call", "message"], ""));
    assert_eq!(server.calls().len(), 2);
    assert_eq!(rig.context().matches("Execution result for tool get_order").count(), 4);
}

#[tokio::test]
async fn a_format_holds_for_the_answer_after_the_calls() {
    let (rig, _server) = shop("").await;
    rig.script([say("Let me look."), order_call()]);
    let reply = rig
        .turn(json!({"input": "x", "text": {"format": {"type": "json_object"}}}), [say(r#"{"shipped":true}"#)])
        .await;
    assert_eq!((reply.types(), reply.text()), (vec!["mcp_call", "message"], r#"{"shipped":true}"#));
}

#[tokio::test]
async fn credentials_reach_their_own_server_and_nothing_else() {
    let (other, unlisted) = (McpServer::start().await, McpServer::start().await);
    let top = format!("mcp_hosts = ['{}']\n[inspector]", other.host());
    let setup =
        Setup { top: &top, env: &[("SHOP_KEY", "operator-secret"), ("BRIDGE_LOG", "trace")], ..Setup::default() };
    let (rig, server) = shop_with("api_key_env = 'SHOP_KEY'", setup).await;
    let given = json!({"authorization": "client-secret", "headers": {"x-team": "header-secret"}});
    let mut shown = String::new();
    for url in [json!(null), json!(format!("{}?key=query-secret", other.url)), json!(unlisted.url)] {
        let tool = with(mcp_tool(given.clone()), json!({"server_url": url}));
        let body = json!({"input": "x", "stream": true, "tools": [tool]});
        let reply = if url == unlisted.url {
            let refusal = rig.post(body).await;
            refusal.invalid("tools[0]", "mcp_hosts");
            refusal
        } else {
            rig.script([order_call()]);
            let reply = rig.turn(body, [say("ok")]).await;
            shown += &rig.client.get(&reply.path("")).await.body.to_string();
            reply
        };
        let recording = rig.client.get(&format!("/inspect/turns/{}", reply.header("x-request-id"))).await;
        shown += &format!("{:?} {} {}", reply.events, reply.body, recording.body);
    }

    let (headers, _) = &server.requests("tools/call")[0];
    assert_eq!([&headers["authorization"], &headers["x-team"]], ["Bearer operator-secret", "header-secret"]);
    assert_eq!(other.requests("tools/call")[0].0["authorization"], "Bearer client-secret");
    assert!(unlisted.requests("initialize").is_empty());
    shown +=
        &format!("{} {:?} {}", rig.process.log(), rig.vendor.messages(), String::from_utf8_lossy(&rig.stored_bytes()));
    assert!(!shown.contains("-secret"));
}

#[tokio::test]
async fn a_responses_backend_still_gets_what_is_not_ours() {
    let (rig, _server) = unlisted_shop().await;
    let foreign = json!({"type": "mcp", "server_label": "wiki", "server_url": "https://wiki.invalid/mcp", "authorization": "theirs"});
    rig.turn(
        json!({"model": "responses", "input": "x", "tools": [foreign, mcp_tool(json!({"allowed_tools": ["refund"]}))]}),
        [say("ok")],
    )
    .await;
    let tools = rig.last().body["tools"].as_array().unwrap().clone();
    assert!(
        tools.len() == 2 && tools.contains(&foreign) && tools.iter().any(|tool| tool["name"] == "refund"),
        "{tools:?}"
    );
}

#[tokio::test]
async fn refuse_turns_each_dropped_hosted_tool_into_an_error() {
    let (rig, _server) = shop_with("", Setup { model: "hosted_tools = 'refuse'", ..Setup::default() }).await;
    for tool in [
        json!({"type": "web_search"}),
        mcp_tool(json!({"server_label": "other"})),
        json!({"type": "file_search", "vector_store_ids": ["vs_1"]}),
    ] {
        rig.post(json!({"input": "x", "tools": [mcp_tool(json!({})), tool]})).await.invalid("tools[1]", "hosted_tools");
    }
    assert!(rig.vendor.messages().is_empty());
    rig.turn(json!({"input": "x", "tools": [mcp_tool(json!({}))]}), [say("ok")]).await;
}

#[tokio::test]
async fn a_wrong_tool_is_refused_by_its_field() {
    let (rig, _server) = unlisted_shop().await;
    for (more, param) in [
        (json!({"require_approval": "sometimes"}), "tools[0].require_approval"),
        (json!({"allowed_tools": 5}), "tools[0].allowed_tools"),
        (json!({"headers": {"host": "elsewhere"}}), "tools[0].headers"),
        (json!({"authorization": "two\nlines"}), "tools[0].authorization"),
    ] {
        rig.post(json!({"input": "x", "tools": [mcp_tool(more)]})).await.invalid(param, "");
    }
}

#[tokio::test]
async fn equal_words_give_nobody_the_results_of_another_url_or_of_other_credentials() {
    let server = McpServer::start().await;
    let top = format!("mcp_hosts = ['{}']", server.host());
    let rig = Rig::with(Setup { top: &top, kinds: true, model: "history = 'tolerant'", ..Setup::default() }).await;
    let by_path = |name: &str| json!({"server_url": format!("{}/{name}", server.url)});
    let by_token = |name: &str| json!({"server_url": server.url, "authorization": name});
    for (model, access) in [("mai", &by_path as &dyn Fn(&str) -> Value), ("chat", &by_path), ("chat", &by_token)] {
        let request = |name, input| json!({"model": model, "input": input, "tools": [mcp_tool(access(name))]});
        for name in ["bob", "alice"] {
            rig.script([call_for("get_order", name)]);
            rig.turn(request(name, json!([user("sync")])), [say("Done.")]).await;
        }
        let replay = request("bob", json!([user("sync"), assistant("Done."), user("more")]));
        let reply = rig.turn(replay, [say("ok")]).await;
        let stored = rig.client.get(&reply.path("/input_items")).await.body.to_string();
        assert!(!(stored + &rig.context()).contains("alice"), "{model}");
    }

    // The last reply to one user proves a thread, but not under other credentials.
    let metadata =
        json!({"metadata": {"notes": "Ann likes the long walks that the shop's guides offer on Sundays.".repeat(9)}});
    let request =
        |name, input| json!({"input": input, "tools": [mcp_tool(by_token(name))], "user": "all", "maiagent": metadata});
    rig.turn(request("alice", json!([user("hi")])), [say("Hello.")]).await;
    let replay = request("bob", json!([user("hi"), assistant("Hello."), user("more")]));
    assert_eq!(rig.turn(replay, [say("ok")]).await.thread(), "rebuilt");
}

#[tokio::test]
async fn only_the_clients_own_tools_are_inherited() {
    let (rig, _server) = unlisted_shop().await;
    let tools = json!([mcp_tool(json!({})), weather()]);
    let mut socket = rig.client.socket().await.unwrap();
    for way in ["tools", "item", "socket"] {
        let opening = match way {
            "item" => json!({"input": [{"type": "additional_tools", "role": "developer", "tools": tools}, user("x")]}),
            _ => json!({"input": "x", "tools": tools, "store": way != "socket"}),
        };
        let mut send = async |body| if way == "socket" { socket.turn(body).await } else { rig.post(body).await };
        let first = send(opening).await.completed();
        assert!(rig.sent_tools().contains(&"refund".to_owned()), "{way}");
        send(json!({"previous_response_id": first.id(), "input": "y"})).await.completed();
        assert_eq!(rig.sent_tools(), ["weather"], "{way}");
    }
}

#[tokio::test]
async fn the_credentials_of_a_tool_that_the_vendor_runs_reach_it_and_not_the_store() {
    let rig = Rig::of_all_kinds().await;
    let tool = json!({
        "type": "mcp", "server_label": "wiki", "server_url": "https://wiki.invalid/path-secret?key=query-secret",
        "authorization": "token-secret", "headers": {"x-key": "header-secret"},
    });
    let in_item = json!({"input": [{"type": "additional_tools", "role": "developer", "tools": [tool]}, user("x")]});
    for body in [json!({"input": "x", "tools": [tool]}), in_item] {
        for background in [false, true] {
            let fields = json!({"model": "responses", "background": background, "stream": true});
            rig.turn(with(body.clone(), fields), [say("ok")]).await;
            assert_eq!(rig.last().body["tools"], json!([tool]));
        }
    }
    assert!(!String::from_utf8_lossy(&rig.stored_bytes()).contains("-secret"));
}
