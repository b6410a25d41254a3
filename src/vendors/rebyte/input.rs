//! What a session is told: the results that its turn waits for, a user's message, or one after the other.

use serde_json::{Value, json};

use crate::history::InstructionUpdate;
use crate::model::{Attachment, Error, quoted};
use crate::vendors::common::inline::Inlined;
use crate::vendors::common::results::Results;
use crate::vendors::common::text_message::TextMessage;
use crate::vendors::{Fault, Prompt};

pub(super) struct Input<'a> {
    pub(super) results: Results<'a>,
    pub(super) message: Option<TextMessage<'a>>,
}

impl<'a> Input<'a> {
    pub(super) fn of(prompt: &Prompt<'a>) -> Result<Self, Fault> {
        let results = Results::of(prompt)?;
        // A session takes only user messages, so missed turns go as a transcript. Instructions have a field.
        let rest = Prompt {
            instruction_update: &InstructionUpdate::Known,
            seen: &[],
            unseen: results.rest,
            sent_calls: &[],
            ..*prompt
        };
        let message = if results.are_alone() { None } else { Some(TextMessage::compose(&rest)?) };
        let input = Self { results, message };
        match input.attachments().into_iter().find(|file| !file.is_image() && !file.is_text()) {
            Some(file) => {
                let message = format!("Rebyte takes images and text files, and {} is neither", quoted(&file.filename));
                Err(Error::unsupported("input", message).into())
            }
            None => Ok(input),
        }
    }

    pub(super) fn attachments(&self) -> Vec<&Attachment> {
        let in_results = self.results.outputs.iter().flat_map(|(_, output)| output.attachments());
        in_results.chain(self.message.iter().flat_map(|message| message.attachments.iter().copied())).collect()
    }

    /// Writes the `input` of a new session or of a message event.
    pub(super) fn messages(&self, files: &Inlined) -> Option<Value> {
        let message = self.message.as_ref()?;
        Some(json!([{"role": "user", "content": parts(&message.text, &message.attachments, files)}]))
    }

    /// Writes the events that answer the waiting turn. If a message follows, they cancel the turn, which would hold it up.
    pub(super) fn result_events(&self, turn: &str, files: &Inlined) -> Option<Vec<Value>> {
        let results = self.results.outputs.iter().map(|(call_id, output)| {
            let attachments: Vec<&Attachment> = output.attachments().collect();
            let text = output.text();
            let value = if attachments.is_empty() { json!(text) } else { parts(&text, &attachments, files) };
            let success = !self.results.are_corrections;
            let field = if success { "output" } else { "error" };
            json!({"type": "agent.session.input.tool_result", "turn_id": turn, "call_id": call_id, "success": success, field: value})
        });
        let mut events: Vec<Value> = results.collect();
        if events.is_empty() {
            return None;
        }
        if self.message.is_some() {
            events.push(cancel_event());
        }
        Some(events)
    }
}

pub(super) fn cancel_event() -> Value {
    json!({"type": "agent.session.input.cancel"})
}

fn parts(text: &str, attachments: &[&Attachment], files: &Inlined) -> Value {
    let text_part = |text: &str| json!({"type": "input_text", "text": text});
    let mut parts = Vec::new();
    if !text.is_empty() {
        parts.push(text_part(text));
    }
    for file in attachments {
        if file.is_image() {
            parts.push(json!({"type": "input_image", "image_url": files.data_url(file)}));
        } else {
            parts.push(text_part(&files.text(file)));
        }
    }
    parts.into()
}
