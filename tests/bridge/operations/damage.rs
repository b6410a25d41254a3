//! A full disk, a damaged file and a lowered cap.

use crate::rig::*;

#[tokio::test]
async fn on_a_full_disk_turns_fail_and_all_that_was_acknowledged_stays() {
    let mut rig = Rig::start().await;
    rig.restart_under("trap '' XFSZ && ulimit -f 2000", Setup::default());
    let mut kept = Vec::new();
    let refusal = loop {
        match rig.post(json!({"input": filler(100_000)})).await {
            reply if reply.status == 200 && kept.len() < 100 => kept.push(reply),
            reply => break reply,
        }
    };
    assert_has(refusal.refused(503, "store_unavailable"), "disk");
    assert_eq!(refusal.header("x-should-retry"), "false");
    let spent = rig.vendor.messages().len();
    for reply in [rig.post(json!({"input": "x"})).await, rig.client.get("/readyz").await] {
        assert_has(reply.refused(503, "store_unavailable"), "disk");
    }
    assert_eq!(rig.vendor.messages().len(), spent);
    rig.client.get(&kept[0].path("")).await.completed();
    rig.crash_and_restart(Setup::default());
    for turn in kept {
        assert_eq!(rig.turn(json!({"previous_response_id": turn.id(), "input": "y"}), []).await.thread(), "continued");
    }
}

#[tokio::test]
async fn damage_inside_the_file_is_named_and_nothing_is_written_over_it() {
    let mut rig = Rig::start().await;
    let first = rig.turn(json!({"input": "x"}), []).await;
    rig.process.kill();
    let page: usize = {
        let store = rusqlite::Connection::open(rig.store_path()).unwrap();
        store
            .query_row("SELECT rootpage FROM sqlite_schema WHERE name = 'entries'", [], |row| row.get::<_, u32>(0))
            .unwrap() as usize
    };
    let sound = std::fs::read(rig.store_path()).unwrap();
    let mut damaged = sound.clone();
    damaged[(page - 1) * 4096..][..4096].fill(0xff);
    std::fs::write(rig.store_path(), &damaged).unwrap();

    rig.crash_and_restart(Setup::default());
    for reply in [rig.client.get(&first.path("")).await, rig.post(json!({"input": "x"})).await] {
        assert_has(reply.refused(503, "store_unavailable"), "malformed");
    }
    rig.process.kill();
    assert!(rig.stored_bytes().windows(damaged.len()).any(|bytes| bytes == damaged));
    std::fs::write(rig.store_path(), sound).unwrap();
    rig.crash_and_restart(Setup::default());
    rig.client.get(&first.path("")).await.completed();
}

#[tokio::test]
async fn a_backup_made_while_serving_restores_its_turns() {
    let mut rig = Rig::start().await;
    let first = rig.turn(json!({"input": "one"}), []).await;
    let backup = rig.directory.path().join("backup.db");
    rusqlite::Connection::open(rig.store_path()).unwrap().execute("VACUUM INTO ?", [backup.to_str()]).unwrap();
    rig.crash_and_restart(Setup { top: "store.url = 'sqlite:backup.db'", ..Setup::default() });
    rig.turn(json!({"previous_response_id": first.id(), "input": "two"}), []).await;
    rig.assert_heard_once(&["one", "two"]);
}

#[tokio::test]
async fn the_sweep_catches_up_with_a_lowered_cap() {
    let redis = has_redis().then(RedisServer::start);
    for url in ["sqlite:capped.db".to_owned()].into_iter().chain(redis.as_ref().map(RedisServer::url)) {
        let env = &[("BRIDGE_STORE", url.as_str())];
        let mut rig = Rig::with(Setup { env, ..Setup::default() }).await;
        let mut turns = Vec::new();
        for _ in 0..12 {
            turns.push(rig.turn(json!({"input": filler(100_000)}), []).await);
        }
        rig.crash_and_restart(Setup { top: "store.max_size = '512KiB'", env, ..Setup::default() });
        rig.client.until(&turns[6].path(""), 404).await;
        rig.client.get(&turns[11].path("")).await.completed();
    }
}
