//! Hashes an item so that a client's harmless rewriting does not show.
//!
//! It leaves out item ids, the arguments of our own calls, the division into parts, outer whitespace and reasoning tags.

use std::borrow::Cow;

use crate::model::{Call, Content, Digest, Item, Role, ServerItem, ServerItemKind, ToolName};

/// Returns `None` for an item that clients drop at will: reasoning, a hosted call, or a blank reply.
pub(super) fn digest_of(item: &Item) -> Option<Digest> {
    match item {
        Item::Message(message) => {
            let text = message.content.text();
            match message.role {
                Role::User => Some(hash("user", "", &text, &message.content)),
                Role::System | Role::Developer => Some(hash("system", "", &text, &message.content)),
                Role::Assistant => {
                    let said = without_reasoning(&text);
                    (!said.trim().is_empty()).then(|| hash("assistant", "", &said, &message.content))
                }
            }
        }
        Item::Call(call) => Some(hash_call(item, &call.call_id, &call.tool, &call.arguments)),
        Item::Output(output) => Some(hash("output", &output.call_id, &output.content.text(), &output.content)),
        Item::Server(ServerItem { id, kind }) => match kind {
            ServerItemKind::ApprovalRequest(call) => Some(hash_call(item, id, &call.tool(), &call.arguments)),
            ServerItemKind::Approval(approval) => {
                Some(hash("approval", &approval.request_id, &approval.is_granted.to_string(), &Content::default()))
            }
            ServerItemKind::ToolList { .. } | ServerItemKind::Call(_) | ServerItemKind::Search(_) => None,
        },
        Item::Reasoning(_) | Item::Hosted(_) => None,
    }
}

/// An id of ours stands for its call. Any other, such as `call_1`, may stand for a different one in each chat.
fn hash_call(call: &Item, id: &str, tool: &ToolName, arguments: &str) -> Digest {
    let made = match call.origin() {
        Some(_) => String::new(),
        None => format!("{} {}", tool.name, Call::canonical_arguments(arguments)),
    };
    hash("call", id, &made, &Content::default())
}

fn hash(kind: &str, call_id: &str, text: &str, content: &Content) -> Digest {
    let files = content.attachments().map(|file| file.digest.0.as_slice());
    Digest::of([kind, call_id, text.trim()].map(str::as_bytes).into_iter().chain(files))
}

/// Removes each block of reasoning, with the whitespace after it. A tag that is never closed stays.
fn without_reasoning(reply: &str) -> Cow<'_, str> {
    let mut reply = Cow::Borrowed(reply);
    if !reply.contains('<') && !reply.contains('◁') {
        return reply;
    }
    for (opening, closing) in REASONING_TAGS {
        let mut kept = String::new();
        let mut rest = reply.as_ref();
        while let Some((before, inside)) = rest.split_once(opening)
            && let Some((_, after)) = inside.split_once(closing)
        {
            kept.push_str(before);
            rest = after.trim_start();
        }
        if rest.len() < reply.len() {
            reply = Cow::Owned(kept + rest);
        }
    }
    reply
}

/// The pairs that Open WebUI takes out of a reply. Other applications know only the first.
const REASONING_TAGS: [(&str, &str); 8] = [
    ("<think>", "</think>"),
    ("<thinking>", "</thinking>"),
    ("<reason>", "</reason>"),
    ("<reasoning>", "</reasoning>"),
    ("<thought>", "</thought>"),
    ("<Thought>", "</Thought>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("◁think▷", "◁/think▷"),
];
