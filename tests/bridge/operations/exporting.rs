//! A person can get all that an erasure would remove.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::files::upload_with;

/// Returns all the text of an export, with that of its files.
pub(super) fn text_in(export: &Value) -> String {
    let files = export["data"].as_array().unwrap().iter().filter_map(|entry| entry["data"].as_str());
    let files = files.map(|data| String::from_utf8(BASE64_STANDARD.decode(data).unwrap()).unwrap());
    files.fold(export.to_string(), |text, file| text + &file)
}

#[tokio::test]
async fn an_export_has_every_kind_of_thing_and_only_the_calling_tenants() {
    let server = McpServer::start().await;
    let tail = format!("{}\n{}", TWO_TENANTS.tail, server.table("shop"));
    on_each_store(Setup { tail: &tail, ..TWO_TENANTS }, async |rig| {
        let client = rig.tenant("a");
        let ann = |body| with(json!({"user": "ann \"1\""}), body);
        let input = [system("Opening rule"), with_file("Attached text"), user(&"Long question ".repeat(5000))];
        let options = json!({"metadata": {"note": "Vendor note"}});
        rig.script([say("First answer")]);
        let first = client
            .post(ann(json!({"input": input, "instructions": "Own rule", "maiagent": options})))
            .await
            .completed();
        client.post(json!({"previous_response_id": first.id(), "input": "Unnamed follow-up"})).await.completed();
        client.delete(&first.path("")).await;
        let conversation =
            client.post_to("/v1/conversations", json!({"items": [user("Waiting")], "metadata": {"k": "Topic"}})).await;
        rig.script([order_call()]);
        rig.script_raw(500, "application/json", "{}");
        let shop = json!({"type": "mcp", "server_label": "shop", "require_approval": "never"});
        client.post(ann(json!({"conversation": conversation.id(), "input": "x", "tools": [shop]}))).await.error();
        rig.script([say("Half a job"), Beat::Fail]);
        client.post(ann(json!({"input": "x", "background": true, "stream": true}))).await.error();
        upload_with(&client, "a.txt", b"Uploaded text", &[("purpose", "user_data"), ("user", "ann \"1\"")]).await;
        client.header("idempotency-key", "k").post(ann(json!({"input": "Unstored", "store": false}))).await.completed();
        client.post(json!({"user": "bob", "input": "Not hers"})).await.completed();
        rig.tenant("b").post(ann(json!({"input": "Not hers"}))).await.completed();

        let path = "/v1/end_users/ann%20%221%22";
        let export = client.get(path).await.body;
        assert_eq!([&export["id"], &export["encrypted_records"]], [&json!("ann \"1\""), &json!(1)]);
        let text = text_in(&export);
        let facts = [
            "Opening rule",
            "Attached text",
            "Long question",
            "Own rule",
            "Vendor note",
            "First answer",
            "Unnamed follow-up",
            "Waiting",
            "Topic",
            "A1024 has shipped",
            "Half a job",
            "Uploaded text",
        ];
        facts.iter().for_each(|fact| assert!(text.contains(fact), "{fact} is missing"));
        assert!(!text.contains("Not hers") && !text.contains("Unstored"));
        assert_eq!([&export["data"][0]["id"], &export["data"][0]["retrievable"]], [first.id(), &json!(false)]);

        let erased = client.delete(path).await.body;
        let count =
            |kind: &str| export["data"].as_array().unwrap().iter().filter(|entry| entry["kind"] == kind).count();
        assert_eq!(
            [&erased["vendor_conversations_remaining"], &erased["vendor_deletions_queued"]],
            [count("conversation"), count("upload")]
        );
        let nothing =
            json!({"id": "ann \"1\"", "object": "end_user", "data": [], "digest_records": 0, "encrypted_records": 0});
        assert_eq!(client.get(path).await.body, nothing);
        assert_has(&text_in(&rig.tenant("b").get(path).await.body), "Not hers");
    })
    .await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_large_export_takes_little_memory() {
    let mut rig = Rig::start().await;
    for nth in 0..100 {
        let text = format!("{nth}{}", "x".repeat(1 << 20));
        upload_with(&rig.client, "a.txt", text.as_bytes(), &[("purpose", "user_data"), ("user", "ann")]).await;
    }
    rig.crash_and_restart(Setup {
        top: "limits = { body_size = '16MiB', all_bodies_size = '16MiB' }",
        ..Setup::default()
    });
    let before = rig.process.peak_kib();
    let export = rig.client.get("/v1/end_users/ann").await.body;
    assert_eq!(export["data"].as_array().unwrap().len(), 100);
    let growth = rig.process.peak_kib() - before;
    assert!(growth < 48 << 10, "an export of 133 MiB took {growth} KiB");
}
