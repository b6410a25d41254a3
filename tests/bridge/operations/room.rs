//! Under a size limit, only responses are evicted, and what could not be kept is refused before any vendor call.

use super::*;
use crate::files::upload;

const ONE_MIB: &str = "store.max_size = '1MiB'";
const NO_ROOM: &str = "storage_quota_exceeded";

fn filler(nth: usize, bytes: usize) -> String {
    format!("{nth} {}", "x".repeat(bytes))
}

#[tokio::test]
async fn a_flood_evicts_responses_but_no_conversation_and_no_answer_to_a_key() {
    on_each_store(Setup { top: ONE_MIB, ..Setup::default() }, async |rig| {
        let conversation = create_conversation(&rig.client, "Opening").await;
        rig.turn(json!({"conversation": conversation.id(), "input": [with_file("The receipt")]}), [say("a")]).await;
        let parent = rig.turn(json!({"input": "Parent"}), [say("a")]).await;
        let bodies = [
            json!({"input": "x"}),
            json!({"input": "x", "store": false}),
            json!({"input": "x", "previous_response_id": parent.id(), "background": true, "stream": true}),
        ];
        let keyed = async || {
            let mut ids = Vec::new();
            for (nth, body) in bodies.iter().enumerate() {
                let client = rig.client.header("idempotency-key", &nth.to_string());
                ids.push(client.post(body.clone()).await.completed().id().clone());
            }
            ids
        };
        let answers = keyed().await;
        let response = rig.turn(json!({"input": "Evictable"}), [say("a")]).await;
        for nth in 0..30 {
            rig.turn(json!({"input": [with_file(&filler(nth, 100_000))]}), [say("a")]).await;
        }

        rig.client.get(&response.path("")).await.refused(404, "not_found");
        assert_eq!(keyed().await, answers);
        let last = format!("/v1/responses/{}", answers[2].as_str().unwrap());
        rig.client.get(&last).await.completed();
        assert_eq!(rig.client.get(&conversation.path("/items?order=asc")).await.listed(), ["Opening", "message", "a"]);
        let line = &rig.process.logged("removed from the store", 1).await[0];
        assert_eq!(
            [&line["reason"], &line["history"], &line["responses"]],
            [&json!("evicted"), response.id(), &json!(1)]
        );
        let evicted = r#"bridge_store_removals_total{tenant="default",reason="evicted",kind="response"}"#;
        let metrics = rig.client.metrics().await;
        assert!(metrics.contains(evicted) && !metrics.contains(&format!("{evicted} 0")), "{metrics}");
    })
    .await;
}

#[tokio::test]
async fn conversations_that_fill_a_share_stay_and_new_ones_are_refused_until_one_is_deleted() {
    on_each_store(Setup { top: "store.max_size = '2MiB'", ..TWO_TENANTS }, async |rig| {
        let client = rig.tenant("a");
        let mut kept = Vec::new();
        let refusal = loop {
            let conversation = client.post_to("/v1/conversations", json!({})).await;
            client
                .post_to(&conversation.path("/items"), json!({"items": [with_file(&filler(kept.len(), 50_000))]}))
                .await;
            let turn = client.post(json!({"conversation": conversation.id(), "input": filler(0, 60_000)})).await;
            if turn.status != 200 {
                break turn;
            }
            kept.push(conversation);
        };
        assert_has(refusal.refused(400, NO_ROOM), "raise max_size");
        assert!((7..=8).contains(&kept.len()), "{} of 110 kB fit in nine tenths of 1 MiB", kept.len());
        let large = json!({"input": filler(0, 70_000)});
        client.header("idempotency-key", "k").post(large.clone()).await.refused(400, NO_ROOM);
        create_conversation(&client, &filler(0, 70_000)).await.refused(400, NO_ROOM);
        assert_eq!(rig.vendor.messages().len(), kept.len(), "no vendor was asked");

        client.post(large.clone()).await.completed();
        assert_eq!(create_conversation(&rig.tenant("b"), &filler(0, 500_000)).await.status, 200);
        for conversation in &kept {
            assert_eq!(client.get(&conversation.path("/items")).await.listed().len(), 3);
        }
        client.delete(&kept[0].path("")).await;
        client.header("idempotency-key", "k").post(large).await.completed();
    })
    .await;
}

#[tokio::test]
async fn a_turn_is_stored_or_refused_before_the_vendor_call_and_a_refusal_costs_no_thread() {
    let tenants: String = (0..200).map(|nth| format!("[tenants.t{nth}]\napi_key_env = 'KEY{nth}'\n")).collect();
    let keys: Vec<_> = (0..200).map(|nth| (format!("KEY{nth}"), format!("key-t{nth}"))).collect();
    let env: Vec<_> = keys.iter().map(|(name, key)| (name.as_str(), key.as_str())).collect();
    for (top, in_conversation, stored) in
        [("", true, 4), ("store.max_size = '2GiB'", false, 4), ("store.max_size = '2GiB'", true, 3)]
    {
        let rig = Rig::with(Setup { top, tail: &tenants, env: &env, ..Setup::default() }).await;
        let client = rig.tenant("t7");
        let mut last = client.post(json!({"input": "x"})).await.completed();
        let next = |last: &Outcome, input: Value| match in_conversation {
            true => json!({"conversation": last.conversation(), "input": [input]}),
            false => json!({"previous_response_id": last.id(), "input": [input]}),
        };
        for nth in 0..4 {
            let turn = client.post(next(&last, with_file(&filler(nth, 3 << 20)))).await;
            if nth < stored {
                last = turn.completed();
            } else {
                turn.refused(400, NO_ROOM);
            }
        }
        assert_eq!(rig.vendor.messages().len(), 1 + stored);
        assert_eq!(client.post(next(&last, user("x"))).await.completed().thread(), "continued");
    }
}

#[tokio::test]
async fn a_response_that_is_larger_than_the_store_is_refused_and_evicts_nothing() {
    let rig = Rig::with(Setup { top: "store.max_size = '256KiB'", ..Setup::default() }).await;
    let kept = rig.turn(json!({"input": "x"}), [say("a")]).await;
    let reply = rig.post(json!({"input": filler(0, 300_000), "stream": true})).await;
    assert_has(reply.refused(400, NO_ROOM), "store: false");
    assert_eq!((reply.header("x-should-retry"), rig.vendor.messages().len()), ("false", 1));
    rig.client.get(&kept.path("")).await.completed();
    rig.turn(json!({"input": filler(0, 300_000), "store": false}), [say("a")]).await;
}

#[tokio::test]
async fn records_of_contacts_and_uploads_take_no_room_from_files() {
    let model = format!("maiagent.contacts_inbox = '{}'", sandbox::INBOX);
    let rig = Rig::with(Setup { top: "store.max_size = '512KiB'", model: &model, ..Setup::default() }).await;
    for nth in 0..300 {
        let body = json!({"user": format!("person {nth}"), "input": [with_file("a")], "store": false});
        rig.turn(body, [say("a")]).await;
    }
    assert_eq!(upload(&rig.client, "a.txt", &[b'a'; 250_000]).await.status, 200);
    assert_eq!(rig.client.delete("/v1/end_users/person%200").await.body["vendor_deletions_queued"], 2);
}

#[tokio::test]
async fn uploads_that_come_at_once_cannot_pass_the_room_for_files() {
    on_each_store(Setup { top: ONE_MIB, ..Setup::default() }, async |rig| {
        let files: Vec<String> = (0..20).map(|nth| filler(nth, 100_000)).collect();
        let uploads = files.iter().map(|file| upload(&rig.client, "a.txt", file.as_bytes()));
        let stored = futures_util::future::join_all(uploads).await.iter().filter(|reply| reply.status == 200).count();
        assert!((1..=5).contains(&stored), "{stored} files of 100 kB in half of 1 MiB");
    })
    .await;
}
