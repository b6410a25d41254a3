//! A chat that has outgrown one message to its vendor goes on after a failure.

use crate::rig::*;

/// Has eight turns, which do not fit into one message together.
async fn long_chat(front: Front, chat: &str, setup: Setup<'_>) -> (Rig, Vec<Value>, Outcome) {
    let mut rig = Rig::with(Setup { model: &format!("max_message_chars = 5000\n{}", setup.model), ..setup }).await;
    rig.use_front(front);
    rig.client = rig.client.header("x-bridge-chat", chat);
    let mut history = Vec::new();
    let mut last = None;
    for number in 0..8 {
        history.push(user(&format!("Question {number}: {}", "x".repeat(1000))));
        last = Some(rig.turn(json!({"input": history}), [say(&format!("Answer {number}."))]).await);
        history.push(assistant(&format!("Answer {number}.")));
    }
    history.push(user("Next?"));
    (rig, history, last.unwrap())
}

#[track_caller]
fn assert_shortened(rig: &Rig, reply: &Outcome) {
    assert_eq!(reply.thread(), "rebuilt");
    assert_has(reply.notices(), "=truncated");
    let sent = rig.sent_text();
    assert!(
        sent.contains("without its oldest turns") && sent.contains("Question 7") && !sent.contains("Question 0"),
        "{sent}"
    );
}

#[tokio::test]
async fn after_a_failure_a_stop_or_a_loss_the_oldest_turns_are_left_out() {
    for (front, chat) in [(Front::Chat, ""), (Front::Chat, "chat-1"), (Front::Responses, "")] {
        for event in ["503", "stop", "loss"] {
            let (rig, mut history, _) = long_chat(front, chat, Setup::default()).await;
            match event {
                "503" => {
                    rig.script_raw(503, "text/plain", "Unavailable");
                    rig.post(json!({"input": history})).await.error();
                }
                "stop" => {
                    rig.script([say("Half"), say(" of it"), stall()]);
                    let input = json!({"model": "mai", "messages": history, "stream": true}).to_string();
                    rig.client.open("POST", "/v1/chat/completions", input).await.read_until("of it", 1).await;
                    history.extend([assistant("Half"), user("Go on.")]);
                }
                _ => rig.vendor.forget(),
            }
            assert_shortened(&rig, &rig.turn(json!({"input": history}), [say("Fine.")]).await);
            history.extend([assistant("Fine."), user("Last?")]);
            assert_eq!(rig.turn(json!({"input": history}), []).await.thread(), "continued", "{event}");
        }
    }
}

#[tokio::test]
async fn so_they_are_by_id_and_after_a_reply_that_the_bridge_has_cut() {
    let (rig, _, last) = long_chat(Front::Responses, "", Setup::default()).await;
    let body = json!({"previous_response_id": last.id(), "input": "Next?", "max_output_tokens": 2});
    rig.script([say(&"word ".repeat(100))]);
    let cut = rig.post(body).await;
    assert_shortened(&rig, &rig.turn(json!({"previous_response_id": cut.id(), "input": "Go on."}), []).await);
}

#[tokio::test]
async fn a_rebuild_that_the_client_has_caused_is_refused_for_its_length() {
    for (front, chat) in [(Front::Chat, ""), (Front::Responses, "chat-1")] {
        let (rig, history, _) = long_chat(front, chat, Setup::default()).await;
        let regenerate = &history[..history.len() - 2];
        let edit = [&[user("Another question")], &history[1..]].concat();
        for input in [regenerate, &edit] {
            rig.post(json!({"input": input})).await.refused(400, "context_length_exceeded");
        }
        assert_shortened(&rig, &rig.turn(json!({"input": edit, "truncation": "auto"}), []).await);
    }
}

#[tokio::test]
async fn developer_messages_that_have_added_up_are_left_out_oldest_first() {
    let rig = Rig::with(Setup { model: "max_message_chars = 10000", ..Setup::default() }).await;
    let mut last = rig.turn(json!({"input": [system("Be kind."), user("Hello.")]}), [say("Hi.")]).await;
    for number in 0..30 {
        let note = json!({"role": "developer", "content": format!("Note {number:02}: {}", "x".repeat(500))});
        last =
            rig.turn(json!({"previous_response_id": last.id(), "input": [note, user("Go on.")]}), [say("Yes.")]).await;
    }
    let branch = json!({"previous_response_id": last.id(), "input": "Last.", "user": "other"});
    rig.post(branch.clone()).await.refused(400, "context_length_exceeded");
    assert_has(rig.turn(with(branch, json!({"truncation": "auto"})), []).await.notices(), "input=truncated");
    rig.assert_heard_once(&["Be kind.", "Older instructions have been left out", "Note 29", "Last."]);
    assert!(!rig.context().contains("Note 00"));
}
