//! Dify's four kinds of chat app, written from its documents. Where Dify would ignore a mistake, this refuses it.
//!
//! The sandbox has one key, so the URL chooses the app: `dify` is a chatbot, and `dify-MODE` has that mode.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::http::{HttpReply, HttpRequest, form_part, list, only_fields, raw, reply, require, text};
use super::playback::{self, ReplyEncoder};
use super::{Beat, Message, Sandbox, Shared, State, Upload, lock, push_bounded};

#[derive(Default)]
pub(super) struct Apps {
    /// The `user` of each conversation, task and upload.
    owners: HashMap<String, String>,
    stopped: Vec<String>,
    deleted: Vec<String>,
}

impl Sandbox {
    /// How many answers have been stopped at Dify, and which conversations have been deleted.
    pub fn ended_at_dify(&self) -> (usize, Vec<String>) {
        let state = self.state.lock();
        (state.dify.stopped.len(), state.dify.deleted.clone())
    }
}

pub(super) async fn handle(request: &HttpRequest, state: &Shared) -> HttpReply {
    let mode = request.vendor().strip_prefix("dify-").unwrap_or("chat");
    let body = &request.json;
    match (request.method(), request.route().as_slice()) {
        _ if !request.has_bearer_key() => error(401, "unauthorized", "The token is not valid."),
        ("GET", ["info"]) => reply(200, &json!({"name": "Shop", "mode": mode})),
        ("GET", ["parameters"]) => reply(200, &parameters(mode)),
        ("POST", ["chat-messages"]) if matches!(mode, "completion" | "workflow") => {
            error(400, "not_chat_app", "This route is for another kind of app.")
        }
        ("POST", ["chat-messages"]) => chat(mode, body, state).await,
        ("POST", ["chat-messages", task, "stop"]) => {
            let mut state = state.lock();
            // With another user, Dify does nothing and reports success.
            if is_owner(&state, task, body) {
                state.dify.stopped.push((*task).to_owned());
            }
            reply(200, &json!({"result": "success"}))
        }
        ("DELETE", ["conversations", id])
            if request.header("content-type") == "application/json" && is_owner(&state.lock(), id, body) =>
        {
            let mut state = state.lock();
            state.dify.owners.remove(*id);
            state.dify.deleted.push((*id).to_owned());
            raw(204, &[], String::new())
        }
        ("POST", ["files", "upload"]) => upload(&request.bytes, &mut state.lock()),
        _ => error(404, "not_found", "There is no such thing."),
    }
}

/// Every app has the variables `instructions` and `region`, and a chatflow requires the second.
fn parameters(mode: &str) -> Value {
    json!({
        "user_input_form": [
            {"paragraph": {"variable": "instructions", "required": false}},
            {"text-input": {"variable": "region", "required": mode == "advanced-chat"}},
        ],
        "file_upload": {"enabled": true, "allowed_file_types": ["image", "document"]},
        "sensitive_word_avoidance": {"enabled": false},
    })
}

async fn chat(mode: &str, body: &Value, state: &Shared) -> HttpReply {
    let (beats, record, events) = {
        let mut state = state.lock();
        let named = text(&body["conversation_id"]);
        if !named.is_empty() && !is_owner(&state, named, body) {
            return error(404, "not_found", "There is no such conversation.");
        }
        if let Err(reason) = check(mode, body, &state) {
            return error(400, "invalid_param", &reason);
        }
        let heard = [text(&body["inputs"]["instructions"]), text(&body["query"])].join("\n");
        let (beats, record) =
            match state.accept(Message { kind: "dify", heard, body: body.clone(), ..Message::default() }) {
                Ok(accepted) => accepted,
                Err(refusal) => return *refusal,
            };
        let conversation = if named.is_empty() { state.issue_id() } else { named.to_owned() };
        let task = state.issue_id();
        for id in [&conversation, &task] {
            state.dify.owners.insert(id.clone(), text(&body["user"]).to_owned());
        }
        lock(&record).conversation = Some(conversation.clone());
        (beats, record, Events { mode: mode.to_owned(), conversation, task, ..Events::default() })
    };
    playback::start(beats.unwrap_or_default(), events, true, record).await
}

fn check(mode: &str, body: &Value, state: &State) -> Result<(), String> {
    only_fields(body, "query inputs user conversation_id response_mode files auto_generate_name workflow_id")?;
    only_fields(&body["inputs"], "instructions region")?;
    require(!text(&body["query"]).is_empty() && !text(&body["user"]).is_empty(), "A query and a user are required.")?;
    require(mode != "advanced-chat" || body["inputs"]["region"].is_string(), "The input region is required.")?;
    require(mode == "advanced-chat" || body.get("workflow_id").is_none(), "Only a chatflow has versions.")?;
    require(body["response_mode"] == "streaming", "This stand-in only streams, as Dify's agents do.")?;
    for file in list(&body["files"]) {
        only_fields(file, "type transfer_method upload_file_id")?;
        require(["image", "document", "custom"].contains(&text(&file["type"])), "The app takes no such file.")?;
        require(file["transfer_method"] == "local_file", "The app takes only uploads.")?;
        require(is_owner(state, text(&file["upload_file_id"]), body), "This user has no such upload.")?;
    }
    Ok(())
}

fn upload(form: &[u8], state: &mut State) -> HttpReply {
    let Some(((filename, bytes), (_, user))) = form_part(form, "file").zip(form_part(form, "user")) else {
        return error(400, "no_file_uploaded", "A file and a user are required.");
    };
    if filename.contains(['/', '\\']) || memchr::memmem::find(form, b"\r\nContent-Type: ").is_none() {
        return error(400, "invalid_param", "A file needs a plain name and a type.");
    }
    let id = state.issue_id();
    state.dify.owners.insert(id.clone(), String::from_utf8_lossy(user).into_owned());
    let created = json!({"id": id, "name": filename});
    push_bounded(
        &mut state.uploads,
        Upload { id, filename: filename.to_owned(), bytes: bytes.to_vec(), presigned: false },
    );
    reply(201, &created)
}

fn is_owner(state: &State, id: &str, body: &Value) -> bool {
    state.knows(id) && state.dify.owners.get(id).is_some_and(|owner| body["user"] == *owner)
}

fn error(status: u16, code: &str, message: &str) -> HttpReply {
    reply(status, &json!({"code": code, "message": message, "status": status}))
}

/// [`Beat::Item`] is any other event, and [`Beat::Fields`] adds to the metadata of the last.
#[derive(Default)]
struct Events {
    mode: String,
    conversation: String,
    task: String,
    has_begun: bool,
    is_thinking: bool,
    answer: String,
    metadata: serde_json::Map<String, Value>,
}

impl ReplyEncoder for Events {
    fn encode(&mut self, beat: Beat) -> String {
        let opening = self.opening();
        let event = match beat {
            Beat::Text(text) if std::mem::take(&mut self.is_thinking) => self.delta(&format!("</think>{text}")),
            Beat::Text(text) => self.delta(&text),
            Beat::Reasoning(text) if self.is_chatflow() => {
                self.frame(json!({"event": "reasoning_chunk", "data": {"reasoning": text, "is_final": false}}))
            }
            Beat::Reasoning(text) if std::mem::replace(&mut self.is_thinking, true) => self.delta(&text),
            Beat::Reasoning(text) => self.delta(&format!("<think>{text}")),
            Beat::Item(event) => self.frame(event),
            Beat::Fields(Value::Object(fields)) => {
                self.metadata.extend(fields);
                String::new()
            }
            _ => String::new(),
        };
        opening + &event
    }

    fn end(&mut self, how: Option<Beat>) -> String {
        let has_failed = matches!(how, Some(Beat::Fail));
        let failure = "A scripted failure.";
        let status = if has_failed { "failed" } else { "succeeded" };
        let outcome =
            json!({"event": "workflow_finished", "data": {"status": status, "error": has_failed.then_some(failure)}});
        let outcome = self.is_chatflow().then_some(outcome);
        let mut events = Vec::new();
        if has_failed {
            events.extend(outcome);
            events.push(json!({"event": "error", "status": 400, "code": "invalid_param", "message": failure}));
        } else {
            let usage = json!({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15, "currency": "USD"});
            self.metadata.insert("usage".to_owned(), usage);
            events.extend((self.mode == "agent").then(|| json!({"event": "message", "answer": self.answer})));
            events.push(json!({"event": "message_end", "metadata": self.metadata}));
            events.extend(outcome);
        }
        self.opening() + &events.into_iter().map(|event| self.frame(event)).collect::<String>()
    }
}

impl Events {
    fn is_chatflow(&self) -> bool {
        self.mode == "advanced-chat"
    }

    fn opening(&mut self) -> String {
        if std::mem::replace(&mut self.has_begun, true) {
            return String::new();
        }
        let events = match self.mode.as_str() {
            "chat" => Vec::new(),
            "advanced-chat" => vec![json!({"event": "workflow_started"}), json!({"event": "node_started", "data": {}})],
            _ => vec![json!({"event": "agent_thought", "position": 1, "thought": "", "tool": "search"})],
        };
        "event: ping\n\n".to_owned() + &events.into_iter().map(|event| self.frame(event)).collect::<String>()
    }

    fn delta(&mut self, text: &str) -> String {
        self.answer += text;
        let event = if self.mode.starts_with("agent") { "agent_message" } else { "message" };
        self.frame(json!({"event": event, "answer": text}))
    }

    fn frame(&self, mut event: Value) -> String {
        if event["event"] != "error" {
            event["task_id"] = self.task.as_str().into();
        }
        event["conversation_id"] = self.conversation.as_str().into();
        format!("data: {event}\n\n")
    }
}
