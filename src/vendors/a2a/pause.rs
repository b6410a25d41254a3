//! A task that waits for input, as a question in words, and the user's words as the parts that the agent expects.

use serde_json::{Value, json};

use super::agent::Version;
use super::parts::{self, Parts};
use crate::model::Phrasebook;
use crate::vendors::Fault;
use crate::vendors::common::question::{self, ADK_CONFIRMATION};

/// Writes the question of a status. `data` is what the task's artifacts have had beside text.
pub(super) fn question(status: &Value, data: Vec<Value>, phrases: &Phrasebook) -> Option<String> {
    let approvals = adk_confirmations(status).map(|call| question::adk_approval(&call["args"], phrases));
    let mut paragraphs: Vec<String> = approvals.collect();
    let message = Parts::of(&status["message"]);
    if !message.text.trim().is_empty() {
        paragraphs.insert(0, message.text);
    }
    if paragraphs.is_empty() {
        // LangGraph's question is the `value` of an artifact.
        let words = |data: &Value| data["value"].as_str().map_or_else(|| data.to_string(), str::to_owned);
        paragraphs.extend(message.data.iter().chain(&data).map(words));
    }
    (!paragraphs.is_empty()).then(|| paragraphs.join("\n\n"))
}

/// Writes the answer for an agent that takes no words as one. Returns no parts for any other.
pub(super) fn answer(status: &Value, words: &str, version: Version) -> Result<Vec<Value>, Fault> {
    let mut answers = Vec::new();
    for call in adk_confirmations(status) {
        let is_confirmed = question::yes_or_no(words).ok_or_else(question::unanswered)?;
        let response = json!({"id": call["id"], "name": ADK_CONFIRMATION, "response": {"confirmed": is_confirmed}});
        let mut part = parts::write_data(&response, version);
        part["metadata"] = json!({"adk_type": "function_response"});
        answers.push(part);
    }
    // Strands lists its interrupts, and wants a response to each.
    let interrupts = parts::list(&status["message"]).filter_map(|part| part["data"]["interrupts"].as_array()).flatten();
    for id in interrupts.filter_map(|interrupt| interrupt["interruptId"].as_str()) {
        let response = json!({"interruptResponse": {"interruptId": id, "response": words}});
        answers.push(parts::write_data(&response, version));
    }
    Ok(answers)
}

fn adk_confirmations(status: &Value) -> impl Iterator<Item = &Value> {
    parts::list(&status["message"]).map(|part| &part["data"]).filter(|data| data["name"] == ADK_CONFIRMATION)
}
