//! Replacing a history with an encrypted summary.

use crate::rig::*;

const ROUTE: &str = "/v1/responses/compact";

#[tokio::test]
async fn the_summary_stands_for_the_history_on_every_kind() {
    let rig = Rig::of_all_kinds().await;
    for (kind, by_trigger) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let first = rig
            .turn(json!({"model": kind, "input": [system("Be brief."), user("A long story.")]}), [say("Go on.")])
            .await;
        let body = json!({"model": kind, "previous_response_id": first.id()});
        rig.script([say("The gist.")]);
        let compacted = match by_trigger {
            true => rig.post(with(body, json!({"input": [{"type": "compaction_trigger"}], "stream": true}))).await,
            false => rig.client.post_to(ROUTE, body).await,
        };
        rig.assert_heard_once(&["A long story.", "Summarize"]);
        assert_eq!(compacted.call()["type"], "compaction");
        assert!(!compacted.body.to_string().contains("gist"));

        let next = match by_trigger {
            true => json!({"model": kind, "previous_response_id": compacted.id(), "input": "And then?"}),
            false => json!({"model": kind, "input": ([compacted.output(), &[user("And then?")]].concat())}),
        };
        rig.turn(next, []).await;
        rig.assert_heard_once(&["Be brief.", "The gist.", "And then?"]);
        assert!(!rig.context().contains("Go on."), "{kind}");
        assert_eq!(rig.context().contains("A long story."), !by_trigger, "{kind}");
    }
}

#[tokio::test]
async fn the_route_keeps_the_latest_user_messages_before_the_summary() {
    let rig = Rig::start().await;
    let long = "word ".repeat(7000);
    let input =
        [system("Be brief."), user("one"), user(&long), assistant("a"), user("two"), assistant("b"), user("three")];
    rig.script([say("The gist.")]);
    let first = rig.client.post_to(ROUTE, json!({"model": "mai", "input": input})).await;
    rig.script([say("The gist again.")]);
    let second = rig.client.post_to(ROUTE, json!({"model": "mai", "input": first.output()})).await;
    for compacted in [first, second] {
        let shown = compacted.output().iter().map(|item| item["content"][0]["text"].as_str().or(item["type"].as_str()));
        assert_eq!(shown.flatten().collect::<Vec<_>>(), ["Be brief.", "two", "three", "compaction"]);
    }
}

#[tokio::test]
async fn only_its_tenant_can_use_a_summary_and_a_restart_does_not_matter() {
    let mut rig = Rig::with(TWO_TENANTS).await;
    rig.script([say("The gist.")]);
    let item = rig.tenant("a").post_to(ROUTE, json!({"model": "mai", "input": "x"})).await.call().clone();
    rig.crash_and_restart(TWO_TENANTS);
    rig.tenant("a").post(json!({"input": [item, user("y")]})).await.completed();
    assert_has(&rig.sent_text(), "The gist.");

    rig.tenant("b").post(json!({"input": [item, user("y")]})).await.refused(400, "invalid_encrypted_content");
    let altered = json!({"type": "compaction", "encrypted_content": format!("AAAA{}", item["encrypted_content"].as_str().unwrap())});
    rig.tenant("a").post(json!({"input": [altered, user("y")]})).await.invalid("input[0].encrypted_content", "altered");
}

#[tokio::test]
async fn an_empty_summary_never_replaces_a_history() {
    let rig = Rig::start().await;
    rig.script([say(" ")]);
    assert_has(
        rig.client.post_to(ROUTE, json!({"model": "mai", "input": "x"})).await.refused(502, "vendor_error"),
        "empty",
    );
}

#[tokio::test]
async fn a_replay_that_is_compacted_without_its_instructions_is_summarized_in_its_own_thread() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "x", "instructions": "Be brief.", "store": false}), [say("a")]).await;
    rig.script([say("The gist.")]);
    let replay = json!({"model": "mai", "input": [user("x"), first.output()[0]]});
    assert_eq!(rig.client.post_to("/v1/responses/compact", replay).await.status, 200);
    assert_eq!(rig.conversations().iter().map(Vec::len).collect::<Vec<_>>(), [2]);
}
