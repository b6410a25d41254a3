//! Each way of continuing uses one vendor conversation, and none ever holds a stranger's or a discarded turn.

use crate::rig::*;

/// What a client has seen so far.
struct Seen<'a> {
    /// Every item, the new ones included.
    all: &'a [Value],
    new: &'a [Value],
    first: &'a Outcome,
    last: &'a Outcome,
}

fn without(item: &Value, fields: &[&str]) -> Value {
    item.as_object()
        .unwrap()
        .iter()
        .filter(|(key, _)| !fields.contains(&key.as_str()))
        .map(|(k, v)| (k.clone(), v.clone()))
        .collect()
}

fn is_ours(item: &Value) -> bool {
    item.get("id").is_some()
}

/// As Pydantic AI and LlamaIndex replay: no ids, plain strings, other argument bytes.
fn rewritten(item: &Value) -> Value {
    match item["type"].as_str() {
        Some("message") => assistant(item["content"][0]["text"].as_str().unwrap()),
        Some("function_call") => {
            with(without(item, &["id", "status"]), json!({"arguments": "{ \"order_id\": \"A1024\" }"}))
        }
        _ => item.clone(),
    }
}

fn referenced(item: &Value) -> Value {
    if is_ours(item) { json!({"type": "item_reference", "id": item["id"]}) } else { item.clone() }
}

/// A greeting, two tool rounds and a follow-up, where the user and the model both repeat themselves.
async fn assert_one_conversation(store: bool, style: impl Fn(Seen<'_>) -> Value) {
    for (stream, top) in [(false, ""), (true, "[store]\nurl = 'memory:'")] {
        let rig = Rig::with(Setup { top, ..Setup::default() }).await;
        let common = json!({"tools": [get_order()], "stream": stream, "store": store});
        let mut all = vec![system("Be brief."), user("go")];
        let mut replies = vec![rig.turn(with(common.clone(), json!({"input": all})), [say("ok")]).await];
        for beats in [vec![say("ok"), order_call()], vec![order_call()], vec![say("ok")], vec![say("ok")]] {
            let last = replies.last().unwrap();
            all.extend_from_slice(last.output());
            all.push(if last.call()["type"] == "function_call" { output(last.call(), "r") } else { user("go") });
            let body = style(Seen { all: &all, new: &all[all.len() - 1..], first: &replies[0], last });
            replies.push(rig.turn(with(common.clone(), body), beats).await);
            assert_eq!(replies.last().unwrap().thread(), "continued");
        }
        let conversations = rig.conversations();
        assert_eq!(conversations.len(), 1);
        assert_eq!(conversations[0][1..], ["go".to_owned(), order_result("r"), order_result("r"), "go".to_owned()]);

        // What was stored is the same history, whichever way it arrived.
        if store {
            rig.vendor.forget();
            rig.turn(json!({"previous_response_id": replies[4].id(), "input": "end"}), [say("bye")]).await;
            let counts = ["Be brief.", "\ngo\n", "\nok\n", "\nr\n", "Your earlier call"]
                .map(|part| rig.sent_text().matches(part).count());
            assert_eq!(counts, [1, 3, 4, 2, 2], "{}", rig.sent_text());
        }
    }
}

#[tokio::test]
async fn by_previous_response_id() {
    assert_one_conversation(true, |seen| json!({"previous_response_id": seen.last.id(), "input": seen.new})).await;
}

#[tokio::test]
async fn by_conversation() {
    assert_one_conversation(true, |seen| json!({"conversation": seen.first.conversation(), "input": seen.new})).await;
    assert_one_conversation(true, |seen| json!({"conversation": seen.last.body["conversation"], "input": seen.new}))
        .await;
}

#[tokio::test]
async fn by_replay_with_or_without_ids_and_storage() {
    for store in [true, false] {
        assert_one_conversation(store, |seen| json!({"input": seen.all})).await;
        assert_one_conversation(store, |seen| json!({"input": seen.all.iter().map(rewritten).collect::<Value>()}))
            .await;
    }
}

#[tokio::test]
async fn by_item_reference() {
    assert_one_conversation(true, |seen| json!({"input": seen.all.iter().map(referenced).collect::<Value>()})).await;
}

#[tokio::test]
async fn by_an_id_and_the_whole_history() {
    let input = |seen: &Seen| seen.all.iter().map(rewritten).collect::<Value>();
    assert_one_conversation(true, |seen| json!({"previous_response_id": seen.last.id(), "input": input(&seen)})).await;
}

#[tokio::test]
async fn by_a_stale_id_and_the_steps_since() {
    let input = |seen: &Seen| seen.all[..1].iter().chain(&seen.all[3..]).map(referenced).collect::<Value>();
    assert_one_conversation(true, |seen| json!({"previous_response_id": seen.first.id(), "input": input(&seen)})).await;
}

#[tokio::test]
async fn by_a_conversation_and_all_that_the_application_said_in_this_run() {
    assert_one_conversation(true, |seen| {
        let run = &seen.all[seen.all.iter().rposition(|item| item["role"] == "user").unwrap()..];
        let input: Vec<_> = seen.all[..1].iter().chain(run).filter(|item| !is_ours(item)).collect();
        json!({"conversation": seen.first.conversation(), "input": input})
    })
    .await;
}

#[tokio::test]
async fn by_a_different_way_each_turn() {
    assert_one_conversation(true, |seen| match seen.all.len() {
        4 | 11 => json!({"input": seen.all}),
        7 => json!({"conversation": seen.first.conversation(), "input": seen.new}),
        _ => json!({"previous_response_id": seen.last.id(), "input": seen.new}),
    })
    .await;
}

#[tokio::test]
async fn a_replay_may_pair_each_call_with_its_output_or_put_the_text_last() {
    let rig = Rig::start().await;
    for order in [[0, 1, 3, 2, 4], [1, 2, 0, 3, 4]] {
        let first =
            rig.turn(json!({"input": "x", "tools": [get_order()]}), [say("wait"), order_call(), order_call()]).await;
        let [text, a, b] = first.output() else { panic!("three items expected") };
        let items = [text.clone(), a.clone(), b.clone(), output(a, "1"), output(b, "2")];
        let input: Vec<_> = [user("x")].into_iter().chain(order.map(|at| items[at].clone())).collect();
        assert_eq!(rig.turn(json!({"input": input}), [say("ok")]).await.thread(), "continued");
    }
}

#[tokio::test]
async fn an_empty_answer_that_the_client_drops_still_continues() {
    let rig = Rig::start().await;
    rig.turn(json!({"input": [user("x")]}), []).await;
    let reply = rig.turn(json!({"input": [user("x"), system("Answer, please.")]}), [say("ok")]).await;
    assert_eq!(reply.thread(), "continued");
    assert!(rig.sent_text().ends_with("```\nAnswer, please.\n```\n\nPlease continue."));
}

#[tokio::test]
async fn unstored_turns_continue_a_stored_history_by_id_or_reference() {
    let rig = Rig::start().await;
    for style in ["previous_response_id", "item_reference"] {
        let first = rig.turn(json!({"input": "1"}), [say("a")]).await;
        let body = match style {
            "item_reference" => json!({"input": [user("1"), {"id": first.output()[0]["id"]}, user("2")]}),
            _ => json!({"previous_response_id": first.id(), "input": "2"}),
        };
        let second = rig.turn(with(body, json!({"store": false})), [say("b")]).await;
        assert_eq!(
            (second.thread(), rig.sent_text().as_str(), second.conversation()),
            ("continued", "2", &Value::Null)
        );
        rig.post(json!({"previous_response_id": second.id(), "input": "3"}))
            .await
            .refused(400, "previous_response_not_found");
        assert_eq!(
            rig.post(json!({"input": [referenced(&second.output()[0]), user("3")]})).await.body["error"]["param"],
            "input[0].id"
        );
    }
}

#[tokio::test]
async fn a_conversation_moves_on_without_content_but_then_cannot_be_rebuilt() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "hello", "tools": [get_order()]}), [say("hi")]).await;
    let unstored = |input: Value| json!({"conversation": first.conversation(), "store": false, "input": input});
    let second = rig.turn(unstored(json!("private question")), [order_call()]).await;
    let third = rig.turn(unstored(json!([output(second.call(), "private result")])), [say("private answer")]).await;
    assert_eq!(
        rig.conversations(),
        [["hello".to_owned(), "private question".to_owned(), order_result("private result")]]
    );
    assert!(!String::from_utf8_lossy(&rig.stored_bytes()).contains("private"));
    rig.post(json!({"previous_response_id": third.id(), "input": "x"}))
        .await
        .refused(400, "previous_response_not_found");
    rig.vendor.forget();
    rig.post(unstored(json!("more"))).await.refused(400, "history_not_stored");
}

#[tokio::test]
async fn a_history_that_the_bridge_never_saw_is_rebuilt_whole() {
    let rig = Rig::start().await;
    let call = json!({"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"});
    let input = json!([user("pick 7"), call, assistant("wait"), output(&call, "1"), assistant("ok"), user("which?")]);
    assert_eq!(rig.turn(json!({"input": input, "store": false}), [say("7")]).await.thread(), "rebuilt");
    let sections = [
        "Transcript of the conversation so far:",
        "Message from the user:\n```\npick 7\n```",
        "Your earlier reply:\n```\nwait\n```",
        "Your earlier call to tool f (toolCallId: c1):\n```\n{}\n```",
        "Execution result for tool f (toolCallId: c1):\n```\n1\n```",
        "Your earlier reply:\n```\nok\n```",
        "End of the transcript.",
        "Message from the user:\n```\nwhich?\n```",
    ];
    assert_eq!(rig.sent_text(), sections.join("\n\n"));
}

#[tokio::test]
async fn branches_edits_and_retries_are_rebuilt_without_the_discarded_turn() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "one"}), [say("first")]).await;
    let trunk = rig.turn(json!({"previous_response_id": first.id(), "input": "two"}), [say("discarded")]).await;
    assert_eq!(trunk.conversation(), first.conversation());
    for body in [
        json!({"previous_response_id": first.id(), "input": "branch"}),
        json!({"previous_response_id": first.id(), "input": "two"}),
        json!({"input": [user("one"), first.output()[0], user("two")]}),
        json!({"input": [user("one"), first.output()[0], user("two"), assistant("edited"), user("three")]}),
    ] {
        let reply = rig.turn(body, [say("other")]).await;
        assert_eq!(reply.thread(), "rebuilt");
        assert_ne!(reply.conversation(), first.conversation());
        assert!(rig.sent_text().contains("first") && !rig.sent_text().contains("discarded"));
    }
    assert_eq!(
        rig.turn(json!({"conversation": first.conversation(), "input": "three"}), [say("ok")]).await.thread(),
        "continued"
    );
    assert_eq!(rig.conversations()[0], ["one", "two", "three"]);
}

#[tokio::test]
async fn turns_that_the_vendor_missed_follow_the_longest_known_prefix() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "one"}), [say("first")]).await;
    let input = json!([user("one"), first.output()[0], user("two"), assistant("canned"), user("three")]);
    assert_eq!(rig.turn(json!({"input": input}), [say("ok")]).await.thread(), "continued");
    assert!(rig.sent_text().contains("canned") && !rig.sent_text().contains("first"));
}

#[tokio::test]
async fn a_conversation_that_the_vendor_lost_is_rebuilt_within_the_request() {
    let rig = Rig::start().await;
    let elsewhere = r#"{"conversationId": "another", "content": "Who are you?", "done": true}"#;
    for stream in [false, true] {
        for loss in [Some((403, "{}")), Some((404, "<html>")), Some((200, elsewhere)), None] {
            let first = rig.turn(json!({"input": "Where is A1024?", "tools": [get_order()]}), [order_call()]).await;
            loss.map_or_else(|| rig.vendor.forget(), |(status, body)| rig.script_raw(status, "application/json", body));
            let input = [output(first.call(), "shipped")];
            let second = rig
                .turn(json!({"previous_response_id": first.id(), "input": input, "stream": stream}), [say("Friday")])
                .await;
            assert_eq!((second.thread(), second.text(), rig.sent_tools().len()), ("rebuilt", "Friday", 1));
            assert!(rig.sent_text().contains("Where is A1024?") && rig.sent_text().contains("shipped"));
            assert_eq!(
                rig.turn(json!({"previous_response_id": second.id(), "input": "thanks"}), []).await.thread(),
                "continued"
            );
        }
    }
}

#[tokio::test]
async fn concurrent_turns_from_one_parent_use_separate_vendor_conversations() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "one"}), [say("a")]).await;
    let (wait, release) = gate();
    rig.script([wait, say("slow")]);
    let slow = rig.client.spawn(json!({"previous_response_id": first.id(), "input": "left"}));
    rig.vendor_has(2).await;
    let quick = rig.turn(json!({"previous_response_id": first.id(), "input": "right"}), [say("quick")]).await;
    release.notify_one();
    let slow = slow.await.unwrap().completed();
    assert_eq!((slow.thread(), quick.thread()), ("continued", "rebuilt"));
    assert_ne!(slow.conversation(), quick.conversation());
    assert_eq!(rig.conversations()[0], ["one", "left"]);
}

#[tokio::test]
async fn a_second_turn_on_a_busy_conversation_is_refused_before_any_vendor_call() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "one"}), [say("a")]).await;
    let next = |text: &str| json!({"conversation": first.conversation(), "input": text});
    let (wait, release) = gate();
    rig.script([wait, say("b")]);
    let running = rig.client.spawn(next("two"));
    rig.vendor_has(2).await;
    rig.post(next("rival")).await.refused(400, "conversation_locked");
    release.notify_one();
    running.await.unwrap().completed();
    rig.turn(next("three"), [say("c")]).await;
    assert_eq!(rig.conversations(), [["one", "two", "three"]]);
}

#[tokio::test]
async fn tool_outputs_sent_twice_to_a_conversation_get_the_stored_response() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "x", "tools": [get_order()]}), [order_call()]).await;
    let body = json!({"conversation": first.conversation(), "instructions": "Be brief.", "input": [output(first.call(), "r")]});
    let second = rig.turn(body.clone(), [say("One more."), order_call()]).await;
    for stream in [false, true] {
        assert_eq!(rig.post(with(body.clone(), json!({"stream": stream}))).await.body, second.body);
    }
    let changed = json!({"conversation": first.conversation(), "input": [output(first.call(), "other")]});
    rig.post(changed).await.invalid("input[0].call_id", "no open call");
    assert_eq!(rig.vendor.messages().len(), 2);
}

#[tokio::test]
async fn chats_that_began_with_the_same_words_keep_their_own_threads() {
    let rig = Rig::start().await;
    let a = rig.turn(json!({"input": "hi"}), [say("Hello")]).await;
    let b = rig.turn(json!({"input": "hi"}), [say("Hello")]).await;
    let replay = |first: &Outcome, text: &str| json!({"input": [user("hi"), first.output()[0], user(text)]});
    rig.turn(replay(&a, "from a"), []).await;
    assert_eq!(rig.turn(replay(&a, "a again"), []).await.thread(), "rebuilt", "b's thread is free, but it is b's");
    rig.turn(replay(&b, "from b"), []).await;
    assert_eq!(rig.conversations()[..2], [["hi", "from a"], ["hi", "from b"]]);
}

#[tokio::test]
async fn a_replay_without_ids_never_inherits_hidden_context() {
    let rig = Rig::start().await;
    let replay = json!({"input": [user("hi"), assistant("Hello"), user("Who am I?")]});
    for hidden in [
        json!({"instructions": "The user is Ann."}),
        json!({"user": "ann"}),
        json!({"safety_identifier": "ann"}),
        json!({"prompt_cache_key": "ann"}),
        json!({"maiagent": {"sender": "ann"}}),
        json!({"maiagent": {"query_metadata": {"knowledge_bases": ["ann"]}}}),
    ] {
        let own = rig.turn(with(json!({"input": "hi"}), hidden.clone()), [say("Hello")]).await;
        assert_eq!(rig.turn(replay.clone(), [say("?")]).await.thread(), "rebuilt", "{hidden}");
        let next = rig.turn(with(replay.clone(), hidden.clone()), [say("Ann")]).await;
        assert_eq!(next.thread(), "continued", "{hidden}");
        assert_ne!(next.conversation(), own.conversation(), "equal words give no right to a conversation");
    }

    let first = rig.turn(json!({"input": "hey", "instructions": "The user is Ann."}), [say("Hello")]).await;
    rig.turn(json!({"previous_response_id": first.id(), "input": "ok"}), [say("Fine")]).await;
    let input = [user("hey"), assistant("Hello"), user("ok"), assistant("Fine"), user("Who am I?")];
    assert_eq!(
        rig.turn(json!({"input": input}), []).await.thread(),
        "rebuilt",
        "earlier instructions are hidden context too"
    );
}

#[tokio::test]
async fn an_id_of_ours_lets_a_replay_change_its_instructions() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": [system("9:00"), user("x")], "tools": [get_order()]}), [order_call()]).await;
    let mut input = vec![system("9:01"), user("x"), rewritten(first.call()), output(first.call(), "r")];
    rig.turn(json!({"input": input}), [say("ok")]).await;
    input[0] = system("9:02");
    input.extend([assistant("ok"), user("y")]);
    let third = rig.turn(json!({"input": input}), [say("ok")]).await;
    assert_eq!(rig.conversations().len(), 1);
    rig.vendor.forget();
    rig.turn(json!({"previous_response_id": third.id(), "input": "z"}), []).await;
    assert_eq!(["9:00", "9:01", "9:02"].map(|time| rig.sent_text().contains(time)), [false, false, true]);
}

#[tokio::test]
async fn another_chatbot_gets_the_history_and_not_the_thread() {
    let model = format!("[models.other]\nbackend = 'mai'\ntarget = '{}'", sandbox::PLAIN_CHATBOT);
    let rig = Rig::with(Setup { model: &model, ..Setup::default() }).await;
    let first = rig.turn(json!({"input": "one"}), [say("a")]).await;
    assert_eq!(
        rig.turn(json!({"model": "other", "previous_response_id": first.id(), "input": "two"}), []).await.thread(),
        "rebuilt"
    );
}
