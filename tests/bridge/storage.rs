//! What survives a crash, what is never written, and how the store stays within its bounds.

use crate::rig::*;

#[tokio::test]
async fn after_sigkill_every_completed_response_continues_with_its_tools() {
    let mut rig = Rig::start().await;
    for way in ["previous_response_id", "conversation", "replay", "unstored replay"] {
        let store = way != "unstored replay";
        let opening =
            json!({"input": [system("Be brief."), user(way)], "tools": [get_order()], "store": store, "stream": true});
        let first = rig.turn(opening.clone(), [order_call()]).await;
        rig.crash_and_restart(Setup::default());
        let result = output(first.call(), "r");
        let body = match way {
            "previous_response_id" => json!({"previous_response_id": first.id(), "input": [result]}),
            "conversation" => json!({"conversation": first.conversation(), "input": [result]}),
            _ => with(opening, json!({"input": [system("Be brief."), user(way), first.call(), result]})),
        };
        assert_eq!(rig.turn(body, [order_call()]).await.arguments(), json!({"order_id": "A1024"}));
        assert_eq!((rig.sent_text(), rig.sent_tools()), (order_result("r"), vec!["get_order".to_owned()]), "{way}");
    }
}

#[tokio::test]
async fn a_turn_that_a_crash_interrupted_leaves_no_lock_and_no_doubled_message() {
    let mut rig = Rig::start().await;
    let first = rig.turn(json!({"input": "one"}), [say("a")]).await;
    let next = json!({"conversation": first.conversation(), "input": "two", "stream": true});
    rig.script([say("Hel"), stall()]);
    let _interrupted = rig.client.begin(next.clone()).await;
    rig.crash_and_restart(Setup::default());
    assert_eq!(rig.turn(next, [say("b")]).await.thread(), "rebuilt");
    assert_eq!(rig.conversations()[0], ["one", "two"]);
}

#[tokio::test]
async fn with_store_false_no_content_is_written() {
    let rig = Rig::start().await;
    let tool = with(get_order(), json!({"description": "secret"}));
    let common = json!({"store": false, "tools": [tool], "instructions": "secret", "metadata": {"k": "secret"}, "user": "secret"});
    let mut input = vec![system("secret"), user("secret")];
    let first = rig
        .turn(
            with(common.clone(), json!({"input": input})),
            [say("secret"), call_as(None, "get_order", json!({"order_id": "secret"}))],
        )
        .await;
    input.extend(first.output().iter().cloned().chain([output(first.call(), "secret")]));
    assert_eq!(rig.turn(with(common.clone(), json!({"input": input})), [say("secret")]).await.thread(), "continued");
    assert!(!String::from_utf8_lossy(&rig.stored_bytes()).contains("secret"));

    rig.turn(json!({"input": "secret"}), []).await;
    assert!(String::from_utf8_lossy(&rig.stored_bytes()).contains("secret"), "the check can see content");
}

#[tokio::test]
async fn a_replay_stores_only_its_new_items_and_each_tool_list_once() {
    let rig = Rig::start().await;
    let mut input = vec![];
    for turn in 0..5 {
        input.push(user(&format!("question {turn}")));
        rig.turn(json!({"input": input, "tools": [get_order()], "instructions": "Be brief."}), [say("answer")]).await;
        input.push(assistant("answer"));
    }
    let store = rusqlite::Connection::open(rig.store_path()).unwrap();
    let count = |sql| store.query_row(sql, [], |row| row.get::<_, u32>(0)).unwrap();
    assert_eq!(count("SELECT count(*) FROM entries WHERE CAST(value AS TEXT) LIKE '%question 0%'"), 1);
    assert_eq!(
        [count("SELECT count(*) FROM blobs"), count("SELECT count(*) FROM entries WHERE substr(key, 17, 1) = x'0a'")],
        [2, 1]
    );
}

#[tokio::test]
async fn past_the_cap_old_histories_go_whole_and_a_replay_still_works() {
    for url in ["sqlite:capped.db", "memory:"] {
        let rig =
            Rig::with(Setup { top: &format!("[store]\nurl = '{url}'\nmax_size = '1MiB'"), ..Setup::default() }).await;
        let old = rig.turn(json!({"input": "old"}), [say("a")]).await;
        let mut active = rig.turn(json!({"input": "active"}), [say("a")]).await;
        for _ in 0..40 {
            rig.turn(json!({"input": filler(100_000)}), [say("a")]).await;
            active = rig.turn(json!({"previous_response_id": active.id(), "input": "more"}), [say("a")]).await;
            assert_eq!(active.thread(), "continued");
        }
        rig.post(json!({"previous_response_id": old.id(), "input": "x"}))
            .await
            .refused(400, "previous_response_not_found");
        rig.post(json!({"conversation": old.conversation(), "input": "x"})).await.refused(404, "not_found");
        assert_eq!(rig.turn(json!({"input": [user("old"), old.output()[0], user("x")]}), []).await.thread(), "rebuilt");
        let file = std::fs::metadata(rig.directory.path().join("capped.db"));
        assert_eq!(file.is_ok_and(|file| file.len() < 3 << 19), url != "memory:");
    }
}

#[tokio::test]
async fn a_running_turn_keeps_its_parent_from_eviction_and_a_replay_needs_none() {
    for url in ["sqlite:capped.db", "memory:"] {
        let rig =
            Rig::with(Setup { top: &format!("[store]\nurl = '{url}'\nmax_size = '256KiB'"), ..Setup::default() }).await;
        for by_id in [true, false] {
            let first = rig.turn(json!({"input": "one"}), [say("a")]).await;
            let replay = json!({"input": [user("one"), first.output()[0], user("two")]});
            let (wait, release) = gate();
            let before = rig.vendor.messages().len();
            rig.script([wait, say("b")]);
            let running = rig.client.spawn(if by_id {
                json!({"previous_response_id": first.id(), "input": "two"})
            } else {
                replay
            });
            rig.vendor_has(before + 1).await;
            for _ in 0..4 {
                rig.turn(json!({"input": filler(100_000)}), []).await;
            }
            assert_eq!(rig.client.get(&first.path("")).await.status, if by_id { 200 } else { 404 });
            release.notify_one();
            let reply = running.await.unwrap().completed();
            rig.vendor.forget();
            rig.turn(json!({"previous_response_id": reply.id(), "input": "three"}), []).await;
            assert_has(&rig.sent_text(), "\none\n");
        }
    }
}

#[tokio::test]
async fn a_history_expires_after_its_retention() {
    let mut rig = Rig::start().await;
    let first = rig.turn(json!({"input": "one"}), [say("a")]).await;
    rig.crash_and_restart(Setup { top: "[store]\nretention = '1ms'", ..Setup::default() });
    rig.post(json!({"previous_response_id": first.id(), "input": "x"}))
        .await
        .refused(400, "previous_response_not_found");
    let store = rusqlite::Connection::open(rig.store_path()).unwrap();
    eventually(|| store.query_row("SELECT count(*) FROM entries WHERE due_at IS NULL", [], |row| row.get(0)) == Ok(0))
        .await;
}

#[tokio::test]
async fn a_file_that_this_release_cannot_read_is_refused_and_left_alone() {
    let mut rig = Rig::start().await;
    rig.process.kill();
    let newer = rig.store_path();
    let foreign = rig.directory.path().join("foreign.db");
    let garbage = rig.directory.path().join("garbage.db");
    rusqlite::Connection::open(&newer).unwrap().pragma_update(None, "user_version", 99).unwrap();
    rusqlite::Connection::open(&foreign).unwrap().execute_batch("CREATE TABLE theirs (x)").unwrap();
    std::fs::write(&garbage, "not a database ".repeat(100)).unwrap();
    for (path, words) in [(newer, "format 99"), (foreign, "another program"), (garbage, "not a database")] {
        let before = std::fs::read(&path).unwrap();
        let store = format!("sqlite:{}", path.display());
        let (ok, printed) = run(command(rig.directory.path()).args([
            "serve",
            "--config",
            "bridge.toml",
            "--listen",
            "127.0.0.1:0",
            "--store",
            &store,
        ]))
        .await;
        assert!(!ok && printed.contains(words) && printed.contains(path.to_str().unwrap()), "{printed}");
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn only_its_owner_can_read_the_store() {
    use std::os::unix::fs::PermissionsExt;

    let rig = Rig::start().await;
    assert_eq!(std::fs::metadata(rig.store_path()).unwrap().permissions().mode() & 0o777, 0o600);
}

#[tokio::test]
async fn a_deleted_turn_takes_its_own_files_and_instructions_along() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "one", "tools": [get_order()]}), []).await;
    let file = json!({"role": "user", "content": [{"type": "input_file", "file_data": "cmVjZWlwdA=="}]});
    let second =
        rig.turn(json!({"previous_response_id": first.id(), "input": [file], "instructions": "Own."}), []).await;
    let store = rusqlite::Connection::open(rig.store_path()).unwrap();
    let blobs = || store.query_row("SELECT count(*) FROM blobs", [], |row| row.get::<_, u32>(0)).unwrap();
    assert_eq!(blobs(), 3);
    rig.client.delete(&second.path("")).await;
    rig.turn(json!({"previous_response_id": first.id(), "input": "three"}), []).await;
    assert_eq!((blobs(), rig.sent_tools().len()), (1, 1));
}
