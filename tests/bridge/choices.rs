//! Chat completions with `n` above 1.

use std::collections::BTreeSet;

use crate::rig::*;

fn ask(messages: &[Value], n: u8, stream: bool) -> Value {
    json!({"messages": messages, "n": n, "stream": stream, "stream_options": {"include_usage": true}})
}

fn messages_of(reply: &Outcome) -> Vec<Value> {
    assert_eq!(reply.status, 200, "{}", reply.body);
    reply.body["choices"].as_array().unwrap().iter().map(|choice| choice["message"].clone()).collect()
}

fn texts(reply: &Outcome) -> BTreeSet<String> {
    messages_of(reply).iter().map(|message| message["content"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn each_choice_comes_from_its_own_conversation_on_every_kind_of_backend() {
    let rig = Rig::of_all_kinds().await;
    for (kind, stream) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let request = |n| with(ask(&[user("Name a colour.")], n, stream), json!({"model": kind}));
        let one = rig.chat(request(1), [say("Red.")]).await;
        rig.vendor.take_messages();
        ["Red.", "Tan.", "Ash."].iter().for_each(|text| rig.script([say(text)]));
        let three = rig.client.chat(request(3)).await;
        assert_eq!(Vec::from_iter(texts(&three)), ["Ash.", "Red.", "Tan."], "{kind}");

        let prompt_tokens = |reply: &Outcome| reply.body["usage"]["prompt_tokens"].as_u64().unwrap();
        assert_eq!(prompt_tokens(&three), 3 * prompt_tokens(&one), "{kind}");
        let conversations: Vec<_> = rig.vendor.messages().into_iter().filter_map(|sent| sent.conversation).collect();
        assert_eq!(BTreeSet::from_iter(&conversations).len(), conversations.len(), "{kind}");
    }
}

#[tokio::test]
async fn every_choice_hears_the_history_and_the_chat_goes_on_from_whichever_is_chosen() {
    let rig = Rig::start().await;
    for chosen in 0..3 {
        let mut history = vec![user(&format!("I am guest {chosen}."))];
        history.push(rig.chat(ask(&history, 1, false), [say("Welcome.")]).await.message().clone());
        history.push(user("Name a colour."));
        ["Red.", "Tan.", "Ash."].iter().for_each(|text| rig.script([say(text)]));
        let three = rig.client.chat(ask(&history, 3, false)).await;
        assert_eq!(three.thread(), "continued");

        history.extend([messages_of(&three).remove(chosen), user("Why?")]);
        assert_eq!(rig.chat(ask(&history, 1, false), [say("No reason.")]).await.thread(), "continued");
        rig.assert_heard_once(&[&format!("guest {chosen}"), "Name a colour.", "Why?"]);
        let conversation = rig.last().conversation;
        let earlier = rig.vendor.messages().into_iter().filter(|sent| sent.conversation == conversation);
        let replies: String = earlier.map(|sent| sent.reply).collect();
        assert_has(&replies, history[3]["content"].as_str().unwrap());
    }
    let turns = rig.process.turns(15).await;
    assert_eq!(turns.iter().filter(|turn| turn["rebuild_reason"] == "other_choice").count(), 6);
}

#[tokio::test]
async fn each_choice_has_its_own_seed_and_all_have_the_requests_id() {
    let rig = Rig::of_all_kinds().await;
    let reply = rig.client.chat(with(ask(&[user("x")], 3, false), json!({"model": "chat", "seed": 8}))).await;
    let seeds: BTreeSet<_> = rig.vendor.messages().iter().map(|sent| sent.body["seed"].as_u64().unwrap()).collect();
    assert_eq!(Vec::from_iter(seeds), [8, 9, 10]);
    for line in rig.process.turns(3).await {
        assert_eq!(line["request_id"], reply.header("x-request-id"));
    }
}

#[tokio::test]
async fn each_choice_has_its_own_calls() {
    let rig = Rig::start().await;
    let tools = json!({"tools": [{"type": "function", "function": get_order()}]});
    (0..2).for_each(|_| rig.script([order_call()]));
    let two = rig.client.chat(with(ask(&[user("Where is it?")], 2, true), tools.clone())).await;
    for message in messages_of(&two) {
        let result = json!({"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "shipped"});
        let next = with(ask(&[user("Where is it?"), message, result], 1, false), tools.clone());
        assert_eq!(rig.chat(next, [say("Shipped.")]).await.thread(), "continued");
    }
}

#[tokio::test]
async fn one_failed_choice_fails_the_request_and_stops_the_others() {
    let rig = Rig::start().await;
    let (wait, fail_now) = gate();
    rig.script([say("A start"), stall()]);
    rig.script([say("Another"), wait, Beat::Cut]);
    let body = with(ask(&[user("x")], 2, true), json!({"model": "mai"}));
    let mut stream = rig.client.open("POST", "/v1/chat/completions", body.to_string()).await;
    stream.read_until("\"content\":\"A", 2).await;
    fail_now.notify_one();
    assert_eq!(stream.finish().await.body["error"]["code"], "vendor_disconnected");
    eventually(|| rig.vendor.messages()[0].abandoned).await;

    rig.script([say("A start"), stall()]);
    rig.script_raw(500, "application/json", "{}");
    assert_eq!(rig.client.chat(ask(&[user("y")], 2, false)).await.status, 502);
    eventually(|| rig.vendor.messages()[2].abandoned).await;
}

#[tokio::test]
async fn a_client_that_leaves_stops_every_choice() {
    let rig = Rig::start().await;
    (0..2).for_each(|_| rig.script([say("A start"), stall()]));
    let body = with(ask(&[user("x")], 2, true), json!({"model": "mai"}));
    let mut stream = rig.client.open("POST", "/v1/chat/completions", body.to_string()).await;
    stream.read_until("A start", 2).await;
    drop(stream);
    eventually(|| rig.vendor.messages().iter().all(|sent| sent.abandoned)).await;
}

#[tokio::test]
async fn an_idempotency_key_repeats_every_choice() {
    let rig = Rig::start().await;
    let client = rig.client.header("idempotency-key", "k");
    ["Red.", "Tan."].iter().for_each(|text| rig.script([say(text)]));
    let first = client.chat(ask(&[user("x")], 2, false)).await;
    for stream in [false, true] {
        assert_eq!(messages_of(&client.chat(ask(&[user("x")], 2, stream)).await), messages_of(&first));
    }
    assert_eq!(rig.vendor.messages().len(), 2);
}

#[tokio::test]
async fn choices_are_refused_before_any_vendor_call_if_they_pass_a_limit_or_could_run_a_tool_twice() {
    let server = McpServer::start().await;
    let setup = Setup { top: "limits.turns = 4", model: "mcp_servers = ['shop']", ..Setup::default() };
    let rig = Rig::with(Setup { tail: &server.table("shop"), ..setup }).await;
    let without_tools = |n| with(ask(&[user("x")], n, false), json!({"tool_choice": "none"}));
    assert_has(rig.client.chat(without_tools(5)).await.error(), "limits.turns");
    assert_eq!(messages_of(&rig.client.chat(without_tools(2)).await).len(), 2);
    rig.client.chat(ask(&[user("x")], 2, true)).await.invalid("n", "MCP tool");
    assert_eq!(rig.vendor.messages().len(), 2);
}
