//! A server of Anthropic's Messages API. It binds each block of thinking to all that stood before it.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::http::{HttpReply, HttpRequest, is_tool_name, list, only_fields, reply, require, text, words};
use super::playback::{self, ReplyEncoder};
use super::{Beat, KEY, MODEL, Message, Shared};

pub(super) async fn handle(request: &HttpRequest, state: &Shared) -> HttpReply {
    match (request.method(), request.route().as_slice()) {
        _ if request.header("x-api-key") != KEY => error(401, "authentication_error", "The key is wrong."),
        _ if request.header("anthropic-version").is_empty() => error(400, INVALID, "The version is required."),
        ("GET", ["models", MODEL]) => reply(200, &json!({"type": "model", "id": MODEL})),
        ("POST", ["messages"]) if request.json["model"] == MODEL => answer(&request.json, state).await,
        _ => error(404, "not_found_error", "No such model or route."),
    }
}

async fn answer(body: &Value, state: &Shared) -> HttpReply {
    if let Err(reason) = check_settings(body).and_then(|()| check_messages(body)) {
        return error(400, INVALID, &reason);
    }
    let messages = list(&body["messages"]);
    let blocks = messages.iter().flat_map(|message| list(&message["content"]));
    let said: String = blocks.map(|block| words(block.get("content").unwrap_or(&block["text"]))).collect();
    let heard = words(&body["system"]) + &said;
    let tools = list(&body["tools"]).iter().map(|tool| text(&tool["name"]).to_owned()).collect();
    let message = Message { kind: "messages", heard, tools, body: body.clone(), ..Message::default() };
    let accepted = state.lock().accept(message);
    let stream = body["stream"] == true;
    let encoder = Events { stream, prefix: prefix(body, messages.len()), ..Events::default() };
    match accepted {
        Ok((beats, record)) => playback::start(beats.unwrap_or_default(), encoder, stream, record).await,
        Err(refusal) => *refusal,
    }
}

fn check_settings(body: &Value) -> Result<(), String> {
    only_fields(body, "model messages system max_tokens stream tools tool_choice thinking output_config metadata")?;
    let max_tokens = body["max_tokens"].as_u64().ok_or("max_tokens is required.")?;
    let choice = text(&body["tool_choice"]["type"]);
    require(choice.is_empty() || !list(&body["tools"]).is_empty(), "tool_choice needs tools.")?;
    for tool in list(&body["tools"]) {
        only_fields(tool, "name description input_schema")?;
        require(is_tool_name(&tool["name"]), "A tool needs a legal name.")?;
        require(tool["input_schema"]["type"] == "object", "A tool's schema has the type object.")?;
        let has_combinator = ["anyOf", "oneOf", "allOf"].iter().any(|name| tool["input_schema"].get(name).is_some());
        require(!has_combinator, "A tool's schema has no anyOf, oneOf or allOf at its root.")?;
    }
    if let Some(budget) = body["thinking"]["budget_tokens"].as_u64() {
        require((1024..max_tokens).contains(&budget), "The budget is at least 1024, and below max_tokens.")?;
        require(!["any", "tool"].contains(&choice), "No call can be forced beside a budget.")?;
    }
    let effort = text(&body["output_config"]["effort"]);
    require(["", "low", "medium", "high", "xhigh", "max"].contains(&effort), "Unknown effort.")?;
    body["output_config"]["format"].get("schema").map_or(Ok(()), check_schema)
}

fn check_schema(schema: &Value) -> Result<(), String> {
    only_fields(schema, "type title description properties required additionalProperties items anyOf enum const")?;
    require(schema["type"] != "object" || schema["additionalProperties"] == false, "An object must be closed.")?;
    let properties = schema["properties"].as_object().into_iter().flat_map(|properties| properties.values());
    properties.chain(schema.get("items")).chain(list(&schema["anyOf"])).try_for_each(check_schema)
}

fn check_messages(body: &Value) -> Result<(), String> {
    let messages = list(&body["messages"]);
    require(messages.len() % 2 == 1, "The user has the first and the last message.")?;
    let mut open_calls: Vec<&Value> = Vec::new();
    for (at, message) in messages.iter().enumerate() {
        require(message["role"] == ["user", "assistant"][at % 2], "The roles take turns.")?;
        let blocks = list(&message["content"]);
        require(!blocks.is_empty(), "A message needs content.")?;
        let results = blocks.iter().take_while(|block| block["type"] == "tool_result");
        require(results.map(|result| &result["tool_use_id"]).eq(open_calls), "Each call's result must come next.")?;
        open_calls = blocks.iter().filter(|block| block["type"] == "tool_use").map(|call| &call["id"]).collect();
        for block in blocks.iter().flat_map(|block| list(&block["content"]).iter().chain([block])) {
            check_block(block, || prefix(body, at))?;
        }
        let opens_loop = at + 2 == messages.len() && !open_calls.is_empty();
        let must_think = opens_loop && body["thinking"]["type"] == "enabled";
        require(!must_think || blocks[0]["type"] == "thinking", "A tool loop must start with a thinking block.")?;
    }
    Ok(())
}

fn check_block(block: &Value, prefix: impl Fn() -> u64) -> Result<(), String> {
    let media_type = text(&block["source"]["media_type"]);
    match text(&block["type"]) {
        "text" => require(!text(&block["text"]).trim().is_empty(), "A text may not be blank."),
        "image" => {
            require(["image/jpeg", "image/png", "image/gif", "image/webp"].contains(&media_type), "No such image.")
        }
        "document" => require(media_type == "application/pdf", "A document is a PDF."),
        "tool_use" => {
            require(is_tool_name(&block["id"]) && is_tool_name(&block["name"]), "A call has a legal id and name.")?;
            require(block["input"].is_object(), "A call's input is an object.")
        }
        "thinking" => require(
            block["signature"] == signature(prefix(), text(&block["thinking"])),
            "The signature of a thinking block does not match.",
        ),
        "tool_result" | "redacted_thinking" => Ok(()),
        other => Err(format!("Unknown type: {other}.")),
    }
}

/// Hashes the instructions and this many messages, without their marks for the cache.
fn prefix(body: &Value, messages: usize) -> u64 {
    let mut hasher = DefaultHasher::new();
    let earlier = list(&body["messages"]).iter().take(messages).flat_map(|message| list(&message["content"]));
    let fields = list(&body["system"]).iter().chain(earlier).filter_map(Value::as_object).flatten();
    fields.filter(|(name, _)| *name != "cache_control").for_each(|(_, value)| value.to_string().hash(&mut hasher));
    hasher.finish()
}

fn signature(prefix: u64, thinking: &str) -> String {
    let mut hasher = DefaultHasher::new();
    (prefix, thinking).hash(&mut hasher);
    format!("{:016x}==", hasher.finish())
}

#[derive(Default)]
struct Events {
    stream: bool,
    prefix: u64,
    has_started: bool,
    blocks: Vec<Value>,
    open: Option<Value>,
}

impl ReplyEncoder for Events {
    fn encode(&mut self, beat: Beat) -> String {
        let events = match beat {
            Beat::Text(text) => self.add_words("text", &text),
            Beat::Reasoning(text) => self.add_words("thinking", &text),
            Beat::Call { id, name, input } => {
                let id = id.unwrap_or_else(|| format!("toolu_{}", self.blocks.len()));
                let mut events = self.start(json!({"type": "tool_use", "id": id, "name": name, "input": {}}));
                for piece in input.split_inclusive(':') {
                    events += &self.delta(&json!({"type": "input_json_delta", "partial_json": piece}));
                }
                if let Some(call) = &mut self.open {
                    call["input"] = serde_json::from_str(&input).unwrap_or_else(|_| input.into());
                }
                events
            }
            Beat::Item(block) => self.start(block),
            _ => String::new(),
        };
        self.opening() + &events
    }

    fn end(&mut self, how: Option<Beat>) -> String {
        if let Some(Beat::Fail) = how {
            let failure = json!({"type": "error", "error": {"type": "api_error", "message": "A scripted failure."}});
            return if self.stream { frame(&failure) } else { failure.to_string() };
        }
        let events = self.opening() + &self.stop();
        let reason = match how {
            Some(_) => "max_tokens",
            None if self.blocks.iter().any(|block| block["type"] == "tool_use") => "tool_use",
            None => "end_turn",
        };
        if !self.stream {
            return json!({"type": "message", "content": self.blocks, "stop_reason": reason, "usage": usage(5)})
                .to_string();
        }
        let ending = json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 5}});
        events + &frame(&ending) + &frame(&json!({"type": "message_stop"}))
    }
}

impl Events {
    fn opening(&mut self) -> String {
        if std::mem::replace(&mut self.has_started, true) {
            return String::new();
        }
        let message = json!({"type": "message", "content": [], "stop_reason": null, "usage": usage(1)});
        frame(&json!({"type": "message_start", "message": message})) + &frame(&json!({"type": "ping"}))
    }

    /// Adds to a block of text or thinking. Its field has the name of its type.
    fn add_words(&mut self, kind: &str, more: &str) -> String {
        let is_open = self.open.as_ref().is_some_and(|block| block["type"] == kind);
        let start = if is_open { String::new() } else { self.start(json!({"type": kind, kind: ""})) };
        if let Some(block) = &mut self.open {
            block[kind] = format!("{}{more}", text(&block[kind])).into();
        }
        start + &self.delta(&json!({"type": format!("{kind}_delta"), kind: more}))
    }

    fn start(&mut self, block: Value) -> String {
        let stop = self.stop();
        let start = json!({"type": "content_block_start", "index": self.blocks.len(), "content_block": block});
        self.open = Some(block);
        stop + &frame(&start)
    }

    fn delta(&self, delta: &Value) -> String {
        frame(&json!({"type": "content_block_delta", "index": self.blocks.len(), "delta": delta}))
    }

    fn stop(&mut self) -> String {
        let Some(mut block) = self.open.take() else { return String::new() };
        let mut events = String::new();
        if block["type"] == "thinking" {
            block["signature"] = signature(self.prefix, text(&block["thinking"])).into();
            events = self.delta(&json!({"type": "signature_delta", "signature": block["signature"]}));
        }
        events += &frame(&json!({"type": "content_block_stop", "index": self.blocks.len()}));
        self.blocks.push(block);
        events
    }
}

fn usage(output: u64) -> Value {
    json!({"input_tokens": 1, "cache_read_input_tokens": 6, "cache_creation_input_tokens": 3, "output_tokens": output})
}

fn frame(event: &Value) -> String {
    format!("event: {}\ndata: {event}\n\n", text(&event["type"]))
}

fn error(status: u16, kind: &str, message: &str) -> HttpReply {
    reply(status, &json!({"type": "error", "error": {"type": kind, "message": message}}))
}

const INVALID: &str = "invalid_request_error";
