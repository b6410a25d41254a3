//! Builds a thread's messages from a run's events, as any AG-UI client does. Knows nothing of what the user is shown.

use std::collections::{HashMap, HashSet};

use indexmap::IndexMap;
use serde_json::{Value, json};

pub(super) struct Messages {
    all: Vec<Value>,
    /// The index of the first one that this run has made.
    first_new: usize,
    /// Those that the run was sent, by id.
    sent: HashMap<String, Value>,
    /// The calls whose arguments are still coming. A snapshot may lack them.
    unfinished_calls: IndexMap<String, UnfinishedCall>,
    run_id: String,
}

struct UnfinishedCall {
    name: String,
    arguments: String,
    parent_id: Option<String>,
}

/// A call that has no result.
pub(super) struct OpenCall {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) arguments: String,
    /// The id and the text of the message that has it.
    pub(super) message_id: String,
    pub(super) message_text: String,
    /// Whether this run has made it.
    pub(super) is_new: bool,
}

impl Messages {
    pub(super) fn new(all: Vec<Value>, run_id: String) -> Self {
        let sent = all.iter().map(|message| (text(&message["id"]).to_owned(), message.clone())).collect();
        Self { first_new: all.len(), all, sent, unfinished_calls: IndexMap::new(), run_id }
    }

    pub(super) fn new_ones(&self) -> &[Value] {
        &self.all[self.first_new..]
    }

    /// Whether the run was sent a result, and has made no message since.
    pub(super) fn ends_with_sent_result(&self) -> bool {
        self.new_ones().is_empty() && self.all.last().is_some_and(|message| message["role"] == "tool")
    }

    /// Returns this run's message with this id, and adds it if there is none.
    pub(super) fn entry(&mut self, id: &str, role: &str) -> &mut Value {
        // An id that is used twice would make a server drop the second message.
        let id = if id.is_empty() || self.sent.contains_key(id) {
            format!("{}-{role}-{id}", self.run_id)
        } else {
            id.to_owned()
        };
        let found = self.new_ones().iter().rposition(|message| message["id"] == id);
        let index = found.map_or(self.all.len(), |index| self.first_new + index);
        if found.is_none() {
            self.all.push(json!({"id": id, "role": role, "content": ""}));
        }
        &mut self.all[index]
    }

    pub(super) fn start_call(&mut self, id: &str, name: &str, parent_id: Option<&str>) {
        let call =
            UnfinishedCall { name: name.to_owned(), arguments: String::new(), parent_id: parent_id.map(str::to_owned) };
        self.write_call(id, &call);
        self.unfinished_calls.insert(id.to_owned(), call);
    }

    pub(super) fn has_unfinished_call(&self, id: &str) -> bool {
        self.unfinished_calls.contains_key(id)
    }

    /// Returns `None` if no such call has started.
    pub(super) fn add_arguments(&mut self, id: &str, delta: &str) -> Option<()> {
        self.unfinished_calls.get_mut(id)?.arguments.push_str(delta);
        Some(())
    }

    pub(super) fn end_call(&mut self, id: &str) {
        if let Some(call) = self.unfinished_calls.shift_remove(id) {
            self.write_call(id, &call);
        }
    }

    pub(super) fn add_result(&mut self, event: &Value) {
        let call_id = text(&event["toolCallId"]);
        self.end_call(call_id);
        let is_same = |message: &Value| message["toolCallId"] == call_id;
        // A server may confirm the result that it was sent.
        let latest = self.all.iter().rfind(|message| is_same(message) || has_call(message, call_id));
        if latest.is_some_and(is_same) {
            return;
        }
        let id = event["messageId"].as_str().unwrap_or(call_id);
        let message = self.entry(id, "tool");
        if message["role"] == "tool" {
            message["toolCallId"] = call_id.into();
            message["content"] = event["content"].clone();
        }
    }

    /// Keeps the opaque value that a message or a call must come back with.
    pub(super) fn add_encrypted_value(&mut self, event: &Value) {
        let id = text(&event["entityId"]);
        let owner = match text(&event["subtype"]) {
            "message" => Some(self.entry(id, "reasoning")),
            _ => self.find_call(id),
        };
        if let Some(Value::Object(owner)) = owner {
            owner.insert("encryptedValue".to_owned(), event["encryptedValue"].clone());
        }
    }

    /// Takes the server's own list in place of ours. Users' messages stay as they were, without their files.
    pub(super) fn replace(&mut self, mut snapshot: Vec<Value>) {
        snapshot.retain(Value::is_object);
        let mut restored = HashSet::new();
        for message in snapshot.iter_mut().filter(|message| message["role"] == "user") {
            if let Some((id, sent)) = self.sent.get_key_value(text(&message["id"]))
                && restored.insert(id)
            {
                message.clone_from(sent);
            }
        }
        // A server may give the messages other ids. Ours end with a user's message, or with the results of these calls.
        let sent_results = self.all[..self.first_new].iter().rev().map_while(|message| message["toolCallId"].as_str());
        let mut unseen_results: HashSet<&str> = sent_results.collect();
        let is_known = |message: &Value| self.sent.contains_key(text(&message["id"]));
        let last_user = snapshot.iter().rposition(|message| message["role"] == "user");
        let first_after_user = last_user.map_or(0, |index| index + 1);
        let mut first_new = first_after_user;
        for (index, message) in snapshot.iter().enumerate().skip(first_after_user) {
            let is_sent_result = unseen_results.remove(text(&message["toolCallId"]));
            if is_sent_result || is_known(message) {
                first_new = index + 1;
            }
        }
        self.first_new = first_new;
        self.all = snapshot;
    }

    /// Ends the calls that are still unfinished, and lists those since the user's last message that have no result.
    pub(super) fn open_calls(&mut self) -> Vec<OpenCall> {
        for (id, call) in std::mem::take(&mut self.unfinished_calls) {
            self.write_call(&id, &call);
        }
        let mut open = IndexMap::new();
        for (index, message) in self.all.iter().enumerate() {
            if message["role"] == "user" {
                open.clear();
            }
            if let Some(answered) = open.get_mut(text(&message["toolCallId"])) {
                *answered = None;
            }
            for call in message["toolCalls"].as_array().into_iter().flatten() {
                open.insert(text(&call["id"]), Some((call, message, index)));
            }
        }
        let open_call = |(call, message, index): (&Value, &Value, usize)| OpenCall {
            id: text(&call["id"]).to_owned(),
            name: text(&call["function"]["name"]).to_owned(),
            arguments: text(&call["function"]["arguments"]).to_owned(),
            message_id: text(&message["id"]).to_owned(),
            message_text: text(&message["content"]).chars().take(MAX_QUOTED_CHARS).collect(),
            is_new: index >= self.first_new,
        };
        open.into_values().flatten().take(crate::model::MAX_OPEN_CALLS + 1).map(open_call).collect()
    }

    pub(super) fn remove_new_calls(&mut self, ids: &[&str]) {
        for message in &mut self.all[self.first_new..] {
            if let Some(Value::Array(calls)) = message.get_mut("toolCalls") {
                calls.retain(|call| !ids.contains(&text(&call["id"])));
            }
        }
    }

    /// Returns the messages for the next run, without those that say nothing.
    pub(super) fn take_all(&mut self) -> Vec<Value> {
        self.first_new = 0;
        let mut all = std::mem::take(&mut self.all);
        all.retain(|message| {
            let has_more = !message["toolCalls"][0].is_null() || !message["encryptedValue"].is_null();
            message["content"] != "" || has_more || message["role"] == "tool" || message["role"] == "user"
        });
        all
    }

    fn write_call(&mut self, id: &str, call: &UnfinishedCall) {
        // ADK sends no arguments for a call that has none.
        let arguments = if call.arguments.trim().is_empty() { "{}" } else { &call.arguments };
        let function = json!({"name": call.name, "arguments": arguments});
        if let Some(Value::Object(written)) = self.find_call(id) {
            written.insert("function".to_owned(), function);
            return;
        }
        let last_reply = self.new_ones().last().filter(|message| message["role"] == "assistant");
        let parent_id = call.parent_id.as_deref().or(last_reply.and_then(|message| message["id"].as_str()));
        let parent_id = parent_id.map_or_else(|| format!("{}-{}", self.run_id, self.all.len()), str::to_owned);
        let written = json!({"id": id, "type": "function", "function": function});
        match &mut self.entry(&parent_id, "assistant")["toolCalls"] {
            Value::Array(calls) => calls.push(written),
            other => *other = json!([written]),
        }
    }

    /// Finds the call with this id, unless it had its result before this run. Some models use an id again.
    fn find_call(&mut self, id: &str) -> Option<&mut Value> {
        let first_new = self.first_new;
        let is_end = |(index, message): &(usize, &mut Value)| {
            has_call(message, id) || message["role"] == "user" || (*index < first_new && message["toolCallId"] == id)
        };
        let (_, message) = self.all.iter_mut().enumerate().rfind(is_end)?;
        message.get_mut("toolCalls")?.as_array_mut()?.iter_mut().find(|call| call["id"] == id)
    }
}

fn has_call(message: &Value, id: &str) -> bool {
    message["toolCalls"].as_array().is_some_and(|calls| calls.iter().any(|call| call["id"] == id))
}

pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Enough to recognize a server's fixed words.
const MAX_QUOTED_CHARS: usize = 100;
