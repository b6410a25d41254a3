//! The contacts of one inbox.

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use crate::sandbox::http::{HttpReply, HttpRequest, raw, reply, text};
use crate::sandbox::{Contact, INBOX, State};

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

/// The query matches loosely. A page may be smaller than was asked for.
fn list(request: &HttpRequest, state: &State) -> HttpReply {
    let query = percent_decode_str(request.query("query").unwrap_or_default()).decode_utf8_lossy().to_lowercase();
    let number = |name: &str| request.query(name).and_then(|number| number.parse::<usize>().ok());
    let size =
        number(if state.pages_contacts_by_offset { "limit" } else { "pageSize" }).unwrap_or(10).min(MAX_PAGE_SIZE);
    let offset = match state.pages_contacts_by_offset {
        true => number("offset").unwrap_or(0),
        false => number("page").unwrap_or(1).saturating_sub(1).saturating_mul(size),
    };
    let found: Vec<&Contact> =
        state.contacts.iter().filter(|contact| contact.source_id.to_lowercase().contains(&query)).collect();
    let results: Value = found
        .iter()
        .skip(offset)
        .take(size)
        .map(|contact| json!({"id": contact.id, "sourceId": contact.source_id}))
        .collect();
    reply(200, &json!({"count": found.len(), "results": results}))
}

fn create(source_id: &str, state: &mut State) -> HttpReply {
    if source_id.is_empty() || state.contacts.iter().any(|contact| contact.source_id == source_id) {
        return reply(400, &json!({"sourceId": ["A source id is required, and is unique in its inbox."]}));
    }
    reply(201, &json!({"id": state.add_contact(source_id), "sourceId": source_id}))
}

const MAX_PAGE_SIZE: usize = 50;
