//! The 17 behaviours that the Open Responses suite checks, under its names. The rig's checker adds the stream rules that
//! the suite leaves out: framing, numbering, order, and agreement between events.

use crate::backends::PNG;
use crate::rig::*;

async fn completes(body: Value) -> (Rig, Outcome) {
    let rig = Rig::start().await;
    let reply = rig.turn(body, [say("Hel"), say("lo.")]).await;
    assert_eq!(reply.text(), "Hello.");
    (rig, reply)
}

async fn connected() -> (Rig, Socket, Outcome) {
    let rig = Rig::start().await;
    let mut socket = rig.client.socket().await.unwrap();
    let first = socket.turn(json!({"input": "one", "store": false})).await.completed();
    (rig, socket, first)
}

fn after(parent: &Outcome, input: Value) -> Value {
    json!({"previous_response_id": parent.id(), "input": [input], "store": false})
}

#[tokio::test]
async fn basic_response() {
    assert_eq!(completes(json!({"input": [user("Hi.")]})).await.0.sent_text(), "Hi.");
}

#[tokio::test]
async fn assistant_phase() {
    let [remark, answer] = ["commentary", "final_answer"].map(|phase| with(assistant(phase), json!({"phase": phase})));
    completes(json!({"input": [remark, answer, user("Hi.")]}))
        .await
        .0
        .assert_heard_once(&["commentary", "final_answer"]);
}

#[tokio::test]
async fn response_output_phase_schema() {
    assert_eq!(completes(json!({"input": "Hi."})).await.1.call().get("phase"), None, "a phase is never null");
}

#[tokio::test]
async fn streaming_response() {
    assert_eq!(completes(json!({"input": "Hi.", "stream": true})).await.1.events.len(), 10);
}

#[tokio::test]
async fn system_prompt() {
    completes(json!({"input": [system("Be a pirate."), user("Hi.")]})).await.0.assert_heard_once(&["Be a pirate."]);
}

#[tokio::test]
async fn tool_calling() {
    let tools = [function("get_weather", object(json!({"location": {"type": "string"}})))];
    let beats = [call("get_weather", json!({"location": "Oslo"}))];
    let reply = Rig::start().await.turn(json!({"input": "Rain?", "tools": tools}), beats).await;
    assert_eq!(reply.arguments(), json!({"location": "Oslo"}));
}

#[tokio::test]
async fn image_input() {
    let content = json!([{"type": "input_text", "text": "What is it?"}, {"type": "input_image", "image_url": PNG}]);
    assert_eq!(completes(json!({"input": [{"role": "user", "content": content}]})).await.0.vendor.uploads().len(), 1);
}

#[tokio::test]
async fn multi_turn() {
    let input = [user("I am Ada."), assistant("Welcome."), user("Who am I?")];
    completes(json!({"input": input})).await.0.assert_heard_once(&["I am Ada.", "Welcome.", "Who am I?"]);
}

async fn compact(rig: &Rig) -> Outcome {
    let body = json!({"model": "mai", "input": [user("one"), assistant("a")], "prompt_cache_key": "k"});
    rig.client.post_to("/v1/responses/compact", body).await
}

#[tokio::test]
async fn compact_response() {
    let reply = compact(&Rig::start().await).await;
    assert_eq!((&reply.body["object"], reply.types()), (&json!("response.compaction"), vec!["message", "compaction"]));
    assert!(reply.body["usage"]["total_tokens"].is_u64() && reply.call()["encrypted_content"].is_string());
}

#[tokio::test]
async fn compact_missing_model() {
    let rig = Rig::with(Setup { top: "default_model = 'mai'", ..Setup::default() }).await;
    rig.client.post_to("/v1/responses/compact", json!({"input": "x"})).await.invalid("model", "required");
}

#[tokio::test]
async fn websocket_response() {
    assert_has(connected().await.2.text(), "scripted");
}

#[tokio::test]
async fn websocket_sequential_responses() {
    let (rig, mut socket, _) = connected().await;
    socket.turn(json!({"input": "two"})).await.completed();
    assert_eq!(rig.conversations(), [["one"], ["two"]]);
}

#[tokio::test]
async fn websocket_continuation() {
    let (rig, mut socket, first) = connected().await;
    socket.turn(after(&first, user("two"))).await.completed();
    assert_eq!(rig.conversations(), [["one", "two"]]);
}

#[tokio::test]
async fn websocket_reconnect_store_false_recovery() {
    let (rig, _, first) = connected().await;
    let mut socket = rig.client.socket().await.unwrap();
    socket.turn(after(&first, user("two"))).await.refused(400, "previous_response_not_found");
    socket.turn(json!({"input": "afresh", "store": false})).await.completed();
}

#[tokio::test]
async fn websocket_previous_response_not_found() {
    let (_rig, mut socket, _) = connected().await;
    socket
        .turn(json!({"previous_response_id": "resp_invented", "input": "x"}))
        .await
        .refused(400, "previous_response_not_found");
}

#[tokio::test]
async fn websocket_failed_continuation_evicts_cache() {
    let (_rig, mut socket, first) = connected().await;
    socket.turn(after(&first, output(&json!({"call_id": "call_x"}), "r"))).await.invalid("input[0].call_id", "call_x");
    socket.turn(after(&first, user("two"))).await.refused(400, "previous_response_not_found");
}

#[tokio::test]
async fn websocket_compact_new_chain() {
    let (rig, mut socket, _) = connected().await;
    let input = [compact(&rig).await.output(), &[user("two")]].concat();
    socket.turn(json!({"input": input, "store": false})).await.completed();
    assert_has(&rig.sent_text(), "replaced by this summary");
}
