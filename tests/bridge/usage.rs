//! Token counts where the vendor gives none, and the compaction that depends on them.

use crate::rig::*;

async fn count(rig: &Rig, body: Value) -> u64 {
    let reply = rig.client.post_to("/v1/responses/input_tokens", with(json!({"model": "mai"}), body)).await;
    assert_eq!(
        (&reply.body["object"], reply.header("x-bridge-usage")),
        (&json!("response.input_tokens"), "estimated"),
        "{}",
        reply.body
    );
    reply.body["input_tokens"].as_u64().unwrap()
}

#[tokio::test]
async fn estimates_are_within_a_quarter_of_o200k_base() {
    let rig = Rig::start().await;
    let tokenizer = tiktoken_rs::o200k_base().unwrap();
    let read = |path: &str| std::fs::read_to_string(format!("{}/{path}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let compact_json = serde_json::from_str::<Value>(&read("tests/fixtures/format-1/bridge.json")).unwrap().to_string();
    for (name, text) in [
        ("English", read("tests/samples/english.txt")),
        ("English, legal", read("LICENSE")),
        ("English, Markdown", read("README.md")),
        ("Traditional Chinese", read("tests/samples/zh-TW.txt")),
        ("JSON Schema", read("config/schema.json")),
        ("JSON, compact, with ids", compact_json),
        ("Rust", read("src/tools/direct.rs")),
        ("Python", read("benches/harness/process.py")),
        ("JavaScript", read("src/server/inspect/page.js")),
    ] {
        let ratio = count(&rig, json!({"input": text})).await as f64 / tokenizer.encode_ordinary(&text).len() as f64;
        println!("{name}: {ratio:.2}");
        assert!((0.75..=1.25).contains(&ratio), "{name}: {ratio}");
    }
    assert_eq!(rig.vendor.connections(), 0);
}

#[tokio::test]
async fn input_counts_the_whole_history_with_its_instructions_and_tools_however_it_is_named() {
    let rig = Rig::start().await;
    let opening = json!({"input": [system("Be brief."), user(&"word ".repeat(500))], "tools": [get_order()]});
    let first = rig.turn(opening.clone(), [say("Let me look."), order_call()]).await;
    assert_eq!(first.body["usage"]["input_tokens"], count(&rig, opening.clone()).await);
    assert!(count(&rig, with(opening.clone(), json!({"tools": []}))).await + 20 < count(&rig, opening.clone()).await);
    assert_eq!((first.header("x-bridge-usage"), &first.body["usage"]["estimated"]), ("estimated", &json!(true)));

    let result = output(first.call(), "shipped");
    let history = [opening["input"].as_array().unwrap(), first.output(), std::slice::from_ref(&result)].concat();
    let replayed = count(&rig, with(opening, json!({"input": history}))).await;
    assert!(replayed > 520);
    assert_eq!(count(&rig, json!({"conversation": first.conversation(), "input": [result]})).await, replayed);
    assert!(count(&rig, json!({"previous_response_id": first.id()})).await < replayed, "a call may still be open");
    let second = rig
        .turn(json!({"previous_response_id": first.id(), "input": [result], "stream": true}), [say("Friday.")])
        .await;
    assert_eq!(
        (&second.body["usage"]["input_tokens"], second.header("x-bridge-usage")),
        (&json!(replayed), "estimated")
    );
    assert_eq!(rig.client.get(&second.path("")).await.header("x-bridge-usage"), "estimated");
    assert_eq!(count(&rig, json!({})).await, 0);
}

#[tokio::test]
async fn with_reported_usage_nothing_is_estimated() {
    let rig = Rig::with(Setup { model: "usage = 'reported'", ..Setup::default() }).await;
    let response = rig.turn(json!({"input": "x"}), [say("a")]).await;
    let completion = rig.chat(json!({"messages": [user("x")]}), [say("a")]).await;
    for reply in [response, completion] {
        assert_eq!((reply.body.get("usage"), reply.header("x-bridge-usage")), (Some(&Value::Null), ""));
    }
}

fn compacting(kind: &str, body: Value) -> Value {
    with(json!({"model": kind, "context_management": [{"type": "compaction", "compact_threshold": 1000}]}), body)
}

fn long_story() -> Value {
    user(&format!("A long story.{}", " word".repeat(1000)))
}

#[tokio::test]
async fn past_the_threshold_a_summary_follows_the_answer_and_replaces_the_history() {
    let rig = Rig::of_all_kinds().await;
    for (kind, way) in
        KINDS.into_iter().flat_map(|kind| ["id", "conversation", "replay", "pruned"].map(|way| (kind, way)))
    {
        let mut history = vec![system("Be brief."), long_story()];
        rig.script([say("Go on.")]);
        let first =
            rig.turn(compacting(kind, json!({"input": history, "stream": way == "id"})), [say("The gist.")]).await;
        assert_eq!((first.types(), first.text(), first.notices()), (vec!["message", "compaction"], "Go on.", ""));
        rig.assert_heard_once(&["A long story.", "Summarize"]);
        assert!(!first.body.to_string().contains("gist"));

        history.extend(first.output().iter().cloned().chain([user("And then?")]));
        let next = match way {
            "id" => json!({"previous_response_id": first.id(), "input": "And then?"}),
            "conversation" => json!({"conversation": first.conversation(), "input": "And then?"}),
            "replay" => json!({"input": history}),
            _ => json!({"input": [history[0], history[3], history[4]]}),
        };
        let second = rig.turn(compacting(kind, next), [say("The end.")]).await;
        assert_eq!(second.types(), ["message"], "{kind} by {way}");
        assert!(!rig.context().contains("A long story."), "{kind} by {way}");

        history.extend(second.output().iter().cloned().chain([user("Thanks!")]));
        assert_eq!(rig.turn(compacting(kind, json!({"input": history})), []).await.thread(), "continued");
        rig.assert_heard_once(&["Be brief.", "The gist.", "And then?", "Thanks!"]);
    }
}

#[tokio::test]
async fn a_tool_loop_is_compacted_too_and_its_open_call_stays() {
    let rig = Rig::of_all_kinds().await;
    for kind in KINDS {
        rig.script([order_call()]);
        let first = rig
            .turn(compacting(kind, json!({"input": [long_story()], "tools": [get_order()]})), [say("The gist.")])
            .await;
        assert_eq!(first.types(), ["compaction", "function_call"]);
        let next = json!({"previous_response_id": first.id(), "input": [output(first.call(), "shipped")]});
        rig.turn(compacting(kind, next), [say("Friday.")]).await;
        rig.assert_heard_once(&["The gist.", "shipped"]);
        assert!(!rig.context().contains("A long story."));
    }
}

#[tokio::test]
async fn a_summary_that_fails_costs_neither_the_answer_nor_the_history() {
    let rig = Rig::start().await;
    rig.script([say("Go on.")]);
    let first = rig.turn(compacting("mai", json!({"input": [long_story()]})), [Beat::Fail]).await;
    assert_eq!(first.types(), ["message"]);
    rig.process.logged("compaction failed", 1).await;
    rig.turn(json!({"previous_response_id": first.id(), "input": "And then?"}), []).await;
    rig.assert_heard_once(&["A long story.", "Go on."]);
    assert!(!rig.context().contains("Summarize"));
    rig.post(json!({"input": "x", "context_management": [{"type": "trim"}]}))
        .await
        .invalid("context_management[0].type", "trim");
}
