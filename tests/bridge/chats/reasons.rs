//! A rebuild explains itself in the log, the inspector and a metric.

use crate::rig::*;

const PROMPT: &str = "You sell tea. It is 9:00.";

/// The first request of a chat. It has a prompt, some history, metadata and a `user`.
fn opening(reason: &str) -> Vec<Value> {
    let call = json!({"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"});
    let mut input = vec![system(PROMPT), user(reason), call.clone(), output(&call, "shipped")];
    // Without a chat id, a thread keeps the details of its last exchange alone.
    if reason != "results_dropped" {
        input.extend([assistant("Hello."), user("Context.\nOne.")]);
    }
    input
}

/// What the second request changes. It shows the id of the first reply, unless that would hide the reason.
fn second_request(reason: &str, first: &Outcome) -> Value {
    let mut input = opening(reason);
    let mut reply = first.output()[0].clone();
    let mut fields = json!({});
    match reason {
        "side_request" => input[0] = system("Judge whether this is safe."),
        "instructions_changed" => input[0] = system("You sell tea. It is 9:01."),
        "edited" => input[5] = user("One, but changed."),
        "shortened" => drop(input.drain(1..5)),
        "context_dropped" => input[5] = user("One."),
        "results_dropped" => drop(input.drain(2..4)),
        "metadata_changed" => fields = json!({"maiagent": {"metadata": {"vip": true}}}),
        "other_end_user" => fields = json!({"user": "bob"}),
        "other_destination" => fields = json!({"maiagent": {"sender": "bob"}}),
        "unknown_reply" => reply = assistant("Other words"),
        "shared_history" | "no_thread_left" => reply = assistant(reason),
        _ => {}
    }
    let next = if reason == "context_dropped" { output(&reply, "shipped") } else { user("Two") };
    input.extend([reply, next]);
    with(json!({"input": input}), fields)
}

#[tokio::test]
async fn each_rebuild_names_its_reason_and_what_would_have_avoided_it() {
    let rig = Rig::with(Setup { top: "admin_listen = '127.0.0.1:0'\n[inspector]", ..Setup::default() }).await;
    let common = json!({"user": "ann", "maiagent": {"metadata": {"name": "Ann Lee"}}, "stream": true});
    let common = with(common, json!({"tools": [get_order()]}));
    let mut count_before = 0;
    for (reason, remedy) in [
        ("detached", None),
        ("side_request", Some("previous_response_id")),
        ("branched", Some("x-bridge-thread: detached")),
        ("interrupted", None),
        ("no_thread_left", None),
        ("unknown_reply", None),
        ("shared_history", Some("x-bridge-chat")),
        ("edited", None),
        ("shortened", Some("history = \"tolerant\"")),
        ("context_dropped", Some("x-bridge-chat")),
        ("results_dropped", Some("x-bridge-chat")),
        ("instructions_changed", Some("x-bridge-chat")),
        ("metadata_changed", Some("x-bridge-chat")),
        ("other_chat", Some("x-bridge-chat")),
        ("other_end_user", Some("same values")),
        ("other_destination", None),
        ("lost_by_vendor", None),
    ] {
        let in_chat = |chat| rig.client.header("x-bridge-chat", if reason == "other_chat" { chat } else { "" });
        let opening = with(common.clone(), json!({"input": opening(reason)}));
        // Without a chat id, only a thread that waits for a result keeps what tells lost context from an edit.
        let answer = if reason == "context_dropped" { order_call() } else { say(reason) };
        rig.script([answer].into_iter().chain((reason == "no_thread_left").then_some(Beat::Fail)));
        let first = in_chat("a").post(opening.clone()).await;
        let second = with(common.clone(), second_request(reason, &first));
        match reason {
            "branched" => drop(rig.turn(second.clone(), [say("Discarded")]).await),
            "shared_history" => drop(rig.turn(opening, [say(reason)]).await),
            "lost_by_vendor" => rig.vendor.forget(),
            "interrupted" => {
                rig.script([Beat::Cut]);
                rig.post(second.clone()).await.error();
            }
            _ => {}
        }
        // An alert sees the first rebuild only if its series is there beforehand.
        assert_has(&rig.admin().metrics().await, &format!("reason=\"{reason}\""));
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
        // Each opening has a reply from elsewhere, and so is a rebuild too.
        count_before += 1;
        let count = if reason == "unknown_reply" { count_before + 1 } else { 1 };
        assert_has(
            &rig.admin().metrics().await,
            &format!("bridge_rebuilds_total{{backend=\"mai\",reason=\"{reason}\"}} {count}"),
        );
    }
}

#[tokio::test]
async fn a_regenerate_is_told_from_a_failure_even_where_nothing_is_stored() {
    let rig = Rig::start().await;
    let first = rig.turn(json!({"input": "One", "store": false}), [say("a")]).await;
    for _ in 0..2 {
        rig.turn(json!({"input": [user("One"), first.output()[0], user("Two")], "store": false}), [say("b")]).await;
    }
    assert_eq!(rig.process.turns(3).await[2]["rebuild_reason"], "branched");
}
