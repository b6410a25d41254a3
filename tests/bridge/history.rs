//! Each way of continuing uses one vendor conversation, and sends only what is new.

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
async fn a_repeat_is_found_even_when_the_client_has_rewritten_part_of_it() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "hi"}), [say("Hello\n")]).await;
    let trimmed = [user("hi"), assistant("Hello"), user("9:00 go")];
    let second = rig.turn(json!({"previous_response_id": first.id(), "input": trimmed}), [say("ok")]).await;
    let asked = json!({"conversation": second.conversation(), "tools": [get_order()], "input": trimmed});
    let third = rig
        .turn(with(asked, json!({"input": [trimmed[0], trimmed[1], user("again")], "store": false})), [order_call()])
        .await;
    let input = [user("again"), third.call().clone(), output(third.call(), "r")];
    rig.turn(json!({"conversation": second.conversation(), "input": input}), []).await;
    assert_eq!(rig.conversations(), [["hi".to_owned(), "9:00 go".to_owned(), "again".to_owned(), order_result("r")]]);
}

#[tokio::test]
async fn new_words_beside_tool_outputs_are_never_taken_for_a_repeat() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "yes", "tools": [get_order()]}), [say("ok")]).await;
    let next = |input: Value| json!({"conversation": first.conversation(), "input": input});
    let second = rig.turn(next(json!("look it up")), [order_call()]).await;
    let result = output(second.call(), "r");
    rig.turn(next(json!([user("yes"), result])), [say("ok")]).await;
    assert_has(&rig.sent_text(), "\nyes\n");

    let third = rig.turn(next(json!("again")), [order_call()]).await;
    let result = output(third.call(), "r");
    rig.turn(next(json!([result])), [say("ok")]).await;
    rig.post(next(json!([user("new"), result]))).await.invalid("input[1].call_id", "no open call");
}

#[tokio::test]
async fn an_instruction_that_returns_to_an_earlier_value_is_the_last_word() {
    let rig = Rig::start().await;
    for by_id in [true, false] {
        let (mut previous, mut all) = (Value::Null, Vec::new());
        for (language, sent) in [("French", "French"), ("German", "German"), ("French", "French")] {
            let new = [system(language), user("q")];
            all.extend(new.clone());
            let body =
                if by_id { json!({"previous_response_id": previous, "input": new}) } else { json!({"input": all}) };
            let reply = rig.turn(body, [say("a")]).await;
            assert_has(&rig.sent_text(), &format!("```\n{sent}\n```"));
            all.extend_from_slice(reply.output());
            previous = reply.id().clone();
        }
    }
    assert_eq!(rig.conversations().len(), 2);
}

#[tokio::test]
async fn a_new_message_before_the_parents_echoed_call_is_heard_and_a_repeated_one_is_not() {
    let rig = Rig::of_all_kinds().await;
    for model in ["mai", "chat"] {
        let first =
            rig.turn(json!({"model": model, "input": "old words", "tools": [get_order()]}), [order_call()]).await;
        let input = json!([user("old words"), user("new words"), first.call(), output(first.call(), "shipped")]);
        rig.turn(json!({"model": model, "previous_response_id": first.id(), "input": input}), [say("ok")]).await;
        rig.assert_heard_once(&["old words", "new words", "shipped"]);
    }
}

#[tokio::test]
async fn a_question_that_comes_back_beside_an_id_is_heard_again_only_if_it_has_new_words() {
    let rig = Rig::start().await;
    let asked = "Our policy allows refunds within a month. It is 9:00. Refund order 7.";
    for (again, times) in [
        (asked, 1),
        ("Refund order 7.", 1),
        ("Do not refund order 7. Refund order 7.", 2),
        (&asked.replace("9:00", "9:01"), 2),
    ] {
        for beat in [say("Done."), order_call()] {
            let first = rig.turn(json!({"input": asked, "tools": [get_order()]}), [beat]).await;
            let next = if first.types() == ["message"] { user("Thanks.") } else { output(first.call(), "refunded") };
            let input = json!([user(again), first.call(), next]);
            rig.turn(json!({"previous_response_id": first.id(), "input": input}), [say("ok")]).await;
            assert_eq!(rig.context().matches("Refund order 7.").count(), times, "{}", rig.context());
        }
    }
}

#[tokio::test]
async fn words_that_were_said_long_ago_are_new_before_the_parents_echoed_text_and_call() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "yes", "tools": [get_order()]}), [say("Good.")]).await;
    let body = json!({"previous_response_id": first.id(), "input": "Cancel it."});
    let second = rig.turn(body, [say("Looking."), order_call()]).await;
    let call = &second.output()[1];
    let input = json!([user("yes"), assistant("Looking."), call, output(call, "shipped")]);
    rig.turn(json!({"previous_response_id": second.id(), "input": input}), [say("ok")]).await;
    assert_has(&rig.sent_text(), "yes");
}

#[tokio::test]
async fn a_new_message_and_an_output_among_the_parents_echoed_items_are_heard() {
    let rig = Rig::of_all_kinds().await;
    for (model, place) in ["mai", "chat"].into_iter().flat_map(|model| (1..5).map(move |place| (model, place))) {
        let beats = [say("Looking."), order_call(), call("get_order", json!({"orderId": "B2"}))];
        let first = rig.turn(json!({"model": model, "input": "old words", "tools": [get_order()]}), beats).await;
        let [text, one, two] = first.output() else { panic!("{}", first.body) };
        let mut input = vec![text.clone(), one.clone(), output(one, "shipped"), two.clone(), output(two, "lost")];
        input.insert(place, user("new words"));
        rig.turn(json!({"model": model, "previous_response_id": first.id(), "input": input}), [say("ok")]).await;
        rig.assert_heard_once(&["old words", "new words", "shipped", "lost"]);
    }
}

#[tokio::test]
async fn a_replay_whose_parent_is_deleted_meanwhile_does_not_bring_its_conversation_back() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "q1"}), [say("a1")]).await;
    let (wait, release) = gate();
    rig.script([wait, say("a2")]);
    let replay = rig.client.spawn(json!({"input": [user("q1"), first.call(), user("q2")]}));
    rig.vendor_has(2).await;
    assert_eq!(rig.client.delete(&first.path("")).await.status, 200);
    release.notify_one();
    assert_ne!(replay.await.unwrap().completed().conversation(), first.conversation());
}

#[tokio::test]
async fn a_message_before_the_quoted_reply_of_the_parent_is_heard() {
    let rig = Rig::of_all_kinds().await;
    for model in KINDS {
        let first = rig.turn(json!({"model": model, "input": "Write a line."}), [say("Roses are red.")]).await;
        let input = json!([user("Translate this:"), first.output()[0]]);
        let reply = rig.turn(json!({"model": model, "previous_response_id": first.id(), "input": input}), []).await;
        assert_eq!(reply.thread(), "continued");
        rig.assert_heard_once(&["Write a line.", "Translate this:"]);
    }
}

#[tokio::test]
async fn a_developer_message_before_the_quoted_reply_adds_to_the_system_prompt() {
    let rig = Rig::of_all_kinds().await;
    let first = rig.turn(json!({"model": "chat", "input": [system("Be kind."), user("One.")]}), [say("Hello.")]).await;
    let input = json!([{"role": "developer", "content": "Be brief."}, first.output()[0], user("Two.")]);
    rig.turn(json!({"model": "chat", "previous_response_id": first.id(), "input": input}), []).await;
    rig.assert_heard_once(&["Be kind.", "Be brief.", "Hello.", "Two."]);
}

#[tokio::test]
async fn every_output_of_one_call_is_heard_in_order() {
    let rig = Rig::of_all_kinds().await;
    let tools = json!([{"type": "custom", "name": "exec"}]);
    for (model, by_id) in ["mai", "rebyte", "chat"].into_iter().flat_map(|model| [(model, false), (model, true)]) {
        let ask = |earlier: &Outcome, history: &[Value], new: &[Value]| match by_id {
            true => json!({"model": model, "previous_response_id": earlier.id(), "input": new}),
            false => json!({"model": model, "tools": tools, "input": ([history, new].concat())}),
        };
        let mut history = vec![user("Run it.")];
        let run = call("exec", json!({"input": "print()"}));
        let first = rig.turn(json!({"model": model, "input": history, "tools": tools}), [run]).await;
        let printed = |text| with(output(first.call(), text), json!({"type": "custom_tool_call_output"}));
        history.extend_from_slice(first.output());
        let outputs = ["alpha", "beta", "gamma"].map(printed);
        let second = rig.turn(ask(&first, &history, &outputs), [say("Running.")]).await;
        assert_has(&rig.context(), "alpha\nbeta\ngamma");

        history.extend(outputs.into_iter().chain(second.output().iter().cloned()));
        let third = rig.turn(ask(&second, &history, &[printed("delta")]), [say("Done.")]).await;
        assert_eq!([second.thread(), third.thread()], ["continued"; 2], "{model}");
        rig.assert_heard_once(&["alpha", "gamma", "delta"]);
    }
}

#[tokio::test]
async fn the_system_message_of_an_unstored_conversation_holds_or_the_turn_is_refused() {
    let rig = Rig::start().await;
    let conversation = rig.client.post_to("/v1/conversations", json!({})).await;
    let ask = |instructions: &str, input: Value| json!({"conversation": conversation.id(), "store": false, "instructions": instructions, "input": input});
    rig.turn(ask("Be kind.\nIt is 9:00.", json!([system("Speak French."), user("One.")])), [say("Un.")]).await;
    for number in 0..25 {
        rig.turn(ask("Be kind.\nIt is 9:00.", json!(format!("Question {number}"))), [say("Oui.")]).await;
        assert_eq!(rig.sent_text(), format!("Question {number}"));
    }
    rig.turn(ask("Be kind.\nIt is 9:01.", json!([system("Use metres."), user("Two.")])), [say("Deux.")]).await;
    rig.assert_heard_once(&["Be kind.", "Speak French.", "9:01", "Use metres."]);
    assert!(!String::from_utf8_lossy(&rig.stored_bytes()).contains("French"));

    assert_has(
        rig.post(ask("Be stern.", json!("Three."))).await.refused(400, "history_not_stored"),
        "send those again",
    );
    let input = json!([system("Speak French."), system("Use metres."), user("Three.")]);
    rig.turn(ask("Be stern.", input), [say("Trois.")]).await;
    assert_has(&rig.sent_text(), "earlier:\n```\nBe stern.\n\nSpeak French.\n\nUse metres.\n```");
    assert_eq!(rig.conversations().len(), 1);
}
