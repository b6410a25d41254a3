//! A vendor that keeps its conversation is told only what is new in the instructions, and only that is stored.

use super::dated_prompt;
use crate::rig::*;

fn mentions(texts: &[String], words: &str) -> Vec<usize> {
    (0..texts.len()).filter(|index| texts[*index].contains(words)).collect()
}

#[tokio::test]
async fn a_dated_prompt_is_sent_as_its_changed_line_and_whole_every_twenty_turns() {
    for way in ["replay", "by id"] {
        let mut rig = Rig::start().await;
        rig.client = rig.client.header("x-bridge-chat", "chat-1");
        let mut history = Vec::new();
        let mut previous = Value::Null;
        for minute in 0..45 {
            let prompt = dated_prompt(minute);
            let question = user(&format!("Question {minute}"));
            history.push(question.clone());
            let body = match way {
                "replay" => json!({"input": ([&[system(&prompt)], &history[..]].concat())}),
                _ => json!({"previous_response_id": previous, "instructions": prompt, "input": [question]}),
            };
            let reply = rig.turn(body, [say("Yes.")]).await;
            history.push(reply.output()[0].clone());
            previous = reply.id().clone();
            assert_has(&rig.sent_text(), &format!("The time is 9:{minute:02}."));
        }
        let [sent] = &rig.conversations()[..] else { panic!("{way} was rebuilt") };
        assert_eq!(mentions(sent, "Rule 7:"), [0, 20, 40], "{way}");
        assert_eq!(sent[40].matches("Rule 7:").count(), 1, "{way}");
        assert_has(&sent[40], &dated_prompt(40));
        assert!(sent[39].len() < 300 && !sent[39].contains("9:38"), "{way}: {}", sent[39]);
    }
}

#[tokio::test]
async fn under_unchanged_instructions_a_question_goes_verbatim_but_for_the_repeat() {
    let rig = Rig::start().await;
    let mut previous = Value::Null;
    for _ in 0..22 {
        let body = json!({"previous_response_id": previous, "instructions": "Be kind.", "input": "Why?"});
        previous = rig.turn(body, [say("Because.")]).await.id().clone();
    }
    let sent = &rig.conversations()[0];
    assert_eq!(mentions(sent, "Be kind."), [0, 20]);
    assert_eq!(sent.iter().filter(|text| *text == "Why?").count(), 20);
}

#[tokio::test]
async fn a_repeat_waits_for_a_question_and_never_makes_a_message_too_long() {
    let rig = Rig::with(Setup { model: "max_message_chars = 3000", ..Setup::default() }).await;
    let mut last =
        rig.turn(json!({"instructions": "Be kind.", "input": "Go.", "tools": [get_order()]}), [order_call()]).await;
    let after = |last: &Outcome, input: Value| json!({"previous_response_id": last.id(), "instructions": "Be kind.", "input": input});
    for round in 1..=21 {
        let beat = if round < 21 { order_call() } else { say("Done.") };
        last = rig.turn(after(&last, json!([output(last.call(), "more")])), [beat]).await;
    }
    for question in ["x".repeat(3000), "And now?".to_owned()] {
        last = rig.turn(after(&last, question.into()), [say("Yes.")]).await;
    }
    assert_eq!(mentions(&rig.conversations()[0], "Be kind."), [0, 23]);
}

#[tokio::test]
async fn instructions_that_lose_or_reword_a_line_are_sent_whole() {
    let rig = Rig::start().await;
    for now in ["Be kind.\nBe brief.", "Be kind.\nMention the sale.\nBe brief."] {
        let first =
            rig.turn(json!({"instructions": "Be kind.\nYou may give refunds.\nBe brief.", "input": "one"}), []).await;
        rig.turn(json!({"previous_response_id": first.id(), "instructions": now, "input": "two"}), []).await;
        assert_has(&rig.sent_text(), &format!("in place of any that it gave earlier:\n```\n{now}\n```"));
    }
}

#[tokio::test]
async fn a_new_developer_message_is_sent_once_and_the_store_grows_with_the_turns() {
    let rig = Rig::of_all_kinds().await;
    let note = |number: usize| format!("Note {number:03}: {}", "x".repeat(190));
    let mut replies: Vec<Outcome> = Vec::new();
    for number in 0..200 {
        let input = json!([{"role": "developer", "content": note(number)}, user("Go on.")]);
        let body = json!({"previous_response_id": replies.last().map(Outcome::id), "input": input});
        replies.push(rig.turn(body, [say("Yes.")]).await);
    }
    assert_eq!(mentions(&rig.conversations()[0], &note(170)), [170, 180]);
    if std::env::var_os("TEST_ON_REDIS").is_none() {
        let store = rusqlite::Connection::open(rig.store_path()).unwrap();
        let sql = "SELECT (SELECT sum(length(value)) FROM entries) + (SELECT sum(length(bytes)) FROM blobs)";
        let bytes: i64 = store.query_row(sql, [], |row| row.get(0)).unwrap();
        assert!(bytes < 200 * 2500, "{bytes}");
    }

    // They stay in force for another vendor, also after the turns that brought them are deleted.
    for reply in [&replies[3], &replies[199]] {
        assert_eq!(rig.client.delete(&reply.path("")).await.status, 200);
    }
    rig.turn(json!({"model": "chat", "previous_response_id": replies[198].id(), "input": "Last."}), [say("Bye.")])
        .await;
    rig.assert_heard_once(&[&note(0), &note(3), &note(198)]);
    assert!(!rig.context().contains(&note(199)));
}
