//! The rules that every chat completion and every stream of chunks must keep, since some real client depends on each.

use std::collections::BTreeMap;

use super::{Value, checker, json};

/// Checks a stream, and returns its chunks and the completion that they add up to.
pub(super) fn stream(wire: &str) -> (Vec<Value>, Value) {
    let frames = wire.strip_suffix("data: [DONE]\n\n").unwrap_or_else(|| panic!("no [DONE] at the end of:\n{wire}"));
    let chunks: Vec<Value> = frames.split_terminator("\n\n").map(frame).collect();
    let first = &chunks[0];
    let mut completion = json!({
        "id": first["id"], "object": "chat.completion", "created": first["created"], "model": first["model"], "usage": null,
    });

    let mut rest = chunks.as_slice();
    if let Some((last, before)) = rest.split_last().filter(|(last, _)| last["choices"][0].is_null()) {
        rest = before;
        if last.get("error").is_some() {
            assert!(last.get("choices").is_none(), "an error chunk has no choices");
            checker::error(&last["error"]);
            completion["error"] = last["error"].clone();
        } else {
            assert_eq!(last["choices"], json!([]));
            completion["usage"] = last["usage"].clone();
        }
    }
    let mut choices = BTreeMap::new();
    for chunk in rest {
        assert_eq!(chunk["object"], "chat.completion.chunk");
        assert!(["id", "created", "model"].iter().all(|field| chunk[field] == first[field]));
        assert!(chunk["usage"].is_null() && chunk["choices"][1].is_null(), "{chunk}");
        add_chunk(&mut choices, &chunk["choices"][0]);
    }

    let has_failed = completion.get("error").is_some();
    let is_unfinished = choices.values().any(|choice| choice["finish_reason"].is_null());
    assert_eq!(is_unfinished, has_failed, "a stream has its finish reasons or an error");
    for message in choices.values_mut().filter(|_| !has_failed).map(|choice| &mut choice["message"]) {
        if ["content", "refusal", "tool_calls", "function_call"].iter().all(|field| message[field].is_null()) {
            message["content"] = json!("");
        }
    }
    completion["choices"] = choices.into_values().collect();
    if !has_failed {
        self::completion(&completion);
    }
    (chunks, completion)
}

fn add_chunk(choices: &mut BTreeMap<u64, Value>, chunk: &Value) {
    let index = chunk["index"].as_u64().unwrap();
    let Some(choice) = choices.get_mut(&index) else {
        assert_eq!(chunk["delta"], json!({"role": "assistant", "content": ""}));
        let message = json!({"role": "assistant", "content": null, "refusal": null, "annotations": []});
        choices.insert(index, json!({"index": index, "message": message, "logprobs": null, "finish_reason": null}));
        return;
    };
    assert!(choice["finish_reason"].is_null(), "only usage follows the finish");
    choice["finish_reason"] = chunk["finish_reason"].clone();
    add_delta(&mut choice["message"], &chunk["delta"]);
    add_logprobs(&mut choice["logprobs"], &chunk["logprobs"]);
}

pub(super) fn completion(completion: &Value) {
    assert!(completion["id"].as_str().unwrap().starts_with("chatcmpl-"));
    assert!(completion["created"].is_u64() && completion["model"].is_string());
    assert!(completion["choices"][0].is_object());
    for (index, choice) in completion["choices"].as_array().unwrap().iter().enumerate() {
        let message = &choice["message"];
        assert!(choice["index"] == index && message["role"] == "assistant" && message.get("content").is_some());
        let reasons: &[&str] = match (message.get("tool_calls"), message.get("function_call")) {
            (None, None) => &["stop", "length", "content_filter"],
            (Some(_), None) => &["tool_calls"],
            (None, Some(_)) => &["function_call"],
            (Some(_), Some(_)) => &[],
        };
        assert!(reasons.contains(&choice["finish_reason"].as_str().unwrap()), "{completion}");
    }
    let usage = &completion["usage"];
    if !usage.is_null() {
        let [input, output, total] =
            ["prompt_tokens", "completion_tokens", "total_tokens"].map(|name| usage[name].as_u64().unwrap());
        assert_eq!(input + output, total);
    }
}

fn frame(text: &str) -> Value {
    let data = text.strip_prefix("data: ").expect("only data lines");
    assert!(!data.contains(['\n', '\r']));
    serde_json::from_str(data).unwrap()
}

fn add_logprobs(all: &mut Value, more: &Value) {
    for field in ["content", "refusal"] {
        if let Some(tokens) = more[field].as_array() {
            let earlier = all[field].as_array().cloned().unwrap_or_default();
            all[field] = json!([earlier, tokens.clone()].concat());
        }
    }
}

fn add_delta(message: &mut Value, delta: &Value) {
    let delta = delta.as_object().unwrap();
    assert!(delta.len() <= 1, "a delta has one kind of thing: {delta:?}");
    let Some((field, value)) = delta.iter().next() else { return };
    assert!(field == "tool_calls" || message.get("tool_calls").is_none(), "calls come last");
    match field.as_str() {
        "content" | "refusal" | "reasoning_content" => {
            message[field] = json!(message[field].as_str().unwrap_or_default().to_owned() + value.as_str().unwrap());
        }
        "annotations" => {
            assert_eq!(message[field], json!([]), "annotations come in one chunk");
            message[field] = value.clone();
        }
        "function_call" => {
            assert!(message.get(field).is_none());
            message[field] = value.clone();
        }
        "tool_calls" => {
            let calls = message.as_object_mut().unwrap().entry(field).or_insert(json!([])).as_array_mut().unwrap();
            let mut call = value[0].as_object().unwrap().clone();
            assert_eq!(call.shift_remove("index").unwrap(), calls.len());
            assert!(
                call["id"].as_str().unwrap().len() <= 40 && call[call["type"].as_str().unwrap()]["name"].is_string()
            );
            calls.push(call.into());
        }
        other => panic!("{other} is repeated or unknown"),
    }
}
