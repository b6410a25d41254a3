//! An AG-UI server with the rules of the real ones together: each run has all the thread's messages, unchanged.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::http::{HttpReply, HttpRequest, error, is_tool_name, list, only_fields, require, text, words};
use super::playback::{self, ReplyEncoder};
use super::{Beat, Message, Shared, lock};

/// By the client's id for each.
pub(super) type Threads = HashMap<String, Thread>;

pub(super) struct Thread {
    /// The sandbox's own name for it, which is another after it was lost.
    name: String,
    /// Those of its last run.
    messages: Vec<Value>,
}

pub(super) async fn handle(request: &HttpRequest, state: &Shared) -> HttpReply {
    if !request.has_bearer_key() {
        return error(401, "Incorrect API key.");
    }
    if request.method() != "POST" || request.head.uri.path() != "/ag-ui/v1" {
        return error(404, "No such route.");
    }
    let body = &request.json;
    let thread_id = text(&body["threadId"]);
    let (beats, record) = {
        let mut state = state.lock();
        let known = state.ag_ui.get(thread_id).map_or(&[][..], |thread| &thread.messages);
        let messages = list(&body["messages"]);
        if let Err(reason) = check_fields(request).and_then(|()| check_messages(messages, known)) {
            return error(422, &reason);
        }
        let is_heard = |message: &&Value| message["role"] == "user" || message["role"] == "tool";
        let heard = messages[known.len()..].iter().filter(is_heard).map(|message| words(&message["content"])).collect();
        let tools = list(&body["tools"]).iter().map(|tool| text(&tool["name"]).to_owned()).collect();
        let message = Message { kind: "ag-ui", heard, tools, body: body.clone(), ..Message::default() };
        let (beats, record) = match state.accept(message) {
            Ok(accepted) => accepted,
            Err(refusal) => return *refusal,
        };
        let name = state.ag_ui.remove(thread_id).map_or_else(|| state.issue_id(), |thread| thread.name);
        lock(&record).conversation = Some(name.clone());
        state.ag_ui.insert(thread_id.to_owned(), Thread { name, messages: messages.to_vec() });
        (beats.unwrap_or_default(), record)
    };
    let encoder = Events { run_id: text(&body["runId"]).to_owned(), ..Events::default() };
    playback::start(beats, encoder, true, record).await
}

fn check_fields(request: &HttpRequest) -> Result<(), String> {
    let body = &request.json;
    only_fields(body, "threadId runId messages tools context state forwardedProps resume")?;
    require(request.header("accept") == "text/event-stream", "Accept must be text/event-stream.")?;
    require(body["threadId"].is_string() && body["runId"].is_string(), "threadId and runId are required.")?;
    let has_all = ["tools", "context", "state", "forwardedProps"].iter().all(|field| !body[field].is_null());
    require(has_all, "tools, context, state and forwardedProps are required.")?;
    let is_tool = |tool: &Value| is_tool_name(&tool["name"]) && tool["description"].is_string();
    require(list(&body["tools"]).iter().all(is_tool), "A tool has a legal name and a description.")
}

fn check_messages(messages: &[Value], known: &[Value]) -> Result<(), String> {
    require(!messages.is_empty() && messages.starts_with(known), "The thread's messages must come again, unchanged.")?;
    let mut ids = HashSet::new();
    let mut open_calls = Vec::new();
    for message in messages {
        require(message["id"].as_str().is_some_and(|id| ids.insert(id)), "Each message has an id of its own.")?;
        match text(&message["role"]) {
            "user" => open_calls.clear(),
            "assistant" => open_calls.extend(list(&message["toolCalls"]).iter().map(|call| &call["id"])),
            "tool" => {
                let answered = open_calls.iter().position(|id| **id == message["toolCallId"]);
                open_calls.remove(answered.ok_or("A tool's message must answer an open call.")?);
            }
            "reasoning" => {}
            _ => return Err("This role does not reach the model.".to_owned()),
        }
    }
    Ok(())
}

#[derive(Default)]
struct Events {
    run_id: String,
    has_started: bool,
    has_text: bool,
    calls: usize,
    /// More fields for the last event.
    ending: Value,
}

impl ReplyEncoder for Events {
    /// An item is sent as an event.
    fn encode(&mut self, beat: Beat) -> String {
        let message_id = format!("{}-reply", self.run_id);
        let mut events = Vec::new();
        match beat {
            Beat::Text(delta) => {
                if !std::mem::replace(&mut self.has_text, true) {
                    events.push(json!({"type": "TEXT_MESSAGE_START", "messageId": message_id, "role": "assistant"}));
                }
                events.push(json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": message_id, "delta": delta}));
            }
            Beat::Reasoning(delta) => {
                let id = format!("{}-thought", self.run_id);
                events.push(json!({"type": "REASONING_MESSAGE_CHUNK", "messageId": id, "delta": delta}));
            }
            Beat::Call { id, name, input } => {
                self.calls += 1;
                let id = id.unwrap_or_else(|| format!("call-{}", self.calls));
                events.push(
                    json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": name, "parentMessageId": message_id}),
                );
                let pieces = input.split_inclusive(':');
                events.extend(pieces.map(|delta| json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": delta})));
                events.push(json!({"type": "TOOL_CALL_END", "toolCallId": id}));
            }
            Beat::Item(event) => events.push(event),
            Beat::Fields(fields) => self.ending = fields,
            _ => {}
        }
        self.frames(events)
    }

    fn end(&mut self, how: Option<Beat>) -> String {
        if how.is_some() {
            return self.frames(vec![json!({"type": "RUN_ERROR", "message": "A scripted failure."})]);
        }
        let usage = json!([{"inputTokens": 4, "outputTokens": 2}, {"inputTokens": 6, "outputTokens": 3}]);
        let mut last = json!({"type": "RUN_FINISHED", "runId": self.run_id, "usage": usage});
        for (name, value) in self.ending.as_object().into_iter().flatten() {
            last[name] = value.clone();
        }
        self.frames(vec![last])
    }
}

impl Events {
    fn frames(&mut self, mut events: Vec<Value>) -> String {
        if !std::mem::replace(&mut self.has_started, true) {
            events.insert(0, json!({"type": "RUN_STARTED", "runId": self.run_id}));
        }
        events.iter().map(|event| format!("data: {event}\n\n")).collect()
    }
}
