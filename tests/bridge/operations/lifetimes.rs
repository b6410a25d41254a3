//! Nothing goes unless the operator said so, and whatever goes is logged and counted.

use super::*;
use crate::files::upload;

const REMOVED: &str = "removed from the store";

#[tokio::test]
async fn a_conversation_outlasts_the_retention_with_all_that_it_needs_and_nothing_else() {
    on_each_store(Setup { top: "store.retention = '2s'", kinds: true, ..Setup::default() }, async |rig| {
        let empty = rig.client.post_to("/v1/conversations", json!({"metadata": {"k": "v"}})).await;
        let conversation = create_conversation(&rig.client, "Opening").await;
        let file = upload(&rig.client, "a.txt", b"The receipt").await;
        let about_file = json!({"role": "user", "content": [{"type": "input_file", "file_id": file.id()}]});
        let body = json!({"conversation": conversation.id(), "input": [about_file, system("Be brief.")], "tools": [get_order()]});
        let first = rig.turn(body, [say("Noted")]).await;
        rig.turn(json!({"conversation": conversation.id(), "input": "Second"}), [say("a")]).await;
        let branch = rig.turn(json!({"model": "chat", "previous_response_id": first.id(), "input": "Aside"}), [say("a")]).await;
        rig.client.delete(&file.path("")).await;
        rig.client.post_to(&conversation.path("/items"), json!({"items": [user("Pending")]})).await;
        let started = rig.turn(json!({"input": "Unnamed at first"}), [say("a")]).await;
        rig.turn(json!({"conversation": started.conversation(), "input": "Named now"}), [say("b")]).await;
        let tried = rig.turn(json!({"input": "Named by a failed turn"}), [say("a")]).await;
        rig.script_raw(500, "application/json", "{}");
        rig.post(json!({"conversation": tried.conversation(), "input": "x"})).await.error();
        let alone = rig.turn(json!({"input": "Alone"}), [say("a")]).await;

        rig.client.until(&alone.path(""), 404).await;
        rig.client.until(&branch.path(""), 404).await;
        assert_eq!(rig.client.get(&empty.path("")).await.body, empty.body);
        rig.client.get(&tried.path("")).await.completed();
        let named = format!("/v1/conversations/{}/items?order=asc", started.conversation().as_str().unwrap());
        assert_eq!(rig.client.get(&named).await.listed(), ["Unnamed at first", "a", "Named now", "b"]);
        assert_eq!(rig.turn(json!({"conversation": conversation.id(), "input": "x"}), [say("c")]).await.thread(), "continued");
        rig.turn(json!({"conversation": conversation.id(), "model": "chat", "input": "Last"}), [say("d")]).await;
        rig.assert_heard_once(&["Opening", "The receipt", "Be brief.", "Noted", "Pending", "Last"]);
        assert_eq!(rig.last().tools, ["get_order"]);

        let lines = rig.process.logged(REMOVED, 2).await;
        assert!(lines.iter().any(|line| line["history"] == *alone.id() && line["reason"] == "expired"), "{lines:?}");
        let counted = r#"bridge_store_removals_total{tenant="default",reason="expired",kind="response"} 2"#;
        assert_has(&rig.client.metrics().await, counted);

        rig.client.delete(&conversation.path("")).await;
        rig.client.until(&first.path(""), 404).await;
    })
    .await;
}

#[tokio::test]
async fn conversation_retention_holds_whether_it_is_longer_or_shorter_than_that_of_responses() {
    for (retention, response_stays) in [("1s", false), ("1h", true)] {
        let top = format!("store.retention = '{retention}'\nstore.conversation_retention = '2s'");
        on_each_store(Setup { top: &top, ..Setup::default() }, async |rig| {
            let conversation = create_conversation(&rig.client, "Opening").await;
            let turn = rig.turn(json!({"conversation": conversation.id(), "input": "x"}), [say("a")]).await;
            rig.client.until(&conversation.path(""), 404).await;
            assert_eq!(rig.client.get(&turn.path("")).await.status == 200, response_stays);
            eventually(|| rig.process.log().contains(&format!("\"conversation\":{}", conversation.id()))).await;
            assert_has(&rig.client.metrics().await, r#"reason="expired",kind="conversation"} 1"#);
        })
        .await;
    }
}

#[tokio::test]
async fn the_calls_of_a_failed_turn_last_as_long_as_its_conversation() {
    let server = McpServer::start().await;
    let setup = Setup {
        top: "store.retention = '1s'",
        model: "mcp_servers = ['shop']",
        tail: &server.table("shop"),
        ..Setup::default()
    };
    let rig = Rig::with(setup).await;
    let conversation = create_conversation(&rig.client, "Opening").await;
    rig.script([order_call()]);
    rig.script_raw(500, "application/json", "{}");
    rig.post(json!({"conversation": conversation.id(), "input": "Where is it?"})).await.error();
    let later = rig.turn(json!({"input": "x"}), [say("a")]).await;
    rig.client.until(&later.path(""), 404).await;
    rig.turn(json!({"conversation": conversation.id(), "input": "Well?"}), [say("b")]).await;
    rig.assert_heard_once(&["A1024 has shipped"]);
}

/// Returns the library that fakes a program's clock. Without it the test is left out, which in CI is a failure.
#[cfg(target_os = "linux")]
fn libfaketime() -> Option<String> {
    let path = format!("/usr/lib/{}-linux-gnu/faketime/libfaketimeMT.so.1", std::env::consts::ARCH);
    let is_installed = std::path::Path::new(&path).exists();
    assert!(is_installed || std::env::var_os("CI").is_none_or(|value| value.is_empty()), "CI must have libfaketime");
    is_installed.then_some(path)
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn small_errors_of_the_clock_do_not_add_up() {
    let Some(library) = libfaketime() else { return };
    let setup = Setup { top: "store.retention = '2h'", ..Setup::default() };
    let mut rig = Rig::with(setup).await;
    let turn = rig.turn(json!({"input": "x"}), [say("a")]).await;
    for offset in ["+50m", "+0m"].repeat(4) {
        let env = [("LD_PRELOAD", library.as_str()), ("FAKETIME", offset), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")];
        rig.crash_and_restart(Setup { env: &env, ..setup });
        rig.client.get(&turn.path("")).await.completed();
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_start_with_a_wrong_clock_loses_nothing() {
    let Some(library) = libfaketime() else { return };
    let mut rig = Rig::start().await;
    let conversation = create_conversation(&rig.client, "Opening").await;
    let keyed =
        async |rig: &Rig| rig.client.header("idempotency-key", "k").post(json!({"input": "x"})).await.completed();
    let mut kept = vec![keyed(&rig).await];
    for (offset, days) in [("+31d", 31), ("+365d", 365), ("+0d", 0), ("-365d", -365), ("+0d", 0)] {
        let env = [("LD_PRELOAD", library.as_str()), ("FAKETIME", offset), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")];
        rig.crash_and_restart(Setup { env: &env, ..Setup::default() });
        let turn = rig.turn(json!({"input": offset}), [say("a")]).await;
        let created_at = |turn: &Outcome| turn.body["created_at"].as_i64().unwrap();
        assert_eq!((created_at(&turn) - created_at(&kept[0]) + 3600).div_euclid(86_400), days, "the clock is wrong");
        kept.push(turn);

        assert_eq!(rig.client.get(&conversation.path("/items")).await.listed(), ["Opening"]);
        assert_eq!(keyed(&rig).await.id(), kept[0].id());
        for turn in &kept {
            rig.client.get(&turn.path("")).await.completed();
        }
    }
}
