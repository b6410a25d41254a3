//! The contacts of one inbox.

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::sandbox::http::{HttpReply, HttpRequest, raw, reply, text};
use crate::sandbox::{Contact, INBOX, State, push_bounded};

/// Answers a request whose route goes on with these segments after `contacts`.
pub(super) fn handle(request: &HttpRequest, route: &[&str], state: &mut State) -> HttpReply {
    match (request.method(), route) {
        ("GET", []) if request.query("inboxes") == Some(INBOX) => list(request, state),
        ("POST", []) if request.json["inboxes"][0]["id"] == INBOX => create(text(&request.json["sourceId"]), state),
        ("GET" | "POST", []) => reply(400, &json!({"inboxes": ["No such inbox."]})),
        ("DELETE", [id]) if state.contacts.iter().any(|contact| contact.id == *id) => {
            state.contacts.retain(|contact| contact.id != *id);
            raw(204, &[], String::new())
        }
        _ => reply(404, &json!({"detail": "Not found."})),
    }
}

/// The query matches loosely. One contact goes on a page, as a server may that limits `limit`.
fn list(request: &HttpRequest, state: &State) -> HttpReply {
    let query = percent_decode_str(request.query("query").unwrap_or_default()).decode_utf8_lossy().to_lowercase();
    let offset = request.query("offset").and_then(|offset| offset.parse().ok()).unwrap_or(0);
    let found: Vec<&Contact> =
        state.contacts.iter().filter(|contact| contact.source_id.to_lowercase().contains(&query)).collect();
    let results: Value = found
        .iter()
        .skip(offset)
        .take(1)
        .map(|contact| json!({"id": contact.id, "sourceId": contact.source_id}))
        .collect();
    reply(200, &json!({"count": found.len(), "results": results}))
}

fn create(source_id: &str, state: &mut State) -> HttpReply {
    if source_id.is_empty() || state.contacts.iter().any(|contact| contact.source_id == source_id) {
        return reply(400, &json!({"sourceId": ["A source id is required, and is unique in its inbox."]}));
    }
    let id = state.issue_id();
    push_bounded(&mut state.contacts, Contact { id: id.clone(), source_id: source_id.to_owned() });
    reply(201, &json!({"id": id, "sourceId": source_id}))
}
