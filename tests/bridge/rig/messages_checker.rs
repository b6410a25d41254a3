//! The rules that every message and every stream of Anthropic's API must keep, since its SDKs depend on each.

use super::{Value, checker, json, with};

/// Checks a stream, and returns its events and the message that they add up to. A failed one has an `error`.
pub(super) fn stream(wire: &str) -> (Vec<Value>, Value) {
    let events: Vec<Value> = wire.split_terminator("\n\n").map(event).collect();
    let mut message = events[0]["message"].clone();
    assert!(message["usage"]["input_tokens"].is_u64() && message["stop_reason"].is_null(), "{message}");
    let mut blocks: Vec<Value> = Vec::new();
    let mut open: Option<Value> = None;
    let (last, between) = events[1..].split_last().unwrap();
    for event in between.iter().filter(|event| event["type"] != "ping") {
        assert!(message["stop_reason"].is_null(), "only message_stop follows message_delta");
        let kind = event["type"].as_str().unwrap();
        assert!(kind == "message_delta" || event["index"] == blocks.len(), "{event}");
        match kind {
            "content_block_start" => assert_eq!(open.replace(event["content_block"].clone()), None),
            "content_block_delta" => add_delta(open.as_mut().unwrap(), &event["delta"]),
            "content_block_stop" => blocks.push(open.take().unwrap()),
            "message_delta" => message = with(with(message, event["delta"].clone()), json!({"usage": event["usage"]})),
            other => panic!("{other} is unknown"),
        }
    }
    message["content"] = blocks.into();
    if last["type"] == "error" {
        checker::error(&last["error"]);
        assert!(message["stop_reason"].is_null(), "a stream has a stop reason or an error");
        message["error"] = last["error"].clone();
    } else {
        assert!(last["type"] == "message_stop" && open.is_none(), "{wire}");
        self::message(&message);
    }
    (events, message)
}

pub(super) fn message(message: &Value) {
    assert!(message["id"].as_str().unwrap().starts_with("msg_") && message["model"].is_string());
    assert!(message["role"] == "assistant" && message["type"] == "message");
    assert!(message["usage"]["input_tokens"].is_u64() && message["usage"]["output_tokens"].is_u64());
    let blocks = message["content"].as_array().unwrap();
    assert!(!blocks.is_empty());
    for block in blocks {
        match block["type"].as_str().unwrap() {
            "text" => assert!(block["text"] != "" || blocks.len() == 1, "{message}"),
            "thinking" => assert!(block["thinking"].is_string() && block["signature"] != ""),
            "tool_use" => assert!(block["id"].is_string() && block["name"].is_string() && block["input"].is_object()),
            other => panic!("{other} is unknown"),
        }
    }
    let has_call = blocks.iter().any(|block| block["type"] == "tool_use");
    assert_eq!(message["stop_reason"] == "tool_use", has_call, "{message}");
    assert_eq!(message["stop_reason"] == "stop_sequence", message["stop_sequence"].is_string(), "{message}");
}

fn event(text: &str) -> Value {
    let (name, data) = text.strip_prefix("event: ").and_then(|rest| rest.split_once("\ndata: ")).expect(text);
    assert!(!data.contains(['\n', '\r']));
    let event: Value = serde_json::from_str(data).unwrap();
    assert_eq!(event["type"], name);
    event
}

fn add_delta(block: &mut Value, delta: &Value) {
    let kind = block["type"].as_str().unwrap().to_owned();
    match (kind.as_str(), delta["type"].as_str().unwrap()) {
        ("text", "text_delta") | ("thinking", "thinking_delta") => {
            block[&kind] = json!(block[&kind].as_str().unwrap().to_owned() + delta[&kind].as_str().unwrap());
        }
        ("text", "citations_delta") => {
            let citations = block.as_object_mut().unwrap().entry("citations").or_insert(json!([]));
            citations.as_array_mut().unwrap().push(delta["citation"].clone());
        }
        ("thinking", "signature_delta") => block["signature"] = delta["signature"].clone(),
        ("tool_use", "input_json_delta") => {
            assert_eq!(block["input"], json!({}));
            block["input"] = serde_json::from_str(delta["partial_json"].as_str().unwrap()).unwrap();
        }
        other => panic!("{other:?} do not go together"),
    }
}
