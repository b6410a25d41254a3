//! Deleting holds under races and faults.

use futures_util::future::join_all;

use super::*;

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
