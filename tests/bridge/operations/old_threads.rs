//! The threads that older releases stored go on by id. A replay rebuilds once, and then stays in its new thread.

use std::path::Path;

use tokio::net::{TcpListener, TcpStream};

use crate::rig::*;

/// A thread belongs to its vendor's URL, so the fixture's vendor must be where it was.
const VENDOR: &str = "127.0.0.1:28412";

async fn forward_to(vendor: &Sandbox) {
    let listener = std::cell::OnceCell::new();
    // Another run of this test may have the port.
    eventually(|| std::net::TcpListener::bind(VENDOR).is_ok_and(|bound| listener.set(bound).is_ok())).await;
    let listener = listener.into_inner().unwrap();
    listener.set_nonblocking(true).unwrap();
    let listener = TcpListener::from_std(listener).unwrap();
    let target = vendor.address();
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let mut far = TcpStream::connect(target).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut near, &mut far).await });
        }
    });
}

/// Each case in `threads.json` has the next request of a chat, and the vendor conversation that the chat was in.
#[tokio::test]
async fn those_of_every_format_continue_by_id_and_so_do_their_successors() {
    let vendor = Sandbox::start().await.unwrap();
    forward_to(&vendor).await;
    let base_url = format!("http://{VENDOR}/api/v1");
    let setup = Setup { top: "store.retention = '1000y'", base_url: Some(&base_url), ..Setup::default() };
    let mut rig = Rig::around(vendor, setup);
    // The sandbox numbers its conversations, and knows only those that it has opened.
    for _ in 0..10 {
        rig.turn(json!({"input": "x"}), []).await;
    }

    for (format, file) in
        ["format-1", "format-2"].into_iter().flat_map(|format| [(format, "threads.db"), (format, "threads.rdb")])
    {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(format);
        let cases: Vec<Value> = serde_json::from_slice(&std::fs::read(fixtures.join("threads.json")).unwrap()).unwrap();
        let directory = tempfile::tempdir().unwrap();
        let copy = directory.path().join(file.replace("threads.rdb", "dump.rdb"));
        std::fs::copy(fixtures.join(file), &copy).unwrap();
        let redis = match file {
            "threads.db" => None,
            _ if has_redis() => Some(RedisServer::start_with(directory, |_| "appendonly no".to_owned())),
            _ => continue,
        };
        let url = redis.as_ref().map_or(format!("sqlite:{}", copy.display()), RedisServer::url);
        rig.crash_and_restart(Setup { env: &[("BRIDGE_STORE", &url)], ..setup });
        for case in &cases {
            println!("{format}, {file}: {}", case["name"]);
            continue_twice(&rig, case, &case["requests"][file]).await;
        }
    }
}

async fn continue_twice(rig: &Rig, case: &Value, request: &Value) {
    let client = rig.client.header("x-openwebui-chat-id", case["chat"].as_str().unwrap_or_default());
    let is_by_id = request.get("previous_response_id").or(request.get("conversation")).is_some();
    if request["previous_response_id"].is_string() {
        rig.script([]);
        let by_stranger = client.post(with(request.clone(), json!({"user": "bob", "store": false}))).await;
        assert_eq!(by_stranger.completed().thread(), "rebuilt");
    }

    let mut body = request.clone();
    for (answer, must_continue) in [("Still here.", is_by_id), ("And again.", true)] {
        rig.script([say(answer)]);
        let reply = client.post(body.clone()).await.completed();
        assert_eq!(reply.thread(), if must_continue { "continued" } else { "rebuilt" }, "{answer}");
        assert_eq!(rig.sent_text().contains("Be kind."), !must_continue, "{}", rig.sent_text());
        if is_by_id {
            assert_eq!(json!(rig.last().conversation), case["conversation"], "{answer}");
            body = json!({"previous_response_id": reply.id(), "input": "More.", "user": body["user"]});
        } else {
            body["input"].as_array_mut().unwrap().extend([assistant(answer), user("More.")]);
        }
    }
    // What the thread had in force still is.
    rig.script([]);
    rig.client.header("x-bridge-thread", "detached").post(body).await.completed();
    rig.assert_heard_once(&["Be kind."]);
}
