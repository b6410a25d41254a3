//! An upgrade loses nothing, and what older formats have stored gets today's lifetimes.

use super::formats::{fixtures, place};
use super::*;

/// Runs a test on each old store. It gets the replies that the store gave then, by their routes.
async fn on_each_old_store(top: &str, test: impl AsyncFn(&Rig, Vec<(String, Value)>)) {
    for format in ["format-1", "format-2"] {
        for file in ["bridge.db", "dump.rdb"].into_iter().filter(|file| *file == "bridge.db" || has_redis()) {
            println!("{format}/{file}");
            let fixture = fixtures().join(format).join(file);
            let then: Value = serde_json::from_slice(&std::fs::read(fixture.with_extension("json")).unwrap()).unwrap();
            let (url, _place, _) = place(file, Some(&fixture));
            let rig = Rig::with(Setup { top, kinds: true, env: &[("BRIDGE_STORE", &url)], ..Setup::default() }).await;
            test(&rig, then["replies"].as_object().unwrap().clone().into_iter().collect()).await;
        }
    }
}

#[tokio::test]
async fn the_time_before_an_upgrade_expires_nothing() {
    // The fixtures were last used days ago.
    on_each_old_store("store.retention = '10m'", async |rig, replies| {
        rig.process.logged("the store has been upgraded", 1).await;
        for (path, _) in replies {
            assert_eq!(rig.client.get(&path).await.status, 200, "{path}");
        }
    })
    .await;
}

#[tokio::test]
async fn an_old_conversation_outlasts_the_retention() {
    on_each_old_store("store.retention = '1ms'", async |rig, replies| {
        rig.client.until(&replies[0].0, 404).await;
        let of_conversation: Vec<_> =
            replies.iter().filter(|(path, _)| path.starts_with("/v1/conversations")).collect();
        assert_eq!(of_conversation.len(), 2);
        for (path, then) in of_conversation {
            let now = rig.client.get(path).await.body;
            assert_eq!(now, with(now.clone(), then.clone()), "{path}");
        }
    })
    .await;
}

#[tokio::test]
async fn an_old_conversation_goes_after_conversation_retention() {
    on_each_old_store("store.conversation_retention = '1ms'", async |rig, replies| {
        let (conversation, _) = replies.iter().find(|(path, _)| path.starts_with("/v1/conversations")).unwrap();
        rig.client.until(conversation, 404).await;
        assert_eq!(rig.client.get(&replies[0].0).await.status, 200);
    })
    .await;
}

#[tokio::test]
async fn an_old_file_counts_as_a_file_until_it_is_deleted() {
    on_each_old_store("store.retention = '10s'", async |rig, replies| {
        let Some((file, _)) = replies.iter().find(|(path, _)| path.starts_with("/v1/files")) else { return };
        let no_files = r#"bridge_store_bytes{tenant="default",part="files"} 0"#;
        while !rig.client.metrics().await.contains(r#"part="files""#) {}
        assert!(!rig.client.metrics().await.contains(no_files));
        rig.client.delete(file).await;
        for _ in 0..600 {
            if rig.client.metrics().await.contains(no_files) {
                return;
            }
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
        panic!("the file still counts");
    })
    .await;
}

#[tokio::test]
async fn a_store_that_its_upgrade_takes_past_max_size_loses_nothing_even_if_that_is_killed() {
    let (url, _place, path) = place("bridge.db", Some(&fixtures().join("format-1/bridge.db")));
    let ids = add_copies_of_a_response(&path, 2000);
    let size_before = std::fs::metadata(&path).unwrap().len();
    let top = format!("store.max_size = '{}KiB'", size_before * 20 / 19 / 1024);
    let setup = Setup { top: &top, env: &[("BRIDGE_STORE", &url)], ..Setup::default() };

    let home = tempfile::tempdir().unwrap();
    let vendor = Sandbox::start().await.unwrap();
    let mut serve = command(home.path());
    serve.args(["serve", "--listen", "127.0.0.1:0", "--store", &url, "--config"]).arg(setup.write(&home, &vendor));
    let mut upgrading = serve.stderr(std::process::Stdio::null()).spawn().unwrap();
    let store = rusqlite::Connection::open(&path).unwrap();
    let has_moved_some = "SELECT count(*) > 0 FROM labels";
    eventually(|| store.query_row(has_moved_some, [], |row| row.get(0)) == Ok(true)).await;
    upgrading.kill().unwrap();
    upgrading.wait().unwrap();

    let mut rig = Rig::around(vendor, setup);
    rig.process.logged("the upgraded store may exceed", 1).await;
    for _ in 0..2 {
        rig.turn(json!({"input": "x"}), [say("a")]).await;
        rig.crash_and_restart(setup);
    }
    for id in ids {
        assert_eq!(rig.client.get(&format!("/v1/responses/resp_{id}")).await.status, 200);
    }
}

/// Adds histories to a store of format 1, and returns their ids.
fn add_copies_of_a_response(path: &std::path::Path, count: u128) -> Vec<String> {
    let store = rusqlite::Connection::open(path).unwrap();
    let query = "SELECT lower(hex(history)), CAST(value AS TEXT), used_at FROM entries JOIN histories ON id = history
                 WHERE substr(key, 17, 1) = x'01' AND CAST(value AS TEXT) LIKE '%Later.%'";
    let (id, record, used_at): (String, String, i64) = store.query_row(query, [], |row| row.try_into()).unwrap();
    let ids: Vec<String> =
        (1..=count).map(|nth| format!("{:032x}", u128::from_str_radix(&id, 16).unwrap() + nth)).collect();
    store.execute_batch("BEGIN").unwrap();
    for copy in &ids {
        store.execute("INSERT INTO histories VALUES (unhex(?), 'default', ?)", (copy, used_at)).unwrap();
        let insert = "INSERT INTO entries VALUES (unhex(?1 || '0100000000'), unhex(?1), NULL, CAST(?2 AS BLOB))";
        store.execute(insert, (copy, record.replace(&id, copy))).unwrap();
    }
    store.execute_batch("COMMIT; PRAGMA wal_checkpoint(TRUNCATE);").unwrap();
    ids
}
