//! Follows one turn through a session's events, or through its stored state once the stream is gone.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::session::State;
use crate::model::{Error, ErrorKind, IncompleteReason, quoted};
use crate::tools::VendorCall;
use crate::vendors::common::framing::{Decoder, Progress, parse};
use crate::vendors::common::ids;
use crate::vendors::common::sse::SseEvent;
use crate::vendors::common::text_decoder::{Layout, TextDecoder};
use crate::vendors::{Fault, Step, common};

pub(super) struct TurnDecoder {
    pub(super) state: State,
    /// The turn before ours, whose last events may still come.
    pub(super) earlier_turn: String,
    /// The calls that were just answered. The session may go on listing them for a moment.
    answered: HashSet<String>,
    text: TextDecoder,
    reasoning: TextDecoder,
    progress: Progress,
}

#[derive(Deserialize)]
struct Event<'a> {
    r#type: String,
    #[serde(default)]
    turn_id: Value,
    #[serde(default)]
    delta: Value,
    #[serde(default)]
    item: Value,
    #[serde(default)]
    turn: Value,
    #[serde(default)]
    usage: Value,
    #[serde(default)]
    error: Value,
    #[serde(default)]
    session_id: Value,
    #[serde(borrow)]
    session: Option<SessionView<'a>>,
}

#[derive(Deserialize)]
pub(super) struct SessionView<'a> {
    #[serde(default)]
    id: Value,
    #[serde(default)]
    status: Value,
    #[serde(default)]
    error: Value,
    #[serde(borrow)]
    required_actions: Option<Vec<Action<'a>>>,
}

#[derive(Deserialize)]
struct Action<'a> {
    r#type: String,
    #[serde(default)]
    turn_id: Value,
    #[serde(default)]
    call_id: String,
    #[serde(default)]
    name: String,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

impl Decoder for TurnDecoder {
    fn decode_event(&mut self, event: SseEvent<'_>, steps: &mut Vec<Step>) -> Result<(), Fault> {
        let event: Event = parse(event.data)?;
        self.name_session(event.session.as_ref().map_or(&event.session_id, |session| &session.id), steps);
        let kind = event.r#type.strip_prefix("agent.session.").unwrap_or(&event.r#type);
        let turn_id = if event.turn_id.is_null() { &event.turn["id"] } else { &event.turn_id };
        if !turn_id.is_null() && !self.follows(turn_id) {
            return Ok(());
        }
        let usage = event.turn.get("usage").filter(|usage| !usage.is_null()).unwrap_or(&event.usage);
        match (kind, event.delta, event.session) {
            ("turn.output_text.delta", Value::String(delta), _) => {
                self.end_reasoning(steps);
                self.text.delta(delta, steps);
            }
            ("turn.reasoning_summary_text.delta", Value::String(delta), _) => self.reasoning.delta(delta, steps),
            ("turn.reasoning_summary_part.added", ..) => self.reasoning.begin(&Value::Null),
            ("turn.item.added", ..) if event.item["role"] == "assistant" => self.text.begin(&event.item),
            // Some models give every call the same id.
            ("turn.item.added", ..) if event.item["type"] == "function_call" => {
                self.answered.retain(|id| event.item["call_id"] != *id)
            }
            ("turn.item.done", ..) => {
                self.finish_item(&event.item, steps);
            }
            ("requires_action", _, Some(session)) => {
                let calls = self.calls(&session)?;
                self.wait_for(calls, steps);
            }
            ("turn.completed", ..) => self.complete(usage, None, steps),
            ("turn.failed" | "turn.cancelled", ..) => self.complete(usage, Some(early_end(&event.turn)?), steps),
            ("failed", _, Some(session)) => return Err(Fault::reported(&session.error)),
            ("error", ..) => return Err(Fault::reported(&event.error)),
            _ => {}
        }
        Ok(())
    }

    /// A session that was created without a stream, as when the creation was repeated.
    fn decode_body(&mut self, body: &[u8], steps: &mut Vec<Step>) -> Result<(), Fault> {
        self.name_session(&parse::<SessionView>(body)?.id, steps);
        Ok(())
    }

    fn progress(&self) -> Progress {
        self.progress
    }
}

impl TurnDecoder {
    pub(super) fn new(state: State, answered: HashSet<String>, layout: Layout) -> Self {
        let text = TextDecoder::answer(layout);
        let reasoning = TextDecoder::reasoning();
        Self { state, earlier_turn: String::new(), answered, text, reasoning, progress: Progress::Open }
    }

    /// Moves on to the turn that a posted message starts, whose id may not be known yet.
    pub(super) fn expect_turn(&mut self, id: Option<String>) {
        let earlier = std::mem::take(&mut self.state.turn);
        self.state.turn = id.filter(|id| *id != earlier).unwrap_or_default();
        self.earlier_turn = earlier;
        self.state.delivered.clear();
    }

    /// Whether this is the turn being decoded. While that is unknown, the first new id is taken for it.
    pub(super) fn follows(&mut self, turn_id: &Value) -> bool {
        let Some(id) = ids::path_safe(turn_id) else { return false };
        if self.state.turn.is_empty() && id != self.earlier_turn {
            id.clone_into(&mut self.state.turn);
        }
        id == self.state.turn
    }

    /// Adds what a finished item has beyond its deltas. Returns false if it contradicts them.
    ///
    /// Built-in tools show as calls too, so no call item counts.
    pub(super) fn finish_item(&mut self, item: &Value, steps: &mut Vec<Step>) -> bool {
        let agrees = if item["role"] == "assistant" {
            self.end_reasoning(steps);
            self.text.finish(item, &item["content"], steps)
        } else if item["type"] == "reasoning" {
            self.reasoning.finish(item, &item["summary"], steps);
            self.end_reasoning(steps);
            true
        } else {
            return true;
        };
        if let Some(id) = ids::path_safe(&item["id"]) {
            id.clone_into(&mut self.state.delivered);
        }
        agrees
    }

    /// Lists the calls that the session newly waits for.
    pub(super) fn calls(&mut self, session: &SessionView<'_>) -> Result<Vec<VendorCall>, Fault> {
        if session.status == "failed" {
            return Err(Fault::reported(&session.error));
        }
        let mut calls = Vec::new();
        for action in session.required_actions.iter().flatten() {
            if self.answered.contains(&action.call_id) || !(action.turn_id.is_null() || self.follows(&action.turn_id)) {
                continue;
            } else if action.r#type != "function_call" {
                let message = format!("Rebyte waits for {}, which a client cannot give", quoted(&action.r#type));
                return Err(Fault::unknown(Error::vendor(ErrorKind::VendorFailed, message)));
            }
            // An object is documented, and OpenAI's own client reads a string too.
            let arguments = action.arguments.map_or("", RawValue::get);
            let arguments = serde_json::from_str(arguments).unwrap_or_else(|_| arguments.to_owned());
            calls.push(VendorCall::from_text(Some(action.call_id.clone()), action.name.clone(), &arguments));
        }
        Ok(calls)
    }

    pub(super) fn wait_for(&mut self, calls: Vec<VendorCall>, steps: &mut Vec<Step>) {
        if !calls.is_empty() {
            steps.extend(calls.into_iter().map(Step::Call));
            self.complete(&Value::Null, None, steps);
        }
    }

    pub(super) fn complete(&mut self, usage: &Value, incomplete: Option<IncompleteReason>, steps: &mut Vec<Step>) {
        self.end_reasoning(steps);
        steps.extend(common::usage::read(usage).map(Step::Usage));
        steps.extend([Step::Thread(self.state.to_string()), Step::End(incomplete)]);
        self.progress = Progress::Done;
    }

    fn name_session(&mut self, id: &Value, steps: &mut Vec<Step>) {
        if let Some(id) = ids::path_safe(id).filter(|_| self.state.session.is_empty()) {
            id.clone_into(&mut self.state.session);
            steps.push(Step::Thread(self.state.to_string()));
        }
    }

    fn end_reasoning(&mut self, steps: &mut Vec<Step>) {
        if self.reasoning.has_begun() {
            self.reasoning.restart();
            steps.push(Step::ReasoningEnd(String::new()));
        }
    }
}

/// Reads a turn that has failed or was cancelled. One that reached the token limit fails too, but its answer stands.
pub(super) fn early_end(turn: &Value) -> Result<IncompleteReason, Fault> {
    match &turn["error"] {
        Value::Null => Err(Fault::unknown(Error::vendor(ErrorKind::VendorFailed, "the turn was stopped at Rebyte"))),
        error if error["code"] == "max_output_tokens" => Ok(IncompleteReason::MaxOutputTokens),
        error => Err(Fault::reported(error)),
    }
}
