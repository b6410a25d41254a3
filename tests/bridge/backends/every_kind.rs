//! What an application sees, whichever front end it uses and whichever kind of backend or dialect answers.

use super::PNG;
use crate::rig::*;

/// `ask` completes a body with the model and `stream`.
async fn each_kind(test: impl AsyncFn(&Rig, &str, &dyn Fn(Value) -> Value)) {
    for front in FRONTS {
        let mut rig = Rig::of_all_dialects().await;
        rig.use_front(front);
        for (kind, stream) in KINDS.into_iter().chain(DIALECTS).flat_map(|kind| [(kind, false), (kind, true)]) {
            println!("{kind}, stream: {stream}");
            test(&rig, kind, &|body| with(json!({"model": kind, "stream": stream}), body)).await;
            assert_eq!(rig.last().kind, kind);
        }
    }
}

#[tokio::test]
async fn a_tool_loop_and_a_follow_up_say_everything_once_in_each_state_mode() {
    each_kind(async |rig, kind, ask| {
        for mode in ["previous_response_id", "conversation", "replay", "unstored replay"] {
            let mut history = vec![user("Where are they?")];
            let base =
                ask(json!({"instructions": "Be brief.", "tools": [get_order()], "store": mode != "unstored replay"}));
            let calls = [
                say("Let me "),
                say("look."),
                order_call(),
                call_as(Some("v2"), "get_order", json!({"order_id": "B2"})),
            ];
            let mut last = rig.turn(with(base.clone(), json!({"input": history})), calls).await;
            assert_eq!((last.text(), last.thread(), last.header("x-bridge-model")), ("Let me look.", "new", kind));
            assert_eq!(last.arguments(), json!({"order_id": "B2"}));

            let outputs = vec![output(&last.output()[1], "shipped"), output(last.call(), "lost")];
            for (new, answer) in [(outputs, "Friday."), (vec![user("Thanks!")], "Welcome.")] {
                history.extend(last.output().iter().chain(&new).cloned());
                let next = match mode {
                    "previous_response_id" => json!({mode: last.id(), "input": new, "tools": null}),
                    "conversation" => json!({mode: last.conversation(), "input": new, "tools": null}),
                    _ => json!({"input": history}),
                };
                last = rig.turn(with(base.clone(), next), [say(answer)]).await;
                assert_eq!(
                    (last.text(), last.thread(), rig.last().tools),
                    (answer, "continued", vec!["get_order".into()])
                );
            }
            rig.assert_heard_once(&["Be brief.", "Where are they?", "shipped", "lost", "Thanks!"]);
        }
    })
    .await;
}

#[tokio::test]
async fn a_branch_does_not_hear_its_sibling() {
    each_kind(async |rig, _, ask| {
        let first = rig.turn(ask(json!({"input": "Pick one."})), [say("Seven.")]).await;
        for words in ["Why that?", "Another!"] {
            rig.turn(ask(json!({"previous_response_id": first.id(), "input": words})), [say("ok")]).await;
        }
        rig.assert_heard_once(&["Pick one.", "Seven.", "Another!"]);
        assert!(!rig.context().contains("Why that?"));
    })
    .await;
}

#[tokio::test]
async fn a_vendor_that_forgot_is_told_again_even_between_a_call_and_its_output() {
    each_kind(async |rig, _, ask| {
        let first = rig.turn(ask(json!({"input": "Where is it?", "tools": [get_order()]})), [order_call()]).await;
        rig.vendor.forget();
        rig.turn(ask(json!({"previous_response_id": first.id(), "input": [output(first.call(), "shipped")]})), [])
            .await;
        rig.assert_heard_once(&["Where is it?", "shipped"]);
    })
    .await;
}

#[tokio::test]
async fn words_and_new_instructions_may_come_with_the_outputs() {
    each_kind(async |rig, _, ask| {
        for (words, instructions) in [(Some(user("Hurry!")), None), (None, Some("Hurry!"))] {
            let first = rig.turn(ask(json!({"input": "Where is it?", "tools": [get_order()]})), [order_call()]).await;
            let input: Value = [output(first.call(), "shipped")].into_iter().chain(words).collect();
            rig.turn(
                ask(json!({"previous_response_id": first.id(), "input": input, "instructions": instructions})),
                [],
            )
            .await;
            rig.assert_heard_once(&["Where is it?", "shipped", "Hurry!"]);
        }
    })
    .await;
}

#[tokio::test]
async fn broken_promises_are_corrected() {
    each_kind(async |rig, _, ask| {
        let strict = with(get_order(), json!({"strict": true}));
        rig.script([say("No.")]);
        rig.script([call("get_order", json!({"order_id": 7}))]);
        let reply = rig.turn(ask(json!({"input": "x", "tools": [strict], "tool_choice": "required"})), [order_call()]).await;
        assert_eq!((reply.types(), reply.arguments()), (vec!["function_call"], json!({"order_id": "A1024"})));
        let next = json!({"previous_response_id": reply.id(), "input": [output(reply.call(), "shipped")], "tool_choice": "none"});
        rig.script([order_call()]);
        assert_eq!(rig.turn(ask(next), [say("Friday.")]).await.types(), ["message"]);

        let format = json!({"type": "json_schema", "name": "n", "strict": true, "schema": object(json!({"days": {"type": "integer"}}))});
        rig.script([say("Three.")]);
        let reply = rig.turn(ask(json!({"input": "x", "text": {"format": format}})), [say("{\"days\":"), say("3}")]).await;
        assert_eq!(reply.text(), r#"{"days":3}"#);
    })
    .await;
}

#[tokio::test]
async fn an_image_reaches_the_vendor() {
    each_kind(async |rig, kind, ask| {
        let content = json!([{"type": "input_text", "text": "What is it?"}, {"type": "input_image", "image_url": PNG}]);
        rig.turn(ask(json!({"input": [{"role": "user", "content": content}]})), [say("A dot.")]).await;
        let upload = rig.vendor.uploads().pop().filter(|file| file.bytes.starts_with(b"\x89PNG"));
        let mention = match kind {
            "maiagent" | "rebyte-responses" | "dify" => upload.unwrap().id,
            "messages" | "ag-ui" | "a2a" => PNG.split_once(',').unwrap().1.to_owned(),
            _ => PNG.to_owned(),
        };
        assert_has(&rig.last().body.to_string(), &mention);
    })
    .await;
}

#[tokio::test]
async fn a_failure_is_never_an_answer_and_its_retry_says_nothing_twice() {
    each_kind(async |rig, kind, ask| {
        // A Rebyte turn outlives its stream.
        let cuts = [Beat::Cut, Beat::Stop].into_iter().filter(|_| kind != "rebyte");
        for ending in cuts.chain([Beat::Fail]) {
            let first = rig.turn(ask(json!({"input": "Hello."})), [say("Hi.")]).await;
            let next = ask(json!({"previous_response_id": first.id(), "input": "Go on."}));
            rig.script([say("Half"), ending]);
            let failed = rig.post(next.clone()).await;
            assert!(failed.error().contains("vendor") || failed.error().contains("agent's task"), "{}", failed.error());
            rig.turn(next, [say("Whole.")]).await;
            rig.assert_heard_once(&["Hello.", "Go on."]);
        }
    })
    .await;
}

#[tokio::test]
async fn refusals_keep_their_meaning_and_leave_the_thread_as_it_was() {
    each_kind(async |rig, _, ask| {
        let first = rig.turn(ask(json!({"input": format!("Hello. {}", ask(json!({})))})), [say("Hi.")]).await;
        let next = ask(json!({"previous_response_id": first.id(), "input": "Go on."}));
        let too_long = r#"{"message": {"content": ["The maximum context length is 8 tokens."]}}"#;
        for (theirs, body, ours, code) in [
            (429, "{}", 429, "rate_limit_exceeded"),
            (401, "{}", 502, "vendor_key_rejected"),
            (400, too_long, 400, "context_length_exceeded"),
        ] {
            rig.script_raw(theirs, "application/json", body);
            rig.post(next.clone()).await.refused(ours, code);
        }
        assert_eq!(rig.turn(next, []).await.thread(), "continued");
    })
    .await;
}

#[tokio::test]
async fn a_client_that_leaves_stops_the_vendor() {
    each_kind(async |rig, _, ask| {
        let before = rig.vendor.messages().len();
        rig.script([say("Half"), stall()]);
        let turn = rig.client.spawn(ask(json!({"input": "x"})));
        rig.vendor_has(before + 1).await;
        turn.abort();
        eventually(|| rig.last().abandoned).await;
    })
    .await;
}

#[tokio::test]
async fn reasoning_and_usage_come_through_where_the_vendor_has_them() {
    each_kind(async |rig, kind, ask| {
        let reply = rig.turn(ask(json!({"input": "x"})), [think("Hm"), think("m."), say("Yes.")]).await;
        let summary = reply.output()[0]["summary"][0]["text"].as_str();
        let shows_reasoning = !matches!(kind, "maiagent" | "a2a" | "openai" | "azure" | "anthropic" | "gemini");
        assert_eq!((summary, reply.text()), (shows_reasoning.then_some("Hmm."), "Yes."));
        let total = (!matches!(kind, "maiagent" | "rebyte-responses" | "a2a")).then_some(15);
        let usage = &reply.body["usage"];
        assert_eq!(usage["total_tokens"].as_u64().filter(|_| usage["estimated"] != true), total);
        assert!(usage["total_tokens"].as_u64().unwrap() > 0);
    })
    .await;
}

#[tokio::test]
async fn check_and_explain_know_every_kind() {
    let rig = Rig::of_all_kinds().await;
    let bridge = |arguments: &[&str]| {
        let mut command = command(rig.directory.path());
        command.args(arguments).env("BRIDGE_CONFIG", "bridge.toml");
        command
    };
    let (ok, printed) = run(&mut bridge(&["check", "--live"])).await;
    assert!(ok, "{printed}");
    let (_, refused) = run(bridge(&["check", "--live"]).env("VENDOR_KEY", "wrong")).await;
    for kind in KINDS {
        assert_has(&printed, &format!("\n{kind}: the "));
        assert_has(&refused, &format!("check the key in VENDOR_KEY (backends.{kind}.api_key_env)"));

        let request = json!({"model": kind, "input": "x", "instructions": "i", "tools": [get_order()]});
        std::fs::write(rig.directory.path().join("request.json"), request.to_string()).unwrap();
        let explained: Value = serde_json::from_str(&run(&mut bridge(&["explain", "request.json"])).await.1).unwrap();
        rig.turn(request, []).await;
        assert_eq!(without_random_ids(explained["request"]["body"].clone()), without_random_ids(rig.last().body));
    }
    assert_eq!(rig.vendor.messages().len(), KINDS.len());
}

/// AG-UI, A2A and Dify have the client choose some ids, and tools by prompt have a nonce.
fn without_random_ids(mut body: Value) -> String {
    for path in ["/threadId", "/runId", "/messages/0/id", "/params/message/messageId", "/user"] {
        body.pointer_mut(path).map(Value::take);
    }
    let text = body.to_string();
    let nonce: String = text.split("tool_call_").nth(1).unwrap_or_default().chars().take(8).collect();
    text.replace(&nonce, "")
}
