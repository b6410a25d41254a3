//! Deleting holds under races and faults, and erasing a person is final.

use futures_util::future::join_all;

use crate::rig::*;

const PHONE: &str = "0912-345-678";

fn has_text(rig: &Rig, text: &str) -> bool {
    memchr::memmem::find(&rig.stored_bytes(), text.as_bytes()).is_some()
}

/// Runs a test on SQLite, in memory and on Redis.
async fn on_each_store(setup: Setup<'_>, test: impl AsyncFn(&Rig)) {
    let redis = has_redis().then(RedisServer::start);
    let urls =
        ["sqlite:own.db".to_owned(), "memory:".to_owned()].into_iter().chain(redis.as_ref().map(RedisServer::url));
    for url in urls {
        println!("store: {url}");
        test(&Rig::with(Setup { top: &format!("{}\nstore.url = '{url}'", setup.top), ..setup }).await).await;
    }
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

        let counts = a.delete("/v1/end_users/%E9%99%B3%2F7").await.body;
        let expected = json!({
            "id": "陳/7", "object": "end_user.deleted", "deleted": true, "responses": 4, "conversations": 2,
            "attachments": 1, "threads": 2, "vendor_deletions_queued": 2, "vendor_conversations_remaining": 1,
        });
        assert_eq!(counts, expected);
        for erased in [&first, &later, &session, &job] {
            a.get(&erased.path("")).await.refused(404, "not_found");
        }
        a.get(&format!("/v1/conversations/{}", first.conversation().as_str().unwrap())).await.refused(404, "not_found");
        rig.vendor_got("DELETE ", 2).await;
        assert!(rig.vendor.uploads().is_empty());
        let remaining = rig.process.logged("an erased user's conversation remains", 1).await;
        assert_eq!(remaining[0]["vendor_conversation"], json!(rig.vendor.messages()[0].conversation));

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
async fn branches_can_be_deleted_all_at_once() {
    on_each_store(Setup::default(), async |rig| {
        let mut turns = vec![rig.turn(json!({"input": "root"}), [say("a")]).await];
        for _ in 0..40 {
            turns.push(rig.turn(json!({"previous_response_id": turns[0].id(), "input": "x"}), [say("a")]).await);
        }
        let paths: Vec<_> = turns.iter().map(|turn| turn.path("")).collect();
        for reply in join_all(paths.iter().map(|path| rig.client.delete(path))).await {
            assert_eq!(reply.body["deleted"], true, "{}", reply.body);
        }
        let root = format!("/v1/conversations/{}", turns[0].conversation().as_str().unwrap());
        rig.client.get(&root).await.refused(404, "not_found");
    })
    .await;
}

#[tokio::test]
async fn deleting_a_parent_during_its_childs_turn_is_reported_as_that() {
    on_each_store(Setup::default(), async |rig| {
        let parent = rig.turn(json!({"input": "one"}), [say("a")]).await;
        let (wait, release) = gate();
        rig.script([wait, say("b")]);
        let child = rig.client.spawn(json!({"previous_response_id": parent.id(), "input": "two"}));
        rig.vendor_has(2).await;
        assert_eq!(rig.client.delete(&parent.path("")).await.status, 200);
        release.notify_one();
        assert_has(child.await.unwrap().refused(400, "previous_response_not_found"), "while this turn ran");
    })
    .await;
}

#[tokio::test]
async fn the_deepest_value_that_is_accepted_reads_back() {
    on_each_store(Setup { kinds: true, ..Setup::default() }, async |rig| {
        let deep = format!("{}1{}", r#"{"k":"#.repeat(126), "}".repeat(126));
        let body = format!(r#"{{"model":"chat","input":"x","maiagent":{{"metadata":{deep}}}}}"#);
        rig.script([say("a")]);
        let first = rig.client.send("POST", "/v1/responses", body).await.completed();
        rig.client.get(&first.path("")).await.completed();
        assert_eq!(rig.client.get(&first.path("/input_items")).await.listed(), ["x"]);
        assert_eq!(rig.client.delete(&first.path("")).await.status, 200);
    })
    .await;
}

#[tokio::test]
async fn an_unreadable_record_blocks_no_deletion() {
    let rig = Rig::with(Setup { top: "store.url = 'sqlite:own.db'", ..Setup::default() }).await;
    let first = rig.turn(json!({"input": "damaged"}), [say("a")]).await;
    let second = rig.turn(json!({"previous_response_id": first.id(), "input": "sound"}), [say("b")]).await;
    let store = rusqlite::Connection::open(rig.directory.path().join("own.db")).unwrap();
    let damage = "UPDATE entries SET value = CAST('{damaged' AS BLOB) WHERE CAST(value AS TEXT) LIKE '%damaged%'";
    assert_eq!(store.execute(damage, []), Ok(1));
    assert_has(rig.client.get(&first.path("")).await.refused(503, "store_unavailable"), "unreadable");
    for turn in [first, second] {
        assert_eq!(rig.client.delete(&turn.path("")).await.status, 200);
    }
    let left =
        "SELECT count(*) FROM entries WHERE CAST(value AS TEXT) LIKE '%damaged%' OR CAST(value AS TEXT) LIKE '%sound%'";
    assert_eq!(store.query_row(left, [], |row| row.get(0)), Ok(0));
}

#[tokio::test]
async fn a_vendors_conversation_stays_queued_through_an_outage_and_a_crash() {
    let vendor = Sandbox::start().await.unwrap();
    let reachable = own_tables("agent", "rebyte", &vendor.url("rebyte"), "");
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = own_tables("agent", "rebyte", &format!("http://{}/v1", closed.local_addr().unwrap()), "");
    let mut rig = Rig::around(vendor, Setup { tail: &reachable, ..Setup::default() });
    let turn = rig.turn(json!({"model": "agent", "input": "x"}), [say("a")]).await;

    rig.crash_and_restart(Setup { tail: &silent, ..Setup::default() });
    assert_eq!(rig.client.delete(&turn.path("")).await.status, 200);
    rig.crash_and_restart(Setup { tail: &reachable, ..Setup::default() });
    rig.vendor_got("DELETE ", 1).await;
}
