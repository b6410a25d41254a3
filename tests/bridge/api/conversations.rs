//! Conversations and their items.

use crate::rig::*;

#[tokio::test]
async fn a_conversation_is_created_updated_and_deleted() {
    let rig = Rig::start().await;
    let made =
        rig.client.post_to("/v1/conversations", json!({"metadata": {"topic": "a"}, "items": [user("one")]})).await;
    assert_eq!(rig.client.get(&made.path("")).await.body, made.body);
    let updated = rig.client.post_to(&made.path(""), json!({"metadata": {"topic": "b"}})).await;
    assert_eq!(updated.body, with(made.body.clone(), json!({"metadata": {"topic": "b"}})));

    let reply = rig.turn(json!({"conversation": {"id": made.id()}}), [say("a")]).await;
    assert_eq!((reply.conversation(), rig.sent_text().as_str()), (made.id(), "one"));
    assert_eq!(rig.client.get(&made.path("")).await.body, updated.body);

    assert_eq!(rig.client.delete(&made.path("")).await.body["deleted"], true);
    for rest in ["", "/items"] {
        rig.client.get(&made.path(rest)).await.refused(404, "not_found");
    }
    rig.post(json!({"conversation": made.id(), "input": "x"})).await.refused(404, "not_found");
    rig.client.get(&reply.path("")).await.completed();

    let empty = rig.client.send("POST", "/v1/conversations", "").await;
    rig.post(json!({"conversation": empty.id()})).await.invalid("input", "empty");
}

#[tokio::test]
async fn every_kind_of_vendor_sees_the_edited_history() {
    let rig = Rig::of_all_kinds().await;
    for kind in KINDS {
        let made = rig.client.post_to("/v1/conversations", json!({"items": [system("Be brief.")]})).await;
        let turn = async |words: &str, answer| {
            rig.turn(json!({"model": kind, "conversation": made.id(), "input": words}), [say(answer)]).await
        };
        turn("My pin is 1234.", "Noted.").await;
        let added = rig
            .client
            .post_to(&made.path("/items"), json!({"items": [user("I moved."), assistant("Where to?")]}))
            .await;
        assert_eq!(added.listed(), ["I moved.", "Where to?"]);
        turn("Oslo.", "Nice.").await;
        rig.assert_heard_once(&["Be brief.", "1234", "I moved.", "Where to?", "Oslo."]);

        let before = rig.client.get(&made.path("/items?order=asc")).await;
        assert_eq!(
            before.listed(),
            ["Be brief.", "My pin is 1234.", "Noted.", "I moved.", "Where to?", "Oslo.", "Nice."]
        );
        assert_eq!(before.body["data"][3], added.body["data"][0], "an item keeps its id");
        let pin = made.path(&format!("/items/{}", before.body["data"][1]["id"].as_str().unwrap()));
        assert_eq!(rig.client.get(&pin).await.body, before.body["data"][1]);
        assert_eq!(rig.client.delete(&pin).await.body, made.body);
        rig.client.get(&pin).await.refused(404, "not_found");

        turn("And now?", "Rest.").await;
        rig.assert_heard_once(&["Be brief.", "Noted.", "I moved.", "Oslo.", "Nice.", "And now?"]);
        assert!(!rig.context().contains("1234"), "{kind}");
        assert_eq!(rig.client.get(&made.path("/items?order=asc")).await.body["data"][1], before.body["data"][2]);
        assert_eq!(turn("Thanks.", "Bye.").await.thread(), "continued");
    }
}

#[tokio::test]
async fn an_output_may_be_added_as_an_item_and_tools_outlast_an_edit() {
    let rig = Rig::start().await;
    let made = rig.client.post_to("/v1/conversations", json!({})).await;
    let first =
        rig.turn(json!({"conversation": made.id(), "input": "x", "tools": [get_order()]}), [order_call()]).await;
    rig.client.post_to(&made.path("/items"), json!({"items": [output(first.call(), "r")]})).await;
    let second = rig.turn(json!({"conversation": made.id()}), [say("a")]).await;
    assert_eq!(rig.sent_text(), order_result("r"));

    let remove =
        async |item: &Value| rig.client.delete(&made.path(&format!("/items/{}", item["id"].as_str().unwrap()))).await;
    remove(second.call()).await;
    rig.turn(json!({"conversation": made.id(), "input": "y"}), [say("b")]).await;
    assert_eq!(rig.sent_tools(), ["get_order"]);
    remove(first.call()).await;
    rig.post(json!({"conversation": made.id(), "input": "z"})).await.invalid("conversation", "no open call");
}

#[tokio::test]
async fn during_a_turn_items_are_locked_and_metadata_is_not() {
    let rig = Rig::start().await;
    let made = rig.client.post_to("/v1/conversations", json!({})).await;
    let (wait, release) = gate();
    rig.script([wait, say("a")]);
    let running = rig.client.spawn(json!({"conversation": made.id(), "input": "x"}));
    rig.vendor_has(1).await;
    rig.client.post_to(&made.path("/items"), json!({"items": [user("y")]})).await.refused(400, "conversation_locked");
    rig.client.delete(&made.path("")).await.refused(400, "conversation_locked");
    rig.client.post_to(&made.path(""), json!({"metadata": {"k": "v"}})).await;
    release.notify_one();
    running.await.unwrap().completed();
    assert_eq!(rig.client.get(&made.path("")).await.body["metadata"]["k"], "v");
}

#[tokio::test]
async fn bad_items_are_named_and_change_nothing() {
    let rig = Rig::start().await;
    let made = rig.client.post_to("/v1/conversations", json!({})).await;
    let add = async |body| rig.client.post_to(&made.path("/items"), body).await;
    add(json!({})).await.invalid("items", "required");
    add(json!({"items": [user("fine"), {"role": "king", "content": "x"}]})).await.invalid("items[1].role", "king");
    assert_eq!(rig.client.get(&made.path("/items")).await.listed(), [""; 0]);
}

#[tokio::test]
async fn added_tools_stay_with_their_conversation_and_are_refused_past_the_limit_of_a_turn() {
    let rig = Rig::start().await;
    let loading = |name: &str| json!({"type": "additional_tools", "tools": [function(name, object(json!({})))]});
    let conversation = rig.client.post_to("/v1/conversations", json!({})).await;
    let first = rig.turn(json!({"conversation": conversation.id(), "input": "q"}), [say("a")]).await;
    let items = conversation.path("/items");
    assert_eq!(rig.client.post_to(&items, json!({"items": [loading("mine")]})).await.status, 200);
    let many: Vec<_> = (0..256).map(|n| loading(&format!("t{n}"))).collect();
    rig.client.post_to(&items, json!({"items": many})).await.invalid("items", "256 tool lists");

    rig.turn(json!({"previous_response_id": first.id(), "input": "a branch"}), [say("a")]).await;
    rig.turn(json!({"conversation": conversation.id(), "input": "q"}), [say("a")]).await;
    assert_eq!(rig.sent_tools(), ["mine"]);
}
