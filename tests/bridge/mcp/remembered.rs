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
        // Redis holds a killed process's locks for some seconds more.
        if ending == "kill" && link != "chat" && std::env::var_os("TEST_ON_REDIS").is_some() {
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
        assert_eq!(next.types().iter().filter(|kind| **kind == "mcp_call").count(), facts.len(), "{name}");

        rig.script([say("Anything else?")]);
        assert!(!client.post(body).await.completed().types().contains(&"mcp_call"), "{name}: told twice");
    }
}

#[tokio::test]
async fn nobody_else_is_told_and_a_request_for_a_title_does_not_use_it_up() {
    let (rig, _server) = shop_with("", Setup { kinds: true, ..Setup::default() }).await;
    let first = rig.turn(json!({"input": "Hi"}), [say("Hello.")]).await;
    let chat = rig.client.header("x-bridge-chat", "c");
    let body = json!({"previous_response_id": first.id(), "input": "Refund it.", "user": "ann"});
    rig.script([call_for("refund", "A1")]);
    rig.script([Beat::Fail]);
    chat.post(body.clone()).await.error();

    for (client, other) in [
        (chat.clone(), with(body.clone(), json!({"user": "bob"}))),
        (rig.client.header("x-bridge-chat", "d"), body.clone()),
        (rig.client.clone(), json!({"input": "Refund it.", "user": "ann"})),
        (chat.header("x-bridge-thread", "detached"), body),
        (chat.clone(), json!({"model": "chat", "input": "Write a title.", "user": "ann"})),
    ] {
        rig.script([say("ok")]);
        client.post(other.clone()).await.completed();
        assert!(!rig.context().contains(RESULT), "{other}");
    }
    for question in ["Write a title.", "Refund it."] {
        rig.script([say("ok")]);
        chat.post(json!({"input": question, "user": "ann"})).await.completed();
    }
    rig.assert_heard_once(&["Refund it.", RESULT]);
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
