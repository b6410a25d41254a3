//! However a turn ends, the next one tells the model what ran.

use super::*;

const RESULT: &str = "A1 is refunded";
const IN_DOUBT: &str = "may have taken effect";

/// Returns the client and the fields by which the turns of one chat belong together.
async fn chat_by(link: &str, rig: &Rig, name: &str) -> (Client, Value) {
    match link {
        "conversation" => {
            let conversation = rig.client.post_to("/v1/conversations", json!({})).await;
            (rig.client.clone(), json!({"conversation": conversation.id()}))
        }
        "response" => {
            let first = rig.turn(json!({"input": name}), [say("Hello.")]).await;
            (rig.client.clone(), json!({"previous_response_id": first.id()}))
        }
        _ => (rig.client.header("x-bridge-chat", name), json!({"store": false})),
    }
}

#[tokio::test]
async fn after_a_failure_a_stop_or_a_kill_on_every_link_and_kind() {
    let server = McpServer::start().await;
    let tail = server.table("shop");
    let setup = Setup { kinds: true, tail: &tail, ..Setup::default() };
    let mut rig = Rig::with(setup).await;
    let links = ["conversation", "chat", "response"];
    let cases = links.into_iter().flat_map(|link| ["failure", "stop", "kill"].map(|ending| (link, ending)));
    for (index, (link, ending)) in cases.enumerate() {
        // Redis holds a killed process's lock on a conversation for some seconds more.
        if (link, ending) == ("conversation", "kill") && std::env::var_os("TEST_ON_REDIS").is_some() {
            continue;
        }
        let name = format!("{link} {ending}");
        let (client, fields) = chat_by(link, &rig, &name).await;
        let model = OPEN_KINDS[index % OPEN_KINDS.len()];
        let tools = [mcp_tool(json!({}))];
        let body = with(fields, json!({"model": model, "input": "Refund it.", "tools": tools, "stream": true}));

        let calls = server.calls().len();
        rig.script([call_for("refund", "A1")]);
        rig.script([if ending == "failure" { Beat::Fail } else { call_for("wait", "B2") }]);
        let sent = body.clone();
        let turn = tokio::spawn(async move { client.try_post(sent).await });
        if ending != "failure" {
            eventually(|| server.calls().len() == calls + 2).await;
        }
        match ending {
            "failure" => drop(turn.await.unwrap().unwrap().error()),
            "stop" => turn.abort(),
            _ => rig.crash_and_restart(setup),
        }

        let client = if link == "chat" { rig.client.header("x-bridge-chat", &name) } else { rig.client.clone() };
        rig.script([say("It is done.")]);
        let next = client.post(body.clone()).await.completed();
        let facts = if ending == "failure" { &[RESULT][..] } else { &[RESULT, IN_DOUBT] };
        rig.assert_heard_once(facts);

        let after = match link {
            "conversation" => json!({"input": "Thanks."}),
            "response" => json!({"previous_response_id": next.id(), "input": "Thanks."}),
            _ => json!({"input": [user("Refund it."), assistant("It is done."), user("Thanks.")]}),
        };
        rig.script([say("Anything else?")]);
        assert_eq!(client.post(with(body, after)).await.completed().thread(), "continued", "{name}");
        rig.assert_heard_once(facts);
    }
}

/// Has a turn make a refund, and then fail.
async fn fail_after_refund(rig: &Rig, client: &Client, body: &Value) {
    rig.script([call_for("refund", "A1")]);
    rig.script([Beat::Fail]);
    client.post(body.clone()).await.error();
}

async fn is_told(rig: &Rig, client: &Client, body: Value) -> bool {
    rig.script([say("ok")]);
    client.post(body).await.completed();
    rig.context().contains(RESULT)
}

#[tokio::test]
async fn nobody_else_is_told_and_no_side_request_uses_it_up() {
    let (rig, _server) = shop_with("", Setup { kinds: true, ..Setup::default() }).await;
    let chat = rig.client.header("x-bridge-chat", "c");
    let body = json!({"input": "Refund it.", "user": "ann"});
    fail_after_refund(&rig, &chat, &body).await;

    for (client, other) in [
        (chat.clone(), with(body.clone(), json!({"user": "bob"}))),
        (rig.client.header("x-bridge-chat", "d"), body.clone()),
        (rig.client.clone(), body.clone()),
        (chat.header("x-bridge-thread", "detached"), body.clone()),
        (chat.clone(), with(body.clone(), json!({"model": "chat", "instructions": "Is this abusive?"}))),
    ] {
        assert!(!is_told(&rig, &client, other.clone()).await, "{other}");
    }
    is_told(&rig, &chat, with(body.clone(), json!({"instructions": "Is this abusive?"}))).await;
    for regeneration in ["first", "second"] {
        assert!(is_told(&rig, &chat, with(body.clone(), json!({"prompt_cache_key": regeneration}))).await);
    }
}

#[tokio::test]
async fn a_call_stands_before_the_message_that_came_after_it_on_every_kind() {
    let (rig, _server) = unlisted_shop().await;
    for (model, link) in OPEN_KINDS.into_iter().flat_map(|kind| [(kind, "chat"), (kind, "conversation")]) {
        let (client, fields) = chat_by(link, &rig, model).await;
        let body = with(fields, json!({"model": model, "input": "Refund it.", "tools": [mcp_tool(json!({}))]}));
        fail_after_refund(&rig, &client, &with(body.clone(), json!({"stream": true}))).await;
        assert!(is_told(&rig, &client, with(body, json!({"input": "No, do not!"}))).await);
        assert!(rig.context().find(RESULT) < rig.context().find("No, do not!"), "{}", rig.context());
    }
}

#[tokio::test]
async fn a_replay_is_told_by_its_ids_and_an_opening_that_many_share_tells_nobody() {
    let (rig, _server) = shop("").await;
    let first = rig.turn(json!({"input": "Hi"}), [say("Hello.")]).await;
    let replay = |question| json!({"input": [user("Hi"), first.output()[0], user(question)], "store": false});
    fail_after_refund(&rig, &rig.client, &replay("Refund it.")).await;
    assert!(!is_told(&rig, &rig.client, replay("Who are you?")).await);
    assert!(is_told(&rig, &rig.client, replay("Refund it.")).await);

    let opening = rig.turn(json!({"input": "Greet the customer."}), [say("Hello.")]).await;
    let branch = json!({"previous_response_id": opening.id(), "input": "Refund it."});
    rig.turn(branch.clone(), [say("Which order?")]).await;
    fail_after_refund(&rig, &rig.client, &branch).await;
    assert!(!is_told(&rig, &rig.client, branch).await);
}

#[tokio::test]
async fn a_named_chat_that_is_shown_no_call_keeps_those_that_change_something() {
    let server = McpServer::start().await;
    let vendor = Sandbox::start().await.unwrap();
    let tail = own_tables("own", "chat", &vendor.url("chat"), "") + "mcp_servers = ['shop']\n" + &server.table("shop");
    let rig = Rig::around(vendor, Setup { model: "mcp_servers = ['shop']", tail: &tail, ..Setup::default() });
    for model in ["mai", "own"] {
        let chat = rig.client.header("x-bridge-chat", model);
        let mut messages = Vec::new();
        let mut ask = async |question: &str| {
            messages.push(user(question));
            rig.script([say(&question.to_lowercase())]);
            let reply = chat.chat(json!({"model": model, "messages": messages})).await;
            messages.push(assistant(&question.to_lowercase()));
            reply.thread().to_owned()
        };
        rig.script([call_for("get_order", "A1")]);
        rig.script([call_for("refund", "A1")]);
        ask("Refund it.").await;
        assert_eq!(ask("Thanks.").await, "continued");
        rig.vendor.forget();
        ask("Was it refunded?").await;
        rig.assert_heard_once(&[RESULT]);
        assert!(!rig.context().contains("has shipped"));
    }
}

#[tokio::test]
async fn a_stopped_response_that_is_continued_tells_its_calls_once() {
    let (rig, server) = shop("").await;
    let chat = rig.client.header("x-bridge-chat", "c");
    rig.script([call_for("wait", "A1")]);
    let turn = chat.spawn(json!({"input": "x", "stream": true}));
    eventually(|| server.calls().len() == 1).await;
    turn.abort();
    let id = rig.process.turns(1).await[0]["response_id"].take();
    rig.script([say("ok")]);
    chat.post(json!({"previous_response_id": id, "input": "go on"})).await.completed();
    rig.assert_heard_once(&[IN_DOUBT]);
}

#[tokio::test]
async fn a_cancelled_background_response_shows_its_calls_also_after_the_next_turn() {
    let (rig, server) = shop("").await;
    let (_, in_conversation) = chat_by("conversation", &rig, "").await;
    rig.script([call_for("refund", "A1")]);
    rig.script([call_for("wait", "B2")]);
    let job = rig.post(with(in_conversation.clone(), json!({"input": "x", "background": true}))).await;
    eventually(|| server.calls().len() == 2).await;
    let cancelled = rig.client.post_to(&job.path("/cancel"), json!({})).await;
    assert_eq!(cancelled.body["status"], "cancelled");
    let output = cancelled.output();
    assert_eq!([&output[0]["output"], &output[1]["status"]], [RESULT, "incomplete"]);

    rig.turn(with(in_conversation, json!({"input": "Well?"})), [say("ok")]).await;
    rig.assert_heard_once(&[RESULT, IN_DOUBT]);
    assert_eq!(rig.client.get(&job.path("")).await.output(), output);
}

#[tokio::test]
async fn a_call_whose_answer_was_lost_did_not_fail_and_one_that_was_refused_did() {
    let (rig, mut server) = shop("timeout = '1s'").await;
    let told = async |tool, order| {
        rig.script([call_for(tool, order)]);
        rig.turn(json!({"input": "x", "user": "ann"}), [say("ok")]).await;
        [IN_DOUBT, "The call failed"].map(|words| rig.sent_text().contains(words))
    };
    for (tool, order) in [("refund", "slow"), ("wait", "A1"), ("nonsense", "A1"), ("huge", "A1")] {
        assert_eq!(told(tool, order).await, [true, false], "{tool}");
    }
    for (tool, order) in [("broken", "A1"), ("rejected", "A1"), ("refund", "missing")] {
        assert_eq!(told(tool, order).await, [false, true], "{tool}");
    }
    server.stop().await;
    assert_eq!(told("refund", "A1").await, [false, true]);
}

#[tokio::test]
async fn a_refund_beside_a_call_of_the_client_is_kept_too_and_costs_no_rebuild() {
    let server = McpServer::start().await;
    let vendor = Sandbox::start().await.unwrap();
    let tail = own_tables("own", "chat", &vendor.url("chat"), "") + "mcp_servers = ['shop']\n" + &server.table("shop");
    let rig = Rig::around(vendor, Setup { model: "mcp_servers = ['shop']", tail: &tail, ..Setup::default() });
    let tools = json!([{"type": "function", "function": {"name": "weather", "parameters": object(json!({}))}}]);
    for model in ["mai", "own"] {
        let chat = rig.client.header("x-bridge-chat", model);
        let ask =
            async |messages: &[Value]| chat.chat(json!({"model": model, "messages": messages, "tools": tools})).await;
        let mut messages = vec![user("Refund it.")];
        rig.script([say("One moment."), call_for("refund", "A1"), weather_call()]);
        let first = ask(&messages).await;
        let call_id = &first.message()["tool_calls"][0]["id"];
        messages
            .extend([first.message().clone(), json!({"role": "tool", "tool_call_id": call_id, "content": "sunny"})]);

        for (answer, is_lost) in [("Done.", false), ("Yes.", false), ("It was.", true)] {
            if is_lost {
                rig.vendor.forget();
            }
            rig.script([say(answer)]);
            assert!(ask(&messages).await.thread() == "continued" || is_lost, "{model}: {answer}");
            rig.assert_heard_once(&[RESULT, "sunny"]);
            messages.extend([assistant(answer), user("Really?")]);
        }
    }
}
