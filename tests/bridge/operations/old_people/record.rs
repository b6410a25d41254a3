//! Writes the fixtures, with a released program.

use std::fs;
use std::process::Command;

use super::servers::{Forwarders, Tables};
use super::{FILES, formats};
use crate::rig::*;

#[tokio::test]
#[ignore = "writes these fixtures to tests/fixtures/new, with the program that RELEASE names"]
async fn record() {
    let folder = formats::fixtures().join("new");
    fs::create_dir_all(&folder).unwrap();
    let forwarders = Forwarders::start().await;
    let mut all = json!({});
    for (name, file) in FILES {
        let (url, place, path) = formats::place(file, None);
        let (vendor, _shop) = forwarders.start_servers().await;
        let mut rig = Rig::around(vendor, Tables::new().setup(&[]));
        let mut release = Command::new(std::env::var("RELEASE").unwrap());
        release.args(["serve", "--listen", "127.0.0.1:0", "--config", "bridge.toml", "--store", &url]);
        release.env_clear().env("VENDOR_KEY", sandbox::KEY).current_dir(rig.directory.path());
        rig.process = Process::start(&mut release);
        rig.client = Client::new(&rig.process.address);
        all[name] = fill(&rig).await;
        formats::save(&place, &path, &folder.join(name));
    }
    fs::write(folder.join("people.json"), format!("{all:#}\n")).unwrap();
}

/// Stores the data of Ann and Bob, whose words start with their names in capitals.
async fn fill(rig: &Rig) -> Value {
    let ann = |body| with(json!({"user": "ann"}), body);
    let bob = |body| with(json!({"safety_identifier": "bob"}), body);
    let refund = |order: &str| call("refund", json!({"order_id": order}));
    let approve = |asked: &Outcome| json!({"type": "mcp_approval_response", "approval_request_id": asked.call()["id"], "approve": true});
    let asking = json!([{"type": "mcp", "server_label": "shop"}]);

    let receipt = json!({"type": "input_file", "filename": "a.txt", "file_data": "QU5OLVJFQ0VJUFQ="});
    let with_receipt = json!([{"role": "user", "content": [receipt]}, user("ANN-QUESTION")]);
    let attached = rig.turn(ann(json!({"input": with_receipt})), [say("ANN-ANSWER")]).await;
    let open = rig.turn(ann(json!({"input": "ANN-REFUND", "tools": asking})), [refund("ANN-OPEN")]).await;
    let tools = json!([{"type": "mcp", "server_label": "shop", "require_approval": "never"}, function("weather", object(json!({})))]);
    let calls = [call("get_order", json!({"order_id": "ANN-HELD"})), call_as(None, "weather", json!({}))];
    let held = rig.turn(ann(json!({"input": "ANN-BOTH", "tools": tools, "store": false})), calls).await;

    let asked = rig.turn(bob(json!({"input": "BOB-REFUND", "tools": asking})), [refund("BOB-SPENT")]).await;
    let spending = bob(json!({"previous_response_id": asked.id(), "tools": asking, "input": [approve(&asked)]}));
    let spent = rig.turn(spending.clone(), [say("BOB-REFUNDED")]).await;
    let keyed_request = bob(json!({"input": "BOB-KEYED"}));
    rig.script([say("BOB-ONCE")]);
    let keyed = rig.client.header("idempotency-key", "bobs-key").post(keyed_request.clone()).await.completed();
    let conversation = rig.client.post_to("/v1/conversations", json!({"items": [user("BOB-FIRST")]})).await;
    for (question, answer) in [("BOB-SECOND", "BOB-THIRD"), ("BOB-FOURTH", "BOB-FIFTH")] {
        rig.turn(bob(json!({"conversation": conversation.id(), "input": question})), [say(answer)]).await;
    }
    rig.client.post_to(&conversation.path("/items"), json!({"items": [user("BOB-PENDING")]})).await;
    let file = crate::files::upload(&rig.client, "prices.txt", b"A price list.").await;

    let replies = async |paths: &[String]| {
        let mut replies = json!({});
        for path in paths {
            let reply = rig.client.get(path).await;
            assert_eq!(reply.status, 200, "{path}");
            replies[path] = reply.body;
        }
        replies
    };
    let contacts = rig.vendor.contacts().into_iter().map(|contact| (contact.source_id, json!(contact.id)));
    json!({
        "replies": {
            "ann": replies(&[attached.path(""), attached.path("/input_items"), open.path("")]).await,
            "bob": replies(&[asked.path(""), spent.path(""), keyed.path(""), conversation.path(""), conversation.path("/items")]).await,
            "nobody": replies(&[file.path("")]).await,
        },
        "requests": {
            "open_approval": ann(json!({"previous_response_id": open.id(), "tools": asking, "input": [approve(&open)]})),
            "replay_open_approval": ann(json!({"tools": asking, "input": [user("ANN-REFUND"), open.call(), approve(&open)]})),
            "spent_approval": spending,
            "held_result": ann(json!({"tools": tools, "input": [user("ANN-BOTH"), held.call(), output(held.call(), "sunny")]})),
            "conversation": bob(json!({"conversation": conversation.id(), "input": "BOB-LAST"})),
            "attachment": ann(json!({"previous_response_id": attached.id(), "input": "ANN-AGAIN"})),
            "file": bob(json!({"input": [{"role": "user", "content": [{"type": "input_file", "file_id": file.id()}]}]})),
            "keyed": keyed_request,
        },
        "keyed_response": keyed.id(),
        "keyed_at": keyed.body["created_at"],
        "vendor": {
            "contacts": Value::Object(contacts.collect()),
            "upload": rig.vendor.uploads()[0].id,
            "bobs_thread": rig.last().conversation,
            "last_id": rig.vendor.add_contact("unused"),
        },
    })
}
