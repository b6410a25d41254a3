//! Calls that wait for the client's approval.

use super::*;

fn answer(request: &Value, approve: bool) -> Value {
    json!({"type": "mcp_approval_response", "approval_request_id": request["id"], "approve": approve})
}

fn asking_tool() -> Value {
    json!({"type": "mcp", "server_label": "shop"})
}

#[tokio::test]
async fn one_is_given_and_one_refused_on_every_kind_by_id_and_by_replay() {
    let (rig, server) = unlisted_shop().await;
    for (kind, by_id) in OPEN_KINDS.into_iter().flat_map(|kind| [(kind, true), (kind, false)]) {
        let base = json!({"model": kind, "tools": [asking_tool()], "store": by_id, "stream": !by_id});
        let before = server.calls().len();
        let first = rig
            .turn(
                with(base.clone(), json!({"input": "refund both"})),
                [call_for("refund", "A1"), call_for("refund", "B2")],
            )
            .await;
        assert_eq!(
            (first.types(), server.calls().len()),
            (vec!["mcp_list_tools", "mcp_approval_request", "mcp_approval_request"], before)
        );

        let answers =
            [answer(&first.output()[1], true), with(answer(&first.output()[2], false), json!({"reason": "too old"}))];
        let history = [&[user("refund both")], first.output(), &answers].concat();
        let follow_up = if by_id {
            json!({"previous_response_id": first.id(), "input": answers})
        } else {
            json!({"input": history})
        };
        let second = rig.turn(with(base.clone(), follow_up), [say("done")]).await;
        assert_eq!((second.types(), second.thread()), (vec!["mcp_call", "message"], "continued"), "{kind}");
        assert_eq!(
            (&second.output()[0]["approval_request_id"], &server.calls()[before..]),
            (&first.output()[1]["id"], &["A1".to_owned()][..])
        );

        let history = [&history, second.output(), &[user("thanks")]].concat();
        let follow_up = if by_id {
            json!({"previous_response_id": second.id(), "input": "thanks"})
        } else {
            json!({"input": history})
        };
        assert_eq!(rig.turn(with(base, follow_up), [say("welcome")]).await.thread(), "continued", "{kind}");
        rig.assert_heard_once(&["A1 is refunded", "too old", "thanks"]);
        assert_eq!(server.calls().len(), before + 1);
    }
}

#[tokio::test]
async fn an_approval_is_for_those_arguments_and_is_spent_by_use() {
    let (rig, server) = unlisted_shop().await;
    let first = rig.turn(json!({"input": "x", "tools": [asking_tool()]}), [call_for("refund", "A1")]).await;
    let replay =
        |request: Value| json!({"tools": [asking_tool()], "input": [user("x"), request, answer(first.call(), true)]});
    for forged in [json!({"arguments": r#"{"order_id":"B2"}"#}), json!({"name": "get_order"})] {
        rig.post(replay(with(first.call().clone(), forged))).await.refused(400, "approval_not_open");
    }
    rig.post(json!({"tools": [asking_tool()], "input": [user("x"), answer(first.call(), true)]}))
        .await
        .invalid("input", "no mcp_approval_request");

    rig.post(
        json!({"previous_response_id": first.id(), "tools": [asking_tool()], "input": [answer(first.call(), false), answer(first.call(), true)]}),
    )
    .await
    .invalid("input", "both");

    let respaced = replay(with(first.call().clone(), json!({"arguments": r#"{ "order_id": "A1" }"#})));
    let replies = futures_util::future::join_all((0..8).map(|_| rig.post(respaced.clone()))).await;
    assert_eq!(replies.iter().filter(|reply| reply.status == 200).count(), 1);
    let branch =
        json!({"previous_response_id": first.id(), "tools": [asking_tool()], "input": [answer(first.call(), true)]});
    let again = rig.post(branch).await;
    again.refused(400, "approval_not_open");
    assert_eq!((again.status, again.header("x-should-retry"), server.calls()), (400, "false", vec!["A1".to_owned()]));
}

#[tokio::test]
async fn a_round_may_have_a_call_that_runs_one_that_waits_and_one_of_the_client() {
    let (rig, server) = unlisted_shop().await;
    let tools = [mcp_tool(json!({"require_approval": {"never": {"read_only": true}}})), weather()];
    for kind in OPEN_KINDS {
        let calls = [call_for("refund", "R"), weather_call(), call_for("get_order", "G")];
        let first = rig.turn(json!({"model": kind, "input": "x", "tools": tools}), calls).await;
        assert_eq!(first.types(), ["mcp_list_tools", "mcp_call", "mcp_approval_request", "function_call"]);
        let input = [output(first.call(), "sunny"), answer(&first.output()[2], true)];
        let second = rig
            .turn(
                json!({"model": kind, "previous_response_id": first.id(), "input": input, "tools": tools}),
                [say("ok")],
            )
            .await;
        assert_eq!(second.thread(), "continued", "{kind}");
        rig.assert_heard_once(&["G has shipped", "R is refunded", "sunny"]);
    }
    assert_eq!(server.calls().len(), 2 * OPEN_KINDS.len());
}

#[tokio::test]
async fn a_request_that_is_never_answered_counts_as_refused() {
    let (rig, server) = unlisted_shop().await;
    for kind in OPEN_KINDS {
        let first =
            rig.turn(json!({"model": kind, "input": "x", "tools": [asking_tool()]}), [call_for("refund", "A1")]).await;
        rig.turn(json!({"model": kind, "previous_response_id": first.id(), "input": "never mind"}), [say("ok")]).await;
        rig.assert_heard_once(&["not approve", "never mind"]);
    }
    assert!(server.calls().is_empty());
}

#[tokio::test]
async fn a_request_cannot_waive_the_operators_approval_and_a_chat_is_not_offered_the_tool() {
    let (rig, server) = shop("require_approval = ['refund']").await;
    let reply = rig.turn(json!({"input": "x", "tools": [mcp_tool(json!({}))]}), [call_for("refund", "A1")]).await;
    assert_eq!(reply.call()["type"], "mcp_approval_request");
    let chat = rig.chat(json!({"messages": [user("x")]}), [say("ok")]).await;
    assert_eq!(chat.notices(), "mcp_servers.shop.refund=dropped");
    assert!(!rig.sent_tools().contains(&"refund".to_owned()) && server.calls().is_empty());
}

#[tokio::test]
async fn after_an_approved_call_in_a_turn_that_failed_the_model_gets_its_result() {
    let (rig, server) = unlisted_shop().await;
    for (kind, repeats_approval) in [("maiagent", false), ("maiagent", true), ("chat", false), ("chat", true)] {
        let first =
            rig.turn(json!({"model": kind, "input": "x", "tools": [asking_tool()]}), [call_for("refund", "A1")]).await;
        let after_first = |input: Value| json!({"model": kind, "previous_response_id": first.id(), "input": input, "stream": true, "tools": [asking_tool()]});
        rig.script([Beat::Fail]);
        rig.post(after_first(json!([answer(first.call(), true)]))).await.error();

        let input = repeats_approval.then(|| answer(first.call(), true)).into_iter().chain([user("Well?")]).collect();
        let next = rig.turn(after_first(input), [say("Let me check.")]).await;
        assert_eq!(next.types(), ["message"]);
        assert!(
            rig.last().heard.contains("A1 is refunded") && !rig.last().heard.contains("not approve"),
            "{}",
            rig.last().heard
        );
    }
    assert_eq!(server.calls().len(), 4);
}

#[tokio::test]
async fn another_label_or_query_gets_no_call_past_an_approval() {
    let (server, other) = (McpServer::start().await, McpServer::start().await);
    let top = format!("mcp_hosts = ['{}', '{}']", server.host(), other.host());
    let rig = Rig::with(Setup {
        top: &top,
        tail: &(server.table("shop") + "require_approval = 'always'"),
        ..Setup::default()
    })
    .await;
    let relabelled = mcp_tool(json!({"server_label": "mine", "server_url": server.url}));
    rig.post(json!({"input": "x", "tools": [relabelled]})).await.invalid("tools[0].server_url", "by its label");

    let at =
        |query: &str| json!([{"type": "mcp", "server_label": "other", "server_url": format!("{}?{query}", other.url)}]);
    let first = rig.turn(json!({"input": "x", "tools": at("shop=1")}), [call_for("refund", "A1")]).await;
    let moved =
        json!({"previous_response_id": first.id(), "input": [answer(first.call(), true)], "tools": at("shop=2")});
    rig.post(moved).await.refused(400, "approval_not_open");
    assert!(server.calls().is_empty() && other.calls().is_empty());
}

#[tokio::test]
async fn an_approval_runs_its_call_once_in_a_conversation_by_reference_in_the_background_and_on_a_socket() {
    let (rig, server) = unlisted_shop().await;
    let mut socket = rig.client.socket().await.unwrap();
    for way in ["conversation", "reference", "background", "socket"] {
        let base = match way {
            "conversation" => json!({"conversation": rig.client.post_to("/v1/conversations", json!({})).await.id()}),
            "background" => json!({"background": true, "stream": true}),
            "socket" => json!({"store": false}),
            _ => json!({}),
        };
        let mut send = async |body: Value| {
            let body = with(with(base.clone(), json!({"tools": [asking_tool()]})), body);
            if way == "socket" { socket.turn(body).await } else { rig.post(body).await }
        };
        rig.script([call_for("refund", way)]);
        let first = send(json!({"input": "refund it"})).await.completed();
        let approval = answer(first.call(), true);
        let reference = json!({"type": "item_reference", "id": first.call()["id"]});
        let follow_up = match way {
            "conversation" => json!({"input": [approval]}),
            "reference" => json!({"input": [user("refund it"), reference, approval]}),
            _ => json!({"previous_response_id": first.id(), "input": [approval]}),
        };
        rig.script([say("done")]);
        let second = send(follow_up.clone()).await.completed();
        assert!(second.types().ends_with(&["mcp_call", "message"]), "{way}: {}", second.body);
        rig.assert_heard_once(&["refund it", &format!("{way} is refunded")]);
        send(follow_up).await;
        assert_eq!(server.calls().iter().filter(|order| *order == way).count(), 1, "{way}");
    }
}

#[tokio::test]
async fn an_approval_before_its_quoted_request_is_heard() {
    let (rig, server) = unlisted_shop().await;
    let tools = json!([mcp_tool(json!({"require_approval": "always"}))]);
    let asked = rig.turn(json!({"input": "Look it up.", "tools": tools}), [order_call()]).await;
    let request = asked.output().last().unwrap();
    let approval = json!({"type": "mcp_approval_response", "approval_request_id": request["id"], "approve": true});
    let body = json!({"previous_response_id": asked.id(), "tools": tools, "input": [approval, request]});
    assert_eq!(rig.turn(body, [say("Shipped.")]).await.thread(), "continued");
    assert_eq!(server.calls(), ["A1024"]);
}

#[tokio::test]
async fn a_destructive_tool_needs_approval_unless_a_rule_says_otherwise() {
    for (settings, tools, last_item) in [
        ("", json!([]), "mcp_approval_request"),
        ("", json!([mcp_tool(json!({"require_approval": {"never": {}}}))]), "mcp_approval_request"),
        ("", json!([mcp_tool(json!({}))]), "message"),
        ("require_approval = 'never'", json!([]), "message"),
    ] {
        let (rig, server) = shop_at("/odd", settings).await;
        rig.script([call_for("refund", "A1")]);
        let reply = rig.post(json!({"input": "x", "tools": tools})).await.completed();
        assert_eq!((reply.types().pop(), server.calls().is_empty()), (Some(last_item), last_item != "message"));
    }
    let (rig, _server) = shop_at("/odd", "").await;
    assert_has(
        rig.chat(json!({"messages": [user("x")]}), [say("ok")]).await.notices(),
        "mcp_servers.shop.refund=dropped",
    );
}

#[tokio::test]
async fn a_name_that_no_tool_has_fails_the_turn() {
    let (rig, _server) = shop("require_approval = ['refund_order']").await;
    assert_has(rig.post(json!({"input": "x"})).await.refused(424, "http_error"), "mcp_servers.shop.require_approval");
    assert!(rig.vendor.messages().is_empty());

    let (rig, _server) = unlisted_shop().await;
    let rule = json!({"always": {"tool_names": ["refund_order"]}, "never": {"read_only": false}});
    let refusal = rig.post(json!({"input": "x", "tools": [mcp_tool(json!({"require_approval": rule}))]})).await;
    refusal.invalid("tools[0].require_approval", "refund_order");
}
