//! The many ways in which Responses servers write the same reply.

use crate::rig::*;

const ORDER: &str = r#"{"order_id":"A"}"#;

fn event(kind: &str, fields: Value) -> Value {
    with(json!({"type": format!("response.{kind}")}), fields)
}

fn added(index: u64, item: &Value) -> Value {
    event("output_item.added", json!({"output_index": index, "item": item}))
}

fn done(index: u64, item: &Value) -> Value {
    event("output_item.done", json!({"output_index": index, "item": item}))
}

fn completed(output: Value) -> Value {
    event("completed", json!({"response": {"status": "completed", "output": output}}))
}

fn message(text: &str) -> Value {
    json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
}

fn call_item(id: &str, arguments: &str) -> Value {
    json!({"type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": "get_order", "arguments": arguments})
}

fn request(more: Value) -> Value {
    with(json!({"model": "responses", "input": "x", "tools": [get_order()]}), more)
}

async fn streamed(rig: &Rig, events: &[Value], more: Value) -> Outcome {
    let wire: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    rig.script_raw(200, "text/event-stream", &wire);
    rig.post(with(request(more), json!({"stream": true}))).await
}

async fn whole(rig: &Rig, response: &Value, more: Value) -> Outcome {
    rig.script_raw(200, "application/json", &response.to_string());
    rig.post(request(more)).await
}

fn arguments_of(reply: &Outcome) -> Vec<&str> {
    reply.output().iter().filter_map(|item| item["arguments"].as_str()).collect()
}

#[tokio::test]
async fn a_call_is_whole_wherever_its_arguments_come() {
    let rig = Rig::of_all_kinds().await;
    let empty = call_item("a", "");
    let braces = call_item("a", "{}");
    let full = call_item("a", ORDER);
    let renamed = call_item("other", ORDER);
    let delta = |text: &str| event("function_call_arguments.delta", json!({"item_id": "fc_a", "delta": text}));
    let stated = event("function_call_arguments.done", json!({"output_index": "0", "arguments": ORDER}));
    let nameless = with(full.clone(), json!({"name": null}));
    let odd = with(full.clone(), json!({"call_id": 7, "arguments": {"order_id": "A"}, "type": null}));
    let nothing = completed(json!([]));
    for events in [
        vec![added(0, &empty), stated.clone(), done(0, &braces), completed(json!([braces]))],
        vec![added(0, &braces), delta(r#"{"order_"#), delta(r#"id":"A"}"#), done(0, &empty), nothing.clone()],
        vec![added(0, &empty), delta(ORDER), nothing.clone()],
        vec![added(0, &full), nothing.clone()],
        vec![stated, completed(json!([empty]))],
        vec![done(0, &braces), completed(json!([full]))],
        vec![added(0, &empty), delta("{"), done(0, &nameless), nothing.clone()],
        vec![done(0, &full), done(0, &full), completed(json!([full]))],
        vec![added(0, &empty), done(0, &renamed), completed(json!([call_item("third", ORDER)]))],
        vec![with(done(0, &odd), json!({"output_index": -1, "error": null})), nothing.clone()],
    ] {
        assert_eq!(arguments_of(&streamed(&rig, &events, json!({})).await.completed()), [ORDER], "{events:?}");
    }
}

#[tokio::test]
async fn calls_that_interleave_or_share_an_id_stay_apart_and_in_order() {
    let rig = Rig::of_all_kinds().await;
    let other = r#"{"order_id":"B"}"#;
    let delta = |index, text| event("function_call_arguments.delta", json!({"output_index": index, "delta": text}));
    let [first, second] = [call_item("a", ""), call_item("b", "")];
    let twins = [call_item("a", ORDER), call_item("a", other)];
    for events in [
        vec![
            added(0, &first),
            added(1, &second),
            delta(1, other),
            delta(0, ORDER),
            done(1, &second),
            completed(json!([])),
        ],
        vec![done(1, &call_item("b", other)), completed(json!([call_item("a", ORDER), second]))],
        vec![done(0, &twins[0]), done(0, &twins[1]), completed(json!(twins))],
        vec![added(0, &first), delta(0, ORDER), added(1, &first), delta(1, other), completed(json!([first, first]))],
    ] {
        assert_eq!(arguments_of(&streamed(&rig, &events, json!({})).await.completed()), [ORDER, other], "{events:?}");
    }
}

#[tokio::test]
async fn a_call_of_another_type_is_passed_on_or_corrected_and_never_lost() {
    let rig = Rig::of_all_kinds().await;
    let custom = json!({"type": "custom_tool_call", "call_id": "c", "name": "patch", "input": "+a"});
    let tools = json!({"tools": [{"type": "custom", "name": "patch"}]});
    assert_eq!(whole(&rig, &json!({"output": [custom]}), tools).await.completed().call()["input"], "+a");

    let shell = json!({"type": "local_shell_call", "call_id": "c", "action": {"command": ["ls"]}});
    rig.script([Beat::Item(shell)]);
    assert_eq!(rig.turn(request(json!({})), [order_call()]).await.types(), ["function_call"]);
    assert_has(&rig.last().heard, "no tool named");
}

#[tokio::test]
async fn text_and_annotations_count_once_wherever_they_come() {
    let rig = Rig::of_all_kinds().await;
    let link =
        json!({"type": "url_citation", "url": "https://a.example", "title": "A", "start_index": 0, "end_index": 2});
    let cited = event("output_text.annotation.added", json!({"annotation": link}));
    let text_done = event("output_text.done", json!({"text": "Hello"}));
    let delta = event("output_text.delta", json!({"delta": "He"}));
    let named = with(message("Hello"), json!({"id": "m"}));
    let hollow = with(message(""), json!({"content": []}));
    for events in [
        vec![cited.clone(), text_done.clone(), completed(json!([]))],
        vec![delta, cited.clone(), text_done.clone(), done(0, &hollow), completed(json!([hollow]))],
        vec![cited, done(0, &named), done(0, &named), text_done, completed(json!([named]))],
    ] {
        let reply = streamed(&rig, &events, json!({})).await.completed();
        assert_eq!((reply.types(), reply.text()), (vec!["message"], "Hello"), "{events:?}");
        assert_eq!(reply.call()["content"][0]["annotations"], json!([link]));
    }

    let odd = json!({"output": [null, 7, {"role": "assistant", "content": "Hello"}], "error": {}, "usage": "none"});
    assert_eq!(whole(&rig, &odd, json!({})).await.completed().text(), "Hello");
    let named_only = format!("event: response.completed\ndata: {}\n\n", json!({"response": {"output": [named]}}));
    rig.script_raw(200, "text/event-stream", &named_only);
    assert_eq!(rig.post(request(json!({"stream": true}))).await.completed().text(), "Hello");
}

#[tokio::test]
async fn any_sign_of_a_cut_or_a_failure_counts_whatever_the_last_event_is_called() {
    let rig = Rig::of_all_kinds().await;
    let cut = with(message("Hel"), json!({"status": "incomplete"}));
    for (fields, ending) in [
        (json!({"status": "complete"}), "completed"),
        (json!({"error": {"code": "", "message": ""}, "incomplete_details": {"reason": null}}), "completed"),
        (json!({"status": "incomplete"}), "max_output_tokens"),
        (json!({"incomplete_details": {"reason": "max_messages"}}), "max_output_tokens"),
        (json!({"incomplete_details": {"reason": "content_filter"}}), "content_filter"),
        (json!({"output": [cut]}), "max_output_tokens"),
        (json!({"error": {"code": "server_error", "message": "Boom."}}), "Boom."),
        (json!({"status": "cancelled"}), "failure"),
    ] {
        let response = with(json!({"status": "completed", "output": [message("Hello")]}), fields);
        let mut replies = vec![whole(&rig, &response, json!({})).await];
        for name in ["completed", "done"] {
            replies.push(streamed(&rig, &[event(name, json!({"response": response}))], json!({})).await);
        }
        for Outcome { body, .. } in replies {
            let shown = [&body["error"]["message"], &body["incomplete_details"]["reason"], &body["status"]];
            assert_has(shown.into_iter().find_map(Value::as_str).unwrap(), ending);
        }
    }
    for unfinished in [json!({"status": "in_progress", "output": [message("Hel")]}), json!({})] {
        whole(&rig, &unfinished, json!({})).await.refused(502, "vendor_disconnected");
    }
}

#[tokio::test]
async fn hosted_calls_and_their_outputs_keep_their_places() {
    let rig = Rig::of_all_kinds().await;
    let hosted = |kind: &str| json!({"type": kind, "id": "x_1", "call_id": "c"});
    let in_container = with(hosted("shell_call"), json!({"environment": {"type": "container_reference"}}));
    let remark = with(message("Running."), json!({"phase": "commentary"}));
    for output in [
        vec![hosted("shell_call"), hosted("shell_call_output"), message("Done.")],
        vec![remark.clone(), hosted("shell_call"), hosted("shell_call_output"), message("Done.")],
        vec![in_container, remark.clone(), hosted("shell_call_output"), message("Done.")],
        vec![hosted("program"), remark.clone(), call_item("a", ORDER)],
        vec![hosted("program_output"), hosted("web_search_call"), message("Done.")],
        vec![remark, hosted("apply_patch_call")],
    ] {
        let types: Vec<&str> = output.iter().map(|item| item["type"].as_str().unwrap()).collect();
        for stream in [false, true] {
            let body = request(json!({"tools": [get_order(), {"type": "shell"}], "stream": stream}));
            assert_eq!(rig.turn(body, output.iter().cloned().map(Beat::Item)).await.types(), types);
        }
    }
}

#[tokio::test]
async fn the_parts_of_a_summary_stay_apart_there_and_back() {
    let rig = Rig::of_all_kinds().await;
    let summary = json!([{"type": "summary_text", "text": "a\n\nb"}, {"type": "summary_text", "text": "c"}]);
    let reasoning = json!({"type": "reasoning", "summary": summary, "encrypted_content": "secret"});
    let output = json!([reasoning, message("Hello")]);
    let delta = |index, text| event("reasoning_summary_text.delta", json!({"summary_index": index, "delta": text}));
    for events in [
        vec![completed(output.clone())],
        vec![delta(0, "a\n"), delta(0, "\nb"), delta(1, "c"), done(0, &reasoning), completed(output.clone())],
        vec![delta(0, "a"), completed(output.clone())],
    ] {
        let first = streamed(&rig, &events, json!({})).await.completed();
        assert_eq!(first.output()[0]["summary"], summary);
        assert_eq!(rig.client.get(&first.path("?stream=true")).await.output(), first.output());

        let replay = json!({"input": [user("x"), first.output()[0], first.output()[1], user("y")], "store": false});
        for next in [json!({"previous_response_id": first.id()}), replay] {
            rig.turn(request(next), []).await;
            assert_eq!(rig.last().body["input"][1], reasoning);
        }
    }
    let items = [Beat::Item(reasoning), say("Hello")];
    let joined = rig.chat(json!({"model": "responses", "messages": [user("x")], "stream": true}), items).await;
    assert_eq!(joined.message()["reasoning_content"], "a\n\nb\n\nc");
}

#[tokio::test]
async fn a_message_that_was_held_for_its_check_keeps_its_phase() {
    let rig = Rig::of_all_kinds().await;
    let phased = |text, phase| Beat::Item(with(message(text), json!({"phase": phase})));
    let json = json!({"text": {"format": {"type": "json_object"}}});
    let answer = rig.turn(request(json), [phased("Hm.", "commentary"), phased("{}", "final_answer")]).await;
    assert_eq!((answer.text(), &answer.call()["phase"]), ("{}", &json!("final_answer")));
    let remark =
        rig.turn(request(json!({"tool_choice": "required"})), [phased("Hm.", "commentary"), order_call()]).await;
    assert_eq!(remark.output()[0]["phase"], "commentary");
}
