//! Turns a run's events into steps. Calls wait for the end, since only then is it known which are the client's.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::answer_text::AnswerText;
use super::interrupt::{self, Interrupt};
use super::log::ThreadLog;
use super::messages::{Messages, OpenCall, text};
use super::{shared_state, usage};
use crate::model::{Error, ErrorKind, Phrasebook, Usage};
use crate::tools::VendorCall;
use crate::vendors::common::budget::ByteBudget;
use crate::vendors::common::framing::{Decoder, Progress, parse};
use crate::vendors::common::question::ADK_CONFIRMATION;
use crate::vendors::common::sse::SseEvent;
use crate::vendors::common::text_decoder::{Layout, TextDecoder};
use crate::vendors::{Fault, Step};

pub(super) struct DecoderSettings {
    pub(super) thread_id: String,
    pub(super) run_id: String,
    /// Also those that are withheld for this reply.
    pub(super) client_tools: HashSet<String>,
    pub(super) layout: Layout,
    pub(super) phrases: &'static Phrasebook,
    pub(super) max_bytes: usize,
}

pub(super) struct RunDecoder {
    settings: DecoderSettings,
    /// Its messages are in `messages` until the run ends.
    log: ThreadLog,
    messages: Messages,
    answer_text: AnswerText,
    reasoning: TextDecoder,
    /// The latest ids. A `_CHUNK` event leaves out one that has not changed.
    text_id: String,
    reasoning_id: String,
    call_id: String,
    /// The Agent Framework reports the run's counts so far in a custom event.
    custom_usage: Option<Usage>,
    /// For what the events add to the log.
    budget: ByteBudget,
    progress: Progress,
}

impl RunDecoder {
    pub(super) fn new(mut log: ThreadLog, settings: DecoderSettings) -> Self {
        Self {
            answer_text: AnswerText::new(settings.layout, &log.messages),
            messages: Messages::new(std::mem::take(&mut log.messages), settings.run_id.clone()),
            reasoning: TextDecoder::reasoning(),
            text_id: String::new(),
            reasoning_id: String::new(),
            call_id: String::new(),
            custom_usage: None,
            budget: ByteBudget::new(settings.max_bytes),
            progress: Progress::Open,
            settings,
            log,
        }
    }

    fn add_text(&mut self, event: &Value, steps: &mut Vec<Step>) -> Result<(), Fault> {
        if let Some(id) = event["messageId"].as_str() {
            id.clone_into(&mut self.text_id);
        }
        let delta = self.charged_delta(event)?;
        let message = self.messages.entry(&self.text_id, event["role"].as_str().unwrap_or("assistant"));
        if event["subagentRunId"].is_string() {
            message["subagentRunId"] = event["subagentRunId"].clone();
        }
        append(message, delta);
        if message["role"] == "assistant" && message["subagentRunId"].is_null() {
            self.answer_text.add(text(&message["id"]), delta, steps);
        }
        Ok(())
    }

    fn add_reasoning(&mut self, event: &Value, steps: &mut Vec<Step>) -> Result<(), Fault> {
        if let Some(id) = event["messageId"].as_str().filter(|id| *id != self.reasoning_id) {
            id.clone_into(&mut self.reasoning_id);
            self.reasoning.begin(&Value::Null);
        }
        let delta = self.charged_delta(event)?;
        // Before 1.0, reasoning was no message.
        if event["type"] != "THINKING_TEXT_MESSAGE_CONTENT" {
            append(self.messages.entry(&self.reasoning_id, "reasoning"), delta);
        }
        self.reasoning.delta(delta.to_owned(), steps);
        Ok(())
    }

    fn add_to_call(&mut self, event: &Value) -> Result<(), Fault> {
        if let Some(id) = event["toolCallId"].as_str() {
            id.clone_into(&mut self.call_id);
        }
        if let Some(name) = event["toolCallName"].as_str()
            && (event["type"] == "TOOL_CALL_START" || !self.messages.has_unfinished_call(&self.call_id))
        {
            if self.call_id.is_empty() {
                return Err(Fault::garbled());
            }
            self.budget.charge(CALL_BYTES + name.len() + self.call_id.len())?;
            self.messages.start_call(&self.call_id, name, event["parentMessageId"].as_str());
        }
        let delta = self.charged_delta(event)?;
        self.messages.add_arguments(&self.call_id, delta).ok_or_else(Fault::garbled)
    }

    fn patch_state(&mut self, operations: &Value) -> Result<(), Fault> {
        if self.log.state.is_null() {
            self.log.state = json!({});
        }
        for operation in operations.as_array().into_iter().flatten() {
            // Servers patch keys that they keep to themselves, so an operation that does not fit is no fault.
            let mut copied_bytes = 0;
            shared_state::apply(&mut self.log.state, operation, &mut copied_bytes);
            self.budget.charge(copied_bytes)?;
        }
        Ok(())
    }

    fn read_custom(&mut self, event: &Value) {
        match text(&event["name"]) {
            "on_interrupt" => self.log.interrupts.push(Interrupt::of_custom_event(event, self.settings.phrases)),
            "usage" => self.custom_usage = usage::of_agent_framework(&event["value"]),
            _ => {}
        }
    }

    fn finish(&mut self, event: &Value, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let mut open_calls = self.messages.open_calls();
        self.read_outcome(&event["outcome"], &open_calls)?;
        let interrupted: Vec<&str> =
            list(&event["outcome"]["interrupts"]).filter_map(|one| one["toolCallId"].as_str()).collect();
        let held = std::mem::take(&mut self.log.held_calls);
        open_calls.retain(|call| (call.is_new || held.contains(&call.id)) && !interrupted.contains(&call.id.as_str()));
        if !interrupted.is_empty() {
            self.remove_dialogs(&open_calls);
        }
        // An interrupt that names no call has stopped the whole graph, which takes no result before its answer.
        let is_question_first = !self.log.interrupts.is_empty() && interrupted.is_empty();
        let mut calls = self.calls_for_client(open_calls);
        if is_question_first {
            self.log.held_calls = calls.drain(..).map(|call| call.id).collect();
        }

        self.answer_text.finish(self.messages.new_ones(), steps);
        if calls.is_empty() && !self.log.interrupts.is_empty() {
            steps.push(Step::Question);
            self.answer_text.add_message(&interrupt::question(&self.log.interrupts, self.settings.phrases), steps);
        } else if calls.is_empty() && self.answer_text.is_empty() && !event["result"].is_null() {
            let result = event["result"].as_str().map_or_else(|| event["result"].to_string(), str::to_owned);
            self.answer_text.add_message(&result, steps);
        }
        for call in calls {
            steps.push(Step::Call(VendorCall::from_text(Some(call.id), call.name, &call.arguments)));
        }

        steps.extend(usage::of_run(&event["usage"]).or(self.custom_usage).map(Step::Usage));
        self.log.messages = self.messages.take_all();
        self.drop_mirrored_input();
        steps.extend([self.log.to_step(), Step::End(None)]);
        self.progress = Progress::Done;
        Ok(())
    }

    fn read_outcome(&mut self, outcome: &Value, open_calls: &[OpenCall]) -> Result<(), Fault> {
        let failed = |message: &str| Fault::unknown(Error::vendor(ErrorKind::VendorFailed, message));
        match outcome["type"].as_str().or(outcome.as_str()) {
            None if outcome.is_null() => Ok(()),
            Some("success") => Ok(()),
            Some("interrupt") => {
                let read = |interrupt| Interrupt::of_outcome(interrupt, open_calls, self.settings.phrases);
                let interrupts: Option<Vec<_>> = list(&outcome["interrupts"]).take(MAX_MESSAGES).map(read).collect();
                let interrupts = interrupts.filter(|all| !all.is_empty());
                self.log.interrupts =
                    interrupts.ok_or_else(|| failed("the agent has paused, and names no interrupt"))?;
                Ok(())
            }
            Some("cancelled") => Err(failed("the agent's run was cancelled")),
            _ => Err(failed("the agent's run ended with an outcome that the bridge does not know")),
        }
    }

    /// Picks the calls to pass on, and notes as interrupts those with which the agent asks for an approval.
    fn calls_for_client(&mut self, open_calls: Vec<OpenCall>) -> Vec<OpenCall> {
        let (declared, others): (Vec<_>, Vec<_>) =
            open_calls.into_iter().partition(|call| self.settings.client_tools.contains(&call.name));
        // Agno has no event for such a pause. It repeats its model's text, or else says these words.
        let asks_for_approval = |call: &&OpenCall| {
            call.name == ADK_CONFIRMATION
                || self.answer_text.has_repeated_in(&call.message_id)
                || call.message_text.starts_with("I have tools to execute, but I need confirmation")
        };
        let approvals =
            others.iter().filter(asks_for_approval).map(|call| Interrupt::of_call(call, self.settings.phrases));
        self.log.interrupts.extend(approvals);
        // A call of the agent's own may wait beside the client's. One that waits alone names a tool that nobody has.
        if declared.is_empty() && self.log.interrupts.is_empty() { others } else { declared }
    }

    /// The Agent Framework doubles each interrupt with a call that opens a dialog. Sent back, that reaches its model.
    fn remove_dialogs(&mut self, open_calls: &[OpenCall]) {
        let is_dialog =
            |call: &&OpenCall| call.name == "confirm_changes" && !self.settings.client_tools.contains(&call.name);
        let ids: Vec<&str> = open_calls.iter().filter(is_dialog).map(|call| call.id.as_str()).collect();
        self.messages.remove_new_calls(&ids);
    }

    /// LangGraph's state has the run's messages and tools in it. Sent back, they would keep a tool that was withdrawn.
    fn drop_mirrored_input(&mut self) {
        let Value::Object(state) = &mut self.log.state else { return };
        let last_id = state.get("messages").and_then(|messages| messages.as_array()?.last()?.get("id"));
        if last_id.is_some_and(|id| self.log.messages.iter().any(|message| message["id"] == *id)) {
            state.shift_remove("messages");
            state.shift_remove("tools");
        }
    }

    fn failure(&self, event: &Value) -> Fault {
        let message = text(&event["message"]);
        let has_lost_calls = AGNO_LOST_CALLS.iter().any(|words| message.contains(words));
        Fault::reported(event).lost_if(has_lost_calls && self.messages.ends_with_sent_result())
    }

    fn charged_delta<'e>(&mut self, event: &'e Value) -> Result<&'e str, Fault> {
        let delta = match &event["delta"] {
            Value::Null => "",
            delta => delta.as_str().ok_or_else(Fault::garbled)?,
        };
        self.budget.charge(delta.len())?;
        Ok(delta)
    }
}

impl Decoder for RunDecoder {
    fn decode_event(&mut self, SseEvent { data, .. }: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let mut event: Value = parse(data)?;
        if !self.settings.thread_id.is_empty() {
            steps.push(Step::Thread(std::mem::take(&mut self.settings.thread_id)));
        }
        let message_count = self.messages.new_ones().len();
        match text(&event["type"]) {
            "TEXT_MESSAGE_START" | "TEXT_MESSAGE_CONTENT" | "TEXT_MESSAGE_CHUNK" => self.add_text(&event, steps)?,
            "REASONING_MESSAGE_CONTENT" | "REASONING_MESSAGE_CHUNK" | "THINKING_TEXT_MESSAGE_CONTENT" => {
                self.add_reasoning(&event, steps)?;
            }
            "TOOL_CALL_START" | "TOOL_CALL_ARGS" | "TOOL_CALL_CHUNK" => self.add_to_call(&event)?,
            "TOOL_CALL_END" => self.messages.end_call(text(&event["toolCallId"])),
            kind @ ("TOOL_CALL_RESULT" | "REASONING_ENCRYPTED_VALUE" | "STATE_DELTA" | "CUSTOM") => {
                self.budget.charge(data.len())?;
                match kind {
                    "TOOL_CALL_RESULT" => self.messages.add_result(&event),
                    "REASONING_ENCRYPTED_VALUE" => self.messages.add_encrypted_value(&event),
                    "STATE_DELTA" => self.patch_state(&event["delta"])?,
                    _ => self.read_custom(&event),
                }
            }
            "STATE_SNAPSHOT" => self.log.state = event["snapshot"].take(),
            "MESSAGES_SNAPSHOT" => match event["messages"].take() {
                Value::Array(snapshot) => self.messages.replace(snapshot),
                _ => return Err(Fault::garbled()),
            },
            "RUN_FINISHED" => return self.finish(&event, steps),
            "RUN_ERROR" => return Err(self.failure(&event)),
            "" if !event["error"].is_null() => return Err(Fault::reported(&event)),
            "" => return Err(Fault::garbled()),
            _ => {}
        }
        if self.messages.new_ones().len() > MAX_MESSAGES {
            let message = format!("the agent's run has more than {MAX_MESSAGES} messages");
            return Err(Fault::unknown(Error::vendor(ErrorKind::VendorGarbled, message)));
        }
        let has_new_message = self.messages.new_ones().len() > message_count && event["type"] != "MESSAGES_SNAPSHOT";
        if has_new_message {
            self.budget.charge(data.len())?;
        }
        Ok(())
    }

    fn decode_body(&mut self, body: &[u8], _: &mut Vec<Step>) -> Result<(), Fault> {
        let body: Value = parse(body)?;
        if !body["error"].is_null() || body["type"] == "RUN_ERROR" {
            return Err(Fault::reported(&body));
        }
        let message = "the agent answered with JSON in place of AG-UI's events; check its base_url and kind";
        Err(Fault::unknown(Error::vendor(ErrorKind::VendorGarbled, message)))
    }

    fn progress(&self) -> Progress {
        self.progress
    }
}

fn append(message: &mut Value, delta: &str) {
    match &mut message["content"] {
        Value::String(content) => content.push_str(delta),
        other => *other = delta.into(),
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// What Agno says to results when it has no database, or no longer has their calls.
const AGNO_LOST_CALLS: [&str; 3] = ["resume requires a database", "No paused run", "Session "];
const MAX_MESSAGES: usize = 4096;
/// A call is found by a search, so this also bounds their number.
const CALL_BYTES: usize = 1024;
