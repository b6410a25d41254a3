//! Rebyte's Agents API: its routes and rules.

mod session;

use serde_json::{Value, json};

pub(super) use self::session::Session;
use super::http::{HttpReply, HttpRequest, error, is_tool_name, list, only_fields, reply, require, text, words};
use super::responses::heard;
use super::{AGENT, Beat, MODEL, Message, Record, Shared, State, lock};

pub(super) fn handle(request: &HttpRequest, shared: &Shared) -> HttpReply {
    let state = &mut *shared.lock();
    if !request.has_bearer_key() {
        return error(401, "Incorrect API key.");
    } else if request.header("openai-beta") != "agents=v1" {
        return error(400, "The beta header is missing.");
    } else if let Some(receipt) = state.receipts.get(request.header("idempotency-key")) {
        return reply(200, receipt);
    }
    let answer = match (request.method(), request.route().as_slice()) {
        ("GET", ["agents"]) => Ok(reply(200, &json!({"data": [saved_agent()], "has_more": false}))),
        ("GET", ["agents", AGENT]) => Ok(reply(200, &saved_agent())),
        ("POST", ["agents", "sessions"]) => create(request, state, shared),
        ("DELETE", ["agents", "sessions", id]) if state.sessions.remove(*id).is_some() => Ok(reply(200, &json!({}))),
        ("POST", ["agents", "sessions", id, "events"]) => post(request, id, state, shared),
        ("GET", ["agents", "sessions", id, rest @ ..]) => {
            Ok(state.sessions.get_mut(*id).map_or_else(not_found, |session| read(request, session, rest)))
        }
        _ => Ok(not_found()),
    };
    answer.unwrap_or_else(|reason| error(400, &reason))
}

fn saved_agent() -> Value {
    let tools = json!([{"type": "web_search", "mode": "live", "allowed_domains": null}]);
    json!({"id": AGENT, "model": MODEL, "instructions": "You work for the shop.", "tools": tools, "reasoning": null})
}

fn not_found() -> HttpReply {
    error(404, "No such agent, session or route.")
}

fn create(request: &HttpRequest, state: &mut State, shared: &Shared) -> Result<HttpReply, String> {
    let body = &request.json;
    only_fields(body, "agent agent_id environment input metadata stream")?;
    let mut agent = if body["agent_id"] == AGENT { saved_agent() } else { json!({}) };
    if let Some(given) = body.get("agent") {
        only_fields(given, "model instructions tools reasoning text service_tier")?;
        list(&given["tools"]).iter().try_for_each(check_tool)?;
        for (field, value) in given.as_object().into_iter().flatten() {
            agent[field] = value.clone();
        }
    }
    if agent["model"] != MODEL {
        return Ok(not_found());
    }
    check_input(&body["input"])?;
    let tools = list(&agent["tools"]).iter().map(|tool| text(tool.get("name").unwrap_or(&tool["type"])).to_owned());
    let mut session = Session::new(format!("sess_{}", state.issue_id()), tools.collect());
    let (beats, record) =
        match accept(state, body, words(&agent["instructions"]) + &heard(&body["input"]), &session.tools) {
            Ok(accepted) => accepted,
            Err(refusal) => return Ok(*refusal),
        };
    let answer = if body["stream"] == true { session.subscribe() } else { reply(201, &session.view()) };
    session.announce("created");
    session.begin_turn();
    session.run(beats, record, shared);
    keep_receipt(request, state, session.view());
    state.sessions.insert(session.id.clone(), session);
    Ok(answer)
}

fn check_tool(tool: &Value) -> Result<(), String> {
    const RESERVED: &str = "exec_command write_stdin apply_patch view_image list_mcp_resources list_mcp_resource_templates \
        read_mcp_resource search_tools call_tool tool_search run_code";
    if tool["type"] != "function" {
        return Ok(());
    }
    only_fields(tool, "type name description parameters defer_loading")?;
    let name = text(&tool["name"]);
    let is_free = !name.starts_with("rebyte_") && RESERVED.split(' ').all(|reserved| reserved != name);
    require(is_tool_name(&tool["name"]) && is_free, "This name is illegal or reserved.")?;
    require(tool["description"].is_string() && tool["parameters"].is_object(), "A function needs every field.")
}

fn check_input(input: &Value) -> Result<(), String> {
    let is_known = |part: &Value| part["type"] == "input_text" || part["type"] == "input_image";
    let is_legal = |message: &Value| message["role"] == "user" && list(&message["content"]).iter().all(is_known);
    require(!list(input).is_empty() && list(input).iter().all(is_legal), "Send a user's text and images.")
}

fn post(request: &HttpRequest, id: &str, state: &mut State, shared: &Shared) -> Result<HttpReply, String> {
    let Some(session) = state.sessions.get(id) else { return Ok(not_found()) };
    let mut waiting = session.actions.clone();
    let mut heard_now = String::new();
    let mut cancels = false;
    let mut has_message = false;
    for event in list(&request.json["events"]) {
        match text(&event["type"]).trim_start_matches("agent.session.input.") {
            "cancel" => cancels = true,
            "message" => {
                check_input(&event["input"])?;
                require(!session.is_busy(), "This message would queue behind the active turn.")?;
                has_message = true;
                heard_now += &heard(&event["input"]);
            }
            "tool_result" => {
                let answers = |action: &Value| ["call_id", "turn_id"].iter().all(|field| action[field] == event[field]);
                waiting.remove(waiting.iter().position(answers).ok_or("Unknown pending tool call.")?);
                heard_now += &words(&event[if event["success"] == true { "output" } else { "error" }]);
            }
            _ => return Err("Unknown event.".to_owned()),
        }
    }
    let runs = !cancels && waiting.is_empty();
    let tools = session.tools.clone();
    let accepted = match runs.then(|| accept(state, &request.json, heard_now.clone(), &tools)).transpose() {
        Ok(accepted) => accepted,
        Err(refusal) => return Ok(*refusal),
    };
    let Some(session) = state.sessions.get_mut(id) else { return Ok(not_found()) };
    session.actions = waiting;
    match accepted {
        Some((beats, record)) => {
            lock(&record).heard.insert_str(0, &std::mem::take(&mut session.unread));
            if has_message {
                session.begin_turn();
            }
            session.run(beats, record, shared);
        }
        None => session.unread += &heard_now,
    }
    if cancels {
        session.cancel();
    }
    let receipt = json!({"turn_id": session.turn["id"]});
    keep_receipt(request, state, receipt.clone());
    Ok(reply(202, &receipt))
}

fn accept(
    state: &mut State,
    body: &Value,
    heard: String,
    tools: &[String],
) -> Result<(Vec<Beat>, Record), Box<HttpReply>> {
    let message = Message { kind: "rebyte", heard, tools: tools.to_vec(), body: body.clone(), ..Message::default() };
    state.accept(message).map(|(beats, record)| (beats.unwrap_or_default(), record))
}

fn keep_receipt(request: &HttpRequest, state: &mut State, receipt: Value) {
    let key = request.header("idempotency-key");
    if !key.is_empty() {
        state.receipts.insert(key.to_owned(), receipt);
    }
}

fn read(request: &HttpRequest, session: &mut Session, rest: &[&str]) -> HttpReply {
    match rest {
        [] => reply(200, &session.view()),
        ["events"] => session.subscribe(),
        ["turns"] => reply(200, &json!({"data": [session.turn], "has_more": false})),
        ["turns", id] if session.turn["id"] == *id => reply(200, &session.turn),
        // Pages are short, and not filtered by turn, as in Rebyte's older releases.
        ["items"] => {
            let after = request.query("after").and_then(|id| session.items.iter().position(|item| item["id"] == id));
            let rest = &session.items[after.map_or(0, |at| at + 1)..];
            reply(200, &json!({"data": rest[..rest.len().min(2)], "has_more": rest.len() > 2}))
        }
        _ => not_found(),
    }
}
