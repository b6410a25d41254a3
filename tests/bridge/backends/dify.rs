//! What is particular to Dify. The shared suite runs on its chatbot.

use super::PNG;
use crate::rig::*;

/// Each is a model, and the stand-in's name for one kind of app.
const APPS: [&str; 4] = ["dify", "dify-agent-chat", "dify-agent", "dify-advanced-chat"];
const CHATFLOW: &str = "dify-advanced-chat";

/// `more` goes into each model's table.
async fn apps(more: &str) -> Rig {
    let vendor = Sandbox::start().await.unwrap();
    let tables =
        APPS.map(|app| own_tables(app, "dify", &vendor.url(app), "") + "dify.inputs.region = 'north'\n" + more + "\n");
    Rig::around(vendor, Setup { tail: &tables.concat(), ..Setup::default() })
}

fn ask(app: &str) -> Value {
    json!({"model": app, "input": "x", "stream": true})
}

fn after(reply: &Outcome) -> Value {
    json!({"model": reply.body["model"], "previous_response_id": reply.id(), "input": "y"})
}

fn event(name: &str, fields: Value) -> Beat {
    Beat::Item(with(json!({"event": name}), fields))
}

fn replace(answer: &str) -> Beat {
    event("message_replace", json!({"answer": answer}))
}

fn with_file(file: Value) -> Value {
    json!({"model": "dify", "input": [{"role": "user", "content": [file]}]})
}

#[tokio::test]
async fn every_kind_of_app_answers_once_calls_tools_and_fails_clearly() {
    let rig = apps("").await;
    let sources = ["a.pdf", "b.md", "a.pdf"].map(|name| json!({"document_name": name, "content": "c", "score": 0.9}));
    for app in APPS {
        let beats = [think("Hm."), say("Yes, "), say("yes."), Beat::Fields(json!({"retriever_resources": sources}))];
        let first = rig.turn(ask(app), beats).await;
        assert_eq!((first.types(), first.text()), (vec!["reasoning", "message"], "Yes, yes."), "{app}");
        let annotations = first.call()["content"][0]["annotations"].as_array().unwrap();
        assert_eq!(annotations.iter().map(|cited| &cited["title"]).collect::<Vec<_>>(), ["a.pdf", "b.md"]);
        assert_eq!(first.body["usage"]["total_tokens"], 15);
        assert_eq!((&rig.last().body["query"], &rig.last().body["auto_generate_name"]), (&json!("x"), &json!(false)));

        let second = rig.turn(with(after(&first), json!({"tools": [get_order()]})), [order_call()]).await;
        assert_eq!((second.types(), second.thread()), (vec!["function_call"], "continued"), "{app}");
        rig.script([say("Half"), Beat::Fail]);
        assert_has(rig.post(ask(app)).await.failed("server_error"), "A scripted failure.");
    }
}

#[tokio::test]
async fn an_agents_closing_message_and_files_add_only_what_is_new() {
    let rig = apps("").await;
    let image =
        event("message_file", json!({"type": "image", "url": "https://a.example/(1).png", "belongs_to": "assistant"}));
    for (last, text) in [
        (event("message", json!({"answer": "Looking. Found."})), "Looking. Found."),
        (event("message", json!({"answer": "ing.\n"})), "Looking."),
        (event("message", json!({"answer": "Done."})), "Looking.\n\nDone."),
        (event("message_file", json!({"answer": " Here."})), "Looking. Here."),
        (image, "Looking.\n\n![image](https://a.example/%281%29.png)"),
    ] {
        assert_eq!(rig.turn(ask("dify-agent-chat"), [say("Looking."), last]).await.text(), text);
    }
}

#[tokio::test]
async fn a_chatflow_that_pauses_stops_or_fails_after_its_text_is_no_success() {
    let rig = apps("").await;
    let finished =
        |status: &str| event("workflow_finished", json!({"data": {"status": status, "error": "A node broke."}}));
    for (ending, words) in [
        (vec![event("human_input_required", json!({"data": {"form_token": "t"}})), Beat::Stop], "Human Input"),
        (vec![finished("stopped")], "was stopped"),
        (vec![event("message_end", json!({})), finished("failed")], "A node broke."),
        (vec![finished("succeeded"), Beat::Stop], "before its end marker"),
        (vec![event("message", json!({"answer": 7}))], "not the JSON"),
    ] {
        rig.script([say("Half")].into_iter().chain(ending));
        assert_has(rig.post(ask(CHATFLOW)).await.error(), words);
    }
    // Older versions finish the workflow first.
    let older = [say("Whole."), finished("partial-succeeded"), event("message_end", json!({})), stall()];
    assert_eq!(rig.turn(ask(CHATFLOW), older).await.text(), "Whole.");
}

#[tokio::test]
async fn an_app_that_moderates_shows_only_the_final_text() {
    let mut rig = apps("").await;
    rig.vendor.override_route("GET parameters", 200, json!({"sensitive_word_avoidance": {"enabled": true}}));
    let stopped = event("workflow_finished", json!({"data": {"status": "stopped"}}));
    for (front, stream) in FRONTS.into_iter().flat_map(|front| [(front, false), (front, true)]) {
        rig.use_front(front);
        rig.script([think("Rude."), say("Rude."), replace("No comment."), stopped.clone()]);
        let reply = rig.post(with(ask(CHATFLOW), json!({"stream": stream}))).await;
        assert_eq!((reply.text(), &reply.body["status"]), ("No comment.", &json!("incomplete")));
        assert!(!format!("{reply:?}").contains("Rude"), "{reply:?}");
        assert_eq!(rig.turn(ask("dify"), [say("Fine."), replace("Fine.")]).await.text(), "Fine.");
    }
    assert!(!String::from_utf8_lossy(&rig.stored_bytes()).contains("Rude"));
}

#[tokio::test]
async fn moderation_that_the_bridge_did_not_know_of_fails_the_turn_and_is_remembered() {
    let rig = apps("").await;
    rig.vendor.override_route("GET parameters", 500, Value::Null);
    let script = || rig.script([say("Rude."), replace("No comment.")]);
    script();
    assert_eq!(rig.post(with(ask("dify"), json!({"stream": false}))).await.text(), "No comment.");
    script();
    let failed = rig.post(ask("dify")).await;
    assert_has(failed.error(), "withdrawn the answer after a part was sent, and says in its place: No comment.");
    rig.client.get(&failed.path("")).await.refused(404, "not_found");
    script();
    let reply = rig.post(ask("dify")).await;
    assert_eq!((reply.text(), &reply.body["incomplete_details"]["reason"]), ("No comment.", &json!("content_filter")));
}

#[tokio::test]
async fn an_error_goes_by_its_code_before_a_stream_and_inside_one() {
    let rig = apps("").await;
    let plain = json!({"model": "dify", "input": "x"});
    for (theirs, code, message, status, ours) in [
        (400, "provider_quota_exceeded", "m", 429, "insufficient_quota"),
        (429, "rate_limit_error", "m", 429, "insufficient_quota"),
        (429, "too_many_requests", "m", 429, "rate_limit_exceeded"),
        (400, "not_chat_app", "m", 502, "vendor_target_not_found"),
        (400, "app_unavailable", "m", 502, "vendor_error"),
        (400, "agent_not_published", "m", 502, "vendor_error"),
        (400, "provider_not_initialize", "m", 502, "vendor_error"),
        (400, "model_currently_not_support", "m", 502, "vendor_error"),
        (400, "completion_request_error", "m", 502, "vendor_error"),
        (400, "completion_request_error", "Past the context length.", 400, "context_length_exceeded"),
        (403, "workflow_version_execution_not_allowed", "m", 502, "vendor_error"),
        (500, "internal_server_error", "m", 502, "vendor_error"),
    ] {
        let body = json!({"code": code, "message": message, "status": theirs});
        rig.script_raw(theirs, "application/json", &body.to_string());
        rig.post(plain.clone()).await.refused(status, ours);
        rig.script([event("error", body)]);
        rig.post(plain.clone()).await.refused(status, ours);
    }
    let first = rig.turn(plain, [say("Hi.")]).await;
    rig.script_raw(400, "application/json", r#"{"code": "conversation_completed", "message": "m"}"#);
    assert_eq!(rig.turn(after(&first), []).await.thread(), "rebuilt");
}

#[tokio::test]
async fn a_fallback_takes_a_tool_loop_over_in_either_direction_but_not_a_paused_chatflow() {
    let vendor = Sandbox::start().await.unwrap();
    let tail = own_tables("dify", "dify", &vendor.url("dify"), "") + "fallbacks = ['mai']";
    let rig = Rig::around(vendor, Setup { model: "fallbacks = ['dify']", tail: &tail, ..Setup::default() });
    for (model, fallback) in [("dify", "mai"), ("mai", "dify")] {
        let first = rig.turn(json!({"model": model, "input": "Where?", "tools": [get_order()]}), [order_call()]).await;
        rig.script([Beat::Fail]);
        let next = with(after(&first), json!({"input": [output(first.call(), "shipped")]}));
        let second = rig.turn(next, [order_call()]).await;
        assert_eq!((second.header("x-bridge-model"), second.arguments()), (fallback, json!({"order_id": "A1024"})));
        rig.assert_heard_once(&["Where?", "shipped"]);
    }
    rig.script([event("workflow_paused", json!({}))]);
    rig.post(json!({"model": "dify", "input": "x"})).await.refused(400, "vendor_refused");
}

#[tokio::test]
async fn a_client_that_leaves_has_the_answer_stopped_even_before_its_first_event() {
    let rig = apps("").await;
    rig.script([say("Half"), stall()]);
    let mut pending = rig.client.begin(ask("dify")).await;
    pending.read_until("Half", 1).await;
    drop(pending);
    eventually(|| rig.vendor.ended_at_dify() == (1, vec![rig.last().conversation.unwrap()])).await;

    let (wait, release) = gate();
    rig.script([wait, say("Half"), stall()]);
    let turn = rig.client.spawn(ask("dify"));
    rig.vendor_has(2).await;
    turn.abort();
    rig.process.turns(2).await;
    release.notify_one();
    eventually(|| matches!(rig.vendor.ended_at_dify(), (2, deleted) if deleted.len() == 2)).await;
}

#[tokio::test]
async fn each_conversation_has_its_own_user_and_an_erasure_deletes_it() {
    let rig = apps("").await;
    let ann = json!({"user": "ann@example.com"});
    let image = with_file(json!({"type": "input_image", "image_url": PNG}));
    let first = rig.turn(with(image, ann.clone()), [say("A dot.")]).await;
    rig.turn(with(after(&first), ann), [say("Yes.")]).await;
    rig.turn(ask("dify"), []).await;
    let messages = rig.vendor.messages();
    let users: Vec<_> = messages.iter().map(|message| &message.body["user"]).collect();
    assert!(users[0] == users[1] && users[0] != users[2] && !users[0].to_string().contains("ann"), "{users:?}");

    let erased = rig.client.delete("/v1/end_users/ann@example.com").await.body;
    assert_eq!(erased["vendor_conversations_remaining"], 0);
    assert_eq!(erased["remaining"]["vendor_uploads"], json!([{"backend": "dify", "id": rig.vendor.uploads()[0].id}]));
    eventually(|| rig.vendor.ended_at_dify().1 == [messages[0].conversation.clone().unwrap()]).await;
}

#[tokio::test]
async fn a_file_is_uploaded_as_its_type_or_refused_but_never_ignored() {
    let rig = apps("").await;
    let pdf = with_file(
        json!({"type": "input_file", "filename": "a:b.pdf", "file_data": "data:application/pdf;base64,JVBERi0="}),
    );
    rig.turn(pdf.clone(), []).await;
    assert_eq!(rig.last().body["files"][0]["type"], "document");
    assert_eq!((&*rig.vendor.uploads()[0].filename, &*rig.vendor.uploads()[0].bytes), ("a_b.pdf", &b"%PDF-"[..]));

    let at = |app: &str| with(pdf.clone(), json!({"model": app}));
    let uploads = |settings: Value| rig.vendor.override_route("GET parameters", 200, json!({"file_upload": settings}));
    uploads(json!({"enabled": true, "allowed_file_types": ["custom"]}));
    rig.turn(at(CHATFLOW), []).await;
    assert_eq!(rig.last().body["files"][0]["type"], "custom");
    for (app, settings) in [("dify-agent", json!({"image": {"enabled": false}})), ("dify-agent-chat", json!({}))] {
        uploads(settings);
        rig.post(at(app)).await.invalid("input", "turn on its file upload");
    }
    rig.vendor.override_route(
        "POST files/upload",
        413,
        json!({"code": "file_too_large", "message": "", "status": 413}),
    );
    rig.post(pdf).await.refused(400, "invalid_value");
    assert_eq!(rig.vendor.messages().len(), 2);
}

#[tokio::test]
async fn a_variable_carries_the_instructions_and_the_tools_on_every_turn() {
    let rig = apps("dify.instructions_input = 'instructions'").await;
    let first = rig.turn(with(ask(CHATFLOW), json!({"instructions": "Be brief."})), [say("Hi.")]).await;
    assert_eq!(rig.last().body["inputs"], json!({"region": "north", "instructions": "Be brief."}));
    assert_eq!(rig.last().body["query"], "x");
    rig.turn(with(after(&first), json!({"instructions": "Be kind.", "tools": [get_order()]})), [order_call()]).await;
    let sent = rig.last().body;
    assert!(sent["inputs"]["instructions"].as_str().unwrap().starts_with("Be kind.\n\nYou can call"), "{sent}");
    assert!(!sent["query"].to_string().contains("parameters"), "{sent}");

    rig.vendor.override_route("GET parameters", 200, json!({"user_input_form": []}));
    assert_has(rig.post(ask("dify")).await.refused(502, "vendor_target_not_found"), "no variable \"instructions\"");
}

#[tokio::test]
async fn tools_are_refused_until_the_model_says_what_to_do_with_them() {
    let vendor = Sandbox::start().await.unwrap();
    let tail = own_tables("dify", "dify", &vendor.url("dify"), "").replace("tools = 'prompt'", "");
    let rig = Rig::around(vendor, Setup { tail: &tail, ..Setup::default() });
    let body = with(ask("dify"), json!({"tools": [get_order()]}));
    rig.post(body.clone())
        .await
        .invalid("tools", "tools = \"prompt\" on the model to describe them in its messages, or tools = \"drop\"");
    rig.turn(with(body, json!({"tool_choice": "none"})), []).await;
}

#[tokio::test]
async fn check_finds_mistakes_in_the_file_and_the_wrong_kind_of_app() {
    let vendor = Sandbox::start().await.unwrap();
    let home = tempfile::tempdir().unwrap();
    let tables = |app: &str| own_tables("m", "dify", &vendor.url(app), "");
    let own_tool = "client_tools = [{type = 'function', name = 'f', description = 'd', strict = false, parameters = {type = 'object'}}]";
    for (config, is_ok, words) in [
        (tables(CHATFLOW) + "dify.workflow_id = 'v1'", true, "is a chatflow; dify.inputs must give it \"region\""),
        (tables("dify-workflow"), false, "use the key of a chatbot"),
        (tables("dify").replace("target = ''", "target = 'app'"), false, "key chooses the app"),
        (tables("dify") + "dify.input = {}", false, "dify.input: expected inputs"),
        (tables("dify") + "dify = {inputs = {a = 'b'}, instructions_input = 'a'}", false, "in inputs too"),
        (tables("dify").replace("tools = 'prompt'", own_tool), false, "takes no tools"),
    ] {
        std::fs::write(home.path().join("b.toml"), config).unwrap();
        let (ok, printed) = run(command(home.path()).args(["check", "--live", "--config", "b.toml"])).await;
        assert!(ok == is_ok && printed.contains(words), "{printed}");
    }
}
