//! A Chat Completions server, as strict about its history as OpenAI and the common chat templates together.

use serde_json::{Map, Value, json};

use super::http::{HttpReply, HttpRequest, error, is_tool_name, list, reply, require, text, words};
use super::playback::{self, ReplyEncoder};
use super::{Beat, MODEL, Message, Shared, dialects, logprobs};

pub(super) async fn handle(request: &HttpRequest, state: &Shared) -> HttpReply {
    let body = &request.json;
    let server = dialects::NAMES.into_iter().find(|name| *name == request.vendor()).unwrap_or("chat");
    match (request.method(), request.route().as_slice()) {
        (_, []) if server == "azure" => match dialects::azure_deployments(request) {
            Some(answer) => answer,
            None => complete(server, body, state).await,
        },
        ("GET", ["models"]) if server == "anthropic" => dialects::anthropic_models(request),
        // Like a local server, it needs no key.
        _ if !request.has_bearer_key() && !request.header("authorization").is_empty() => {
            error(401, "Incorrect API key.")
        }
        ("GET", ["models"]) => reply(200, &json!({"object": "list", "data": [{"id": MODEL}]})),
        ("POST", ["chat", "completions"]) if body["model"] == MODEL => complete(server, body, state).await,
        ("POST", ["embeddings"]) if body["model"] == MODEL => embed(server, body, state),
        _ => error(404, "No such model or route."),
    }
}

/// A text's vector is its length and a half. Like some local servers, it always answers with numbers.
fn embed(server: &'static str, body: &Value, state: &Shared) -> HttpReply {
    let message = Message { kind: server, body: body.clone(), ..Message::default() };
    if let Err(refusal) = state.lock().accept(message) {
        return *refusal;
    }
    let texts = if body["input"].is_array() { list(&body["input"]) } else { std::slice::from_ref(&body["input"]) };
    let entry = |(index, input)| json!({"index": index, "embedding": [text(input).len(), 0.5]});
    let data: Value = texts.iter().enumerate().map(entry).collect();
    reply(200, &json!({"data": data, "model": MODEL, "usage": {"prompt_tokens": texts.len()}}))
}

async fn complete(server: &'static str, body: &Value, state: &Shared) -> HttpReply {
    if let Err(reason) = check_options(body).and_then(|()| check_messages(list(&body["messages"]))) {
        return error(400, &reason);
    }
    if let Err(reason) = dialects::check(server, body) {
        return error(if server == "mistral" { 422 } else { 400 }, &reason);
    }
    let heard = list(&body["messages"]).iter().map(|message| words(&message["content"])).collect();
    let tools = list(&body["tools"]).iter().map(|tool| text(&tool["function"]["name"]).to_owned()).collect();
    let accepted =
        state.lock().accept(Message { kind: server, heard, tools, body: body.clone(), ..Message::default() });
    let stream = body["stream"] == true;
    let with_usage = body["stream_options"]["include_usage"] == true || server == "mistral";
    let top_logprobs = (body["logprobs"] == true).then(|| body["top_logprobs"].as_u64().unwrap_or(0));
    let encoder = Chunks {
        server,
        stream,
        with_usage,
        top_logprobs,
        can_call: dialects::can_call(server, body),
        ..Chunks::default()
    };
    match accepted {
        Ok((beats, record)) => playback::start(beats.unwrap_or_default(), encoder, stream, record).await,
        Err(refusal) => *refusal,
    }
}

fn check_options(body: &Value) -> Result<(), String> {
    let tools = list(&body["tools"]);
    let has = |field| body.get(field).is_some();
    let names_tools = ["tools", "tool_choice", "parallel_tool_calls"].into_iter().any(has);
    require(!names_tools || (1..=128).contains(&tools.len()), "Tool options need 1 to 128 tools.")?;
    let is_function = |tool: &Value| tool["type"] == "function" && is_tool_name(&tool["function"]["name"]);
    require(tools.iter().all(is_function), "Each tool is a function with a legal name.")?;
    require(body["logprobs"] == true || !has("top_logprobs"), "top_logprobs needs logprobs.")?;
    let mentions_json =
        list(&body["messages"]).iter().any(|message| words(&message["content"]).to_lowercase().contains("json"));
    let is_json_mode = body["response_format"]["type"] == "json_object";
    require(mentions_json || !is_json_mode, "'messages' must contain the word 'json'.")?;
    require(body["stream"] == true || !has("stream_options"), "stream_options needs a stream.")
}

fn check_messages(messages: &[Value]) -> Result<(), String> {
    let mut open_calls: Vec<&Value> = Vec::new();
    for (at, message) in messages.iter().enumerate() {
        let role = text(&message["role"]);
        let calls = list(&message["tool_calls"]);
        require(["system", "user", "assistant", "tool"].contains(&role), "Unknown role.")?;
        require(role != "system" || at == 0, "A system message must come first.")?;
        require(!message["content"].is_null() || !calls.is_empty(), "A message needs content or calls.")?;
        let has_known_detail = |part: &Value| ["", "auto", "low", "high"].contains(&text(&part["image_url"]["detail"]));
        require(list(&message["content"]).iter().all(has_known_detail), "An image's detail is auto, low or high.")?;
        if role == "tool" {
            require(message["content"].is_string(), "A tool's message holds only text.")?;
            let answered = open_calls.iter().position(|id| **id == message["tool_call_id"]);
            open_calls.remove(answered.ok_or("A tool's message must answer a call just before it.")?);
            continue;
        }
        require(open_calls.is_empty(), "Calls must be followed by their results.")?;
        for call in calls {
            require((1..=40).contains(&text(&call["id"]).len()), "A call's id has 1 to 40 characters.")?;
            let arguments = serde_json::from_str::<Map<String, Value>>(text(&call["function"]["arguments"]));
            require(
                is_tool_name(&call["function"]["name"]) && arguments.is_ok(),
                "A call has a legal name and an object.",
            )?;
            open_calls.push(&call["id"]);
        }
    }
    require(open_calls.is_empty() && !messages.is_empty(), "The history must end with something to answer.")
}

#[derive(Default)]
struct Chunks {
    server: &'static str,
    can_call: bool,
    stream: bool,
    with_usage: bool,
    text: String,
    reasoning: String,
    calls: Vec<Value>,
    /// How many alternatives each token has, if log probabilities are asked for.
    top_logprobs: Option<u64>,
    tokens: Vec<Value>,
}

impl ReplyEncoder for Chunks {
    fn encode(&mut self, beat: Beat) -> String {
        let delta = |delta: Value| frame(&json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]}));
        match beat {
            Beat::Text(text) => {
                self.text += &text;
                self.with_tokens(json!({"content": text}), &text)
            }
            Beat::Reasoning(text) => {
                self.reasoning += &text;
                // vLLM and llama.cpp list the tokens of reasoning too.
                self.with_tokens(dialects::reasoning(self.server, &text), &text)
            }
            Beat::Call { id, name, input } if self.can_call => {
                let index = self.calls.len();
                let mut opening = dialects::call(self.server, id, &name, index == 0);
                let mut whole = opening.clone();
                whole["function"]["arguments"] = input.as_str().into();
                self.calls.push(whole);
                opening["index"] = index.into();
                let pieces =
                    input.split_inclusive(':').map(|piece| json!({"index": index, "function": {"arguments": piece}}));
                [opening].into_iter().chain(pieces).map(|call| delta(json!({"tool_calls": [call]}))).collect()
            }
            _ => String::new(),
        }
    }

    fn end(&mut self, how: Option<Beat>) -> String {
        let reason = match how {
            Some(Beat::Fail) => {
                let failure = json!({"error": {"message": "A scripted failure.", "type": "server_error"}});
                return if self.stream { frame(&failure) } else { failure.to_string() };
            }
            Some(_) => "length",
            None if self.calls.is_empty() => "stop",
            None => "tool_calls",
        };
        let usage = json!({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15});
        if !self.stream {
            let logprobs = self.top_logprobs.map(|_| json!({"content": self.tokens}));
            let choice = json!({"index": 0, "message": self.message(), "logprobs": logprobs, "finish_reason": reason});
            return json!({"choices": [choice], "usage": usage}).to_string();
        }
        let mut last_delta = json!({});
        if self.signs_reasoning() {
            last_delta["reasoning_details"] = json!([dialects::signing_detail(&self.reasoning)]);
        }
        let ending = frame(&json!({"choices": [{"index": 0, "delta": last_delta, "finish_reason": reason}]}));
        let usage = if self.with_usage { frame(&json!({"choices": [], "usage": usage})) } else { String::new() };
        ending + &usage + "data: [DONE]\n\n"
    }
}

impl Chunks {
    /// Writes the chunk for a delta that has this text.
    fn with_tokens(&mut self, delta: Value, text: &str) -> String {
        let mut choice = json!({"index": 0, "delta": delta, "finish_reason": null});
        if self.top_logprobs.is_some() {
            let tokens = logprobs::of_text(text, self.top_logprobs);
            choice["logprobs"] = json!({"content": tokens});
            self.tokens.extend(tokens);
        }
        frame(&json!({"choices": [choice]}))
    }

    /// Writes the whole reply as one message.
    fn message(&self) -> Value {
        let mut message = json!({});
        if !self.reasoning.is_empty() {
            message = dialects::reasoning(self.server, &self.reasoning);
        }
        if self.signs_reasoning() {
            message["reasoning_details"][0]["signature"] =
                dialects::signing_detail(&self.reasoning)["signature"].take();
        }
        match &mut message["content"] {
            Value::Array(parts) => parts.push(json!({"type": "text", "text": self.text})),
            content => *content = self.text.as_str().into(),
        }
        message["role"] = "assistant".into();
        message["tool_calls"] = self.calls.clone().into();
        message
    }

    fn signs_reasoning(&self) -> bool {
        self.server == "openrouter" && !self.reasoning.is_empty()
    }
}

fn frame(chunk: &Value) -> String {
    format!("data: {chunk}\n\n")
}
