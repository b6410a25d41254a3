//! A client that stops a stream can go on from the text that it has.

use super::on_each_store;
use crate::rig::*;

/// Starts a stream, leaves it once it has said "Half", and returns its id.
async fn stopped(rig: &Rig, body: Value) -> Value {
    rig.script([say("Half"), stall()]);
    let mut stream = rig.client.begin(with(body, json!({"stream": true}))).await;
    stream.read_until("Half", 1).await;
    let received = stream.received();
    let created = received.lines().find_map(|line| line.strip_prefix("data: ")).unwrap();
    serde_json::from_str::<Value>(created).unwrap()["response"]["id"].take()
}

#[tokio::test]
async fn a_stopped_response_keeps_its_text_and_can_be_continued_at_once() {
    on_each_store("", async |rig| {
        let first = rig
            .turn(json!({"input": [system("Be kind."), user("One.")], "tools": [get_order()]}), [say("Whole")])
            .await;
        let id = stopped(rig, json!({"previous_response_id": first.id(), "input": "Two."})).await;
        let third = rig.turn(json!({"previous_response_id": id, "input": "Three."}), [say("Fine.")]).await;
        assert_eq!((third.thread(), rig.sent_tools().len()), ("rebuilt", 1));
        rig.assert_heard_once(&["Be kind.", "One.", "Whole", "Two.", "Half", "Three."]);

        let path = format!("/v1/responses/{}", id.as_str().unwrap());
        for query in ["", "?stream=true"] {
            let kept = rig.client.get(&format!("{path}{query}")).await;
            assert_eq!((kept.body["status"].as_str(), kept.text()), (Some("cancelled"), "Half"));
            assert_eq!(
                [&kept.body["usage"]["output_tokens"], &kept.body["usage"]["estimated"]],
                [&json!(1), &json!(true)]
            );
            assert_eq!(
                [&kept.output()[0]["status"], &kept.body["incomplete_details"]],
                [&json!("incomplete"), &Value::Null]
            );
        }
        assert_eq!(rig.client.delete(&path).await.status, 200);
        assert_eq!(rig.client.get(&path).await.status, 404);
    })
    .await;
}

#[tokio::test]
async fn a_conversation_stays_where_it_was() {
    let rig = Rig::start().await;
    for (number, field) in [(1, "conversation"), (2, "previous_response_id")] {
        let first = rig.turn(json!({"input": "One."}), [say("Whole")]).await;
        let named = if field == "conversation" { first.conversation() } else { first.id() };
        stopped(&rig, json!({field: named, "input": "Two."})).await;
        rig.process.turns(3 * number - 1).await;
        rig.turn(json!({"conversation": first.conversation(), "input": "Three."}), [say("Fine.")]).await;
        assert!(!rig.context().contains("Two.") && !rig.context().contains("Half"), "{field}");
    }
}

#[tokio::test]
async fn nothing_is_kept_of_an_unstored_response() {
    let rig = Rig::start().await;
    let id = stopped(&rig, json!({"input": "One.", "store": false, "user": "ann"})).await;
    rig.process.turns(1).await;
    let next = rig.post(json!({"previous_response_id": id, "input": "Two."})).await;
    assert_has(next.refused(400, "previous_response_not_found"), "store: false");
    assert!(!String::from_utf8_lossy(&rig.stored_bytes()).contains("Half"));
}

#[tokio::test]
async fn a_conversation_waits_for_its_stopped_turn() {
    on_each_store("", async |rig| {
        let first = rig.turn(json!({"input": "One."}), [say("Whole")]).await;
        for _ in 0..20 {
            stopped(rig, json!({"conversation": first.conversation(), "input": "Two."})).await;
            rig.turn(json!({"conversation": first.conversation(), "input": "Three."}), [say("Fine.")]).await;
        }
    })
    .await;
}
