//! Turns a task's events into steps.
//!
//! The text of a working status is never the answer. One server repeats all of it each time, one sends pieces, and one
//! puts its errors there.

use serde_json::{Value, json};

use super::agent;
use super::artifacts::{Artifacts, TextTiming};
use super::parts::Parts;
use super::pause;
use super::state::State;
use crate::model::{Error, ErrorKind, Phrasebook};
use crate::vendors::common::budget::TooLarge;
use crate::vendors::common::framing::{Decoder, Progress, parse};
use crate::vendors::common::sse::SseEvent;
use crate::vendors::{Delivery, Fault, Step};

#[derive(Clone, Copy)]
pub(super) struct DecoderSettings {
    pub(super) timing: TextTiming,
    pub(super) phrases: &'static Phrasebook,
    pub(super) max_bytes: usize,
}

pub(super) struct TaskDecoder {
    settings: DecoderSettings,
    state: State,
    /// The status with which the task had paused, until it has had another.
    answered_status: Option<Value>,
    artifacts: Artifacts,
    stage: Stage,
    /// Whether the reply was one JSON body, so that the rest must be asked for.
    pub(super) is_polled: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Nothing has come.
    Sent,
    Working,
    /// The agent has failed or refused, so there is nothing to cancel.
    Failed,
    Done,
}

impl TaskDecoder {
    /// `paused_task` is the task that the message answers, if it answers one.
    pub(super) fn new(state: State, paused_task: Option<&Value>, settings: DecoderSettings) -> Self {
        Self {
            settings,
            state,
            answered_status: paused_task.map(|task| task["status"].clone()),
            artifacts: Artifacts::new(settings.timing, paused_task.map_or(&Value::Null, |task| &task["artifacts"])),
            stage: Stage::Sent,
            is_polled: false,
        }
    }

    /// Returns the id of a task that may still be running.
    pub(super) fn running_task(&self) -> Option<&str> {
        let is_running = matches!(self.stage, Stage::Sent | Stage::Working) && !self.state.task.is_empty();
        is_running.then_some(&self.state.task)
    }

    pub(super) fn has_begun(&self) -> bool {
        self.stage != Stage::Sent
    }

    /// Reads a task as it stands.
    pub(super) fn read_task(&mut self, task: &Value, steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.note_ids(&task["contextId"], &task["id"], steps)?;
        for artifact in task["artifacts"].as_array().into_iter().flatten() {
            self.artifacts.update(artifact, false, false)?;
        }
        // A stream may begin with the task as it was before the answer.
        if !self.is_polled && self.answered_status.as_ref() == Some(&task["status"]) {
            return Ok(());
        }
        self.read_status(&task["status"], steps)
    }

    fn read_reply(&mut self, json: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault> {
        let reply: Value = parse(json)?;
        if !reply["error"].is_null() {
            let fault = agent::fault(&reply, self.stage == Stage::Sent);
            if fault.delivery != Delivery::Unknown {
                self.stage = Stage::Failed;
            }
            return Err(fault);
        }
        let result = reply.get("result").filter(|result| result.is_object()).ok_or_else(Fault::garbled)?;
        // 1.0 wraps an event in a field of its name, and 0.3 gives it a `kind`.
        let event = |field: &str, kind: &str| if result["kind"] == kind { Some(result) } else { result.get(field) };
        if let Some(task) = event("task", "task") {
            self.read_task(task, steps)?;
        } else if let Some(update) = event("statusUpdate", "status-update") {
            self.note_ids(&update["contextId"], &update["taskId"], steps)?;
            self.read_status(&update["status"], steps)?;
        } else if let Some(update) = event("artifactUpdate", "artifact-update") {
            self.note_ids(&update["contextId"], &update["taskId"], steps)?;
            let is_appended = update["append"] == true;
            self.artifacts.update(&update["artifact"], is_appended, update["lastChunk"] == true)?;
            self.artifacts.stream(steps);
        } else if let Some(message) = event("message", "message").filter(|_| self.stage == Stage::Sent) {
            self.note_ids(&message["contextId"], &Value::Null, steps)?;
            self.complete(message, steps)?;
        }
        if self.stage != Stage::Done && self.artifacts.are_too_large(self.settings.max_bytes) {
            return Err(TooLarge.into());
        }
        Ok(())
    }

    fn note_ids(&mut self, context: &Value, task: &Value, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let read = |id: &Value| id.as_str().filter(|id| (1..=MAX_ID_BYTES).contains(&id.len())).map(str::to_owned);
        let is_first = self.stage == Stage::Sent;
        self.stage = Stage::Working;
        if !is_first {
            return Ok(());
        }
        if let Some(task) = read(task) {
            self.state.task = task;
        }
        let Some(context) = read(context) else { return Ok(()) };
        if !self.state.context.is_empty() && self.state.context != context {
            return Err(Fault::needs_new_thread("the agent has answered in another context"));
        }
        self.state.context = context;
        steps.push(Step::Thread(self.state.to_string()));
        Ok(())
    }

    fn read_status(&mut self, status: &Value, steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.answered_status = None;
        let what_happened = match state_of(status).as_str() {
            "completed" => return self.complete(&status["message"], steps),
            "input-required" | "auth-required" => {
                self.pause(status, steps);
                return Ok(());
            }
            "failed" => "failed",
            "rejected" => "was rejected",
            "canceled" | "cancelled" => "was cancelled",
            // A submitted task has no state where default values are left out.
            "submitted" | "working" | "unspecified" | "" => {
                self.artifacts.stream(steps);
                return Ok(());
            }
            _ => return Err(failure("is in a state that the bridge does not know")),
        };
        self.stage = Stage::Failed;
        let words = Parts::of(&status["message"]).text;
        let mut fault = Fault::reported(&json!({"message": words}));
        if fault.error.kind == ErrorKind::VendorFailed {
            fault.error.message = failure(what_happened).error.message;
        }
        Err(fault)
    }

    /// Ends the answer. An agent that makes no artifact has it in `message`.
    fn complete(&mut self, message: &Value, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let mut data = self.artifacts.finish(steps);
        if data.is_empty() && !self.artifacts.has_text() {
            let parts = Parts::of(message);
            self.artifacts.add_paragraph(&parts.text, steps);
            data = parts.data;
        }
        for value in data {
            self.artifacts.add_paragraph(&value.to_string(), steps);
        }
        // LangGraph ends a task so when somebody else has cancelled it.
        if !self.artifacts.has_text() {
            self.stage = Stage::Failed;
            return Err(failure("ended without an answer"));
        }
        self.end(false, steps);
        Ok(())
    }

    fn pause(&mut self, status: &Value, steps: &mut Vec<Step>) {
        let phrases = self.settings.phrases;
        let data = self.artifacts.finish(steps);
        steps.push(Step::Question);
        match pause::question(status, data, phrases) {
            Some(question) => self.artifacts.add_paragraph(&question, steps),
            None if self.artifacts.has_text() => {}
            None => self.artifacts.add_paragraph(phrases.questions.agent_waits, steps),
        }
        self.end(true, steps);
    }

    fn end(&mut self, is_paused: bool, steps: &mut Vec<Step>) {
        self.state.is_paused = is_paused;
        if !self.state.context.is_empty() {
            steps.push(Step::Thread(self.state.to_string()));
        }
        steps.push(Step::End(None));
        self.stage = Stage::Done;
    }
}

impl Decoder for TaskDecoder {
    fn decode_event(&mut self, event: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.read_reply(event.data, steps)
    }

    fn decode_body(&mut self, body: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.is_polled = true;
        self.read_reply(body, steps)
    }

    fn progress(&self) -> Progress {
        if self.stage == Stage::Done { Progress::Done } else { Progress::Open }
    }
}

/// Returns a status's state as 0.3 spells it.
pub(super) fn state_of(status: &Value) -> String {
    let state = status["state"].as_str().unwrap_or_default();
    state.trim_start_matches("TASK_STATE_").to_ascii_lowercase().replace('_', "-")
}

fn failure(what_happened: &str) -> Fault {
    Fault::unknown(Error::vendor(ErrorKind::VendorFailed, format!("the agent's task {what_happened}")))
}

const MAX_ID_BYTES: usize = 1024;
