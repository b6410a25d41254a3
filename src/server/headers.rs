//! Reads the headers that change a turn: its chat id, whether it is a side request, and the vendors' options.

use hyper::HeaderMap;
use hyper::header::HeaderValue;
use serde_json::value::RawValue;

use crate::engine::is_vendor_options;
use crate::model::{Digest, Error, RequestOptions, ThreadHints};

/// Reads the headers that name a chat or a side request.
pub(super) fn thread_hints(headers: &HeaderMap) -> Result<ThreadHints, Error> {
    let is_detached = match filled_header(headers, THREAD_HEADER) {
        None => false,
        Some(value) if value.eq_ignore_ascii_case(b"detached") => true,
        Some(_) => return Err(Error::invalid(THREAD_HEADER, "in a request, this header can only be \"detached\"")),
    };
    Ok(ThreadHints { chat: chat_id(headers).map(Digest::of), is_detached })
}

/// Returns the parts of the id by which a client names its chat.
pub(super) fn chat_id(headers: &HeaderMap) -> Option<Vec<&[u8]>> {
    let [own, open_webui, opencode, session, agent] = CHAT_HEADERS.map(|name| filled_header(headers, name));
    if let Some(chat) = own.or(open_webui).or(opencode) {
        return Some(vec![chat]);
    }
    // Claude Code's subagents share its session, and each has a history of its own.
    Some(vec![session?, agent.unwrap_or_default()])
}

/// Whether a header can change a turn. None of those carries a key.
pub(super) fn affects_turn(name: &str, value: &HeaderValue) -> bool {
    let is_options = |field| is_vendor_options(field) || value.as_bytes().starts_with(b"{");
    CHAT_HEADERS.contains(&name) || name == THREAD_HEADER || name.strip_prefix("x-bridge-").is_some_and(is_options)
}

/// Open WebUI fills in its templates with nothing where a request belongs to no chat.
fn filled_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a [u8]> {
    Some(headers.get(name)?.as_bytes().trim_ascii()).filter(|value| !value.is_empty())
}

/// Reads each header that is named after a vendor, such as `x-bridge-maiagent`, as that field of the body.
pub(super) fn vendor_options(headers: &HeaderMap) -> Result<RequestOptions, Error> {
    let mut options = RequestOptions::default();
    for (name, value) in headers {
        let Some(field) = name.as_str().strip_prefix("x-bridge-") else { continue };
        if is_vendor_options(field) {
            options.add(field, options_in(value).map_err(|error| error.at(name.as_str()))?);
        } else if name != CHAT_HEADER && value.as_bytes().starts_with(b"{") {
            // It may be a restriction under a misspelt name.
            return Err(Error::invalid(name.as_str(), "there is no such header; options go in x-bridge-maiagent"));
        }
    }
    Ok(options)
}

/// Refuses an empty header or object too. It may be a template that was not filled in, and a restriction that is missing.
fn options_in(header: &HeaderValue) -> Result<Box<RawValue>, Error> {
    let has_keys = |json: &&RawValue| json.get().strip_prefix('{').is_some_and(|rest| rest.trim() != "}");
    let json = serde_json::from_slice::<&RawValue>(header.as_bytes()).ok().filter(has_keys);
    json.map(RawValue::to_owned)
        .ok_or_else(|| Error::invalid("", "write a JSON object with at least one key, on one line"))
}

const CHAT_HEADER: &str = "x-bridge-chat";
const CHAT_HEADERS: [&str; 5] =
    [CHAT_HEADER, "x-openwebui-chat-id", "x-opencode-session-id", "x-claude-code-session-id", "x-claude-code-agent-id"];
const THREAD_HEADER: &str = "x-bridge-thread";
