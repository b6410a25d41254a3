//! Memory and stored bytes follow the job. The benchmarks measure time.

use std::io::Write;

use futures_util::future::join_all;

use crate::rig::*;

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_page_of_a_large_history_loads_only_that_page() {
    let mut rig = Rig::start().await;
    let mut last = Value::Null;
    for _ in 0..60 {
        let input = vec![user(&"x".repeat(30_000)); 10];
        last = rig.turn(json!({"previous_response_id": last, "input": input}), [say("a")]).await.id().clone();
        rig.vendor.take_messages();
    }
    rig.crash_and_restart(Setup::default());
    let before = rig.process.peak_kib();
    let path = format!("/v1/responses/{}/input_items?limit=1", last.as_str().unwrap());
    let paths = [path.clone(), path + "&order=asc"];
    for page in join_all(paths.iter().cycle().take(60).map(|path| rig.client.get(path))).await {
        assert_eq!(page.listed()[0].len(), 30_000);
    }
    let growth = rig.process.peak_kib() - before;
    assert!(growth < 64 << 10, "60 pages of an 18 MB history took {growth} KiB");
}

#[tokio::test]
async fn a_small_body_that_expands_to_millions_of_values_is_refused() {
    let rig = Rig::start().await;
    let message = format!(r#"{{"role":"user","content":[{}{{"text":"a"}}]}}"#, r#"{"text":"a"},"#.repeat(80_000));
    let mut body = zstd::Encoder::new(Vec::new(), 3).unwrap();
    write!(body, r#"{{"model":"mai","input":[{}]}}"#, vec![message; 30].join(",")).unwrap();
    let body = body.finish().unwrap();
    for path in ["responses", "responses/input_tokens", "chat/completions", "conversations"] {
        let reply =
            rig.client.header("content-encoding", "zstd").send("POST", &format!("/v1/{path}"), body.clone()).await;
        reply.invalid("", "limits.values");
    }
    let rig = Rig::with(Setup { top: "limits.values = 10", ..Setup::default() }).await;
    let mut socket = rig.client.socket().await.unwrap();
    socket.turn(json!({"input": "[,,,,,,,,,,,,,]"})).await.completed();
    socket.turn(json!({"input": vec![user("x"); 3]})).await.invalid("", "limits.values");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_idle_websocket_gives_back_the_memory_of_its_messages() {
    let rig = Rig::start().await;
    let large = format!(r#"{{"type":"response.create","model":"mai","input":"x"{}}}"#, " ".repeat(8 << 20));
    let mut sockets = Vec::new();
    for _ in 0..20 {
        let mut socket = rig.client.socket().await.unwrap();
        // The second message is on its way while the first one's buffers are replaced.
        socket.send(&large).await;
        socket.create(json!({"input": "y"})).await;
        socket.outcome().await.completed();
        socket.outcome().await.completed();
        sockets.push(socket);
    }
    let peak = rig.process.peak_kib();
    assert!(peak < 140 << 10, "20 messages of 8 MiB took {peak} KiB");
}

#[tokio::test]
async fn deleting_the_last_item_after_each_turn_stores_bytes_in_proportion() {
    let rig = Rig::with(Setup { kinds: true, top: "store.url = 'sqlite:edits.db'", ..Setup::default() }).await;
    let store = rusqlite::Connection::open(rig.directory.path().join("edits.db")).unwrap();
    let conversation = rig.client.post_to("/v1/conversations", json!({})).await;
    let mut sizes = Vec::new();
    for _ in 0..100 {
        let body = json!({"model": "chat", "conversation": conversation.id(), "input": "x".repeat(1000)});
        let answer = rig.turn(body, [say("a")]).await;
        let item = format!("/items/{}", answer.call()["id"].as_str().unwrap());
        assert_eq!(rig.client.delete(&conversation.path(&item)).await.status, 200);
        sizes.push(
            store.query_row("SELECT size FROM tenants WHERE name = 'default'", [], |row| row.get::<_, u32>(0)).unwrap(),
        );
    }
    assert!(sizes[99] < 12 * sizes[9], "{sizes:?}");
    let listed = rig.client.get(&conversation.path("/items?limit=100")).await;
    assert_eq!(listed.listed(), vec!["x".repeat(1000); 100]);
}

#[tokio::test]
async fn paging_visits_every_item_once_in_either_order_across_turns_chunks_and_deletions() {
    let rig = Rig::with(Setup { kinds: true, ..Setup::default() }).await;
    let conversation = rig.client.post_to("/v1/conversations", json!({})).await;
    let mut expected = Vec::new();
    for round in 0..7 {
        let texts: Vec<_> = (0..20).map(|n| format!("{round}.{n}{}", " ".repeat(round * 900))).collect();
        let items: Vec<_> = texts.iter().map(|text| user(text)).collect();
        let added = rig.client.post_to(&conversation.path("/items"), json!({"items": items})).await;
        let delete = async |index: usize| {
            let path = conversation.path(&format!("/items/{}", added.body["data"][index]["id"].as_str().unwrap()));
            assert_eq!(rig.client.delete(&path).await.status, 200);
        };
        delete(19).await;
        expected.extend(texts.into_iter().take(19).skip(1));
        if round < 6 {
            rig.turn(json!({"model": "chat", "conversation": conversation.id(), "input": "q"}), [say("a")]).await;
            expected.extend(["q", "a"].map(str::to_owned));
        }
        delete(0).await;
    }
    for order in ["asc", "desc"] {
        let mut seen = Vec::new();
        let mut after = String::new();
        loop {
            let page = rig.client.get(&conversation.path(&format!("/items?limit=7&order={order}&after={after}"))).await;
            seen.extend(page.listed().into_iter().map(str::to_owned));
            after = page.body["last_id"].as_str().unwrap().to_owned();
            if page.body["has_more"] == false {
                break;
            }
        }
        assert_eq!(seen, expected);
        expected.reverse();
    }
}

#[tokio::test]
async fn a_background_log_has_the_tool_list_a_fixed_number_of_times() {
    let rig = Rig::with(Setup { top: "stream.heartbeat = '10ms'", ..Setup::default() }).await;
    let (wait, release) = gate();
    rig.script([wait, say("a")]);
    let mut job =
        rig.client.begin(json!({"input": "x", "tools": [get_order()], "background": true, "stream": true})).await;
    job.read_until("event: ", 12).await;
    assert_eq!(job.received().matches("get_order").count(), 3, "as created, queued and in progress");
    release.notify_one();
    job.finish().await.completed();
}

#[tokio::test]
async fn several_workers_serve_turns_sockets_and_large_bodies() {
    let mut rig = Rig::with(Setup { top: "workers = 3", ..Setup::default() }).await;
    let chat = async |_| {
        let first = rig.post(json!({"input": "one", "stream": true})).await.completed();
        let mut socket = rig.client.socket().await.unwrap();
        socket.turn(json!({"previous_response_id": first.id(), "input": "two"})).await.completed();
    };
    join_all((0..20).map(chat)).await;
    assert_eq!(rig.conversations(), vec![["one", "two"]; 20]);
    let large = format!(r#"{{"model":"mai","input":"x"{}}}"#, " ".repeat(4 << 20));
    rig.client.send("POST", "/v1/responses", large).await.completed();
    rig.process.signal("TERM");
    assert!(rig.process.exit().await.success());
}

#[tokio::test]
async fn the_items_that_references_bring_count_as_memory() {
    let top = "limits = { body_size = '4MiB', all_bodies_size = '4MiB' }";
    let rig = Rig::with(Setup { top, kinds: true, ..Setup::default() }).await;
    let first = rig.turn(json!({"input": "x"}), [say(&"a".repeat(50_000))]).await;
    let input = [vec![json!({"id": first.call()["id"]}); 50], vec![user("x")]].concat();
    rig.script([stall()]);
    let _running = rig.client.spawn(json!({"model": "chat", "input": input}));
    rig.vendor_has(2).await;
    let large = format!(r#"{{"model":"mai","input":"x"{}}}"#, " ".repeat(3 << 20));
    rig.client.send("POST", "/v1/responses", large).await.refused(503, "overloaded");
}

#[tokio::test]
async fn the_events_that_followers_leave_unread_count_as_memory() {
    let rig = Rig::with(Setup { top: "limits.all_bodies_size = '64MiB'", kinds: true, ..Setup::default() }).await;
    let body = json!({"model": "chat", "input": "x", "instructions": "a".repeat(3 << 20), "background": true});
    let path = rig.post(body).await.path("?stream=true");
    rig.process.turns(1).await;
    let mut followers = Vec::new();
    for _ in 0..16 {
        followers.push(rig.client.open("GET", &path, "").await);
    }
    let mut last = followers.pop().unwrap();
    last.read_until("limits.all_bodies_size", 1).await;
}

#[tokio::test]
async fn a_developer_message_that_every_turn_repeats_is_stored_apart_only_once() {
    let rig = Rig::with(Setup { top: "store.url = 'sqlite:repeats.db'", ..Setup::default() }).await;
    let mut last = Value::Null;
    for _ in 0..5 {
        let input = json!([user("q"), {"role": "developer", "content": "Be brief."}]);
        last = rig.turn(json!({"previous_response_id": last, "input": input}), [say("a")]).await.id().clone();
    }
    let store = rusqlite::Connection::open(rig.directory.path().join("repeats.db")).unwrap();
    // A key's 17th byte is its kind, and 7 is that of system messages.
    let rows = store.query_row("SELECT count(*) FROM entries WHERE substr(key, 17, 1) = x'07'", [], |row| row.get(0));
    assert_eq!(rows, Ok(1));
}
