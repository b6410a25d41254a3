//! The rules of particular servers, beyond those that all share. Each is served at `/NAME/v1`.
//!
//! They are written from the sources that `vendors/dialects.toml` names, and do not read that file.

use serde_json::{Value, json};

use super::http::{HttpReply, HttpRequest, error, list, only_fields, reply, require, text};
use super::{KEY, MODEL};

pub(super) const NAMES: [&str; 11] =
    ["openai", "azure", "anthropic", "gemini", "mistral", "deepseek", "openrouter", "groq", "xai", "vllm", "ollama"];

/// Answers the routes of Azure's deployments. Returns `None` for a completion that may go ahead.
pub(super) fn azure_deployments(request: &HttpRequest) -> Option<HttpReply> {
    let path = request.head.uri.path();
    if request.query("api-version").is_none() {
        return Some(error(404, "Resource not found"));
    }
    if request.header("api-key") != KEY || !request.header("authorization").is_empty() {
        return Some(error(401, "Access denied due to invalid subscription key."));
    }
    if path == "/azure/openai/models" {
        return Some(reply(200, &json!({"data": [{"id": "a-model-to-deploy"}]})));
    }
    (path != format!("/azure/openai/deployments/{MODEL}/chat/completions")).then(|| error(404, "No such deployment."))
}

/// Answers with a page of Anthropic's list, which has the model on its second.
pub(super) fn anthropic_models(request: &HttpRequest) -> HttpReply {
    if request.header("x-api-key") != KEY {
        return error(401, "x-api-key header is required");
    }
    if request.header("anthropic-version").is_empty() {
        return error(400, "anthropic-version: header is required");
    }
    let id = if request.query("after_id") == Some("first") { MODEL } else { "first" };
    reply(200, &json!({"data": [{"id": id}], "has_more": id != MODEL, "last_id": id}))
}

pub(super) fn check(server: &str, body: &Value) -> Result<(), String> {
    let messages = list(&body["messages"]);
    let lacks = |field: &str| require(body.get(field).is_none(), &format!("{field} is not supported."));
    let format_or_tools = || {
        let has_both = body.get("response_format").is_some() && body.get("tools").is_some();
        require(!has_both, "A JSON format cannot be combined with tools.")
    };
    match server {
        "openai" | "azure" => lacks("max_tokens").and(only_message_fields(messages, "")),
        "gemini" => only_fields(body, GEMINI_FIELDS).and(format_or_tools()).and(check_signatures(messages)),
        "mistral" => {
            only_fields(body, MISTRAL_FIELDS).and(format_or_tools())?;
            only_parts(messages, "text image_url document_url thinking")?;
            only_message_fields(messages, "").and(check_alternation(messages))?;
            require(calls(messages).all(|call| is_nine_characters(text(&call["id"]))), BAD_ID)
        }
        "deepseek" => {
            require(body["response_format"]["type"] != "json_schema", "This response_format type is unavailable.")?;
            require(
                body["tool_choice"].is_null() || body["tool_choice"] == "auto",
                "This tool_choice is unsupported.",
            )?;
            let has_reasoning = |message: &Value| message["reasoning_content"].is_string();
            require(replies(messages).all(has_reasoning), "The reasoning_content must be passed back.")
        }
        "openrouter" => require(replies(messages).all(is_reasoning_signed), "Invalid signature in thinking block."),
        "groq" => {
            ["logit_bias", "logprobs", "top_logprobs", "verbosity"].into_iter().try_for_each(lacks)?;
            only_parts(messages, "text image_url")?;
            format_or_tools().and(only_message_fields(messages, "reasoning"))
        }
        "xai" => lacks("presence_penalty").and(lacks("frequency_penalty")).and(lacks("stop")),
        "vllm" => {
            let ends_well = |id: &str| id.get(id.len().saturating_sub(9)..).is_some_and(is_nine_characters);
            require(calls(messages).all(|call| ends_well(text(&call["id"]))), BAD_ID).and(check_alternation(messages))
        }
        "ollama" => only_parts(messages, "text image_url"),
        _ => Ok(()),
    }
}

/// Checks a request to a server's Responses route.
pub(super) fn check_responses(server: &str, body: &Value) -> Result<(), String> {
    let is_too_low = body["max_output_tokens"].as_u64().is_some_and(|limit| limit < 16);
    require(!is_too_low || server == "vllm", "max_output_tokens must be at least 16.")?;
    if matches!(server, "groq" | "ollama") {
        only_parts(list(&body["input"]), "input_text input_image")?;
    }
    Ok(())
}

/// Whether the model can call tools. vLLM and Ollama hold it to the format, and say nothing.
pub(super) fn can_call(server: &str, body: &Value) -> bool {
    !matches!(server, "vllm" | "ollama") || body.get("response_format").is_none()
}

/// Writes a piece of reasoning as the fields of a delta or a message.
pub(super) fn reasoning(server: &str, piece: &str) -> Value {
    match server {
        "openai" | "azure" | "anthropic" | "gemini" => json!({}),
        "mistral" => json!({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": piece}]}]}),
        "openrouter" => json!({"reasoning": piece, "reasoning_details": [detail("text", piece)]}),
        "groq" | "vllm" | "ollama" => json!({"reasoning": piece}),
        _ => json!({"reasoning_content": piece}),
    }
}

/// Makes the block with which OpenRouter signs all the reasoning before it.
pub(super) fn signing_detail(reasoning: &str) -> Value {
    detail("signature", &signature(reasoning))
}

/// Writes a call without its arguments. Gemini signs only the first of a reply.
pub(super) fn call(server: &str, id: Option<String>, name: &str, is_first: bool) -> Value {
    let id = if matches!(server, "mistral" | "vllm") { id.map(|id| format!("{id:0>9}")) } else { id };
    let mut call = json!({"id": id, "type": "function", "function": {"name": name, "arguments": ""}});
    if server == "gemini" && is_first {
        call["extra_content"] = json!({"google": {"thought_signature": signature(name)}});
    }
    call
}

fn detail(field: &str, value: &str) -> Value {
    json!({"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0, field: value})
}

fn signature(signed: &str) -> String {
    format!("signature-{}", signed.bytes().map(usize::from).sum::<usize>())
}

/// Gemini checks the first call of each reply since the user's last message.
fn check_signatures(messages: &[Value]) -> Result<(), String> {
    let current_turn = messages.iter().rev().take_while(|message| message["role"] != "user");
    for call in current_turn.filter_map(|message| message["tool_calls"].get(0)) {
        let given = text(&call["extra_content"]["google"]["thought_signature"]);
        let is_valid =
            given == signature(text(&call["function"]["name"])) || given == "skip_thought_signature_validator";
        require(is_valid, "Function call is missing a thought_signature.")?;
    }
    Ok(())
}

fn is_reasoning_signed(message: &Value) -> bool {
    let details = list(&message["reasoning_details"]);
    let is_signed = |detail: &Value| detail["signature"] == signature(text(&detail["text"]));
    details.iter().all(is_signed) && (message.get("reasoning").is_none() || !details.is_empty())
}

fn check_alternation(messages: &[Value]) -> Result<(), String> {
    let mut previous = "system";
    for role in messages.iter().map(|message| text(&message["role"])).filter(|role| *role != "system") {
        let may_follow = match role {
            "user" => matches!(previous, "system" | "assistant"),
            "assistant" => matches!(previous, "user" | "tool"),
            _ => true,
        };
        require(may_follow, &format!("Unexpected role '{role}' after role '{previous}'"))?;
        previous = role;
    }
    Ok(())
}

/// Refuses a part whose type is not among the names in `allowed`, which spaces separate.
fn only_parts(messages: &[Value], allowed: &str) -> Result<(), String> {
    let mut parts = messages.iter().flat_map(|message| list(&message["content"]));
    require(parts.all(|part| allowed.split(' ').any(|kind| part["type"] == kind)), "invalid message format")
}

fn only_message_fields(messages: &[Value], more: &str) -> Result<(), String> {
    let allowed = format!("role content tool_calls tool_call_id {more}");
    messages.iter().try_for_each(|message| only_fields(message, &allowed))?;
    calls(messages).try_for_each(|call| only_fields(call, "id type function"))
}

fn replies(messages: &[Value]) -> impl Iterator<Item = &Value> {
    messages.iter().filter(|message| message["role"] == "assistant")
}

fn calls(messages: &[Value]) -> impl Iterator<Item = &Value> {
    messages.iter().flat_map(|message| list(&message["tool_calls"]))
}

fn is_nine_characters(id: &str) -> bool {
    id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

const BAD_ID: &str = "A call's id must be a-z, A-Z, 0-9, with a length of 9.";
const GEMINI_FIELDS: &str = "model messages stream stream_options tools tool_choice parallel_tool_calls response_format \
    temperature top_p presence_penalty max_tokens max_completion_tokens stop reasoning_effort service_tier user";
const MISTRAL_FIELDS: &str = "model messages stream tools tool_choice parallel_tool_calls response_format temperature \
    top_p presence_penalty frequency_penalty max_tokens stop random_seed reasoning_effort";
