//! The probe's turns. Each adds one thing to those before it, so that a failure has few possible causes.

use serde_json::{Value, json};

use super::remedy::Remedy::{self, AlternateRoles, Emulate, NineCharacterIds, Omit, OtherMaxTokensField};
use super::remedy::Remedy::{MergeSystemMessages, PlaceholderSignature, ReturnReasoning};
use super::turn::Answer;
use crate::model::{Error, ErrorKind, IncompleteReason};
use crate::vendors::ConstraintField::{Format, FormatWithTools, ParallelToolCalls, StrictTools, ToolChoice};
use crate::vendors::ReturnedReasoning::{Always, Never, WithCalls};

pub(super) struct Trial {
    pub(super) name: &'static str,
    /// Makes a Responses request from the answer of the trial before. Returns `None` if it needs one and has none.
    pub(super) request: fn(Option<&Answer>) -> Option<Value>,
    pub(super) expected: Expected,
    /// What to try if it fails, in order.
    pub(super) remedies: &'static [Remedy],
}

/// What an answer must have, beyond the constraints that the engine checks.
pub(super) enum Expected {
    Anything,
    Text,
    Call,
    /// The code that the tool has returned.
    Code,
}

pub(super) const TRIALS: [Trial; 13] = [
    Trial {
        name: "plain answer",
        request: |_| Some(json!({"input": GREETING})),
        expected: Expected::Text,
        remedies: &[],
    },
    Trial {
        name: "streamed answer",
        request: |_| Some(json!({"input": GREETING, "stream": true})),
        expected: Expected::Text,
        remedies: &[Omit("stream_options")],
    },
    Trial {
        name: "token limit",
        request: |_| Some(json!({"input": GREETING, "max_output_tokens": 64})),
        expected: Expected::Anything,
        remedies: &[OtherMaxTokensField, Omit("max_output_tokens")],
    },
    Trial {
        name: "end user's name",
        request: |_| Some(json!({"input": GREETING, "user": "probe"})),
        expected: Expected::Anything,
        remedies: &[Omit("user")],
    },
    Trial {
        name: "tool call",
        request: |_| Some(json!({"input": ASK, "tools": [tool(false)], "stream": true})),
        expected: Expected::Call,
        remedies: &[],
    },
    Trial {
        name: "tool result",
        request: |call| call.map(|call| json!({"previous_response_id": call.id, "input": results(&call.call_ids)})),
        expected: Expected::Code,
        remedies: &[ReturnReasoning(WithCalls), ReturnReasoning(Always), ReturnReasoning(Never)],
    },
    Trial {
        name: "question after a tool loop",
        request: |answer| answer.map(|answer| json!({"previous_response_id": answer.id, "input": GREETING})),
        expected: Expected::Anything,
        remedies: &[ReturnReasoning(Always), ReturnReasoning(Never)],
    },
    Trial {
        name: "another vendor's call",
        request: |_| Some(json!({"input": foreign_round(), "tools": [tool(false)]})),
        expected: Expected::Anything,
        remedies: &[NineCharacterIds, ReturnReasoning(Always), PlaceholderSignature],
    },
    Trial {
        name: "user's message after a result",
        request: |round| {
            let mut input = foreign_round();
            input.push(message("user", GREETING));
            round.map(|_| json!({"input": input, "tools": [tool(false)]}))
        },
        expected: Expected::Anything,
        remedies: &[AlternateRoles],
    },
    Trial {
        name: "system message inside a history",
        request: |_| {
            Some(json!({"input": [message("user", "Hi."), message("system", "Be brief."), message("user", GREETING)]}))
        },
        expected: Expected::Anything,
        remedies: &[MergeSystemMessages],
    },
    Trial {
        name: "one forced, strict call",
        request: |_| {
            Some(json!({"input": ASK, "tools": [tool(true)], "tool_choice": "required", "parallel_tool_calls": false}))
        },
        expected: Expected::Call,
        remedies: &[
            Emulate(&[ToolChoice]),
            Emulate(&[ParallelToolCalls]),
            Emulate(&[StrictTools]),
            Emulate(&[ToolChoice, ParallelToolCalls, StrictTools]),
        ],
    },
    Trial {
        name: "structured answer",
        request: |_| Some(json!({"input": GREETING, "text": structured()})),
        expected: Expected::Text,
        remedies: &[Emulate(&[Format])],
    },
    Trial {
        name: "tool call under a format",
        request: |_| Some(json!({"input": ASK, "tools": [tool(false)], "text": structured()})),
        expected: Expected::Call,
        remedies: &[Emulate(&[FormatWithTools])],
    },
];

impl Expected {
    pub(super) fn check(&self, answer: &Answer, missing_call_hint: &str) -> Result<(), Error> {
        let fault = match self {
            Self::Anything => return Ok(()),
            _ if answer.incomplete == Some(IncompleteReason::MaxOutputTokens) => {
                "the answer reached the token limit; raise it at the server or in the model's own table".to_owned()
            }
            Self::Text if answer.text.trim().is_empty() => "the answer is empty".to_owned(),
            Self::Call if answer.call_ids.is_empty() => format!("the model made no call. {missing_call_hint}"),
            Self::Code if !answer.text.contains(CODE) => "the model's answer does not use the result".to_owned(),
            Self::Text | Self::Call | Self::Code => return Ok(()),
        };
        Err(Error::vendor(ErrorKind::ConstraintViolated, fault))
    }
}

fn tool(is_strict: bool) -> Value {
    json!({
        "type": "function",
        "name": TOOL,
        "description": "Fetches the code of a door.",
        "parameters": one_word_schema("door", "front"),
        "strict": is_strict,
    })
}

/// No prompt names this key or its value, so only a model that was given the schema can match it.
fn structured() -> Value {
    let schema = one_word_schema("salute", "ahoy");
    json!({"format": {"type": "json_schema", "name": "greeting", "strict": true, "schema": schema}})
}

fn one_word_schema(key: &str, word: &str) -> Value {
    let properties = json!({key: {"type": "string", "enum": [word]}});
    json!({"type": "object", "properties": properties, "required": [key], "additionalProperties": false})
}

fn results(call_ids: &[String]) -> Vec<Value> {
    let output = format!("The code is {CODE}.");
    call_ids.iter().map(|id| json!({"type": "function_call_output", "call_id": id, "output": output})).collect()
}

/// Makes a question, a call that this server did not make, and its result.
fn foreign_round() -> Vec<Value> {
    let id = "call_of_another_vendor";
    let call = json!({"type": "function_call", "call_id": id, "name": TOOL, "arguments": r#"{"door":"front"}"#});
    let mut items = vec![message("user", ASK), call];
    items.extend(results(&[id.to_owned()]));
    items
}

fn message(role: &str, content: &str) -> Value {
    json!({"role": role, "content": content})
}

const GREETING: &str = "This is a connection test. Say hello in one word.";
const TOOL: &str = "fetch_probe_code";
const ASK: &str = "This is a connection test. Call the tool fetch_probe_code for the front door, and tell me the code.";
const CODE: &str = "7431";
