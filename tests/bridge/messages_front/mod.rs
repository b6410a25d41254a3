//! Anthropic's Messages API as a front end.

mod answers;
mod histories;
mod requests;
mod routes;

use crate::rig::*;

fn ask(words: &str) -> Value {
    json!({"messages": [user(words)]})
}

fn text(words: &str) -> Value {
    json!({"type": "text", "text": words})
}

fn order_tool() -> Value {
    json!({"name": "get_order", "description": "A tool.", "input_schema": get_order()["parameters"]})
}

/// The reply as a client sends it back.
fn replayed(reply: &Outcome) -> Value {
    json!({"role": "assistant", "content": reply.body["content"]})
}

fn from_user(blocks: Value) -> Value {
    json!({"role": "user", "content": blocks})
}

/// The result for a reply's last call.
fn result(reply: &Outcome, content: &str) -> Value {
    let call = reply.body["content"].as_array().unwrap().last().unwrap();
    json!({"type": "tool_result", "tool_use_id": call["id"], "content": content})
}
