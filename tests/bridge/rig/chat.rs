//! Lets a test that is written for Responses run through Chat Completions.
//!
//! It behaves as a chat application does: it keeps each history itself, and sends it whole wherever the test names one.

use std::collections::HashMap;
use std::sync::Mutex;

use super::{Value, json, with};

/// The messages and tools up to each reply, by the reply's id.
#[derive(Default)]
pub(super) struct ChatApplication(Mutex<HashMap<String, (Vec<Value>, Value)>>);

impl ChatApplication {
    pub(super) fn request(&self, responses_body: Value) -> Value {
        let Value::Object(mut fields) = responses_body else { panic!("a body is an object") };
        let mut take = |name| fields.remove(name).unwrap_or_default();
        let named = [take("previous_response_id"), take("conversation")];
        let earlier = named.iter().find_map(|id| self.0.lock().unwrap().get(id.as_str()?).cloned());
        let (mut messages, earlier_tools) = earlier.unwrap_or_default();

        if let Value::String(instructions) = take("instructions") {
            messages.retain(|message| message["role"] != "system");
            messages.insert(0, json!({"role": "system", "content": instructions}));
        }
        match take("input") {
            Value::Array(items) => items.iter().for_each(|item| add_item(&mut messages, item)),
            text => messages.push(json!({"role": "user", "content": text})),
        }
        let tools = match take("tools") {
            Value::Array(tools) => {
                tools.into_iter().map(|tool| json!({"type": "function", "function": tool})).collect()
            }
            _ => earlier_tools,
        };
        let format = take("text").get("format").map(|format| json!({"type": format["type"], "json_schema": format}));
        let converted = json!({
            "messages": messages, "tools": tools, "response_format": format, "stream_options": {"include_usage": true},
            "max_completion_tokens": take("max_output_tokens"),
        });
        with(fields.into(), converted)
    }

    /// Remembers a completion, and returns the response object that stands for it.
    pub(super) fn response(&self, request: &Value, completion: &Value) -> Value {
        let id = completion["id"].as_str().unwrap().replace("chatcmpl-", "resp_");
        let choice = &completion["choices"][0];
        let output = output_items(&choice["message"]);
        let mut messages = request["messages"].as_array().unwrap().clone();
        output.iter().for_each(|item| add_item(&mut messages, item));
        self.0.lock().unwrap().insert(id.clone(), (messages, request["tools"].clone()));

        let status = match choice["finish_reason"].as_str() {
            None => "failed",
            Some("length" | "content_filter") => "incomplete",
            Some(_) => "completed",
        };
        let error = completion.get("error").map(|error| json!({"code": error["type"], "message": error["message"]}));
        json!({"id": id, "conversation": {"id": id}, "status": status, "output": output, "usage": completion["usage"], "error": error})
    }
}

fn add_item(messages: &mut Vec<Value>, item: &Value) {
    match item["type"].as_str() {
        Some("reasoning") => {}
        Some("function_call_output") => {
            messages.push(json!({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]}));
        }
        Some("function_call") => {
            if messages.last().unwrap()["role"] != "assistant" {
                messages.push(json!({"role": "assistant", "content": null}));
            }
            let calls = messages.last_mut().unwrap().as_object_mut().unwrap().entry("tool_calls").or_insert(json!([]));
            let function = json!({"name": item["name"], "arguments": item["arguments"]});
            calls
                .as_array_mut()
                .unwrap()
                .push(json!({"id": item["call_id"], "type": "function", "function": function}));
        }
        _ => {
            let part = |part: &Value| match part["type"].as_str().unwrap() {
                "input_image" => json!({"type": "image_url", "image_url": {"url": part["image_url"]}}),
                _ => json!({"type": "text", "text": part["text"]}),
            };
            let content =
                item["content"].as_array().map_or(item["content"].clone(), |parts| parts.iter().map(part).collect());
            messages.push(json!({"role": item["role"], "content": content}));
        }
    }
}

fn output_items(message: &Value) -> Vec<Value> {
    let mut output = Vec::new();
    if let Some(text) = message.get("reasoning_content") {
        output.push(json!({"type": "reasoning", "summary": [{"text": text}]}));
    }
    if message["content"].is_string() {
        let part = json!({"type": "output_text", "text": message["content"], "annotations": message["annotations"]});
        output.push(json!({"type": "message", "role": "assistant", "content": [part]}));
    }
    for call in message["tool_calls"].as_array().into_iter().flatten() {
        output.push(with(json!({"type": "function_call", "call_id": call["id"]}), call["function"].clone()));
    }
    output
}
