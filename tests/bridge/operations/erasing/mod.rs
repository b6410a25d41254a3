//! Erasing a person is complete and final, and takes nothing of anybody else's.

mod at_random;
mod running;
mod shared;

use std::collections::BTreeSet;

use super::*;

const PHONE: &str = "0912-345-678";

/// Returns the ids of the vendor conversations that an erasure's answer names.
fn remaining_in(answer: &Value) -> BTreeSet<String> {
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
async fn an_erasure_that_fails_names_the_vendors_conversations_when_it_is_sent_again() {
    let rig = Rig::start().await;
    rig.turn(json!({"user": "ann", "input": PHONE}), [say("a")]).await;
    let backup = rusqlite::Connection::open(rig.store_path()).unwrap();
    backup.execute_batch("BEGIN; SELECT count(*) FROM entries;").unwrap();
    assert_has(rig.client.delete("/v1/end_users/ann").await.refused(503, "store_unavailable"), "try again");
    drop(backup);
    assert_eq!(remaining_in(&rig.client.delete("/v1/end_users/ann").await.body).len(), 1);
    assert!(!has_text(&rig, PHONE));
}
