//! Rewrites calls as the assistant's text and results as the user's, and masks the nonce in all that others wrote.

use std::borrow::Cow;
use std::collections::HashMap;

use crate::model::{Attachment, Call, Content, Item, Message, Output, Part, Role};
use crate::tools::Nonce;
use crate::vendors::{Prompt, Rejected};

pub(super) struct HistoryWriter<'a> {
    prompt: Prompt<'a>,
    nonce: &'a Nonce,
    /// The tool of each call so far, and the call's number in its reply, by the call's id.
    calls: HashMap<&'a str, (Cow<'a, str>, usize)>,
}

impl<'a> HistoryWriter<'a> {
    pub(super) fn new(prompt: &Prompt<'a>, nonce: &'a Nonce) -> Self {
        Self { prompt: *prompt, nonce, calls: HashMap::new() }
    }

    /// A reply's calls join its text, and its results become one message, since many models need the roles to alternate.
    pub(super) fn items(&mut self, items: &'a [Item]) -> Vec<Item> {
        let mut written = Vec::new();
        let mut calls_in_reply = 0;
        let mut follows_result = false;
        for item in items {
            match item {
                Item::Message(message) => written.push(Item::Message(self.message(message))),
                Item::Call(call) => {
                    calls_in_reply += 1;
                    let block = self.call(call, calls_in_reply);
                    append(&mut written, Role::Assistant, block.into());
                }
                Item::Output(output) if follows_result => append(&mut written, Role::User, self.result(output)),
                Item::Output(output) => written.push(Item::Message(Message::new(Role::User, self.result(output)))),
                Item::Reasoning(_) | Item::Hosted(_) | Item::Server(_) => written.push(item.clone()),
            }
            follows_result = matches!(item, Item::Output(_));
            if follows_result || item.is_from_user() {
                calls_in_reply = 0;
            }
        }
        written
    }

    /// Writes a rejected reply as the model did, with its calls in its text.
    pub(super) fn rejected(&self, rejected: &Rejected) -> Rejected {
        let blocks = rejected.calls.iter().map(|call| self.nonce.call_block(&call.name, call.input.get()));
        let paragraphs: Vec<String> = [rejected.text.clone()].into_iter().chain(blocks).collect();
        Rejected {
            text: paragraphs.join("\n").trim_start().to_owned(),
            calls: Vec::new(),
            fields: rejected.fields.clone(),
            violations: rejected.violations.clone(),
        }
    }

    fn message(&self, message: &Message) -> Message {
        let mut message = message.clone();
        message.name = message.name.map(|name| self.nonce.masked(&name).into_owned());
        for part in &mut message.content.0 {
            match part {
                Part::Text(text) => {
                    if let Cow::Owned(masked) = self.nonce.masked(text) {
                        *text = masked.into();
                    }
                }
                Part::Attachment(file) => *file = self.attachment(file),
            }
        }
        message
    }

    fn call(&mut self, call: &'a Call, number: usize) -> String {
        let tools = self.prompt.tools;
        let name = tools.vendor_tool_name(&call.tool);
        let block = self.nonce.call_block(&name, &tools.arguments(call));
        self.calls.insert(&call.call_id, (name, number));
        block
    }

    fn result(&self, output: &Output) -> Content {
        // A thread knows its last calls in the order in which its model made them.
        let mut sent_calls = self.prompt.sent_calls.iter().zip(1..);
        let as_sent = sent_calls.find(|(sent, _)| sent.call_id == output.call_id);
        let (name, number) = match (as_sent, self.calls.get(output.call_id.as_str())) {
            (Some((sent, number)), _) => (sent.vendor_name.as_str(), number),
            (None, Some((name, number))) => (name.as_ref(), *number),
            (None, None) => ("", 1),
        };
        let block = Part::Text(self.nonce.result_block(name, number, &output.content.text()).into());
        let files = output.content.attachments().map(|file| Part::Attachment(self.attachment(file)));
        Content([block].into_iter().chain(files).collect())
    }

    fn attachment(&self, file: &Attachment) -> Attachment {
        Attachment { filename: self.nonce.masked(&file.filename).into_owned(), ..file.clone() }
    }
}

/// Adds content to the last item if that is a message of this role, and otherwise as a new message.
fn append(items: &mut Vec<Item>, role: Role, content: Content) {
    match items.last_mut() {
        Some(Item::Message(last)) if last.role == role => {
            let earlier = &mut last.content.0;
            for part in content.0 {
                match (earlier.last_mut(), part) {
                    (Some(Part::Text(text)), Part::Text(more)) if !text.is_empty() => {
                        text.push_str(&format!("\n{more}"))
                    }
                    (Some(Part::Text(text)), Part::Text(more)) => *text = more,
                    (_, part) => earlier.push(part),
                }
            }
        }
        _ => items.push(Item::Message(Message::new(role, content))),
    }
}
