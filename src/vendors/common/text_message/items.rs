//! Writes the items of a history as sections.

use std::collections::HashMap;

use super::sections::{fenced, imitates_heading, is_blank};
use crate::model::{Call, Content, Heading, Item, Output, Role, SentCall};
use crate::vendors::Prompt;

/// Writes items in order, and remembers the calls that later outputs answer.
pub(super) struct ItemWriter<'a> {
    prompt: Prompt<'a>,
    calls: HashMap<&'a str, &'a Call>,
}

impl<'a> ItemWriter<'a> {
    pub(super) fn new(prompt: &Prompt<'a>) -> Self {
        let open_calls = prompt.seen.iter().rev().map_while(Item::as_call);
        Self { prompt: *prompt, calls: open_calls.map(|call| (call.call_id.as_str(), call)).collect() }
    }

    /// Writes the items after the last reply. If they say nothing, the model is asked to continue.
    pub(super) fn new_items(&mut self, items: &'a [Item]) -> String {
        let sections = self.items(items);
        if sections.is_empty() && self.prompt.rejected.is_none() {
            return format!("{}\n\n", self.prompt.phrases.history.please_continue);
        }
        sections
    }

    pub(super) fn items(&mut self, items: &'a [Item]) -> String {
        items.iter().filter_map(|item| self.item(item)).map(|section| section + "\n").collect()
    }

    fn item(&mut self, item: &'a Item) -> Option<String> {
        let headings = &self.prompt.phrases.headings;
        match item {
            // It is fenced and labelled already, and must not pass for the user's words.
            Item::Message(message) if self.prompt.is_result(item) => {
                Some(format!("{}\n{}", message.content.text(), self.attached_files(&message.content)))
            }
            Item::Message(message) => {
                let heading = match message.role {
                    Role::User => &headings.user,
                    Role::Assistant => &headings.assistant,
                    Role::System | Role::Developer => return None,
                };
                if is_blank(&message.content.text()) && message.content.attachments().next().is_none() {
                    return None;
                }
                let body = match (message.role, &message.name) {
                    (Role::Assistant, Some(name)) => self.content(&message.content) + &self.written_as(name),
                    _ => self.content(&message.labelled_content()),
                };
                Some(format!("{heading}\n{body}"))
            }
            Item::Call(call) => {
                self.calls.insert(&call.call_id, call);
                Some(call_heading(&headings.call, &self.tool_name(call), &call.call_id) + &fenced(&call.arguments))
            }
            Item::Output(output) => Some(self.result(output)),
            Item::Reasoning(_) | Item::Hosted(_) | Item::Server(_) => None,
        }
    }

    /// Names a reply's speaker after the reply. A model would copy a name that stood before its own words.
    fn written_as(&self, name: &str) -> String {
        let phrases = self.prompt.phrases;
        let remark = (phrases.history.written_as)(name);
        if imitates_heading(name, phrases) { fenced(&remark) } else { remark + "\n" }
    }

    fn result(&self, output: &Output) -> String {
        let Prompt { phrases, sent_calls, .. } = self.prompt;
        let call = self.calls.get(output.call_id.as_str());
        let name = call.map(|call| self.tool_name(call)).unwrap_or_default();
        let content = self.content(&output.content);
        let Some(index) = sent_calls.iter().position(|sent| sent.call_id == output.call_id) else {
            return call_heading(&phrases.headings.result, &name, &output.call_id) + &content;
        };

        let sent = &sent_calls[index];
        let vendor_id = distinct_id(sent, sent_calls);
        // Without its own id, or behind the dispatcher, the heading does not tell the model which call this answers.
        let which_call = match call {
            Some(call) if vendor_id.is_none() || name != sent.vendor_name => {
                let remark = (phrases.history.answers_call_to)(&name.escape_debug().to_string());
                format!("{remark}\n{}", fenced(&call.arguments))
            }
            None if vendor_id.is_none() => (phrases.history.answers_call_number)(index + 1) + "\n",
            _ => String::new(),
        };
        let heading = call_heading(&phrases.headings.result, &sent.vendor_name, vendor_id.unwrap_or(&output.call_id));
        heading + &content + &which_call
    }

    fn content(&self, content: &Content) -> String {
        fenced(&content.text()) + &self.attached_files(content)
    }

    fn attached_files(&self, content: &Content) -> String {
        content.attachments().map(|file| (self.prompt.phrases.history.attached_file)(&file.filename) + "\n").collect()
    }

    fn tool_name(&self, call: &Call) -> String {
        self.prompt.tools.set.get(&call.tool).map_or_else(|| call.tool.to_string(), |tool| tool.sent.name.clone())
    }
}

/// Returns the vendor's id for a call, if no other call of the round has the same.
fn distinct_id<'a>(call: &'a SentCall, round: &[SentCall]) -> Option<&'a str> {
    let id = call.vendor_id.as_deref().filter(|id| !id.is_empty())?;
    (round.iter().filter(|other| other.vendor_id == call.vendor_id).count() == 1).then_some(id)
}

/// Writes the heading of a call or a result. Names and ids come from clients and models, so they are kept to one line.
fn call_heading(heading: &Heading, tool: &str, call_id: &str) -> String {
    format!("{heading} {} (toolCallId: {}):\n", tool.escape_debug(), call_id.escape_debug())
}
