//! The routes of MaiAgent's API that the bridge uses.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::{Request, Response, StatusCode};
use memchr::memmem;
use serde_json::{Value, json};

use super::playback::Playback;
use super::{CHATBOT, KEY, Message, PLAIN_CHATBOT, Reply, Shared, State, Upload, case, improviser, remember, rules};

type HttpReply = Response<Either<Full<Bytes>, Playback>>;

pub(super) async fn handle(request: Request<Incoming>, state: &Shared, address: SocketAddr) -> HttpReply {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let header = |name| head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let path = head.uri.path();
    if path == "/storage" {
        return store_file(&body, header(AUTHORIZATION), &mut state.lock());
    } else if !path.ends_with('/') {
        return reply(301, &Value::Null);
    } else if header(AUTHORIZATION) != format!("Api-Key {KEY}") {
        return reply(401, &json!({"detail": "No valid credentials were given."}));
    } else if header(ACCEPT) == "text/event-stream" {
        return reply(406, &json!({"detail": "No acceptable type."}));
    }

    let segments: Vec<&str> = path.trim_matches('/').split('/').collect();
    let fields = || serde_json::from_slice::<Value>(&body).unwrap_or_default();
    match (head.method.as_str(), segments.strip_prefix(&["api", "v1"]).unwrap_or_default()) {
        ("POST", ["chatbots", id @ (CHATBOT | PLAIN_CHATBOT), "completions"]) => {
            complete(&body, *id == CHATBOT, state).await
        }
        ("GET", ["chatbots", id @ (CHATBOT | PLAIN_CHATBOT)]) => reply(
            200,
            &json!({"id": id, "replyMode": if *id == CHATBOT { "agent" } else { "normal" }, "agentMode": "normal"}),
        ),
        ("POST", ["attachments-upload"]) => match form_part(&body, "file") {
            Some((filename, bytes)) => register(filename, bytes.to_vec(), false, &mut state.lock()),
            None => reply(400, &json!({"file": ["A file is required."]})),
        },
        ("POST", ["upload-presigned-url"])
            if fields()["modelName"] == "attachment" && fields()["fileSize"].is_u64() =>
        {
            let fields = json!({"key": format!("media/{}", state.lock().issue_id()), "policy": "scripted"});
            reply(200, &json!({"url": format!("http://{address}/storage"), "fields": fields}))
        }
        ("POST", ["attachments"]) => {
            let (fields, mut state) = (fields(), state.lock());
            let stored =
                state.stored.iter().position(|(key, _)| fields["file"] == *key).and_then(|at| state.stored.remove(at));
            match stored.zip(fields["filename"].as_str()) {
                Some(((_, bytes), filename)) => register(filename, bytes, true, &mut state),
                None => reply(400, &json!({"file": ["Nothing is stored under this key."]})),
            }
        }
        _ => reply(404, &json!({"detail": "Not found."})),
    }
}

async fn complete(body: &[u8], agent_mode: bool, state: &Shared) -> HttpReply {
    let Ok(body) = serde_json::from_slice::<Value>(body) else { return reply(400, &json!({"detail": "Not JSON."})) };
    let request: Value =
        serde_json::from_str(&case::rewrite_keys(&crate::json::raw(&body), case::underscoreize)).unwrap_or_default();
    let record = Arc::new(Mutex::new(Message { body, conversation: None, reply: String::new(), abandoned: false }));
    let (beats, conversation) = {
        let mut state = state.lock();
        if let Err(reasons) = rules::check(&request, &state) {
            return reply(400, &reasons);
        }
        remember(&mut state.messages, record.clone());
        let beats = match state.script.pop_front() {
            Some(Reply::Raw { status, headers, body }) => return raw(status, &headers, body),
            Some(Reply::Beats(beats)) => beats,
            None => improviser::reply(&request["message"], agent_mode),
        };
        (beats, request["conversation"].as_str().map_or_else(|| state.issue_id(), str::to_owned))
    };
    super::lock(&record).conversation = Some(conversation.clone());

    let stream = request["is_streaming"] == true;
    let mut reply = Response::new(Either::Right(Playback::start(beats, conversation, stream, record).await));
    reply
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(if stream { "text/event-stream" } else { "application/json" }));
    reply
}

fn store_file(form: &[u8], authorization: &str, state: &mut State) -> HttpReply {
    match (form_part(form, "key"), form_part(form, "policy"), form_part(form, "file"), authorization) {
        (Some((_, key)), Some(_), Some((_, bytes)), "") => {
            remember(&mut state.stored, (String::from_utf8_lossy(key).into_owned(), bytes.to_vec()));
            raw(204, &[], String::new())
        }
        _ => raw(400, &[], "A signed form without credentials is required.".to_owned()),
    }
}

fn register(filename: &str, bytes: Vec<u8>, presigned: bool, state: &mut State) -> HttpReply {
    let id = state.issue_id();
    let created =
        json!({"id": id, "type": "other", "filename": filename, "file": format!("https://files.invalid/{id}")});
    remember(&mut state.uploads, Upload { id, filename: filename.to_owned(), bytes, presigned });
    reply(201, &created)
}

/// The file name, if any, and the content of one field in a multipart form.
fn form_part<'a>(form: &'a [u8], name: &str) -> Option<(&'a str, &'a [u8])> {
    let boundary = [b"\r\n", form.get(..memmem::find(form, b"\r\n")?)?].concat();
    let part = form.get(memmem::find(form, format!("; name=\"{name}\"").as_bytes())?..)?;
    let (head, content) = part.split_at(memmem::find(part, b"\r\n\r\n")? + 4);
    let filename = std::str::from_utf8(head).ok()?.split("filename=\"").nth(1).and_then(|rest| rest.split('"').next());
    Some((filename.unwrap_or_default(), content.get(..memmem::find(content, &boundary)?)?))
}

fn reply(status: u16, body: &Value) -> HttpReply {
    raw(status, &[("content-type", "application/json".to_owned())], body.to_string())
}

fn raw(status: u16, headers: &[(&str, String)], body: String) -> HttpReply {
    let mut reply = Response::new(Either::Left(Full::from(body)));
    *reply.status_mut() = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    let header =
        |(name, value): &(&str, String)| name.parse::<HeaderName>().ok().zip(value.parse::<HeaderValue>().ok());
    reply.headers_mut().extend(headers.iter().filter_map(header));
    reply
}
