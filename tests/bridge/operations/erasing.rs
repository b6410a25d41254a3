//! Erasing a person is complete and final, and takes nothing of anybody else's.

use std::collections::BTreeSet;

use super::*;
use crate::files::{upload, upload_with};

const PHONE: &str = "0912-345-678";

/// Returns the ids of the vendor conversations that an erasure's answer names.
pub(super) fn remaining_in(answer: &Value) -> BTreeSet<String> {
    let named = answer["remaining"]["vendor_conversations"].as_array().unwrap_or_else(|| panic!("{answer}"));
    assert_eq!(answer["vendor_conversations_remaining"], named.len());
    named.iter().map(|entry| entry["id"].as_str().unwrap().to_owned()).collect()
}

/// Waits until a person's export has so many entries of one kind.
async fn until_exported(client: &Client, id: &str, object: &str, count: usize) {
    for _ in 0..3000 {
        let export = client.get(&format!("/v1/end_users/{id}")).await.body;
        if export["data"].as_array().unwrap().iter().filter(|entry| entry["object"] == object).count() == count {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    panic!("the export never had {count} of {object}");
}

#[tokio::test]
async fn erasing_a_person_removes_all_that_is_theirs_and_nothing_else() {
    on_each_store(Setup { kinds: true, ..TWO_TENANTS }, async |rig| {
        let a = rig.tenant("a");
        let file = json!({"role": "user", "content": [{"type": "input_file", "filename": "a.txt", "file_data": "cmVjZWlwdA=="}]});
        let first = a.post(json!({"user": "陳/7", "input": [file]})).await.completed();
        let later = a.post(json!({"model": "chat", "previous_response_id": first.id(), "input": "more"})).await.completed();
        let session = a.post(json!({"model": "rebyte", "safety_identifier": "陳/7", "input": "x"})).await.completed();
        rig.script([say("Hel"), stall()]);
        let job = a.post(json!({"user": "陳/7", "input": "x", "background": true})).await;
        rig.vendor_has(4).await;
        let neighbour = a.post(json!({"user": "陳/70", "input": "x"})).await.completed();
        let namesake = rig.tenant("b").post(json!({"user": "陳/7", "input": "x"})).await.completed();

        until_exported(&a, "%E9%99%B3%2F7", "vendor_record", 4).await;
        let mut counts = a.delete("/v1/end_users/%E9%99%B3%2F7").await.body;
        let named = remaining_in(&counts);
        counts.as_object_mut().unwrap().remove("remaining");
        let expected = json!({
            "id": "陳/7", "object": "end_user.deleted", "deleted": true, "responses": 4, "conversations": 2,
            "attachments": 1, "files": 0, "threads": 2, "vendor_deletions_queued": 2, "vendor_conversations_remaining": 2,
        });
        assert_eq!(counts, expected);
        for erased in [&first, &later, &session, &job] {
            a.get(&erased.path("")).await.refused(404, "not_found");
        }
        a.get(&format!("/v1/conversations/{}", first.conversation().as_str().unwrap())).await.refused(404, "not_found");
        rig.vendor_got("DELETE ", 2).await;
        assert!(rig.vendor.uploads().is_empty());
        let remaining = rig.process.logged("an erased user's conversation remains", 2).await;
        let logged = remaining.iter().map(|line| line["vendor_conversation"].as_str().unwrap().to_owned());
        let expected = BTreeSet::from([0, 3].map(|nth| rig.vendor.messages()[nth].conversation.clone().unwrap()));
        assert_eq!((&named, &logged.collect()), (&expected, &expected));

        a.get(&neighbour.path("")).await.completed();
        rig.tenant("b").get(&namesake.path("")).await.completed();
        assert_eq!(a.delete("/v1/end_users/%E9%99%B3/7").await.body["responses"], 0);
    })
    .await;
}

#[tokio::test]
async fn erasing_reaches_the_uploads_and_the_summary_of_later_turns_that_name_nobody() {
    let mut rig = Rig::start().await;
    let file =
        json!({"role": "user", "content": [{"type": "input_file", "filename": "a.txt", "file_data": "cmVjZWlwdA=="}]});
    let first = rig.turn(json!({"user": "ann", "input": [file]}), [say("a")]).await;
    rig.crash_and_restart(Setup::default());
    let later = rig.turn(json!({"previous_response_id": first.id(), "input": "more"}), [say("b")]).await;
    rig.crash_and_restart(Setup::default());
    rig.script([say("A summary.")]);
    let body = json!({"model": "mai", "previous_response_id": later.id()});
    let summary = rig.client.post_to("/v1/responses/compact", body).await;
    rig.crash_and_restart(Setup::default());
    rig.turn(json!({"previous_response_id": later.id(), "input": "a branch"}), [say("c")]).await;
    assert_eq!(rig.vendor.uploads().len(), 3);
    rig.script([say("Hel"), stall()]);
    let job = rig.post(json!({"previous_response_id": later.id(), "input": "x", "background": true})).await;
    rig.vendor_has(5).await;

    rig.client.delete("/v1/end_users/ann").await;
    rig.client.get(&job.path("")).await.refused(404, "not_found");
    eventually(|| rig.vendor.uploads().is_empty()).await;
    let after_summary = json!({"previous_response_id": summary.id(), "input": "x"});
    rig.post(after_summary).await.refused(400, "previous_response_not_found");
}

#[tokio::test]
async fn erased_words_are_in_no_file_of_the_store_and_deleted_ones_are_gone_after_a_stop() {
    let mut rig = Rig::start().await;
    let keyed = rig.client.header("idempotency-key", "k");
    let long = format!("{PHONE} ").repeat(5000);
    let first = keyed.post(json!({"user": "u", "input": long, "instructions": PHONE, "metadata": {"k": PHONE}})).await;
    rig.turn(json!({"user": "u", "input": PHONE, "background": true, "stream": true}), [say(PHONE)]).await;
    let items = format!("/v1/conversations/{}/items", first.conversation().as_str().unwrap());
    rig.client.post_to(&items, json!({"items": [user(PHONE)]})).await;
    rig.client.chat(json!({"user": "u", "store": true, "messages": [user(PHONE)]})).await;
    let other = rig.turn(json!({"input": "0800-000-123"}), [say("a")]).await;
    assert!(has_text(&rig, PHONE));
    assert_eq!(rig.client.delete("/v1/end_users/u").await.body["responses"], 3);
    assert!(!has_text(&rig, PHONE) && has_text(&rig, "0800-000-123"));

    rig.client.delete(&other.path("")).await;
    rig.process.signal("TERM");
    rig.process.exit().await;
    assert!(!has_text(&rig, "0800-000-123"));
}

#[tokio::test]
async fn a_turn_that_is_running_on_any_replica_stores_nothing_after_an_erasure() {
    let rig = Rig::of_all_kinds().await;
    let (_other, replica) = rig.replica(Setup::default());
    let parent = rig.turn(json!({"user": "ann", "input": "first"}), [say("a")]).await;
    let ways = [
        json!({"user": "ann"}),
        json!({"user": "ann", "model": "chat"}),
        json!({"safety_identifier": "ann", "model": "rebyte", "stream": true}),
        json!({"previous_response_id": parent.id()}),
        json!({"user": "bob", "input": "0800-000-123"}),
    ];
    let mut running = Vec::new();
    for (nth, way) in ways.into_iter().enumerate() {
        let (wait, release) = gate();
        rig.script([wait, say(if nth == 4 { "b" } else { PHONE })]);
        let client = replica.header("idempotency-key", &nth.to_string());
        running.push((client.spawn(with(json!({"input": PHONE}), way)), release));
        rig.vendor_has(nth + 2).await;
    }
    assert_eq!(rig.client.delete("/v1/end_users/ann").await.body["deleted"], true);

    let mut replies = Vec::new();
    for (turn, release) in running {
        release.notify_one();
        replies.push(turn.await.unwrap());
    }
    replica.get(&replies.pop().unwrap().completed().path("")).await.completed();
    replies[0].refused(400, "end_user_erased");
    // The erasure has Rebyte delete the session, which may end that turn first.
    replies.remove(2).error();
    replies.iter().for_each(|reply| assert_has(reply.error(), "was erased while this request ran"));
    assert!(!has_text(&rig, PHONE) && has_text(&rig, "0800-000-123"));
    eventually(|| rig.vendor.requests().iter().any(|line| line.starts_with("DELETE "))).await;
    rig.turn(json!({"user": "ann", "input": "I am back."}), [say("Welcome.")]).await;
}

#[tokio::test]
async fn a_conversation_whose_only_turn_failed_is_erased() {
    let rig = Rig::start().await;
    let conversation = create_conversation(&rig.client, PHONE).await;
    rig.script_raw(500, "application/json", "{}");
    rig.post(json!({"conversation": conversation.id(), "user": "ann", "safety_identifier": "h1", "input": "x"}))
        .await
        .error();
    assert_eq!(rig.client.delete("/v1/end_users/ann").await.body["conversations"], 1);
    rig.client.get(&conversation.path("")).await.refused(404, "not_found");
    assert!(!has_text(&rig, PHONE));
}

#[tokio::test]
async fn a_shared_conversation_goes_back_to_before_the_erased_person_spoke() {
    on_each_store(Setup::default(), async |rig| {
        let conversation = create_conversation(&rig.client, "Opening").await;
        let speak = async |name: &str, text: &str| {
            rig.turn(json!({"conversation": conversation.id(), "user": name, "input": text}), [say("ok")]).await
        };
        let items = async || rig.client.get(&conversation.path("/items?order=asc")).await;
        speak("bob", "Regretted").await;
        speak("bob", "Kept").await;
        rig.script_raw(500, "application/json", "{}");
        rig.post(json!({"conversation": conversation.id(), "user": "cy", "input": "x"})).await.error();
        speak("ann", PHONE).await;
        for nth in [6, 1] {
            let item = format!("/items/{}", items().await.body["data"][nth]["id"].as_str().unwrap());
            assert_eq!(rig.client.delete(&conversation.path(&item)).await.status, 200);
        }

        assert_eq!(rig.client.delete("/v1/end_users/cy").await.body["conversations"], 0);
        assert_eq!(items().await.listed(), ["Opening", "ok", "Kept", "ok", PHONE]);
        assert_eq!(rig.client.delete("/v1/end_users/ann").await.body["responses"], 1);
        speak("bob", "Later").await;
        assert_eq!(items().await.listed(), ["Opening", "ok", "Kept", "ok", "Later", "ok"]);
        assert!(!rig.context().contains(PHONE) && !rig.context().contains("Regretted"), "{}", rig.context());
    })
    .await;
}

#[tokio::test]
async fn each_vendor_conversation_is_named_however_the_bridge_left_it() {
    let mut rig = Rig::start().await;
    let ann = |body| with(json!({"user": "ann", "input": "x"}), body);
    rig.script([say("Hel"), stall()]);
    rig.client.begin(ann(json!({"stream": true}))).await.read_until("Hel", 1).await;
    rig.chat(json!({"user": "ann", "messages": [user("x")], "stop": "END"}), [say("a END b")]).await;
    rig.script([say("A summary.")]);
    rig.client.post_to("/v1/responses/compact", ann(json!({"model": "mai"}))).await;
    let first = rig.turn(ann(json!({})), [say("a")]).await;
    for _ in 0..2 {
        rig.turn(ann(json!({"previous_response_id": first.id()})), [say("b")]).await;
    }
    let deleted = rig.turn(ann(json!({"input": "y"})), [say("a")]).await;
    rig.client.delete(&deleted.path("")).await;
    rig.script([say("Hel"), stall()]);
    let mut crashed = rig.client.begin(ann(json!({"stream": true}))).await;
    crashed.read_until("Hel", 1).await;
    // By the erasure, every response has expired.
    rig.crash_and_restart(Setup { top: "store.retention = '1ms'", ..Setup::default() });

    let heard: BTreeSet<String> =
        rig.vendor.messages().into_iter().filter_map(|message| message.conversation).collect();
    assert_eq!(heard.len(), 7);
    assert_eq!(remaining_in(&rig.client.delete("/v1/end_users/ann/").await.body), heard);
    assert_eq!(remaining_in(&rig.client.delete("/v1/end_users/ann").await.body), BTreeSet::new());
}

#[tokio::test]
async fn an_upload_is_found_after_many_other_people_have_gone_on_from_a_turn() {
    let rig = Rig::start().await;
    let mut last = rig.turn(json!({"user": "ann", "input": [with_file(PHONE)]}), [say("a")]).await;
    for nth in 0..11 {
        let body = json!({"user": format!("guest {nth}"), "previous_response_id": last.id(), "input": "x"});
        last = rig.turn(body, [say("a")]).await;
    }
    assert_eq!(rig.vendor.uploads().len(), 12);
    assert_eq!(remaining_in(&rig.client.delete("/v1/end_users/ann").await.body).len(), 12);
    eventually(|| rig.vendor.uploads().is_empty()).await;
}

#[tokio::test]
async fn the_same_file_is_uploaded_anew_after_an_erasure_on_another_replica() {
    let rig = Rig::start().await;
    let (_other, replica) = rig.replica(Setup::default());
    let send = async |name: &str| {
        rig.turn(json!({"user": name, "input": [with_file(PHONE)]}), [say("a")]).await;
        rig.sent()["attachments"][0]["id"].clone()
    };
    let (of_ann, of_bob) = (send("ann").await, send("bob").await);
    assert_eq!(send("ann").await, of_ann);
    replica.delete("/v1/end_users/ann").await;
    assert_ne!(send("ann").await, of_ann);
    assert_eq!(send("bob").await, of_bob);
}

#[tokio::test]
async fn a_file_goes_with_the_person_it_was_uploaded_for_and_any_other_is_named() {
    let rig = Rig::start().await;
    let own = upload_with(&rig.client, "a.txt", PHONE.as_bytes(), &[("purpose", "user_data"), ("user", "ann")]).await;
    let shared = upload(&rig.client, "b.txt", b"The manual").await;
    let parts = [&own, &shared].map(|file| json!({"type": "input_file", "file_id": file.id()}));
    rig.turn(json!({"user": "ann", "input": [{"role": "user", "content": parts}]}), [say("a")]).await;

    let answer = rig.client.delete("/v1/end_users/ann").await.body;
    assert_eq!((&answer["files"], &answer["remaining"]["files"]), (&json!(1), &json!([shared.id()])));
    assert_eq!(rig.client.get("/v1/files").await.body["data"], json!([shared.body]));
    assert!(!has_text(&rig, PHONE));
}

#[tokio::test]
async fn another_replica_ends_the_persons_sessions_and_empties_its_inspector() {
    let server = McpServer::start().await;
    let setup =
        Setup { top: "[inspector]", model: "mcp_servers = ['shop']", tail: &server.table("shop"), ..Setup::default() };
    let rig = Rig::with(setup).await;
    let (_other, replica) = rig.replica(setup);
    for name in ["bob", "ann"] {
        rig.script([order_call()]);
        rig.turn(json!({"user": name, "input": PHONE}), [say("ok")]).await;
    }
    assert_has(&rig.client.get("/inspect/turns").await.body.to_string(), PHONE);
    replica.delete("/v1/end_users/ann").await;
    eventually(|| server.ended_sessions() == server.sessions()[1..]).await;
    assert!(!rig.client.get("/inspect/turns").await.body.to_string().contains(PHONE));
}

#[tokio::test]
async fn a_websocket_cannot_go_on_from_what_it_holds_of_an_erased_person() {
    let rig = Rig::start().await;
    let mut socket = rig.client.socket().await.unwrap();
    let first = socket.turn(json!({"user": "ann", "input": PHONE, "store": false})).await.completed();
    rig.client.delete("/v1/end_users/bob").await;
    let second = socket.turn(json!({"previous_response_id": first.id(), "input": "x"})).await.completed();
    rig.client.delete("/v1/end_users/ann").await;
    let third = socket.turn(json!({"previous_response_id": second.id(), "input": "x"})).await;
    third.refused(400, "previous_response_not_found");
}

#[tokio::test]
async fn a_persons_id_is_in_no_log_line() {
    let setup = Setup {
        model: &format!("maiagent.contacts_inbox = '{}'", sandbox::INBOX),
        env: &[("BRIDGE_LOG", "trace")],
        ..Setup::default()
    };
    let mut rig = Rig::with(setup).await;
    rig.turn(json!({"user": "ann-0912", "input": "x"}), [say("a")]).await;
    for (method, path) in [("GET", "/v1"), ("POST", "/v1"), ("GET", "/v2"), ("DELETE", "/v1")] {
        rig.client.send(method, &format!("{path}/end_users/ann-0912"), "").await;
    }
    rig.process.signal("TERM");
    rig.process.exit().await;
    rig.process.logged("stopped", 1).await;
    assert_has(&rig.process.log(), "store call");
    assert!(!rig.process.log().contains("ann-0912"), "{}", rig.process.log());
}

#[tokio::test]
async fn a_conversation_that_was_created_for_a_person_goes_with_them_and_with_nobody_else() {
    let rig = Rig::start().await;
    let create = async || rig.client.post_to("/v1/conversations", json!({"user": "ann", "items": [user(PHONE)]})).await;
    let [failed, answered, unnamed] = [create().await, create().await, create().await];
    rig.script_raw(500, "application/json", "{}");
    rig.post(json!({"conversation": failed.id(), "user": "bob", "input": "x"})).await.error();
    rig.turn(json!({"conversation": answered.id(), "user": "bob", "input": "x"}), [say("a")]).await;
    rig.turn(json!({"conversation": unnamed.id(), "input": "x"}), [say("a")]).await;
    let added = rig.client.post_to(&failed.path("/items"), json!({"user": "bob", "items": [user("x")]})).await;
    added.invalid("user", "when you create the conversation");

    assert_eq!(rig.client.delete("/v1/end_users/bob").await.body["conversations"], 0);
    assert_eq!(rig.client.get(&failed.path("/items")).await.listed(), [PHONE]);
    rig.turn(json!({"conversation": answered.id(), "input": PHONE}), [say("a")]).await;
    let erased = rig.client.delete("/v1/end_users/ann").await.body;
    assert_eq!([&erased["conversations"], &erased["responses"], &erased["vendor_conversations_remaining"]], [3, 2, 2]);
    assert!(!has_text(&rig, PHONE));
}

#[tokio::test]
async fn a_replay_of_a_persons_stored_turn_is_theirs_even_if_it_names_nobody() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"user": "ann", "input": PHONE}), [say("a")]).await;
    let replay = json!({"input": [user(PHONE), first.output()[0], user("more")]});
    let deleted = rig.turn(replay.clone(), [say("b")]).await;
    rig.client.delete(&deleted.path("")).await;
    let (wait, release) = gate();
    rig.script([wait, say("c")]);
    let running = rig.client.spawn(replay);
    rig.vendor_has(3).await;

    assert_eq!(remaining_in(&rig.client.delete("/v1/end_users/ann").await.body).len(), 2);
    release.notify_one();
    running.await.unwrap().refused(400, "end_user_erased");
    assert!(!has_text(&rig, PHONE));
}

#[tokio::test]
async fn a_system_message_that_the_erased_person_put_in_a_shared_conversation_goes_too() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"user": "bob", "input": [system("Be brief."), user("one")]}), [say("a")]).await;
    let input = json!([system(PHONE), user("one"), first.output()[0], user("two")]);
    rig.turn(json!({"user": "ann", "conversation": first.conversation(), "input": input}), [say("b")]).await;
    rig.client.delete("/v1/end_users/ann").await;
    let items = format!("/v1/conversations/{}/items?order=asc", first.conversation().as_str().unwrap());
    assert_eq!(rig.client.get(&items).await.listed(), ["Be brief.", "one", "a"]);
    assert!(!has_text(&rig, PHONE));
}
