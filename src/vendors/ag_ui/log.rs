//! What an AG-UI client remembers of a thread between runs. The serialized form is part of the store's format.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::interrupt::Interrupt;
use crate::model::Attachment;
use crate::vendors::Step;
use crate::vendors::common::ids::uuid;
use crate::vendors::common::inline::Inlined;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ThreadLog {
    /// As the protocol has them, but for the files of users' messages.
    pub(super) messages: Vec<Value>,
    /// Those files, by their message's id.
    files: IndexMap<String, Vec<Attachment>>,
    /// The JSON that the agent shares with its client.
    pub(super) state: Value,
    /// What the next run must answer.
    pub(super) interrupts: Vec<Interrupt>,
    /// The ids of the client's calls that wait behind those interrupts.
    pub(super) held_calls: Vec<String>,
    /// Whether the instructions changed with an answer, which has no place for them.
    pub(super) lacks_instructions: bool,
}

impl ThreadLog {
    pub(super) fn to_step(&self) -> Step {
        Step::ThreadLog(crate::json::text(self))
    }

    pub(super) fn add_user_message(&mut self, text: &str, files: &[&Attachment]) {
        let id = uuid();
        self.messages.push(json!({"id": id, "role": "user", "content": text}));
        if !files.is_empty() {
            self.files.insert(id, files.iter().copied().cloned().collect());
        }
    }

    pub(super) fn add_result(&mut self, call_id: &str, text: &str) {
        self.messages.push(json!({"id": uuid(), "role": "tool", "toolCallId": call_id, "content": text}));
    }

    pub(super) fn attachments(&self) -> Vec<&Attachment> {
        self.messages.iter().flat_map(|message| self.files_of(message)).collect()
    }

    /// Returns the messages with their files in them.
    pub(super) fn messages_with(&self, inlined: &Inlined) -> Vec<Value> {
        let mut messages = self.messages.clone();
        for message in &mut messages {
            let files = self.files_of(message);
            if files.is_empty() {
                continue;
            }
            let mut parts = vec![json!({"type": "text", "text": message["content"]})];
            parts.extend(files.iter().map(|file| part(file, inlined)));
            message["content"] = parts.into();
        }
        messages
    }

    fn files_of(&self, message: &Value) -> &[Attachment] {
        let files = message["id"].as_str().and_then(|id| self.files.get(id));
        files.map_or(&[], Vec::as_slice)
    }
}

fn part(file: &Attachment, inlined: &Inlined) -> Value {
    if file.is_text() {
        return json!({"type": "text", "text": inlined.text(file)});
    }
    let source = json!({"type": "data", "value": inlined.base64(file), "mimeType": file.media_type});
    match file.media_type.split('/').next() {
        Some(kind @ ("image" | "audio" | "video")) => json!({"type": kind, "source": source}),
        _ => json!({"type": "document", "source": source, "metadata": {"filename": file.filename}}),
    }
}
