//! What a release has stored opens, whole, in every later one. A fixture is written once, and never changed.

use std::fs;
use std::path::{Path, PathBuf};

use crate::rig::*;

/// Each store's file, which is also the stem of the file with the replies that it gave.
const FILES: [&str; 2] = ["bridge.db", "dump.rdb"];

const KEEP: &str = "store.retention = '1000y'";

fn format_1() -> PathBuf {
    fixtures().join("format-1")
}

pub(super) fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

/// What keeps a store's file in being.
pub(super) enum Place {
    Folder { _directory: tempfile::TempDir },
    Redis(RedisServer),
}

/// Also returns what keeps the store, and where the store's file is.
async fn open(file: &str, fixture: Option<&Path>, server: &McpServer) -> (Rig, Place, PathBuf) {
    let (url, place, path) = place(file, fixture);
    let vendor = Sandbox::start().await.unwrap();
    // Format 2 encrypted with the list of all backends' keys, so these must be the backends that its fixture had.
    let kinds = ["maiagent", "rebyte", "rebyte-responses", "responses", "chat"];
    let tail = &(kinds.map(|kind| kind_tables(kind, &vendor)).concat() + &server.table("shop"));
    let setup = Setup { top: KEEP, tail, env: &[("BRIDGE_STORE", &url)], ..Setup::default() };
    (Rig::around(vendor, setup), place, path)
}

/// Sets up a store, and returns its URL first.
pub(super) fn place(file: &str, fixture: Option<&Path>) -> (String, Place, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(file);
    fixture.inspect(|fixture| _ = fs::copy(fixture, &path).unwrap());
    let (url, place) = if file == "dump.rdb" {
        let redis = RedisServer::start_with(directory, |_| String::new());
        (redis.url(), Place::Redis(redis))
    } else {
        (format!("sqlite:{}", path.display()), Place::Folder { _directory: directory })
    };
    (url, place, path)
}

#[tokio::test]
async fn every_format_still_opens_and_its_histories_go_on() {
    let formats: Vec<_> = fs::read_dir(fixtures()).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!formats.is_empty());
    let server = McpServer::start().await;
    for (format, file) in formats.iter().flat_map(|format| FILES.map(|file| (format, file))) {
        if file == "dump.rdb" && !has_redis() {
            continue;
        }
        let (rig, _place, _) = open(file, Some(&format.join(file)), &server).await;
        check_whole(&rig, &format.join(file)).await;
    }
}

/// Expects the replies that the fixture's release gave, and continues its histories.
async fn check_whole(rig: &Rig, fixture: &Path) {
    let then: Value = serde_json::from_slice(&fs::read(fixture.with_extension("json")).unwrap()).unwrap();
    for (path, reply) in then["replies"].as_object().unwrap() {
        let now = rig.client.get(path).await.body;
        // A later release may add fields.
        assert_eq!(now, with(now.clone(), reply.clone()), "{path}");
    }
    for next in then["continuations"].as_array().unwrap() {
        rig.turn(next["body"].clone(), [say("Still here.")]).await;
        rig.assert_heard_once(
            &next["heard"].as_array().unwrap().iter().map(|text| text.as_str().unwrap()).collect::<Vec<_>>(),
        );
        assert_eq!(json!(rig.last().tools), next["tools"]);
    }
    assert_eq!(rig.vendor.uploads()[0].bytes, b"receipt");
}

#[tokio::test]
async fn an_upgrade_that_is_killed_at_any_moment_goes_on_at_the_next_start() {
    for file in FILES.into_iter().filter(|file| *file != "dump.rdb" || has_redis()) {
        let fixture = format_1().join(file);
        let (url, _place, _) = place(file, Some(&fixture));
        let home = tempfile::tempdir().unwrap();
        let setup = Setup { top: KEEP, kinds: true, env: &[("BRIDGE_STORE", &url)], ..Setup::default() };
        let config = setup.write(&home, &Sandbox::start().await.unwrap());
        for millis in 0..60 {
            start_and_kill(&config, &url, millis).await;
        }
        check_whole(&Rig::with(setup).await, &fixture).await;
    }
}

pub(super) async fn start_and_kill(config: &Path, url: &str, millis: u64) {
    let mut serve = command(config.parent().unwrap());
    serve.args(["serve", "--listen", "127.0.0.1:0", "--store", url, "--config"]).arg(config);
    let mut child = serve.stderr(std::process::Stdio::null()).spawn().unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(millis)).await;
    child.kill().unwrap();
    child.wait().unwrap();
}

#[tokio::test]
async fn a_check_leaves_an_older_format_as_it_is() {
    let fixture = format_1().join("bridge.db");
    let (url, _place, path) = place("bridge.db", Some(&fixture));
    let rig = Rig::start().await;
    let (passed, printed) =
        run(command(rig.directory.path()).args(["check", "--live", "--config", "bridge.toml", "--store", &url])).await;
    assert!(passed && printed.contains("format 1"), "{printed}");
    let version = rusqlite::Connection::open(path).unwrap().pragma_query_value(None, "user_version", |row| row.get(0));
    assert_eq!(version, Ok(1));
}

#[tokio::test]
#[ignore = "writes the fixture of a new format to tests/fixtures/new"]
async fn write_fixture() {
    let folder = fixtures().join("new");
    fs::create_dir_all(&folder).unwrap();
    for file in FILES {
        let server = McpServer::start().await;
        let (rig, place, path) = open(file, None, &server).await;
        fs::write(folder.join(file).with_extension("json"), format!("{:#}\n", fill(&rig).await)).unwrap();
        save(&place, &path, &folder.join(file));
    }
}

/// Copies a store that is in use, whose file is at `path`.
pub(super) fn save(place: &Place, path: &Path, fixture: &Path) {
    if let Place::Redis(redis) = place {
        ask::<()>(redis, "SAVE");
    } else {
        // `VACUUM INTO` would leave copies of rows in unused parts of pages, which the release's own file does not have.
        rusqlite::Connection::open(path).unwrap().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
    }
    fs::copy(path, fixture).unwrap();
}

/// Stores one of everything.
async fn fill(rig: &Rig) -> Value {
    let file =
        json!({"role": "user", "content": [{"type": "input_file", "filename": "a.txt", "file_data": "cmVjZWlwdA=="}]});
    let opening = json!({"input": [system("Be brief."), file, user("Where is it?")], "tools": [get_order()], "instructions": "Be kind.", "metadata": {"k": "v"}});
    let call = rig.turn(opening, [say("Let me look."), order_call()]).await;
    let conversation =
        rig.client.post_to("/v1/conversations", json!({"metadata": {"k": "v"}, "items": [user("First.")]})).await;
    rig.script([think("Hm."), say("Second.")]);
    let keyed = rig.client.header("idempotency-key", "k");
    let thought = keyed
        .post(json!({"model": "responses", "conversation": conversation.id(), "input": "Go on."}))
        .await
        .completed();
    rig.client.post_to(&conversation.path("/items"), json!({"items": [user("Pending.")]})).await;
    let job = rig.turn(json!({"input": "Later.", "background": true, "stream": true}), [say("Done.")]).await;
    rig.script([say("Half"), Beat::Fail]);
    let failed = rig.post(json!({"input": "Later.", "background": true, "stream": true})).await;
    rig.script([say("A summary.")]);
    let compacted = rig.client.post_to("/v1/responses/compact", json!({"model": "mai", "input": "Long."})).await;

    let upload = crate::files::upload(&rig.client, "收據.txt", b"uploaded").await;
    let id = |prefix: &str, place: u8| format!("{prefix}_{}_s{place}", "1".repeat(32));
    let invocation = json!({"server_label": "shop", "name": "refund", "arguments": "{}"});
    let of_tools = json!([
    {"role": "user", "content": [{"type": "input_file", "file_id": upload.id()}]},
    {"type": "mcp_list_tools", "id": id("mcpl", 0), "server_label": "shop", "tools": [{"name": "refund", "input_schema": {}}]},
    {"type": "file_search_call", "id": id("fs", 1), "queries": ["rules"], "results": [{"filename": "a.pdf", "text": "Five days.", "score": 0.5}]},
    with(invocation.clone(), json!({"type": "mcp_call", "id": id("mcp", 2), "error": {"type": "http_error", "code": 504, "message": "Too slow."}})),
    with(invocation.clone(), json!({"type": "mcp_approval_request", "id": id("mcpr", 3)})),
    {"type": "mcp_approval_response", "approval_request_id": id("mcpr", 3), "approve": true},
    with(invocation, json!({"type": "mcp_call", "id": format!("mcp_{}_s0", "2".repeat(32)), "approval_request_id": id("mcpr", 3), "output": "Refunded."})),
    ]);
    let with_tools = rig.turn(json!({"input": of_tools}), [say("Done.")]).await;

    let weather = function("weather", object(json!({})));
    let shop =
        json!({"type": "mcp", "server_label": "shop", "require_approval": "never", "allowed_tools": ["get_order"]});
    let both = json!({"input": "Both.", "tools": [shop, weather], "store": false});
    let held = rig.turn(both, [order_call(), call_as(None, "weather", json!({}))]).await;

    let mut replies = json!({});
    let paths = [
        call.path(""),
        call.path("/input_items"),
        thought.path(""),
        conversation.path(""),
        conversation.path("/items"),
        job.path("?stream=true"),
        failed.path(""),
        upload.path(""),
        with_tools.path("/input_items"),
    ];
    for path in paths {
        replies[&path] = rig.client.get(&path).await.body;
    }
    let next = |body: Value, heard: &[&str], tools: &[&str]| json!({"body": body, "heard": heard, "tools": tools});
    json!({"replies": replies, "continuations": [
        next(json!({"previous_response_id": call.id(), "input": [output(call.call(), "shipped")]}), &["Be brief.", "Where is it?", "A1024", "shipped"], &["get_order"]),
        next(json!({"conversation": conversation.id(), "input": "Last."}), &["First.", "Second.", "Pending.", "Last."], &[]),
        next(json!({"input": [compacted.call(), user("Last.")]}), &["A summary."], &[]),
        next(json!({"previous_response_id": with_tools.id(), "input": "Last."}), &["Five days.", "Too slow.", "Refunded."], &[]),
        next(json!({"input": [user("Both."), held.call(), output(held.call(), "sunny")], "tools": [shop, weather]}), &["A1024 has shipped", "sunny"], &["weather", "get_order"]),
    ]})
}
