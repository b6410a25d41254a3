//! The rules that every stream, response and error must keep. The client runs them on all that it reads.

use std::collections::HashSet;

use super::{Value, json, with};

/// Checks framing, order, indexes and agreement, and returns the events.
pub(super) fn stream(wire: &str) -> Vec<Value> {
    let frames = wire.strip_suffix("data: [DONE]\n\n").unwrap_or_else(|| panic!("no [DONE] at the end of:\n{wire}"));
    let events: Vec<Value> = frames.split_terminator("\n\n").map(frame).collect();
    self::events(&events);
    events
}

pub(super) fn events(events: &[Value]) {
    assert!(events.iter().zip(0..).all(|(event, number)| event["sequence_number"] == number), "{events:?}");
    let lifecycle: Vec<&Value> = events.iter().filter_map(|event| event.get("response")).collect();
    for object in &lifecycle {
        response(object);
        for field in ["id", "created_at", "model", "conversation"] {
            assert_eq!(object[field], lifecycle[0][field]);
        }
    }
    let opening: &[(&str, &str)] = match events[1]["type"] == "response.queued" {
        true => &[("created", "queued"), ("queued", "queued"), ("in_progress", "in_progress")],
        false => &[("created", "in_progress"), ("in_progress", "in_progress")],
    };
    for (event, (kind, status)) in events.iter().zip(opening) {
        assert_eq!([&event["type"], &event["response"]["status"]], [&format!("response.{kind}"), *status]);
    }

    let rest = events[opening.len()..].iter().filter(|event| event["type"] != "response.in_progress");
    let mut reader = Reader { events: rest.collect() };
    reader.events.reverse();
    let mut output = Vec::new();
    while let Some(added) = reader.take("response.output_item.added") {
        output.push(reader.item(added, output.len()));
    }
    let last = match reader.take("error") {
        Some(event) => {
            error(&event["error"]);
            let failed = reader.expect("response.failed");
            if failed["response"]["status"] != "cancelled" {
                for field in ["code", "message"] {
                    assert_eq!([&event[field], &event["error"][field]], [&failed["response"]["error"][field]; 2]);
                }
                assert_eq!(failed["response"]["status"], "failed");
            }
            failed
        }
        None => {
            let ended = reader.take("response.incomplete").unwrap_or_else(|| reader.expect("response.completed"));
            // The specification has no event of its own for a cancelled response.
            let status = ended["response"]["status"].as_str().unwrap().replace("cancelled", "incomplete");
            assert_eq!(ended["type"], format!("response.{status}"));
            ended
        }
    };
    assert_eq!(Some(last), events.last(), "nothing follows the terminal event");
    // A background turn that was stopped from outside has no output.
    let was_stopped = last["response"]["background"] == true && last["type"] == "response.failed";
    assert!(was_stopped || last["response"]["output"] == json!(output), "{last} disagrees with the items streamed");
}

fn frame(text: &str) -> Value {
    let text = text.trim_start_matches(": waiting\n");
    let (name, data) = text.strip_prefix("event: ").and_then(|text| text.split_once("\ndata: ")).expect(text);
    assert!(!data.contains(['\n', '\r']));
    let event: Value = serde_json::from_str(data).unwrap();
    assert_eq!(event["type"], name);
    event
}

struct Reader<'a> {
    /// Last first.
    events: Vec<&'a Value>,
}

impl<'a> Reader<'a> {
    fn take(&mut self, kind: &str) -> Option<&'a Value> {
        self.events.pop_if(|event| event["type"] == kind)
    }

    fn expect(&mut self, kind: &str) -> &'a Value {
        self.take(kind).unwrap_or_else(|| panic!("expected {kind}, and found {:?}", self.events.last()))
    }

    /// Reads one item's events, and returns the item as they describe it.
    fn item(&mut self, added: &Value, index: usize) -> Value {
        let mut item = added["item"].clone();
        assert_eq!(added["output_index"], index);
        if self.events.last().is_some_and(|event| event.get("item_id").is_some()) && is_hosted(&item) {
            return self.server_item(item, index);
        }
        if is_hosted(&item) {
            assert_eq!(self.expect("response.output_item.done")["item"], item);
            return item;
        }
        assert_eq!(item["status"], "in_progress");
        for event in self.events.iter().rev().take_while(|event| event.get("item_id").is_some()) {
            assert_eq!((&event["item_id"], &event["output_index"]), (&item["id"], &json!(index)));
            assert_eq!(event["content_index"], if item["type"] == "message" { json!(0) } else { Value::Null });
        }
        match added["item"]["type"].as_str().unwrap() {
            "message" => {
                assert_eq!(item["content"], json!([]));
                let (part, closed) = self.part();
                item["content"] = json!([part]);
                if !closed {
                    item["status"] = json!("incomplete");
                    return item;
                }
            }
            "reasoning" if !self.summary(&mut item) => return with(item, json!({"status": "completed"})),
            "reasoning" => {}
            "function_call" => self.call(&mut item, "response.function_call_arguments", "arguments"),
            "custom_tool_call" => self.call(&mut item, "response.custom_tool_call_input", "input"),
            _ => {}
        }
        let done = self.expect("response.output_item.done");
        let is_cut = item["type"] == "message" && self.events.last().unwrap()["type"] == "response.incomplete";
        item["status"] = json!(if is_cut { "incomplete" } else { "completed" });
        if let Some(encrypted) = done["item"].get("encrypted_content") {
            item["encrypted_content"] = encrypted.clone();
        }
        assert_eq!((&done["output_index"], &done["item"]), (&json!(index), &item));
        item
    }

    /// Reads the events of a listing, a call or a search that the bridge runs.
    fn server_item(&mut self, announced: Value, index: usize) -> Value {
        let kind = announced["type"].as_str().unwrap();
        for event in self.events.iter().rev().take_while(|event| event.get("item_id").is_some()) {
            assert_eq!((&event["item_id"], &event["output_index"]), (&announced["id"], &json!(index)));
        }
        self.expect(&format!("response.{kind}.in_progress"));
        let mut item = announced.clone();
        match kind {
            "mcp_call" => self.call(&mut item, "response.mcp_call_arguments", "arguments"),
            "file_search_call" => assert!(self.take("response.file_search_call.searching").is_some()),
            _ => assert_eq!(item["tools"], json!([])),
        }
        let failed = self.take("response.mcp_call.failed");
        if failed.or_else(|| self.take(&format!("response.{kind}.completed"))).is_none() {
            assert_eq!(self.events.last().unwrap()["type"], "error", "only a failure leaves a call open");
            return with(item, json!({"status": "incomplete"}));
        }
        let done = &self.expect("response.output_item.done")["item"];
        assert_eq!([&done["id"], &done["arguments"]], [&item["id"], &item["arguments"]]);
        assert_eq!(failed.is_some(), kind == "mcp_call" && done["status"] != "completed");
        done.clone()
    }

    fn part(&mut self) -> (Value, bool) {
        let mut part = self.expect("response.content_part.added")["part"].clone();
        if part["type"] == "refusal" {
            assert_eq!(part["refusal"], "");
            part["refusal"] = json!(self.deltas("response.refusal.delta").concat());
            let Some(done) = self.take("response.refusal.done") else { return (part, false) };
            assert_eq!(done["refusal"], part["refusal"]);
            assert_eq!(self.expect("response.content_part.done")["part"], part);
            return (part, true);
        }
        assert_eq!(part, json!({"type": "output_text", "text": "", "annotations": [], "logprobs": []}));
        let deltas = self.events.iter().rev().take_while(|event| event["type"] == "response.output_text.delta");
        let tokens: Vec<Value> = deltas.flat_map(|delta| delta["logprobs"].as_array().unwrap().clone()).collect();
        part["logprobs"] = json!(tokens);
        part["text"] = json!(self.deltas("response.output_text.delta").concat());
        while let Some(event) = self.take("response.output_text.annotation.added") {
            let annotations = part["annotations"].as_array_mut().unwrap();
            assert_eq!(event["annotation_index"], annotations.len());
            annotations.push(event["annotation"].clone());
        }
        let Some(done) = self.take("response.output_text.done") else {
            assert_eq!(self.events.last().unwrap()["type"], "error", "only a failure leaves a message open");
            return (part, false);
        };
        assert_eq!(done["text"], part["text"]);
        assert!(done["logprobs"].as_array().unwrap().starts_with(&tokens), "{done}");
        part["logprobs"] = done["logprobs"].clone();
        assert_eq!(self.expect("response.content_part.done")["part"], part);
        (part, true)
    }

    /// Returns whether the item was closed.
    fn summary(&mut self, item: &mut Value) -> bool {
        assert_eq!(item["summary"], json!([]));
        let parts = item["summary"].as_array_mut().unwrap();
        while let Some(added) = self.take("response.reasoning_summary_part.added") {
            let index = json!(parts.len());
            let text = self.deltas("response.reasoning_summary_text.delta").concat();
            let part = with(added["part"].clone(), json!({"text": text}));
            parts.push(part.clone());
            let Some(done) = self.take("response.reasoning_summary_text.done") else { return false };
            assert_eq!(
                [&done["text"], &done["summary_index"], &added["summary_index"]],
                [&part["text"], &index, &index]
            );
            assert_eq!(self.expect("response.reasoning_summary_part.done")["part"], part);
        }
        true
    }

    fn call(&mut self, item: &mut Value, events: &str, field: &str) {
        assert_eq!(item[field], "");
        let deltas = self.deltas(&format!("{events}.delta"));
        assert!(!deltas.is_empty(), "a call has at least one delta");
        item[field] = json!(deltas.concat());
        assert_eq!(self.expect(&format!("{events}.done"))[field], item[field]);
    }

    fn deltas(&mut self, kind: &str) -> Vec<&'a str> {
        std::iter::from_fn(|| self.take(kind)).map(|event| event["delta"].as_str().unwrap()).collect()
    }
}

pub(super) fn response(response: &Value) {
    const NEVER_NULL: &str = "id object created_at status model output tools tool_choice truncation parallel_tool_calls \
        text temperature top_p presence_penalty frequency_penalty top_logprobs store background service_tier metadata";
    const NULLABLE: &str = "completed_at incomplete_details previous_response_id instructions error reasoning usage \
        max_output_tokens max_tool_calls safety_identifier prompt_cache_key";
    for field in NEVER_NULL.split(' ') {
        assert!(!response[field].is_null(), "{field} is null in {response}");
    }
    for field in NULLABLE.split(' ') {
        assert!(response.get(field).is_some(), "{field} is missing from {response}");
    }
    assert!(response["created_at"].is_u64() && response["id"].as_str().unwrap().starts_with("resp_"));

    let output = response["output"].as_array().unwrap();
    let completed = response["status"] == "completed";
    assert_eq!(response["completed_at"].is_u64(), completed);
    assert!(!completed || !output.is_empty() || response["metadata"]["warm-up"] == "yes");
    let is_call = |item: &Value| item["call_id"].is_string() && !is_hosted(item);
    let is_open = |item: &Value| is_call(item) || item["type"] == "mcp_approval_request";
    assert!(output.iter().skip_while(|item| !is_call(item)).all(is_open), "calls come last");
    let mut ids = HashSet::new();
    let call_ids = output.iter().filter(|item| is_call(item)).map(|call| &call["call_id"]);
    for id in output.iter().map(|item| &item["id"]).chain(call_ids).filter_map(Value::as_str) {
        assert!(id.len() <= 64 && ids.insert(id), "{id} is too long or repeated");
    }
}

/// Whether an item is the vendor's own, and is sent whole.
fn is_hosted(item: &Value) -> bool {
    match item["type"].as_str().unwrap() {
        "message" | "reasoning" | "function_call" | "compaction" => false,
        "custom_tool_call" => item["call_id"].as_str().unwrap().starts_with("xs_call"),
        "tool_search_call" => item["execution"] != "client",
        _ => true,
    }
}

pub(super) fn error(error: &Value) {
    assert!(["type", "code", "param", "message"].iter().all(|field| error[field].is_string()), "{error}");
}
