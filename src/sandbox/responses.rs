//! A Responses server that stores nothing, and the encoder that Rebyte's earlier API shares with it.

use serde_json::{Value, json};

use super::http::{HttpReply, HttpRequest, error, is_tool_name, list, reply, require, text, words};
use super::playback::{self, ReplyEncoder};
use super::{Beat, MODEL, Message, Shared, dialects, logprobs, tool_search};

pub(super) async fn handle(request: &HttpRequest, state: &Shared) -> HttpReply {
    let body = &request.json;
    match (request.method(), request.route().as_slice()) {
        _ if !request.has_bearer_key() => error(401, "Incorrect API key."),
        ("GET", ["models"]) => reply(200, &json!({"object": "list", "data": [{"id": MODEL}]})),
        ("POST", ["responses"]) if body["model"] == MODEL => create(request.vendor(), body, state).await,
        _ => error(404, "No such model or route."),
    }
}

async fn create(server: &str, body: &Value, state: &Shared) -> HttpReply {
    if let Err(reason) = check(body).and_then(|()| dialects::check_responses(server, body)) {
        return error(400, &reason);
    }
    let name = |tool: &Value| text(tool.get("name").unwrap_or(&tool["type"])).to_owned();
    let heard = words(&body["instructions"]) + &heard(&body["input"]);
    let tools = list(&body["tools"]).iter().map(name).collect();
    let accepted =
        state.lock().accept(Message { kind: "responses", heard, tools, body: body.clone(), ..Message::default() });
    let stream = body["stream"] == true;
    let wants_logprobs = list(&body["include"]).contains(&json!("message.output_text.logprobs"));
    let events = Events {
        tools: list(&body["tools"]).to_vec(),
        top_logprobs: wants_logprobs.then(|| body["top_logprobs"].as_u64().unwrap_or(0)),
        ..Events::new(stream, None)
    };
    match accepted {
        Ok((beats, record)) => playback::start(beats.unwrap_or_default(), events, stream, record).await,
        Err(refusal) => *refusal,
    }
}

pub(super) fn heard(input: &Value) -> String {
    let items = list(input).iter().filter(|item| item["type"] != "reasoning");
    input
        .as_str()
        .map_or_else(|| items.map(|item| words(&item["content"]) + &words(&item["output"])).collect(), str::to_owned)
}

fn check(body: &Value) -> Result<(), String> {
    let refers_back = ["previous_response_id", "conversation"].into_iter().any(|field| body.get(field).is_some());
    require(body["store"] == false && !refers_back, "Nothing is stored here.")?;
    let is_legal = |tool: &Value| tool["type"] != "function" || is_tool_name(&tool["name"]);
    require(list(&body["tools"]).iter().all(is_legal), "A function needs a legal name.")?;
    let input = list(&body["input"]);
    tool_search::check(body)?;
    let mentions_json = input.iter().any(|item| words(&item["content"]).to_lowercase().contains("json"));
    let is_json_mode = body["text"]["format"]["type"] == "json_object";
    require(mentions_json || !is_json_mode, "Response input messages must contain the word 'json'.")?;
    let mut open_calls = Vec::new();
    for (at, item) in input.iter().enumerate() {
        match text(&item["type"]) {
            "item_reference" => return Err("Nothing is stored here.".to_owned()),
            "function_call" | "custom_tool_call" => open_calls.push(&item["call_id"]),
            "function_call_output" => {
                open_calls.remove(
                    open_calls.iter().position(|id| **id == item["call_id"]).ok_or("No call has this output's id.")?,
                );
            }
            "reasoning" => require(
                input.get(at + 1).is_some_and(|next| next["role"] != "user"),
                "Reasoning must lead to an item.",
            )?,
            _ => {}
        }
    }
    require(open_calls.is_empty(), "A call lacks its output.")
}

pub(super) struct Events {
    stream: bool,
    response: Value,
    done: Vec<Value>,
    /// A message or reasoning item that is still growing: its type and text.
    open: Option<(&'static str, String)>,
    /// The tokens of that message.
    tokens: Vec<Value>,
    unsent: String,
    tools: Vec<Value>,
    /// How many alternatives each token has, if log probabilities are asked for.
    top_logprobs: Option<u64>,
}

impl ReplyEncoder for Events {
    fn encode(&mut self, beat: Beat) -> String {
        match beat {
            Beat::Text(text) => self.grow("message", "output_text", &text),
            Beat::Reasoning(text) => self.grow("reasoning", "reasoning_summary_text", &text),
            Beat::Call { id, name, input } => {
                let call = json!({"type": "function_call", "call_id": id, "name": name, "arguments": input});
                for item in tool_search::items_for(call, &self.tools) {
                    self.add(item);
                }
            }
            Beat::Item(item) => self.add(item),
            _ => {}
        }
        std::mem::take(&mut self.unsent)
    }

    fn end(&mut self, how: Option<Beat>) -> String {
        self.close();
        let (status, field, value) = match how {
            Some(Beat::Fail) => ("failed", "error", json!({"code": "server_error", "message": "A scripted failure."})),
            Some(_) => ("incomplete", "incomplete_details", json!({"reason": "max_output_tokens"})),
            None => ("completed", "error", Value::Null),
        };
        let mut response = self.response.take();
        response["status"] = json!(status);
        response["output"] = json!(self.done);
        response[field] = value;
        if !self.stream {
            return response.to_string();
        }
        self.emit(status, "response", response);
        std::mem::take(&mut self.unsent) + "data: [DONE]\n\n"
    }
}

impl Events {
    /// Only Rebyte has a conversation, and it reports no usage.
    pub(super) fn new(stream: bool, conversation: Option<&str>) -> Self {
        let (field, value) = match conversation {
            Some(id) => ("conversation", json!({"id": id})),
            None => ("usage", json!({"input_tokens": 10, "output_tokens": 5, "total_tokens": 15})),
        };
        let response = json!({"id": "resp_vendor", "object": "response", "status": "in_progress", field: value});
        let mut events = Self {
            stream,
            response: response.clone(),
            done: Vec::new(),
            open: None,
            tokens: Vec::new(),
            unsent: String::new(),
            tools: Vec::new(),
            top_logprobs: None,
        };
        events.emit("created", "response", response);
        events
    }

    fn grow(&mut self, kind: &'static str, event: &str, delta: &str) {
        if self.open.as_ref().is_none_or(|(open, _)| *open != kind) {
            self.close();
            self.emit("output_item.added", "item", json!({"type": kind}));
        }
        self.open.get_or_insert((kind, String::new())).1 += delta;
        let mut event = json!({"type": format!("response.{event}.delta"), "delta": delta});
        if kind == "message" && self.top_logprobs.is_some() {
            let tokens = logprobs::of_text(delta, self.top_logprobs);
            event["logprobs"] = json!(tokens);
            self.tokens.extend(tokens);
        }
        self.send(&event);
    }

    fn close(&mut self) {
        match self.open.take() {
            Some((kind @ "message", text)) => {
                let part = json!({"type": "output_text", "text": text, "logprobs": std::mem::take(&mut self.tokens)});
                self.add(json!({"type": kind, "role": "assistant", "content": [part]}));
            }
            Some((kind, text)) => self.add(
                json!({"type": kind, "summary": [{"text": text}], "encrypted_content": format!("secret of {text}")}),
            ),
            None => {}
        }
    }

    fn add(&mut self, item: Value) {
        self.close();
        self.emit("output_item.done", "item", item.clone());
        self.done.push(item);
    }

    fn emit(&mut self, kind: &str, field: &str, value: Value) {
        self.send(&json!({"type": format!("response.{kind}"), field: value}));
    }

    fn send(&mut self, event: &Value) {
        self.unsent += &format!("event: {}\ndata: {event}\n\n", text(&event["type"]));
    }
}
