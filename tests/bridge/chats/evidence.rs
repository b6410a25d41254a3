//! A replay keeps its thread as far as it shows whose that is, and the model hears each change.

use super::kept;
use crate::rig::*;

async fn named_chat(front: Front) -> Rig {
    let mut rig = Rig::start().await;
    rig.use_front(front);
    rig.client = rig.client.header("x-bridge-chat", "chat-1");
    rig
}

/// Asks each question after the exchanges before it, and returns the history.
async fn exchanges(rig: &Rig, opening: &[Value], questions: &[&str]) -> Vec<Value> {
    let mut history = opening.to_vec();
    for question in questions {
        history.push(user(question));
        let answer = format!("Answer {}.", history.len());
        rig.turn(json!({"input": history}), [say(&answer)]).await;
        history.push(assistant(&answer));
    }
    history
}

async fn ask(rig: &Rig, history: &[Value], question: &str) -> Outcome {
    rig.turn(json!({"input": ([history, &[user(question)]].concat())}), [say("Fine.")]).await
}

#[tokio::test]
async fn the_same_messages_under_other_notes_never_reach_the_thread_that_heard_the_first() {
    for (front, [own, other]) in FRONTS.into_iter().zip([["Notes: card 4111", "Notes: none"], ["id: 1001", "id: 2002"]])
    {
        let mut rig = Rig::start().await;
        rig.use_front(front);
        let prompt = |notes| system(&format!("You serve the customers of a tea shop, briefly and kindly.\n{notes}"));
        let mut history = exchanges(&rig, &[prompt(own)], &["Hi", "Any offers?"]).await;
        history[0] = prompt(other);
        ask(&rig, &history, "Who am I?").await;
        assert!(!rig.context().contains(own), "{}", rig.context());
        history[0] = prompt(own);
        assert_eq!(ask(&rig, &history, "Who am I?").await.thread(), "continued");
    }
}

#[tokio::test]
async fn two_threads_with_the_same_history_go_to_nobody_even_after_one_has_gone() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "Hi"}), [say("Hello")]).await;
    rig.turn(json!({"input": "Hi"}), [say("Hello")]).await;
    assert_eq!(rig.client.delete(&first.path("")).await.status, 200);
    assert_eq!(ask(&rig, &[user("Hi"), assistant("Hello")], "Who am I?").await.thread(), "rebuilt");
}

#[tokio::test]
async fn an_edited_question_is_heard_in_place_of_the_old_one() {
    for front in FRONTS {
        for (asked, edited) in [
            ("Book 12 tickets to Kaohsiung", "Book 2 tickets to Tainan"),
            ("Book 12 tickets to Kaohsiung", "Book 12 tickets"),
            ("Do not cancel it", "cancel it"),
            ("Cancel it.", "Cancel it.\nNo, wait."),
        ] {
            let rig = named_chat(front).await;
            let mut history = exchanges(&rig, &[], &[asked]).await;
            history[0] = user(edited);
            assert_eq!(ask(&rig, &history, "And then?").await.thread(), "rebuilt", "{edited}");
            assert_has(&rig.context(), &format!("```\n{edited}\n```"));
        }
    }
}

#[tokio::test]
async fn a_deleted_exchange_is_forgotten() {
    for (front, deleted) in FRONTS.into_iter().flat_map(|front| [(front, 0), (front, 1)]) {
        let rig = named_chat(front).await;
        let questions = ["Alpha?", "Beta?", "Gamma?"];
        let mut history = exchanges(&rig, &[], &questions).await;
        history.drain(2 * deleted..2 * deleted + 2);
        ask(&rig, &history, "Delta?").await;
        assert!(!rig.context().contains(questions[deleted]), "{}", rig.context());
    }
}

#[tokio::test]
async fn an_edited_result_or_speaker_is_heard() {
    let rig = named_chat(Front::Responses).await;
    let call = kept(&rig.turn(json!({"input": "Where?", "tools": [get_order()]}), [order_call()]).await).remove(0);
    let history = |result| [user("Where?"), call.clone(), output(&call, result), assistant("Soon.")];
    rig.turn(json!({"input": history("shipped")[..3]}), [say("Soon.")]).await;
    ask(&rig, &history("lost"), "Sure?").await;
    assert!(rig.context().contains("lost") && !rig.context().contains("shipped"), "{}", rig.context());

    let named = |name| with(user("Blue."), json!({"name": name}));
    rig.turn(json!({"input": [named("Painter")]}), [say("Noted.")]).await;
    ask(&rig, &[named("Builder"), assistant("Noted.")], "Who said it?").await;
    assert!(!rig.context().contains("Painter"), "{}", rig.context());
}

#[tokio::test]
async fn sources_that_join_the_question_inside_a_tool_loop_go_to_its_thread() {
    for (front, chat) in FRONTS.into_iter().flat_map(|front| [(front, ""), (front, "chat-1")]) {
        let mut rig = Rig::start().await;
        rig.use_front(front);
        rig.client = rig.client.header("x-bridge-chat", chat);
        let mut history = vec![user("Where is it?")];
        let mut reply = rig.turn(json!({"input": history, "tools": [get_order()]}), [order_call()]).await;
        for (sources, result, beat) in [("manual", "first", order_call()), ("manual\ninvoice", "second", say("Here."))]
        {
            let call = kept(&reply).remove(0);
            history[0] = user(&format!("Sources:\n{sources}\nWhere is it?"));
            history.extend([call.clone(), output(&call, result)]);
            reply = rig.turn(json!({"input": history, "tools": [get_order()]}), [beat]).await;
        }
        assert_eq!(rig.conversations().len(), 1);
        rig.assert_heard_once(&["Where is it?", "manual", "invoice", "first", "second"]);

        history[0] = user("Where is it?");
        history.push(assistant("Here."));
        for question in ["Thanks.", "Bye."] {
            ask(&rig, &history, question).await;
            history.extend([user(question), assistant("Fine.")]);
            assert_eq!(rig.conversations().len(), if chat.is_empty() { 2 } else { 1 }, "{question}");
        }
    }
}

#[tokio::test]
async fn a_reminder_after_each_result_keeps_the_thread() {
    let rig = named_chat(Front::Chat).await;
    let mut history = vec![user("Where is it?")];
    let mut reply = rig.turn(json!({"input": history, "tools": [get_order()]}), [order_call()]).await;
    for (number, beat) in [order_call(), order_call(), say("Here.")].into_iter().enumerate() {
        let call = kept(&reply).remove(0);
        history.extend([call.clone(), output(&call, "shipped")]);
        let input = [&history[..], &[user(&format!("You have used {number} steps."))]].concat();
        reply = rig.turn(json!({"input": input, "tools": [get_order()]}), [beat]).await;
    }
    history.push(assistant("Here."));
    ask(&rig, &history, "Thanks.").await;
    assert_eq!(rig.conversations().len(), 1);
}

#[tokio::test]
async fn a_chat_never_goes_back_to_a_thread_that_it_has_left() {
    let rig = Rig::start().await;
    let mut history = vec![system("It is 9:00.")];
    for (time, thread) in [("9:00", "new"), ("9:01", "rebuilt"), ("9:00", "rebuilt")] {
        history[0] = system(&format!("It is {time}."));
        assert_eq!(ask(&rig, &history, "Now?").await.thread(), thread);
        history.extend([user("Now?"), assistant("Fine.")]);
    }
}

#[tokio::test]
async fn a_prefill_is_continued_and_keeps_the_thread_however_it_is_replayed() {
    let forms: [fn(&str) -> Vec<Value>; 3] = [
        |rest| vec![assistant(&format!("Sure:{rest}"))],
        |rest| vec![assistant("Sure:"), assistant(rest)],
        |rest| vec![assistant(rest)],
    ];
    for (front, form) in FRONTS.into_iter().flat_map(|front| forms.map(|form| (front, form))) {
        let rig = named_chat(front).await;
        let mut history = Vec::new();
        for (number, thread) in ["new", "continued", "continued", "continued"].into_iter().enumerate() {
            let question = format!("Question {number}?");
            let rest = format!(" answer {number}.");
            history.push(user(&question));
            let reply =
                rig.turn(json!({"input": ([&history[..], &[assistant("Sure:")]].concat())}), [say(&rest)]).await;
            assert_eq!(reply.thread(), thread);
            let expected = format!(
                "Message from the user:\n```\n{question}\n```\n\nYour earlier reply stopped after this text. Continue it from \
                 exactly there, and do not repeat it:\n```\nSure:\n```"
            );
            assert_eq!(rig.sent_text(), expected);
            history.extend(form(&rest));
        }
    }
}

#[tokio::test]
async fn a_continued_reply_that_is_replayed_as_one_keeps_the_thread() {
    let rig = Rig::start().await;
    rig.chat(json!({"messages": [user("Count.")]}), [say("One, two")]).await;
    rig.chat(json!({"messages": [user("Count."), assistant("One, two")]}), [say(", three.")]).await;
    rig.chat(json!({"messages": [user("Count."), assistant("One, two, three."), user("Thanks.")]}), []).await;
    assert_eq!(rig.conversations(), [["Count.", "Please continue.", "Thanks."]]);
}
