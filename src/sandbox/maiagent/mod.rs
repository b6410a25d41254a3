//! The routes of MaiAgent's API that the bridge uses.

mod case;
mod contacts;
mod default_reply;
mod frames;
mod knowledge;
mod rules;

use serde_json::{Value, json};

pub use self::case::{camelize, underscoreize};
use self::frames::Frames;
use super::http::{HttpReply, HttpRequest, form_part, list, raw, reply, text};
use super::{CHATBOT, KEY, Message, PLAIN_CHATBOT, Shared, State, Upload, lock, playback, push_bounded};

pub(super) async fn handle(request: &HttpRequest, state: &Shared) -> HttpReply {
    let HttpRequest { bytes: body, json: fields, address, .. } = request;
    let path = request.head.uri.path();
    if path == "/storage" {
        return store_file(body, request.header("authorization"), &mut state.lock());
    } else if !path.ends_with('/') {
        return reply(301, &Value::Null);
    } else if request.header("authorization") != format!("Api-Key {KEY}") {
        return reply(401, &json!({"detail": "No valid credentials were given."}));
    } else if request.header("accept") == "text/event-stream" {
        return reply(406, &json!({"detail": "No acceptable type."}));
    }

    match (request.method(), request.route().as_slice()) {
        ("POST", ["chatbots", id @ (CHATBOT | PLAIN_CHATBOT), "completions"]) => {
            complete(fields, *id == CHATBOT, state).await
        }
        (_, ["knowledge-bases", rest @ ..]) => knowledge::handle(request, rest),
        (_, ["contacts", rest @ ..]) => contacts::handle(request, rest, &mut state.lock()),
        ("GET", ["chatbots"]) => list_chatbots(request),
        ("GET", ["chatbots", id @ (CHATBOT | PLAIN_CHATBOT)]) => {
            let mode = if *id == CHATBOT { "agent" } else { "normal" };
            reply(200, &json!({"id": id, "name": name_of(id), "replyMode": mode, "agentMode": "normal"}))
        }
        ("POST", ["attachments-upload"]) => match form_part(body, "file") {
            Some((filename, bytes)) => register(filename, bytes.to_vec(), false, &mut state.lock()),
            None => reply(400, &json!({"file": ["A file is required."]})),
        },
        ("POST", ["upload-presigned-url"]) if fields["modelName"] == "attachment" && fields["fileSize"].is_u64() => {
            let fields = json!({"key": format!("media/{}", state.lock().issue_id()), "policy": "scripted"});
            reply(200, &json!({"url": format!("http://{address}/storage"), "fields": fields}))
        }
        ("POST", ["attachments"]) => {
            let mut state = state.lock();
            let stored =
                state.stored.iter().position(|(key, _)| fields["file"] == *key).and_then(|at| state.stored.remove(at));
            match stored.zip(fields["filename"].as_str()) {
                Some(((_, bytes), filename)) => register(filename, bytes, true, &mut state),
                None => reply(400, &json!({"file": ["Nothing is stored under this key."]})),
            }
        }
        ("DELETE", ["attachments", id]) if state.lock().uploads.iter().any(|upload| upload.id == *id) => {
            state.lock().uploads.retain(|upload| upload.id != *id);
            raw(204, &[], String::new())
        }
        _ => reply(404, &json!({"detail": "Not found."})),
    }
}

/// Lists one chatbot to a page, as a server may that limits `pageSize`.
fn list_chatbots(request: &HttpRequest) -> HttpReply {
    let is_second_page = request.head.uri.query().unwrap_or_default().split('&').any(|pair| pair == "page=2");
    let id = if is_second_page { PLAIN_CHATBOT } else { CHATBOT };
    let next = (!is_second_page).then(|| format!("http://{}/api/v1/chatbots/?page=2", request.address));
    reply(200, &json!({"count": 2, "next": next, "results": [{"id": id, "name": name_of(id)}]}))
}

fn name_of(chatbot: &str) -> &'static str {
    if chatbot == CHATBOT { "Shop assistant" } else { "常見問題" }
}

async fn complete(body: &Value, agent_mode: bool, state: &Shared) -> HttpReply {
    let request: Value =
        serde_json::from_str(&case::rewrite_keys(&crate::json::raw(body), case::underscoreize)).unwrap_or_default();
    let message = &request["message"];
    let (beats, record, conversation) = {
        let mut state = state.lock();
        if let Err(reasons) = rules::check(&request, &state) {
            return reply(400, &reasons);
        }
        let tools = list(&message["client_tools"]).iter().map(|tool| text(&tool["name"]).to_owned()).collect();
        let heard = text(&message["content"]).to_owned();
        let (beats, record) =
            match state.accept(Message { kind: "maiagent", heard, tools, body: body.clone(), ..Message::default() }) {
                Ok(accepted) => accepted,
                Err(refusal) => return *refusal,
            };
        (beats, record, request["conversation"].as_str().map_or_else(|| state.issue_id(), str::to_owned))
    };
    lock(&record).conversation = Some(conversation.clone());
    let beats =
        beats.or_else(|| knowledge::answer(message)).unwrap_or_else(|| default_reply::reply(message, agent_mode));
    let stream = request["is_streaming"] == true;
    playback::start(beats, Frames::new(conversation, stream), stream, record).await
}

fn store_file(form: &[u8], authorization: &str, state: &mut State) -> HttpReply {
    match (form_part(form, "key"), form_part(form, "policy"), form_part(form, "file"), authorization) {
        (Some((_, key)), Some(_), Some((_, bytes)), "") => {
            push_bounded(&mut state.stored, (String::from_utf8_lossy(key).into_owned(), bytes.to_vec()));
            raw(204, &[], String::new())
        }
        _ => raw(400, &[], "A signed form without credentials is required.".to_owned()),
    }
}

fn register(filename: &str, bytes: Vec<u8>, presigned: bool, state: &mut State) -> HttpReply {
    let id = state.issue_id();
    let created =
        json!({"id": id, "type": "other", "filename": filename, "file": format!("https://files.invalid/{id}")});
    push_bounded(&mut state.uploads, Upload { id, filename: filename.to_owned(), bytes, presigned });
    reply(201, &created)
}
