//! Rebyte's earlier API. Where its page is silent, this refuses.

use serde_json::{Value, json};

use super::http::{HttpReply, HttpRequest, error, list, only_fields, raw, reply, require, text};
use super::responses::{Events, heard};
use super::{AGENT, Beat, Message, Shared, State, Upload, lock, playback, push_bounded};

pub(super) async fn handle(request: &HttpRequest, state: &Shared) -> HttpReply {
    let body = &request.json;
    match (request.method(), request.route().as_slice()) {
        ("PUT", ["storage", id, filename]) if request.header("authorization").is_empty() => {
            let upload = Upload {
                id: (*id).to_owned(),
                filename: (*filename).to_owned(),
                bytes: request.bytes.to_vec(),
                presigned: true,
            };
            push_bounded(&mut state.lock().uploads, upload);
            raw(200, &[], String::new())
        }
        _ if !request.has_bearer_key() => error(401, "Incorrect API key."),
        ("GET", ["agents", AGENT]) => reply(200, &json!({"agent": {"id": AGENT, "clientTools": [{"name": TOOL}]}})),
        ("POST", ["responses"]) if body["model"] == AGENT => create(body, state).await,
        ("POST", ["files"]) => {
            let id = state.lock().issue_id();
            let filename = text(&body["filename"]);
            let url = format!("http://{}/rebyte-responses/v1/storage/{id}/{filename}", request.address);
            reply(200, &json!({"id": id, "uploadUrl": url}))
        }
        ("POST", ["sessions", _, "interrupt"]) => reply(200, &json!({"status": "no_turn"})),
        ("DELETE", ["sessions", id]) if state.lock().open_calls.remove(&format!("conv_{id}")).is_some() => {
            reply(200, &json!({}))
        }
        _ => error(404, "No such agent, session or route."),
    }
}

async fn create(body: &Value, state: &Shared) -> HttpReply {
    let (beats, record, conversation) = {
        let mut state = state.lock();
        let named = body["conversation"].as_str();
        let Some(open_calls) = named.map_or(Some(Vec::new()), |id| state.open_calls.get(id).cloned()) else {
            return error(404, "No such conversation.");
        };
        if let Err(reason) = check(body, open_calls, &state) {
            return error(400, &reason);
        }
        let kind = "rebyte-responses";
        let heard = heard(&body["input"]);
        let tools = vec![TOOL.to_owned()];
        let (beats, record) =
            match state.accept(Message { kind, heard, tools, body: body.clone(), ..Message::default() }) {
                Ok((beats, record)) => (beats.unwrap_or_default(), record),
                Err(refusal) => return *refusal,
            };
        let conversation = named.map_or_else(|| format!("conv_{}", state.issue_id()), str::to_owned);
        let calls = beats.iter().filter_map(|beat| if let Beat::Call { id, .. } = beat { id.clone() } else { None });
        state.open_calls.insert(conversation.clone(), calls.collect());
        (beats, record, conversation)
    };
    let stream = body["stream"] == true;
    let encoder = Events::new(stream, Some(&conversation));
    lock(&record).conversation = Some(conversation);
    playback::start(beats, encoder, stream, record).await
}

fn check(body: &Value, mut open_calls: Vec<String>, state: &State) -> Result<(), String> {
    only_fields(body, "model input conversation stream")?;
    let takes_outputs = !open_calls.is_empty();
    for item in list(&body["input"]) {
        if takes_outputs {
            require(item["type"] == "function_call_output" && item["output"].is_string(), "Send outputs, as strings.")?;
            open_calls.remove(open_calls.iter().position(|id| item["call_id"] == *id).ok_or("Unknown call.")?);
        } else {
            let is_known = |part: &Value| {
                part["type"] == "input_text" || state.uploads.iter().any(|file| part["file_id"] == file.id)
            };
            require(
                item["role"] == "user" && list(&item["content"]).iter().all(is_known),
                "Send a user's text and uploads.",
            )?;
        }
    }
    require(open_calls.is_empty(), "Send every output in one request.")
}

const TOOL: &str = "get_order";
