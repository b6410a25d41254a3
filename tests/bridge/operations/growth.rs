//! What a long history, a large file or a waiting job leaves in memory and in the store.

use std::time::Duration;

use futures_util::future::join_all;

use crate::files::upload_with;
use crate::rig::*;

fn stored_size(rig: &Rig, query: &str) -> u32 {
    let store = rusqlite::Connection::open(rig.directory.path().join("own.db")).unwrap();
    store.query_row(query, [], |row| row.get(0)).unwrap()
}

const OWN_STORE: &str = "store.url = 'sqlite:own.db'";
const TENANTS_SIZE: &str = "SELECT size FROM tenants WHERE name = 'default'";

#[tokio::test]
async fn a_sliding_window_stores_little_more_than_its_new_messages_and_each_turn_keeps_its_own() {
    let rig = Rig::with(Setup { kinds: true, top: OWN_STORE, ..Setup::default() }).await;
    let texts: Vec<String> = (0..140).map(|nth| format!("{nth} \"訂單\"\n{}", "x".repeat(1000))).collect();
    let message = |nth: usize| if nth.is_multiple_of(2) { user(&texts[nth]) } else { assistant(&texts[nth]) };
    let mut turns = Vec::new();
    for start in (0..40).step_by(2) {
        let input: Vec<Value> = (start..start + 99).map(message).collect();
        turns.push(rig.turn(json!({"model": "chat", "input": input}), [say(&texts[start + 99])]).await);
    }
    let size = stored_size(&rig, TENANTS_SIZE);
    assert!(size < 20 * 25_000, "20 windows of 100 kB have stored {size} bytes");

    let last = turns.pop().unwrap();
    for turn in turns {
        assert_eq!(rig.client.delete(&turn.path("")).await.status, 200);
    }
    let listed = rig.client.get(&last.path("/input_items?order=asc&limit=100")).await;
    assert_eq!(listed.listed(), texts[38..137]);
    let after = listed.body["data"][60]["id"].as_str().unwrap();
    let page = rig.client.get(&last.path(&format!("/input_items?order=asc&limit=1&after={after}"))).await;
    assert_eq!(page.listed(), [&texts[99]]);
    rig.turn(json!({"model": "chat", "previous_response_id": last.id(), "input": "And?", "store": false}), []).await;
    let sent: Vec<Value> =
        rig.last().body["messages"].as_array().unwrap().iter().map(|sent| sent["content"].clone()).collect();
    assert_eq!(sent[..100], texts[38..138]);

    assert_eq!(rig.client.delete(&last.path("")).await.status, 200);
    assert_eq!(stored_size(&rig, "SELECT count(*) FROM blobs"), 0);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn downloads_hold_a_part_of_their_file_and_the_memory_of_an_upload_is_given_back() {
    let mut rig = Rig::with(Setup { top: OWN_STORE, ..Setup::default() }).await;
    let idle = rig.process.resident_kib();
    let content = "0123456789abcde".repeat(2 << 20);
    let file = upload_with(&rig.client, "a.txt", content.as_bytes(), &[("purpose", "user_data")]).await;
    eventually(|| rig.process.resident_kib() < idle + (30 << 10)).await;

    rig.crash_and_restart(Setup { top: OWN_STORE, ..Setup::default() });
    let before = rig.process.peak_kib();
    let path = format!("/v1/files/{}/content", file.id().as_str().unwrap());
    let mut downloads = join_all((0..12).map(|_| rig.client.open("GET", &path, ""))).await;
    let last = downloads.pop().unwrap();
    assert!(last.bytes().await == content.as_bytes());
    let growth = rig.process.peak_kib() - before;
    assert!(growth < 90 << 10, "12 downloads of 30 MiB took {growth} KiB");
}

#[tokio::test]
async fn a_background_response_that_nobody_follows_writes_nothing_while_it_waits() {
    let top = format!("{OWN_STORE}\nstream.heartbeat = '20ms'");
    let rig = Rig::with(Setup { top: &top, ..Setup::default() }).await;
    rig.script([stall()]);
    let job = rig.post(json!({"input": "x", "background": true})).await;
    rig.vendor_has(1).await;
    let size = stored_size(&rig, TENANTS_SIZE);
    tokio::time::sleep(Duration::from_millis(300)).await;
    assert_eq!(stored_size(&rig, TENANTS_SIZE), size);

    let mut follower = rig.client.open("GET", &job.path("?stream=true"), "").await;
    follower.read_until("event: response.in_progress", 3).await;
}

#[tokio::test]
async fn a_text_reaches_the_vendor_and_continues_its_thread_however_it_is_escaped() {
    let rig = Rig::of_all_kinds().await;
    let text = "訂單 \"A/1\"\t\\n 📦\u{1b}\n";
    let usual = json!(text).to_string();
    let ascii = r#""\u8a02\u55AE \u0022A\/1\"\u0009\\n \ud83d\udce6\u001B\n""#;
    let send = async |model: &str, messages: String| {
        rig.script([say(text)]);
        rig.client
            .send("POST", "/v1/chat/completions", format!(r#"{{"model":"{model}","messages":[{messages}]}}"#))
            .await
    };
    let question = |json: &str| format!(r#"{{"role":"user","content":{json}}}"#);
    let replay =
        |json: &str| format!(r#"{},{{"role":"assistant","content":{json}}},{}"#, question(json), question("\"And?\""));

    send("mai", question(&usual)).await;
    assert_eq!(send("mai", replay(ascii)).await.thread(), "continued");
    for json in [&usual, ascii] {
        send("chat", replay(json)).await;
        let messages = &rig.last().body["messages"];
        assert_eq!([&messages[0]["content"], &messages[1]["content"]], [text, text]);
    }
}
