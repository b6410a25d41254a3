//! An A2A server. Its card says 1.0 with streams, and it also takes 0.3 and plain requests.
//!
//! Like the real ones, it takes an unknown context for a new one, and repeats its text in working updates.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::http::{HttpReply, HttpRequest, error, list, only_fields, reply, require, text, words};
use super::playback::{self, ReplyEncoder};
use super::{Beat, Message, Shared, lock, push_bounded};

/// By id, as 1.0 has them.
pub(super) type Tasks = HashMap<String, Value>;

pub(super) async fn handle(request: &HttpRequest, state: &Shared) -> HttpReply {
    match (request.method(), request.head.uri.path()) {
        ("GET", "/a2a/v1/.well-known/agent-card.json") => {
            let url = format!("http://{}/a2a/v1", request.address);
            let interface = json!({"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"});
            reply(
                200,
                &json!({"name": "shop", "supportedInterfaces": [interface], "capabilities": {"streaming": true}}),
            )
        }
        ("POST", "/a2a/v1") if !request.has_bearer_key() => error(401, "Incorrect API key."),
        ("POST", "/a2a/v1") => call(request, state).await,
        _ => error(404, "No such route."),
    }
}

async fn call(request: &HttpRequest, state: &Shared) -> HttpReply {
    let is_old = request.header("a2a-version") != "1.0";
    let method = text(&request.json["method"]);
    let id = text(&request.json["params"]["id"]);
    push_bounded(&mut state.lock().requests, format!("{method} {id}"));
    match (is_old, method) {
        (false, "SendStreamingMessage") | (true, "message/stream") => send(request, state, is_old, true).await,
        (false, "SendMessage") | (true, "message/send") => send(request, state, is_old, false).await,
        (false, "GetTask" | "CancelTask") | (true, "tasks/get" | "tasks/cancel") => match state.lock().a2a.get(id) {
            Some(task) => reply(200, &result(if is_old { as_0_3("task", task) } else { task.clone() })),
            None => rpc_error(-32001, "Task not found."),
        },
        _ => rpc_error(-32601, "Method not found."),
    }
}

async fn send(request: &HttpRequest, shared: &Shared, is_old: bool, is_stream: bool) -> HttpReply {
    let message = &request.json["params"]["message"];
    if let Err(reason) = check(message, is_old) {
        return rpc_error(-32602, &reason);
    }
    let (beats, record, task) = {
        let mut state = shared.lock();
        let paused = message["taskId"].as_str().map(|id| state.a2a.get(id).cloned().unwrap_or_default());
        if paused.as_ref().is_some_and(|task| task["status"]["state"] != "TASK_STATE_INPUT_REQUIRED") {
            return rpc_error(-32602, "The task takes no message.");
        }
        let heard = words(&message["parts"]);
        let (beats, record) =
            match state.accept(Message { kind: "a2a", heard, body: request.json.clone(), ..Message::default() }) {
                Ok(accepted) => accepted,
                Err(refusal) => return *refusal,
            };
        let context = message["contextId"].as_str().map_or_else(|| state.issue_id(), str::to_owned);
        let status = json!({"state": "TASK_STATE_SUBMITTED"});
        let task = paused.unwrap_or_else(|| json!({"id": state.issue_id(), "contextId": context, "status": status}));
        let name = if state.knows(&context) { context } else { format!("{context} after its loss") };
        lock(&record).conversation = Some(name);
        state.a2a.insert(text(&task["id"]).to_owned(), task.clone());
        (beats.unwrap_or_default(), record, task)
    };
    let mut updates = Updates { shared: shared.clone(), is_old, task, has_started: false, answer: None, ending: None };
    if is_stream {
        return playback::start(beats, updates, true, record).await;
    }

    let started = updates.event("task", updates.task.clone());
    if !beats.iter().any(|beat| matches!(beat, Beat::Gate(_))) {
        let failure = beats.iter().find(|beat| matches!(beat, Beat::Fail)).cloned();
        for beat in beats {
            updates.encode(beat);
        }
        updates.end(failure);
    }
    let configuration = &request.json["params"]["configuration"];
    let returns_at_once = configuration["returnImmediately"] == true || configuration["blocking"] == false;
    reply(200, &if returns_at_once { started } else { updates.event("task", updates.task.clone()) })
}

fn check(message: &Value, is_old: bool) -> Result<(), String> {
    only_fields(message, "kind messageId role parts contextId taskId")?;
    require(message["messageId"].is_string(), "A message has an id.")?;
    require(message["role"] == if is_old { "user" } else { "ROLE_USER" }, "The role is the user's.")?;
    require(message["kind"].is_string() == is_old, "Only 0.3 has a kind.")?;
    require(message["taskId"].is_null() || message["contextId"].is_string(), "A task is named with its context.")?;
    require(!list(&message["parts"]).is_empty(), "A message has parts.")?;
    let fields = if is_old { "kind text file data metadata" } else { "text raw mediaType filename data metadata" };
    list(&message["parts"]).iter().try_for_each(|part| only_fields(part, fields))
}

struct Updates {
    shared: Shared,
    is_old: bool,
    task: Value,
    has_started: bool,
    /// The text so far. `None` until the script has had any content.
    answer: Option<String>,
    /// The last status, if the script gives one.
    ending: Option<Value>,
}

impl ReplyEncoder for Updates {
    /// An item is sent as an update of an artifact, and fields are the last status.
    fn encode(&mut self, beat: Beat) -> String {
        let mut frames = self.opening();
        match beat {
            Beat::Text(piece) => {
                let is_appended = self.answer.is_some();
                let answer = self.answer.take().unwrap_or_default() + &piece;
                let working = json!({"state": "TASK_STATE_WORKING", "message": {"parts": [{"text": answer}]}});
                let artifact = json!({"artifactId": self.artifact_id(), "parts": [{"text": piece}]});
                frames += &self.update("statusUpdate", json!({"status": working}));
                frames += &self.update("artifactUpdate", json!({"artifact": artifact, "append": is_appended}));
                self.answer = Some(answer);
            }
            Beat::Item(update) => {
                self.answer.get_or_insert_default();
                frames += &self.update("artifactUpdate", update);
            }
            Beat::Fields(status) => self.ending = Some(status),
            _ => {}
        }
        frames
    }

    fn end(&mut self, how: Option<Beat>) -> String {
        let mut frames = self.opening();
        if how.is_none() && self.answer.is_none() && self.ending.is_none() {
            frames += &self.encode(Beat::Text("OK.".to_owned()));
        }
        let status = match how {
            Some(_) => json!({"state": "TASK_STATE_FAILED", "message": {"parts": [{"text": "A scripted failure."}]}}),
            None => self.ending.take().unwrap_or_else(|| json!({"state": "TASK_STATE_COMPLETED"})),
        };
        let mut artifacts = list(&self.task["artifacts"]).to_vec();
        artifacts.extend(
            self.answer.take().map(|text| json!({"artifactId": self.artifact_id(), "parts": [{"text": text}]})),
        );
        self.task["artifacts"] = artifacts.into();
        self.task["status"] = status.clone();
        self.shared.lock().a2a.insert(text(&self.task["id"]).to_owned(), self.task.clone());
        frames + &self.update("statusUpdate", json!({"status": status}))
    }
}

impl Updates {
    /// Writes the task as it stood before the message, unless it has been sent.
    fn opening(&mut self) -> String {
        if std::mem::replace(&mut self.has_started, true) {
            return String::new();
        }
        format!("data: {}\n\n", self.event("task", self.task.clone()))
    }

    fn artifact_id(&self) -> String {
        format!("answer-{}", list(&self.task["artifacts"]).len())
    }

    fn update(&self, name: &str, mut update: Value) -> String {
        update["taskId"] = self.task["id"].clone();
        update["contextId"] = self.task["contextId"].clone();
        format!("data: {}\n\n", self.event(name, update))
    }

    fn event(&self, name: &str, event: Value) -> Value {
        result(if self.is_old { as_0_3(name, &event) } else { json!({name: event}) })
    }
}

fn as_0_3(name: &str, event: &Value) -> Value {
    let mut event = event.clone();
    event["kind"] = name.replace("Update", "-update").into();
    if let Some(state) = event.pointer_mut("/status/state") {
        *state = text(state).trim_start_matches("TASK_STATE_").to_lowercase().replace('_', "-").into();
    }
    event
}

fn result(result: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 1, "result": result})
}

fn rpc_error(code: i32, message: &str) -> HttpReply {
    reply(200, &json!({"jsonrpc": "2.0", "id": 1, "error": {"code": code, "message": message}}))
}
