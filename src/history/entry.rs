//! An item's normal form: its kind, and a digest in which a client's harmless rewriting does not show.
//!
//! The digest leaves out item ids, the arguments of our own calls, the division into parts, outer whitespace and
//! reasoning tags. The serialized form and the digests are part of the store's format.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{
    Call, Content, Digest, Hosted, Invocation, Item, Message, Role, ServerItem, ServerItemKind, Text, ToolName,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    /// A user's message.
    Question(u64),
    /// The model's text.
    Text(u64),
    /// A call that the client answers, or a request for approval.
    Call(u64),
    /// The client's answer to one.
    Output(u64),
    /// An output that is blank, or only says that it was removed.
    Cleared(u64),
    /// A call that the bridge or the vendor has run, with its result. Many clients never see it.
    ServerResult(u64),
}

impl Entry {
    /// Returns `None` for a system message, and for what clients drop at will: reasoning, a tool list or a blank reply.
    pub(super) fn of(item: &Item) -> Option<Self> {
        match item {
            Item::Message(message) => Self::of_message(message),
            Item::Call(call) => Some(Self::of_call(item, &call.call_id, &call.tool, &call.arguments)),
            Item::Output(output) => {
                let text = output.content.joined();
                let digest = hash("output", &output.call_id, &text, &output.content);
                let is_cleared = is_placeholder(&text) && output.content.attachments().next().is_none();
                Some(if is_cleared { Self::Cleared(digest) } else { Self::Output(digest) })
            }
            Item::Server(server_item) => Self::of_server_item(item, server_item),
            Item::Hosted(hosted) => Self::of_hosted(item, hosted),
            Item::Reasoning(_) => None,
        }
    }

    pub(super) fn is_question(&self) -> bool {
        matches!(self, Self::Question(_))
    }

    fn of_message(message: &Message) -> Option<Self> {
        let text = message.content.joined();
        match message.role {
            Role::System | Role::Developer => None,
            Role::User => {
                let speaker = message.name.as_deref().unwrap_or_default();
                Some(Self::Question(hash("user", speaker, &text, &message.content)))
            }
            // Applications put a name of their choice on the model's replies, so that does not count.
            Role::Assistant => {
                let said = without_reasoning(&text);
                (!said.with_trimmed_json(str::is_empty))
                    .then(|| Self::Text(hash("assistant", "", &said, &message.content)))
            }
        }
    }

    /// An id of ours stands for its call. Any other, such as `call_1`, may stand for a different one in each chat.
    fn of_call(item: &Item, id: &str, tool: &ToolName, arguments: &str) -> Self {
        Self::Call(match item.origin() {
            Some(_) => hash_texts(["call", id]),
            None => hash_texts(["call", id, &tool.name, &Call::canonical_arguments(arguments)]),
        })
    }

    fn of_server_item(item: &Item, ServerItem { id, kind }: &ServerItem) -> Option<Self> {
        Some(match kind {
            ServerItemKind::ToolList { .. } => return None,
            ServerItemKind::ApprovalRequest(call) => Self::of_call(item, id, &call.tool(), &call.arguments),
            ServerItemKind::Approval(approval) => {
                Self::Output(hash_texts(["approval", &approval.request_id, &approval.is_granted.to_string()]))
            }
            ServerItemKind::Call(call) => {
                let result = match &call.result {
                    Some(Ok(content)) => content.text(),
                    Some(Err(failure)) => failure.message(),
                    None => Cow::default(),
                };
                let Invocation { server, name, arguments } = &call.invocation;
                Self::ServerResult(hash_mcp_call(server, name, arguments, &result))
            }
            ServerItemKind::Search(search) => {
                let shown = item_passages(item).filter(|_| search.shows_passages);
                Self::ServerResult(hash_texts(["search", &search.query].into_iter().chain(shown)))
            }
        })
    }

    /// An item of the bridge's own tools arrives in this form if the client has dropped its id.
    fn of_hosted(item: &Item, hosted: &Hosted) -> Option<Self> {
        let digest = match hosted.text("type") {
            _ if item.origin().is_some() => hash_texts(["hosted", hosted.text("id")]),
            "mcp_list_tools" => return None,
            "mcp_call" if hosted.value("output").is_string() && hosted.value("arguments").is_string() => {
                let [server, name, arguments, output] =
                    ["server_label", "name", "arguments", "output"].map(|field| hosted.value(field));
                let text = |value| Value::as_str(value).unwrap_or_default();
                hash_mcp_call(text(&server), text(&name), text(&arguments), text(&output))
            }
            _ => hash_texts(["hosted", &crate::json::text(hosted)]),
        };
        Some(Self::ServerResult(digest))
    }
}

/// Hashes a line or a sentence with FNV-1a. The standard library's hashers may change between releases.
pub(super) fn quick_hash(bytes: impl IntoIterator<Item = u8>) -> u32 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let hash = bytes.into_iter().fold(0xcbf2_9ce4_8422_2325, step);
    (hash ^ (hash >> 32)) as u32
}

pub(super) fn hash_texts<'a>(texts: impl IntoIterator<Item = &'a str>) -> u64 {
    Digest::of(texts.into_iter().map(|text| text.trim().as_bytes())).prefix()
}

fn hash_mcp_call(server: &str, name: &str, arguments: &str, result: &str) -> u64 {
    hash_texts(["mcp", server, name, &Call::canonical_arguments(arguments), result])
}

/// Hashes the text in its escaped form, which saves decoding it.
fn hash(kind: &str, name: &str, text: &Text, content: &Content) -> u64 {
    text.with_trimmed_json(|json| {
        let files = content.attachments().map(|file| file.digest.0.as_slice());
        Digest::of([kind, name.trim(), json].map(str::as_bytes).into_iter().chain(files)).prefix()
    })
}

fn item_passages(item: &Item) -> impl Iterator<Item = &str> {
    item.as_server_item().into_iter().flat_map(ServerItem::passages).map(|passage| passage.text.as_str())
}

/// Whether a tool's output is blank, or a note in brackets such as `[Old tool result content cleared]`.
fn is_placeholder(output: &Text) -> bool {
    let may_be_note = |json: &str| json.len() <= 2 * MAX_PLACEHOLDER_BYTES && json.starts_with(['[', '(', '<']);
    if !output.with_trimmed_json(|json| json.is_empty() || may_be_note(json)) {
        return false;
    }
    let output = output.trim();
    let is_enclosed = |(open, close)| output.starts_with(open) && output.ends_with(close);
    let is_note = output.len() <= MAX_PLACEHOLDER_BYTES
        && [('[', ']'), ('(', ')'), ('<', '>')].into_iter().any(is_enclosed)
        && !output.contains(['"', '\'', '/']);
    output.is_empty() || (is_note && REMOVAL_WORDS.iter().any(|word| output.to_lowercase().contains(word)))
}

/// Removes each block of reasoning, with the whitespace after it. A tag that is never closed stays.
fn without_reasoning(reply: &Text) -> Cow<'_, Text> {
    let mut reply = Cow::Borrowed(reply);
    if !reply.with_trimmed_json(|json| json.contains('<') || json.contains('◁')) {
        return reply;
    }
    for (opening, closing) in REASONING_TAGS {
        let mut kept = String::new();
        let mut rest = reply.as_str();
        while let Some((before, inside)) = rest.split_once(opening)
            && let Some((_, after)) = inside.split_once(closing)
        {
            kept.push_str(before);
            rest = after.trim_start();
        }
        if rest.len() < reply.len() {
            reply = Cow::Owned((kept + rest).into());
        }
    }
    reply
}

const MAX_PLACEHOLDER_BYTES: usize = 160;
const REMOVAL_WORDS: [&str; 8] =
    ["cleared", "removed", "omitted", "pruned", "elided", "truncated", "compacted", "outdated"];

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

#[cfg(test)]
mod tests {
    use super::is_placeholder;

    #[test]
    fn only_a_note_in_brackets_says_that_a_result_was_removed() {
        for output in ["", " \n", "[cleared]", "[Old tool result content cleared]", "(output omitted)", "<Removed>"] {
            assert!(is_placeholder(&output.into()), "{output}");
        }
        for output in ["cleared", "The cheque has cleared.", r#"["cleared"]"#, "<status>cleared</status>", "[]"] {
            assert!(!is_placeholder(&output.into()), "{output}");
        }
    }
}
