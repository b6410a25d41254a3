//! Conversations and files, which may be more than one person's.

use super::*;
use crate::files::{upload, upload_with};

#[tokio::test]
async fn a_conversation_whose_only_turn_failed_is_erased() {
    let rig = Rig::start().await;
    let conversation = create_conversation(&rig.client, PHONE).await;
    rig.script_raw(500, "application/json", "{}");
    rig.post(json!({"conversation": conversation.id(), "user": "ann", "safety_identifier": "h1", "input": "x"}))
        .await
        .error();
    assert_eq!(rig.client.delete("/v1/end_users/ann").await.body["conversations"], 1);
    rig.client.get(&conversation.path("")).await.refused(404, "not_found");
    assert!(!has_text(&rig, PHONE));
}

#[tokio::test]
async fn a_shared_conversation_goes_back_to_before_the_erased_person_spoke() {
    on_each_store(Setup::default(), async |rig| {
        let conversation = create_conversation(&rig.client, "Opening").await;
        let speak = async |name: &str, text: &str| {
            rig.turn(json!({"conversation": conversation.id(), "user": name, "input": text}), [say("ok")]).await
        };
        let items = async || rig.client.get(&conversation.path("/items?order=asc")).await;
        speak("bob", "Regretted").await;
        speak("bob", "Kept").await;
        rig.script_raw(500, "application/json", "{}");
        rig.post(json!({"conversation": conversation.id(), "user": "cy", "input": "x"})).await.error();
        speak("ann", PHONE).await;
        for nth in [6, 1] {
            let item = format!("/items/{}", items().await.body["data"][nth]["id"].as_str().unwrap());
            assert_eq!(rig.client.delete(&conversation.path(&item)).await.status, 200);
        }

        assert_eq!(rig.client.delete("/v1/end_users/cy").await.body["conversations"], 0);
        assert_eq!(items().await.listed(), ["Opening", "ok", "Kept", "ok", PHONE]);
        assert_eq!(rig.client.delete("/v1/end_users/ann").await.body["responses"], 1);
        speak("bob", "Later").await;
        assert_eq!(items().await.listed(), ["Opening", "ok", "Kept", "ok", "Later", "ok"]);
        assert!(!rig.context().contains(PHONE) && !rig.context().contains("Regretted"), "{}", rig.context());
    })
    .await;
}

#[tokio::test]
async fn a_file_goes_with_the_person_it_was_uploaded_for_and_any_other_is_named() {
    let rig = Rig::start().await;
    let own = upload_with(&rig.client, "a.txt", PHONE.as_bytes(), &[("purpose", "user_data"), ("user", "ann")]).await;
    let shared = upload(&rig.client, "b.txt", b"The manual").await;
    let parts = [&own, &shared].map(|file| json!({"type": "input_file", "file_id": file.id()}));
    rig.turn(json!({"user": "ann", "input": [{"role": "user", "content": parts}]}), [say("a")]).await;

    let answer = rig.client.delete("/v1/end_users/ann").await.body;
    assert_eq!((&answer["files"], &answer["remaining"]["files"]), (&json!(1), &json!([shared.id()])));
    assert_eq!(rig.client.get("/v1/files").await.body["data"], json!([shared.body]));
    assert!(!has_text(&rig, PHONE));
}

#[tokio::test]
async fn a_conversation_that_was_created_for_a_person_goes_with_them_and_with_nobody_else() {
    let rig = Rig::start().await;
    let create = async || rig.client.post_to("/v1/conversations", json!({"user": "ann", "items": [user(PHONE)]})).await;
    let [failed, answered, unnamed] = [create().await, create().await, create().await];
    rig.script_raw(500, "application/json", "{}");
    rig.post(json!({"conversation": failed.id(), "user": "bob", "input": "x"})).await.error();
    rig.turn(json!({"conversation": answered.id(), "user": "bob", "input": "x"}), [say("a")]).await;
    rig.turn(json!({"conversation": unnamed.id(), "input": "x"}), [say("a")]).await;
    let added = rig.client.post_to(&failed.path("/items"), json!({"user": "bob", "items": [user("x")]})).await;
    added.invalid("user", "when you create the conversation");

    assert_eq!(rig.client.delete("/v1/end_users/bob").await.body["conversations"], 0);
    assert_eq!(rig.client.get(&failed.path("/items")).await.listed(), [PHONE]);
    rig.turn(json!({"conversation": answered.id(), "input": PHONE}), [say("a")]).await;
    let erased = rig.client.delete("/v1/end_users/ann").await.body;
    assert_eq!([&erased["conversations"], &erased["responses"], &erased["vendor_conversations_remaining"]], [3, 2, 2]);
    assert!(!has_text(&rig, PHONE));
}

#[tokio::test]
async fn a_system_message_that_the_erased_person_put_in_a_shared_conversation_goes_too() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"user": "bob", "input": [system("Be brief."), user("one")]}), [say("a")]).await;
    let input = json!([system(PHONE), user("one"), first.output()[0], user("two")]);
    rig.turn(json!({"user": "ann", "conversation": first.conversation(), "input": input}), [say("b")]).await;
    rig.client.delete("/v1/end_users/ann").await;
    let items = format!("/v1/conversations/{}/items?order=asc", first.conversation().as_str().unwrap());
    assert_eq!(rig.client.get(&items).await.listed(), ["Be brief.", "one", "a"]);
    assert!(!has_text(&rig, PHONE));
}

#[tokio::test]
async fn the_copies_of_a_persons_file_go_with_it_whoever_has_used_it() {
    let rig = Rig::start().await;
    let file = upload_with(&rig.client, "a.txt", PHONE.as_bytes(), &[("purpose", "user_data"), ("user", "ann")]).await;
    let message = json!({"role": "user", "content": [{"type": "input_file", "file_id": file.id()}]});
    rig.turn(json!({"input": [message]}), [say("a")]).await;
    let conversation = rig.client.post_to("/v1/conversations", json!({"user": "bob"})).await;
    rig.turn(json!({"conversation": conversation.id(), "input": "Kept"}), [say("a")]).await;
    rig.client.post_to(&conversation.path("/items"), json!({"items": [message]})).await;

    rig.client.delete("/v1/end_users/ann").await;
    assert!(!has_text(&rig, PHONE));
    assert_eq!(rig.client.get(&conversation.path("/items")).await.listed(), ["a", "Kept"]);
    eventually(|| rig.vendor.uploads().is_empty()).await;
}
