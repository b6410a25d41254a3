//! A rebuild explains itself in the log, the inspector and a metric.

use crate::rig::*;

/// What the second request of a chat changes. The first had a prompt, a question, metadata and a `user`.
fn second_request(reason: &str, first: &Outcome) -> Value {
    let prompt = system("You sell tea. It is 9:00.");
    let history = |first_items: &[Value]| json!({"input": ([first_items, &[assistant(reason), user("Two")]].concat())});
    let with_id = json!({"input": [prompt, user("One"), first.output()[0], user("Two")]});
    match reason {
        "side_request" => history(&[system("Judge whether this is safe."), user("One")]),
        "edited" => history(&[prompt, user("One, but changed")]),
        "shortened" => with(history(&[prompt]), json!({"model": "exact"})),
        "instructions_changed" => {
            with(history(&[system("You sell tea. It is 9:01."), user("One")]), json!({"model": "exact"}))
        }
        "metadata_changed" => with(history(&[prompt, user("One")]), json!({"maiagent": {"metadata": {"vip": true}}})),
        "unknown_reply" => json!({"input": [prompt, user("One"), assistant("Other words"), user("Two")]}),
        "one_reply" => with(history(&[prompt]), json!({"user": null})),
        "other_end_user" => with(with_id, json!({"user": "bob"})),
        "other_destination" => with(with_id, json!({"maiagent": {"sender": "bob"}})),
        "other_chat" => with_id,
        "shared_reply" => history(&[prompt]),
        _ => history(&[prompt, user("One")]),
    }
}

#[tokio::test]
async fn each_rebuild_names_its_reason_and_what_would_have_avoided_it() {
    let exact = format!("[models.exact]\nbackend = 'mai'\ntarget = '{}'\nhistory = 'exact'", sandbox::CHATBOT);
    let top = "admin_listen = '127.0.0.1:0'\n[inspector]";
    let rig = Rig::with(Setup { top, model: super::TOLERANT, tail: &exact, ..Setup::default() }).await;
    let common = json!({"user": "ann", "maiagent": {"metadata": {"name": "Ann Lee"}}, "stream": true});
    let opening = with(common.clone(), json!({"input": [system("You sell tea. It is 9:00."), user("One")]}));
    for (reason, remedy) in [
        ("detached", None),
        ("side_request", Some("previous_response_id")),
        ("branched", Some("x-bridge-thread: detached")),
        ("interrupted", None),
        ("no_thread_left", None),
        ("unknown_reply", None),
        ("one_reply", Some("x-bridge-chat")),
        ("shared_reply", Some("x-bridge-chat")),
        ("edited", None),
        ("shortened", Some("history = \"tolerant\"")),
        ("instructions_changed", Some("history = \"tolerant\"")),
        ("metadata_changed", Some("previous_response_id")),
        ("other_chat", Some("x-bridge-chat")),
        ("other_end_user", Some("same values")),
        ("other_destination", None),
        ("lost_by_vendor", None),
    ] {
        let in_chat = |chat| rig.client.header("x-bridge-chat", if reason == "other_chat" { chat } else { "" });
        rig.script([say(reason)].into_iter().chain((reason == "no_thread_left").then_some(Beat::Fail)));
        let first = in_chat("a").post(opening.clone()).await;
        let second = with(common.clone(), second_request(reason, &first));
        match reason {
            "branched" => drop(rig.turn(second.clone(), [say("Discarded")]).await),
            "shared_reply" => drop(rig.turn(opening.clone(), [say(reason)]).await),
            "lost_by_vendor" => rig.vendor.forget(),
            "interrupted" => {
                rig.script([Beat::Cut]);
                rig.post(second.clone()).await.error();
            }
            _ => {}
        }
        let client = in_chat("b").header("x-bridge-thread", if reason == "detached" { reason } else { "" });
        rig.script([say(&format!("After {reason}"))]);
        let reply = client.post(second).await.completed();
        assert_eq!(reply.thread(), "rebuilt", "{reason}");

        let request_id = reply.header("x-request-id");
        eventually(|| rig.process.log().contains(request_id)).await;
        let line = rig.process.turns(0).await.pop().unwrap();
        assert_eq!(line["rebuild_reason"], reason);
        assert_eq!(line["rebuild_remedy"].is_string(), remedy.is_some(), "{reason}");
        assert_has(line["rebuild_remedy"].as_str().unwrap_or_default(), remedy.unwrap_or_default());

        let inspected = rig.client.get(&format!("/inspect/turns/{request_id}")).await.body.to_string();
        assert_has(&inspected, &format!("Thread rebuilt: {}", line["rebuild_cause"].as_str().unwrap()));
        assert_eq!(inspected.contains("To keep the thread"), remedy.is_some(), "{reason}");
        assert_has(
            &rig.admin().metrics().await,
            &format!("bridge_rebuilds_total{{backend=\"mai\",reason=\"{reason}\"}} 1"),
        );
    }
}

#[tokio::test]
async fn a_chat_without_ids_that_changes_its_user_or_its_chat_id_is_told_so() {
    let rig = Rig::start().await;
    for (reason, last_user, last_chat) in [("other_end_user", "bob", ""), ("other_chat", "ann", "b")] {
        let first_chat = if last_chat.is_empty() { "" } else { "a" };
        let mut messages = Vec::new();
        let mut request_id = String::new();
        for (name, chat) in [("ann", first_chat), ("ann", first_chat), (last_user, last_chat)] {
            messages.push(user("Why?"));
            rig.script([say(&format!("{reason} {}", messages.len()))]);
            let reply =
                rig.client.header("x-bridge-chat", chat).chat(json!({"messages": messages, "user": name})).await;
            messages.push(reply.message().clone());
            request_id = reply.header("x-request-id").to_owned();
        }
        eventually(|| rig.process.log().contains(&request_id)).await;
        assert_eq!(rig.process.turns(0).await.pop().unwrap()["rebuild_reason"], reason);
    }
}
