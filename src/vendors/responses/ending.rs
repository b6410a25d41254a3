//! Reads how a response has ended.

use serde_json::Value;

use crate::model::IncompleteReason;
use crate::vendors::Fault;

/// Returns why a response is incomplete, if it is. `announced` is the status in the name of its last event, if any.
///
/// Some servers name that event `completed` whatever has happened, so any sign of a failure or a cut counts.
pub(super) fn read(response: &Value, announced: Option<&str>) -> Result<Option<IncompleteReason>, Fault> {
    let statuses = [announced, response["status"].as_str()];
    let is_any_of = |names: &[&str]| statuses.iter().flatten().any(|status| names.contains(status));
    if is_error(&response["error"]) || is_any_of(&["failed", "cancelled", "canceled"]) {
        return Err(Fault::reported(&response["error"]));
    }

    let reason = response["incomplete_details"]["reason"].as_str().filter(|reason| !reason.is_empty());
    let last_item = response["output"].as_array().and_then(|output| output.last());
    let has_cut_item = last_item.is_some_and(|item| item["status"] == "incomplete" && !is_hosted_call(item));
    if reason == Some("content_filter") {
        return Ok(Some(IncompleteReason::ContentFilter));
    }
    if reason.is_some() || has_cut_item || is_any_of(&["incomplete"]) {
        return Ok(Some(IncompleteReason::MaxOutputTokens));
    }

    // `status` is optional in OpenAI's types, and a body that has its output and says nothing else is whole.
    let is_whole_without_status = statuses == [None, None] && last_item.is_some();
    if is_any_of(&["completed", "complete"]) || is_whole_without_status { Ok(None) } else { Err(Fault::cut_short()) }
}

/// Whether an `error` field holds one. Some servers fill it with an empty value when all is well.
pub(super) fn is_error(error: &Value) -> bool {
    match error {
        Value::Null | Value::Bool(false) => false,
        Value::String(text) => !text.is_empty(),
        Value::Object(fields) => fields.values().any(|value| is_error(value) && *value != 0),
        Value::Array(items) => !items.is_empty(),
        Value::Bool(true) | Value::Number(_) => true,
    }
}

/// The status of such an item is its tool's, and says nothing of the answer.
fn is_hosted_call(item: &Value) -> bool {
    !matches!(item["type"].as_str(), Some("message" | "reasoning" | "function_call"))
}
