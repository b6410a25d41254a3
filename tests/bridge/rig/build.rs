//! Short forms of request items and vendor beats.

use std::sync::Arc;

use tokio::sync::Notify;

use super::{Beat, Value, json};

pub(crate) fn say(text: &str) -> Beat {
    Beat::Text(text.to_owned())
}

pub(crate) fn think(text: &str) -> Beat {
    Beat::Reasoning(text.to_owned())
}

/// A call with the vendor id `v1`.
pub(crate) fn call(name: &str, input: Value) -> Beat {
    call_as(Some("v1"), name, input)
}

pub(crate) fn call_as(id: Option<&str>, name: &str, input: Value) -> Beat {
    Beat::Call { id: id.map(str::to_owned), name: name.to_owned(), input: input.to_string() }
}

pub(crate) fn bytes(text: &str) -> Beat {
    Beat::Bytes(text.into())
}

pub(crate) fn gate() -> (Beat, Arc<Notify>) {
    let gate = Arc::new(Notify::new());
    (Beat::Gate(gate.clone()), gate)
}

pub(crate) fn stall() -> Beat {
    gate().0
}

/// Makes a text of this length that no other turn has. The store keeps equal inputs only once.
pub(crate) fn filler(bytes: usize) -> String {
    format!("{:032x}{}", rand::random::<u128>(), "x".repeat(bytes - 32))
}

pub(crate) fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

pub(crate) fn assistant(text: &str) -> Value {
    json!({"role": "assistant", "content": text})
}

pub(crate) fn system(text: &str) -> Value {
    json!({"role": "system", "content": text})
}

pub(crate) fn output(call: &Value, text: &str) -> Value {
    json!({"type": "function_call_output", "call_id": call["call_id"], "output": text})
}

pub(crate) fn function(name: &str, parameters: Value) -> Value {
    json!({"type": "function", "name": name, "description": "A tool.", "parameters": parameters})
}

pub(crate) fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

pub(crate) fn get_order() -> Value {
    function(
        "get_order",
        json!({"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}),
    )
}

pub(crate) fn order_call() -> Beat {
    call("get_order", json!({"order_id": "A1024"}))
}

/// `base` with the fields of `more`.
pub(crate) fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// The message that carries one result for [`order_call`].
pub(crate) fn order_result(text: &str) -> String {
    format!("Execution result for tool get_order (toolCallId: v1):\n```\n{text}\n```")
}
