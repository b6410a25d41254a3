//! An agent's pause, as a question in words, and the user's words as the payload that the agent expects.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::messages::OpenCall;
use crate::model::Phrasebook;
use crate::vendors::common::question::{self, ADK_CONFIRMATION};

/// Part of the store's format.
#[derive(Serialize, Deserialize)]
pub(super) struct Interrupt {
    pub(super) id: String,
    /// Whether the agent has paused with a call. The id is then that call's, and the answer is its result.
    pub(super) is_call: bool,
    question: String,
    form: AnswerForm,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum AnswerForm {
    Text,
    /// A boolean, alone or in this field of an object.
    YesOrNo(Option<String>),
    Json,
}

impl Interrupt {
    /// Reads one of a run's outcome. `calls` are those that have no result.
    pub(super) fn of_outcome(interrupt: &Value, calls: &[OpenCall], phrases: &Phrasebook) -> Option<Self> {
        let id = interrupt["id"].as_str()?.to_owned();
        let call = calls.iter().find(|call| interrupt["toolCallId"] == call.id);
        if let Some(call) = call.filter(|call| call.name == ADK_CONFIRMATION) {
            return Some(Self { id, is_call: false, ..Self::of_call(call, phrases) });
        }

        let words = &phrases.questions;
        let message = match (&interrupt["message"], &interrupt["metadata"]["langgraph"]["raw"]) {
            (Value::String(message), _) if !message.trim().is_empty() => message.clone(),
            (_, Value::Null) => words.agent_waits.to_owned(),
            (_, value) => value.to_string(),
        };
        // Nobody can approve a call without seeing its arguments, and most servers leave them out.
        let unshown_call = call.filter(|call| !message.contains(&format!("{}({{", call.name)));
        let schema = &interrupt["responseSchema"];
        let form = AnswerForm::of(schema);
        let mut sentences = vec![message];
        sentences.extend(unshown_call.map(|call| (words.wants_to_run)(&call.name, &call.arguments)));
        match form {
            AnswerForm::Text => {}
            AnswerForm::YesOrNo(_) => sentences.push(words.answer_yes_or_no.to_owned()),
            AnswerForm::Json => sentences.push((words.answer_in_json)(&schema.to_string())),
        }
        Some(Self { id, is_call: false, question: sentences.join(phrases.space), form })
    }

    /// Reads LangGraph's `on_interrupt` event. By default it sends only that, and then finishes as if it had succeeded.
    pub(super) fn of_custom_event(event: &Value, phrases: &Phrasebook) -> Self {
        let question = match &event["value"] {
            Value::String(text) if !text.trim().is_empty() => text.clone(),
            Value::String(_) | Value::Null => phrases.questions.agent_waits.to_owned(),
            value => value.to_string(),
        };
        let id = event["rawEvent"]["id"].as_str().unwrap_or("on_interrupt").to_owned();
        Self { id, is_call: false, question, form: AnswerForm::Text }
    }

    /// Reads a call that ADK or Agno has left open to ask for an approval.
    pub(super) fn of_call(call: &OpenCall, phrases: &Phrasebook) -> Self {
        let (question, field) = if call.name == ADK_CONFIRMATION {
            (question::adk_approval(&serde_json::from_str(&call.arguments).unwrap_or_default(), phrases), "confirmed")
        } else {
            (question::approval(&call.name, &call.arguments, phrases), "accepted")
        };
        Self { id: call.id.clone(), is_call: true, question, form: AnswerForm::YesOrNo(Some(field.to_owned())) }
    }
}

impl AnswerForm {
    fn of(schema: &Value) -> Self {
        if schema.as_object().is_none_or(|schema| schema.is_empty()) || schema["type"] == "string" {
            return Self::Text;
        }
        if schema["type"] == "boolean" {
            return Self::YesOrNo(None);
        }
        let field = match schema["required"].as_array().map(Vec::as_slice) {
            Some([only]) => only.as_str().unwrap_or_default(),
            Some([_, _, ..]) => return Self::Json,
            // The Agent Framework requires this field or its older name.
            _ => "approved",
        };
        if schema["properties"][field]["type"] == "boolean" {
            Self::YesOrNo(Some(field.to_owned()))
        } else {
            Self::Json
        }
    }

    fn payload(&self, answer: &str) -> Option<Value> {
        let as_json = || serde_json::from_str::<Value>(answer).ok();
        match self {
            // LangGraph states no schema, and many graphs expect an object.
            Self::Text => Some(as_json().filter(Value::is_object).unwrap_or_else(|| answer.into())),
            Self::YesOrNo(None) => Some(question::yes_or_no(answer)?.into()),
            Self::YesOrNo(Some(field)) => Some(json!({field: question::yes_or_no(answer)?})),
            Self::Json => as_json(),
        }
    }
}

/// Writes what the user is asked.
pub(super) fn question(interrupts: &[Interrupt], phrases: &Phrasebook) -> String {
    if let [only] = interrupts {
        return only.question.clone();
    }
    let lines = interrupts.iter().zip(1..).map(|(interrupt, number)| format!("{number}. {}\n", interrupt.question));
    format!("{}\n{}", lines.collect::<String>(), phrases.questions.answer_each)
}

/// Makes a payload for each interrupt. Returns `None` unless the answer fits them all.
pub(super) fn payloads(interrupts: &[Interrupt], answer: &str) -> Option<Vec<Value>> {
    let lines: Vec<&str> = answer.lines().filter(|line| !line.trim().is_empty()).collect();
    let answers = if interrupts.len() == 1 || question::yes_or_no(answer).is_some() {
        vec![answer; interrupts.len()]
    } else if lines.len() == interrupts.len() {
        lines
    } else {
        return None;
    };
    interrupts.iter().zip(answers).map(|(interrupt, answer)| interrupt.form.payload(answer)).collect()
}
