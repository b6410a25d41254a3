//! Passes on the text of a run's messages, each once.

use indexmap::IndexMap;
use serde_json::Value;

use super::messages::text;
use crate::vendors::Step;
use crate::vendors::common::text_decoder::{Layout, TextDecoder};

pub(super) struct AnswerText {
    decoder: TextDecoder,
    /// Whether only the last message is passed on, since remarks before it would spoil a JSON answer.
    keeps_last_only: bool,
    /// The text so far of each message, by its id.
    texts: IndexMap<String, String>,
    /// What earlier runs have said since the user's last message, newest first.
    earlier_texts: Vec<String>,
    current_id: Option<String>,
    /// A message that has only repeated what was said, with its text. Agno sends one when it pauses for a call.
    repeat: Option<(String, String)>,
}

impl AnswerText {
    pub(super) fn new(layout: Layout, earlier_messages: &[Value]) -> Self {
        let since_question = earlier_messages.iter().rev().take_while(|message| message["role"] != "user");
        Self {
            decoder: TextDecoder::answer(layout),
            keeps_last_only: layout == Layout::JoinedWithoutCommentary,
            texts: IndexMap::new(),
            earlier_texts: since_question.filter_map(reply_text).map(str::to_owned).collect(),
            current_id: None,
            repeat: None,
        }
    }

    pub(super) fn add(&mut self, id: &str, delta: &str, steps: &mut Vec<Step>) {
        if delta.is_empty() {
            return;
        }
        let repeated = self.repeat.take_if(|(repeat_id, _)| repeat_id == id).map(|(_, text)| text);
        if repeated.is_none() && !self.texts.contains_key(id) && self.is_repeat(delta) {
            self.repeat = Some((id.to_owned(), delta.to_owned()));
            return;
        }
        self.pass_on(id, repeated.unwrap_or_default() + delta, steps);
    }

    pub(super) fn has_repeated_in(&self, id: &str) -> bool {
        self.repeat.as_ref().is_some_and(|(repeat_id, _)| repeat_id == id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    /// Adds what only a snapshot has had, such as the answer of a LangGraph node that calls no model.
    pub(super) fn finish(&mut self, new_messages: &[Value], steps: &mut Vec<Step>) {
        let mut replies = new_messages.iter().filter_map(|message| Some((message, reply_text(message)?)));
        if std::mem::take(&mut self.keeps_last_only) {
            let last_text = self.texts.values().last().cloned();
            if let Some(content) = replies.next_back().map(|(_, content)| content.to_owned()).or(last_text) {
                self.pass_on("", content, steps);
            }
            return;
        }
        for (message, content) in replies {
            let id = text(&message["id"]);
            let is_passed_on = if self.has_repeated_in(id) {
                // Without a call, the model itself has said the same again.
                message["toolCalls"].is_array()
            } else {
                self.texts.values().any(|said| said.trim() == content.trim())
            };
            if is_passed_on {
                continue;
            }
            let said = self.texts.get(id).filter(|_| self.current_id.as_deref() == Some(id));
            match said.and_then(|said| content.strip_prefix(said.as_str())) {
                Some(rest) => self.pass_on(id, rest.to_owned(), steps),
                None => self.add_message(content, steps),
            }
        }
    }

    /// Adds a whole message that no event has brought.
    pub(super) fn add_message(&mut self, content: &str, steps: &mut Vec<Step>) {
        self.current_id = None;
        self.pass_on(&format!("whole message {}", self.texts.len()), content.to_owned(), steps);
    }

    fn pass_on(&mut self, id: &str, delta: String, steps: &mut Vec<Step>) {
        self.texts.entry(id.to_owned()).or_default().push_str(&delta);
        if self.keeps_last_only {
            return;
        }
        if self.current_id.as_deref() != Some(id) {
            self.current_id = Some(id.to_owned());
            self.decoder.begin(&Value::Null);
        }
        self.decoder.delta(delta, steps);
    }

    /// Whether the text is all that was said from some message on.
    fn is_repeat(&self, mut text: &str) -> bool {
        for said in self.texts.values().rev().chain(&self.earlier_texts) {
            match text.strip_suffix(said.as_str()) {
                Some("") => return true,
                Some(earlier) => text = earlier,
                None => return false,
            }
        }
        false
    }
}

/// Returns the text of a message, if it has any for the user.
fn reply_text(message: &Value) -> Option<&str> {
    let is_reply = message["role"] == "assistant" && message["subagentRunId"].is_null();
    message["content"].as_str().filter(|content| is_reply && !content.trim().is_empty())
}
