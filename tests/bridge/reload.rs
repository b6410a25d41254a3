//! Settings change while the bridge serves.

use std::fs;
use std::os::unix::fs::symlink;

use crate::rig::*;

fn edit(rig: &Rig, old: &str, new: &str) {
    let path = rig.directory.path().join("bridge.toml");
    fs::write(&path, fs::read_to_string(&path).unwrap().replacen(old, new, 1)).unwrap();
}

#[tokio::test]
async fn one_line_moves_a_conversation_and_a_running_turn_keeps_its_settings() {
    let rig = Rig::with(Setup { kinds: true, model: "instructions = 'Old words.'", ..Setup::default() }).await;
    let (held, gate) = gate();
    rig.script([held, say("No call.")]);
    rig.script([order_call()]);
    let running = rig.client.spawn(json!({"input": "Where is it?", "tools": [get_order()], "tool_choice": "required"}));
    rig.vendor_has(1).await;

    let old = format!("backend = 'mai'\ntarget = '{}'\ninstructions = 'Old", sandbox::CHATBOT);
    edit(&rig, &old, &format!("backend = 'chat'\ntarget = '{}'\ninstructions = 'New", sandbox::MODEL));
    rig.process.logged("reloaded", 1).await;
    gate.notify_one();
    let first = running.await.unwrap().completed();
    assert_eq!(rig.last().kind, "maiagent", "the correction went to the old vendor");

    rig.turn(json!({"previous_response_id": first.id(), "input": [output(first.call(), "shipped")]}), []).await;
    assert_eq!(rig.last().kind, "chat");
    rig.assert_heard_once(&["New words.", "Where is it?", "shipped"]);
}

#[tokio::test]
async fn a_bad_file_is_reported_and_the_old_settings_keep_serving() {
    let rig = Rig::start().await;
    edit(&rig, "backend = 'mai'", "backend = 'mia'");
    assert_has(
        rig.process.logged("reload failed", 1).await[0]["cause"].as_str().unwrap(),
        "bridge.toml:8:11: there is no [backends.mia]",
    );
    rig.turn(json!({"input": "x"}), []).await;
    edit(&rig, "backend = 'mia'", "backend = 'mai'\ninstructions = 'Mended.'");
    rig.process.logged("reloaded", 1).await;
    rig.turn(json!({"input": "x"}), []).await;
    rig.assert_heard_once(&["Mended."]);
}

#[tokio::test]
async fn sighup_reloads_and_threads_go_on() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "x"}), [say("a")]).await;
    rig.process.signal("HUP");
    rig.process.logged("reloaded", 1).await;
    assert_eq!(rig.turn(json!({"previous_response_id": first.id(), "input": "y"}), []).await.thread(), "continued");
}

#[tokio::test]
async fn a_key_is_rotated_by_swapping_a_link_as_kubernetes_does() {
    let volume = tempfile::tempdir().unwrap();
    let publish = |key: &str| {
        fs::create_dir(volume.path().join(key)).unwrap();
        fs::write(volume.path().join(key).join("key"), format!("{key}\n")).unwrap();
        symlink(key, volume.path().join("..data_tmp")).unwrap();
        fs::rename(volume.path().join("..data_tmp"), volume.path().join("..data")).unwrap();
    };
    publish("first");
    symlink("..data/key", volume.path().join("key")).unwrap();
    let tail = format!("[tenants.app]\napi_key_file = '{}/key'", volume.path().display());
    let rig = Rig::with(Setup { tail: &tail, ..Setup::default() }).await;
    let statuses = async || {
        let status = async |key| rig.client.header("authorization", key).send("GET", "/v1/models", "").await.status;
        [status("Bearer first").await, status("Bearer second").await]
    };
    assert_eq!(statuses().await, [200, 401]);
    publish("second");
    rig.process.logged("reloaded", 1).await;
    assert_eq!(statuses().await, [401, 200]);
}

#[tokio::test]
async fn what_needs_a_restart_says_so() {
    let rig = Rig::start().await;
    edit(&rig, "", "[store]\nretention = '1d'\n");
    assert_has(
        rig.process.logged("listen, admin_listen, workers and store", 1).await[0]["message"].as_str().unwrap(),
        "restart",
    );
}
