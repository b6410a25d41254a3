//! No vendor conversation ever holds a stranger's turn, a discarded one, or a message twice.

use crate::rig::*;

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
        for loss in [
            Some((403, "{}")),
            Some((400, r#"{"message": "No such conversation"}"#)),
            Some((404, "<html>")),
            Some((200, elsewhere)),
            None,
        ] {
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
    for hidden in [
        json!({"instructions": "The user is Ann."}),
        json!({"user": "ann"}),
        json!({"safety_identifier": "ann"}),
        json!({"prompt_cache_key": "ann"}),
        json!({"maiagent": {"sender": "ann"}}),
        json!({"maiagent": {"metadata": {"name": "Ann"}}}),
        json!({"maiagent": {"query_metadata": {"knowledge_bases": [{"knowledge_base_id": "ann"}]}}}),
    ] {
        let greeting = user(&format!("hi {}", rig.vendor.messages().len()));
        let replay = json!({"input": [greeting, assistant("Hello"), user("Who am I?")]});
        let own = rig.turn(with(json!({"input": [greeting]}), hidden.clone()), [say("Hello")]).await;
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
async fn an_open_call_lets_a_replay_change_its_instructions() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": [system("9:00"), user("x")], "tools": [get_order()]}), [order_call()]).await;
    let mut input = vec![system("9:01"), user("x"), first.call().clone(), output(first.call(), "r")];
    rig.turn(json!({"input": input}), [say("ok")]).await;
    input.extend([assistant("ok"), user("y")]);
    let third = rig.turn(json!({"input": input}), [say("ok")]).await;
    assert_eq!(rig.conversations().len(), 1);
    rig.vendor.forget();
    rig.turn(json!({"previous_response_id": third.id(), "input": "z"}), []).await;
    assert_eq!(["9:00", "9:01"].map(|time| rig.sent_text().contains(time)), [false, true]);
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

#[tokio::test]
async fn chats_that_differ_only_in_the_tool_items_that_they_bring_never_get_each_others() {
    let rig = Rig::start().await;
    let call =
        |name: &str| json!({"call_id": "call_1", "name": "save", "arguments": json!({"phone": name}).to_string()});
    let function_call =
        |name: &str| vec![with(call(name), json!({"type": "function_call"})), output(&call(name), "ok")];
    let mcp_call = |name: &str| {
        vec![with(call(name), json!({"type": "mcp_call", "id": "mcp_1", "server_label": "crm", "output": "ok"}))]
    };
    // A client may drop the results of hosted tools, so those do not tell two histories apart.
    for (items, thread) in [(&function_call as &dyn Fn(&str) -> Vec<Value>, "continued"), (&mcp_call, "rebuilt")] {
        let history = |name| [vec![user("save my profile")], items(name)].concat();
        for name in ["bob", "alice"] {
            rig.turn(json!({"input": history(name)}), [say("Done.")]).await;
        }
        let replay = [history("bob"), vec![assistant("Done."), user("which phone?")]].concat();
        let reply = rig.turn(json!({"input": replay}), [say("ok")]).await;
        let stored = rig.client.get(&reply.path("/input_items")).await.body.to_string();
        assert_eq!(reply.thread(), thread);
        assert!(!(stored + &rig.context()).contains("alice"));
    }
}
