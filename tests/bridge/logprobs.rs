//! Log probabilities reach the client from each backend that has them, and are refused at the others.

use crate::rig::*;

const INCLUDE: &str = "message.output_text.logprobs";

/// Asks for log probabilities with `fields`, which both APIs must know. Returns the reply, and its tokens.
async fn ask(rig: &Rig, front: Front, fields: Value) -> (Outcome, Vec<Value>) {
    let reply = match front {
        Front::Chat => rig.client.chat(with(json!({"messages": [user("x")], "logprobs": true}), fields)).await,
        Front::Responses => rig.post(with(json!({"input": "x", "include": [INCLUDE]}), fields)).await,
    };
    let tokens = tokens_in(&reply.body);
    (reply, tokens)
}

fn tokens_in(body: &Value) -> Vec<Value> {
    let items = body["output"].as_array().into_iter().flatten();
    let lists = items.map(|item| &item["content"][0]["logprobs"]).chain([&body["choices"][0]["logprobs"]["content"]]);
    lists.filter_map(Value::as_array).flatten().cloned().collect()
}

fn texts(tokens: &[Value]) -> Vec<&str> {
    tokens.iter().map(|token| token["token"].as_str().unwrap()).collect()
}

/// Each front end with each of the two kinds, plain and streamed.
fn cases() -> impl Iterator<Item = (Front, Value)> {
    let bodies = |model| [false, true].map(|stream| json!({"model": model, "stream": stream}));
    let bodies = ["chat", "responses"].into_iter().flat_map(bodies);
    bodies.flat_map(|body| FRONTS.map(|front| (front, body.clone())))
}

#[tokio::test]
async fn the_answers_tokens_reach_either_front_end_and_are_stored() {
    let rig = Rig::of_all_kinds().await;
    for (front, body) in cases() {
        rig.script([think("Let me see."), say("It has "), say("shipped.")]);
        let (reply, tokens) = ask(&rig, front, with(body.clone(), json!({"top_logprobs": 1, "store": true}))).await;
        assert_eq!((texts(&tokens), reply.notices()), (vec!["It ", "has ", "shipped."], ""), "{front:?} {body}");
        let other = json!({"token": "other0", "logprob": -1.5, "bytes": b"other0"});
        assert_eq!(tokens[0], json!({"token": "It ", "logprob": -0.25, "bytes": b"It ", "top_logprobs": [other]}));

        let route = if front == Front::Chat { "chat/completions" } else { "responses" };
        let stored = rig.client.get(&format!("/v1/{route}/{}", reply.id().as_str().unwrap())).await;
        assert_eq!(tokens_in(&stored.body), tokens);

        let in_delta = |event: &Value| event["logprobs"].as_array().filter(|_| event["delta"].is_string()).cloned();
        let in_chunk = |chunk: &Value| chunk["choices"][0]["logprobs"]["content"].as_array().cloned();
        let counts: Vec<_> =
            reply.events.iter().filter_map(|event| Some(in_delta(event).or(in_chunk(event))?.len())).collect();
        assert!(body["stream"] == false || counts == [2, 1], "each delta has its own tokens: {counts:?}");
    }
}

#[tokio::test]
async fn text_that_the_client_does_not_get_has_no_tokens() {
    let rig = Rig::of_all_kinds().await;
    for (front, body) in cases() {
        rig.script([say("One E"), say("ast two E"), say("ND three")]);
        let (_, tokens) = ask(&rig, front, with(body.clone(), json!({"stop": ["END"]}))).await;
        assert_eq!(texts(&tokens), ["One ", "E", "ast ", "two "], "{front:?} {body}");

        let format = match front {
            Front::Chat => json!({"response_format": {"type": "json_object"}}),
            Front::Responses => json!({"text": {"format": {"type": "json_object"}}}),
        };
        rig.script([say("No JSON here")]);
        rig.script([say("```json\n"), say(r#"{"days": 3}"#), say("\n```")]);
        let (_, tokens) = ask(&rig, front, with(body.clone(), format)).await;
        assert_eq!(texts(&tokens), [r#"{"days": "#, "3}"], "{front:?} {body}");
    }
}

#[tokio::test]
async fn tokens_are_read_wherever_a_server_puts_them() {
    let rig = Rig::of_all_kinds().await;
    let halves =
        [json!({"token": "\\xe8\\xa8", "bytes": [232, 168]}), json!({"token": "\\x82", "logprob": -1, "bytes": [130]})];
    let chunk = |text: &str, tokens: &[Value]| json!({"choices": [{"delta": {"content": text}, "logprobs": {"content": tokens}}]});
    let end = json!({"choices": [{"delta": {}, "finish_reason": "stop"}]});
    let delta = json!({"type": "response.output_text.delta", "delta": "訂"});
    let message = json!({"type": "message", "content": [{"type": "output_text", "text": "訂", "logprobs": halves}]});
    let completed = json!({"type": "response.completed", "response": {"status": "completed", "output": [message]}});
    for (model, events) in [
        ("chat", vec![chunk("", &halves[..1]), chunk("訂", &halves[1..]), end.clone()]),
        ("chat", vec![chunk("訂", &[]), chunk("", &halves), end]),
        ("responses", vec![delta, completed]),
    ] {
        let wire: String = events.iter().map(|event| format!("data: {event}\n\n")).collect();
        for front in FRONTS {
            rig.script_raw(200, "text/event-stream", &wire);
            let (_, tokens) = ask(&rig, front, json!({"model": model, "stream": true})).await;
            let read: Value = tokens.iter().map(|token| json!([token["bytes"], token["logprob"]])).collect();
            assert_eq!(read, json!([[[232, 168], -9999.0], [[130], -1.0]]), "{front:?} {wire}");
        }
    }
}

#[tokio::test]
async fn a_server_that_sends_none_gets_a_notice_and_unasked_ones_are_left_out() {
    let rig = Rig::of_all_kinds().await;
    let completion = |logprobs: Value| json!({"choices": [{"message": {"content": "ok"}, "logprobs": logprobs, "finish_reason": "stop"}]});
    for (front, notice) in FRONTS.into_iter().zip(["include=dropped", "logprobs=dropped"]) {
        rig.script_raw(200, "application/json", &completion(Value::Null).to_string());
        assert_eq!(ask(&rig, front, json!({"model": "chat"})).await.0.notices(), notice);
    }
    rig.script_raw(
        200,
        "application/json",
        &completion(json!({"content": [{"token": "ok", "logprob": 0}]})).to_string(),
    );
    let reply = rig.client.chat(json!({"model": "chat", "messages": [user("x")]})).await;
    assert_eq!((&reply.message()["content"], &reply.body["choices"][0]["logprobs"]), (&json!("ok"), &Value::Null));
}

#[tokio::test]
async fn the_rest_of_include_goes_to_a_responses_server_too() {
    let rig = Rig::of_all_kinds().await;
    rig.turn(json!({"model": "responses", "input": "x", "include": [INCLUDE, "reasoning.encrypted_content"]}), [])
        .await;
    assert_eq!(rig.last().body["include"], json!(["reasoning.encrypted_content", INCLUDE]));
}

#[tokio::test]
async fn a_backend_without_them_refuses_by_the_clients_own_field() {
    let rig = Rig::of_all_dialects().await;
    for model in ["maiagent", "rebyte", "rebyte-responses", "anthropic", "gemini", "mistral", "groq"] {
        for (front, field) in FRONTS.into_iter().zip(["include", "logprobs"]) {
            ask(&rig, front, json!({"model": model})).await.0.invalid(field, "log probabilities");
        }
        let body = json!({"model": model, "input": "x", "top_logprobs": 3});
        rig.post(body).await.invalid("top_logprobs", "log probabilities");
    }
    assert!(rig.vendor.messages().is_empty());
}
