//! Works out why a vendor failed: from its status, its code and the field that it names, and from its message last.

use serde_json::Value;

use crate::model::shortened;

/// Why a vendor gave no answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::vendors) enum Cause {
    InputTooLong,
    RateLimited,
    /// The account has no credit left, so waiting does not help.
    QuotaSpent,
    Overloaded,
    /// The server checked its model's call, and threw it away.
    BadCall,
    /// The server checked its model's JSON answer, and threw it away.
    BadJson,
    InvalidRequest,
    KeyRejected,
    Forbidden,
    NotFound,
    WrongUrl,
    Other,
}

impl Cause {
    /// Classifies a reply whose status is not a success.
    pub(in crate::vendors) fn of_refusal(status: u16, body: &Value) -> Self {
        let by_status = Self::of_status(status);
        let by_code = Self::of_codes(error_in(body));
        match (by_status, by_code) {
            (Self::KeyRejected | Self::WrongUrl, _) => by_status,
            // Most servers give every refusal a code that says no more than "invalid request".
            (Self::InvalidRequest, None | Some(Self::InvalidRequest)) => Self::of_messages(body).unwrap_or(by_status),
            (_, None | Some(Self::InvalidRequest)) => by_status,
            (_, Some(by_code)) => by_code,
        }
    }

    /// Classifies an error inside a reply whose status was a success.
    pub(in crate::vendors) fn of_report(body: &Value) -> Self {
        let error = error_in(body);
        let by_status = stated_status(error).map(Self::of_status);
        match (Self::of_codes(error), by_status) {
            (Some(cause), _) if cause != Self::InvalidRequest => cause,
            (_, Some(cause)) if !matches!(cause, Self::InvalidRequest | Self::Other) => cause,
            (by_code, _) => Self::of_messages(body).or(by_code).or(by_status).unwrap_or(Self::Other),
        }
    }

    fn of_status(status: u16) -> Self {
        match status {
            300..=399 | 405 => Self::WrongUrl,
            400 | 422 => Self::InvalidRequest,
            401 => Self::KeyRejected,
            402 => Self::QuotaSpent,
            403 => Self::Forbidden,
            404 => Self::NotFound,
            413 => Self::InputTooLong,
            429 => Self::RateLimited,
            // 498 is Groq's "no capacity", 529 is Anthropic's, and Cloudflare has the others for a server that is down.
            498 | 502..=504 | 520..=524 | 529 => Self::Overloaded,
            _ => Self::Other,
        }
    }

    fn of_codes(error: &Value) -> Option<Self> {
        let codes = CODE_FIELDS.iter().filter_map(|field| error[field].as_str());
        let codes = codes.collect::<Vec<_>>().join(" ").to_ascii_lowercase();
        CODES.iter().find(|(_, parts)| has_any(&codes, parts)).map(|(cause, _)| *cause)
    }

    fn of_messages(body: &Value) -> Option<Self> {
        error_messages(body).iter().find_map(ErrorMessage::cause)
    }
}

const CODE_FIELDS: [&str; 4] = ["code", "type", "status", "status_code"];

/// Parts of the codes that servers use. The first row that matches wins.
const CODES: [(Cause, &[&str]); 10] = [
    (
        Cause::QuotaSpent,
        &[
            "insufficient_quota",
            "insufficient_balance",
            "billing_",
            "exceeded_current_quota",
            "usage_limit",
            "spend_limit",
            "credit_balance",
        ],
    ),
    (Cause::RateLimited, &["rate_limit", "ratelimit", "too_many_requests", "resource_exhausted"]),
    (Cause::InputTooLong, &["context_length", "context_size", "context_window", "prompt_tokens_exceeded"]),
    (Cause::Overloaded, &["overloaded", "capacity_exceeded", "unavailable", "slow_down"]),
    (Cause::BadCall, &["tool_use_failed", "output_parse_failed"]),
    (Cause::BadJson, &["json_validate_failed"]),
    (Cause::KeyRejected, &["invalid_api_key", "authentication_error", "unauthenticated"]),
    (Cause::NotFound, &["model_not_found", "deploymentnotfound"]),
    (Cause::Other, &["timeout"]),
    (
        Cause::InvalidRequest,
        &["invalid_request", "invalid_prompt", "invalid_argument", "badrequest", "cyber_policy", "policy_violation"],
    ),
];

/// Returns the HTTP status that an error gives as its code, as OpenRouter's and vLLM's do.
fn stated_status(error: &Value) -> Option<u16> {
    let number = |code: &Value| code.as_u64().or_else(|| code.as_str()?.parse().ok());
    let mut numbers = CODE_FIELDS.iter().filter_map(|field| u16::try_from(number(&error[field])?).ok());
    numbers.find(|number| (400..600).contains(number))
}

/// Returns the error object of a body. Gemini puts the body in a list.
fn error_in(body: &Value) -> &Value {
    let body = body.get(0).filter(|first| first["error"].is_object()).unwrap_or(body);
    body.get("error").filter(|error| error.is_object()).unwrap_or(body)
}

/// Returns all that a vendor says in an error, as one line such as `message.content: Too long.`
pub(in crate::vendors) fn reason(body: &Value) -> String {
    let lines = error_messages(body).into_iter().map(|ErrorMessage { field, text }| {
        if field.is_empty() || text.contains(&field) { text } else { format!("{field}: {text}") }
    });
    lines.collect::<Vec<_>>().join("; ")
}

/// One sentence of an error.
struct ErrorMessage {
    /// The path of the request field that it is about, or empty.
    field: String,
    text: String,
}

fn error_messages(body: &Value) -> Vec<ErrorMessage> {
    let error = error_in(body);
    let mut found = Vec::new();
    collect(error, "", &mut found);
    // OpenRouter's own message is only "Provider returned error".
    if let Some(upstream) = error["metadata"]["raw"].as_str() {
        let upstream = serde_json::from_str(upstream).unwrap_or_else(|_| Value::from(upstream));
        collect(error_in(&upstream), "", &mut found);
    }
    found
}

/// Reads OpenAI's `message` and `param`, FastAPI's `msg` and `loc`, and Django's sentences under their field's name.
fn collect(value: &Value, field: &str, found: &mut Vec<ErrorMessage>) {
    let mut add = |field: &str, text: &str| {
        if !text.trim().is_empty() && found.len() < MAX_MESSAGES {
            found.push(ErrorMessage { field: field.to_owned(), text: text.trim().to_owned() });
        }
    };
    match value {
        Value::Null => {}
        Value::String(text) => add(field, text),
        Value::Bool(_) | Value::Number(_) => add(field, &value.to_string()),
        Value::Array(items) => {
            for item in items {
                collect(item, field, found);
            }
        }
        Value::Object(members) => {
            match ["message", "msg", "error", "detail"].iter().find_map(|key| value[key].as_str()) {
                Some(text) => add(&named_field(value).unwrap_or_else(|| field.to_owned()), text),
                None => {
                    for (name, member) in members {
                        let name = shortened(name, MAX_FIELD_CHARS);
                        let path = if field.is_empty() { name } else { format!("{field}.{name}") };
                        collect(member, &path, found);
                    }
                }
            }
        }
    }
}

fn named_field(error: &Value) -> Option<String> {
    if let Some(param) = error["param"].as_str() {
        return Some(param.to_owned());
    }
    let steps = error["loc"].as_array()?.iter().filter_map(Value::as_str);
    Some(steps.filter(|step| *step != "body").collect::<Vec<_>>().join("."))
}

impl ErrorMessage {
    fn cause(&self) -> Option<Cause> {
        let text = self.text.to_lowercase();
        if self.is_about_input_length(&text) {
            Some(Cause::InputTooLong)
        } else if has_any(&text, &["credit balance is too low", "insufficient balance"]) {
            Some(Cause::QuotaSpent)
        } else if has_any(&text, &["api key not valid", "pass a valid api key", "incorrect api key"]) {
            // Gemini and xAI answer a wrong key with a 400.
            Some(Cause::KeyRejected)
        } else {
            None
        }
    }

    /// `text` is the message's own, in lower case.
    fn is_about_input_length(&self, text: &str) -> bool {
        if has_any(text, &CONTEXT_PHRASES) {
            return true;
        }
        if !has_any(text, &EXCESS_PHRASES) {
            return false;
        }
        // Other fields can be too long as well, and compacting the history would not help with those.
        let last_field = self.field.rsplit('.').next().unwrap_or_default();
        if !last_field.is_empty() {
            return INPUT_FIELDS.contains(&last_field);
        }
        has_any(text, &INPUT_FIELDS) && !has_any(text, &OTHER_SUBJECTS)
    }
}

fn has_any(text: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| text.contains(part))
}

const CONTEXT_PHRASES: [&str; 9] = [
    "context length",
    "context window",
    "context size",
    "context limit",
    "maximum model length",
    "maximum prompt length",
    "model token limit",
    "range of input length",
    "reduce the length of the messages",
];
const EXCESS_PHRASES: [&str; 7] = [
    "too long",
    "no more than",
    "too many tokens",
    "too many input tokens",
    "token count",
    "max length",
    "tokens exceed",
];
const INPUT_FIELDS: [&str; 6] = ["content", "message", "messages", "input", "prompt", "text"];
const OTHER_SUBJECTS: [&str; 8] =
    ["tools", "tool_call", "call_id", ".name", "max_tokens", "output_tokens", "completion_tokens", "per minute"];

const MAX_MESSAGES: usize = 32;
const MAX_FIELD_CHARS: usize = 64;
