//! `demo`: the real bridge against the sandbox, with both sides of each hop shown.

use std::time::Duration;

use http_body_util::Full;
use hyper::Request;
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use super::print;
use crate::config::{Config, DEFAULT_LISTEN};
use crate::http::{HttpClient, read_body};
use crate::sandbox::{self, Sandbox};
use crate::server::{Server, Stops};

pub(super) async fn run(once: bool, listen: Option<String>) -> Result<(), String> {
    let sandbox = Sandbox::start().await.map_err(|cause| format!("cannot start the sandbox: {cause}"))?;
    let listen = listen.unwrap_or_else(|| if once { "127.0.0.1:0".to_owned() } else { DEFAULT_LISTEN.to_string() });
    let config = Config::demo(&sandbox.base_url(), sandbox::KEY, sandbox::CHATBOT, listen)?;
    let stop = Stops::listen()?;
    let server = Server::bind(&config, crate::api::API).await?;
    let base_url = format!("http://{}/v1", crate::config::reachable(server.address()));
    let serving = tokio::spawn(server.run(stop, None));

    print(INTRODUCTION);
    let key =
        config.tenants.first().and_then(|tenant| tenant.keys.first()).map_or("unused", |key| key.value.expose_secret());
    let application = Application {
        client: HttpClient::new(None, Duration::from_secs(5))?,
        base_url: &base_url,
        key,
        sandbox: &sandbox,
    };
    application.tool_loop().await?;
    if once {
        return Ok(());
    }
    let inspector = match config.inspector {
        Some(_) => format!("Look inside each turn at {}/inspect", base_url.trim_end_matches("/v1")),
        None => "To look inside each turn at /inspect, set BRIDGE_INSPECTOR_KEY too.".to_owned(),
    };
    let header = if config.tenants.is_empty() { "" } else { r#" -H "Authorization: Bearer $BRIDGE_API_KEY""# };
    print(format_args!(
        "\nStill serving the scripted model \"demo\" at {base_url}. Stop with Ctrl-C. Try:\n\n  \
         curl {base_url}/responses{header} -d '{{\"model\": \"demo\", \"input\": \"Hello\"}}'\n\n{inspector}\n"
    ));
    crate::observe::start_logging()?;
    serving.await.map_err(|cause| cause.to_string())
}

/// The client that the demo plays.
struct Application<'a> {
    client: HttpClient,
    base_url: &'a str,
    key: &'a str,
    sandbox: &'a Sandbox,
}

impl Application<'_> {
    async fn tool_loop(&self) -> Result<(), String> {
        let parameters =
            json!({"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]});
        let tool = json!({"type": "function", "name": "get_order", "description": "Look up an order.", "parameters": parameters});
        print("\n== Turn 1: the model asks for a tool ==");
        let first =
            self.turn(json!({"model": "demo", "input": "When will order A1024 arrive?", "tools": [tool]})).await?;
        let call =
            first["output"].as_array().and_then(|output| output.last()).ok_or("the first response has no output")?;
        print(format_args!(
            "\nMaiAgent camel-cased the argument. The application gets {} as it declared.",
            text(&call["arguments"])?
        ));

        print("\n== Turn 2: the application ran get_order, and sends the result without repeating its tools ==");
        let result = json!({"status": "shipped", "arrives": "Friday"}).to_string();
        let output = json!({"type": "function_call_output", "call_id": call["call_id"], "output": result});
        let second =
            self.turn(json!({"model": "demo", "previous_response_id": first["id"], "input": [output]})).await?;
        print("\nThe bridge continued the same conversation, wrote the result as text, and sent clientTools again.");
        print(format_args!("\nAnswer: {}", text(&second["output"][0]["content"][0]["text"])?));
        Ok(())
    }

    /// Posts one request to the bridge, prints its four hops, and returns the response.
    async fn turn(&self, body: Value) -> Result<Value, String> {
        let request = Request::post(format!("{}/responses", self.base_url))
            .header(AUTHORIZATION, format!("Bearer {}", self.key))
            .header(CONTENT_TYPE, "application/json")
            .body(Full::from(body.to_string()));
        let reply =
            self.client.send(request.map_err(|cause| cause.to_string())?).await.map_err(|failure| failure.cause)?;
        let (head, reply) = reply.into_parts();
        let reply = read_body(reply, 1 << 20).await.map_err(|cause| cause.to_string())?;
        let response: Value = serde_json::from_slice(&reply).map_err(|cause| cause.to_string())?;
        let hop = self.sandbox.messages().pop().filter(|_| head.status.is_success());
        let hop = hop.ok_or_else(|| format!("the bridge answered {}: {response}", head.status))?;

        let thread = head.headers.get("x-bridge-thread").and_then(|thread| thread.to_str().ok()).unwrap_or_default();
        let shown = json!({"id": response["id"], "status": response["status"], "output": response["output"]});
        show("application -> bridge", "POST /v1/responses", &body);
        show("bridge -> MaiAgent", "POST /api/v1/chatbots/{id}/completions/", &hop.body);
        show("MaiAgent -> bridge", "scripted", &serde_json::from_str(&hop.reply).map_err(|cause| cause.to_string())?);
        show("bridge -> application", &format!("x-bridge-thread: {thread}; other fields left out"), &shown);
        Ok(response)
    }
}

fn text(value: &Value) -> Result<&str, String> {
    value.as_str().ok_or_else(|| format!("expected text in the response, and found {value}"))
}

fn show(hop: &str, remark: &str, body: &Value) {
    print(format_args!("\n{hop}  ({remark})\n  {}", layout(body, 2)));
}

/// Formats JSON, with each value on one line where that line stays short.
fn layout(value: &Value, indent: usize) -> String {
    let compact = value.to_string();
    if indent + compact.len() <= 90 {
        return compact;
    }
    let outer = " ".repeat(indent);
    let indented = |lines: Vec<String>| format!("\n{outer}  {}\n{outer}", lines.join(&format!(",\n{outer}  ")));
    match value {
        Value::Object(fields) => {
            let lines = fields.iter().map(|(key, value)| format!("{key:?}: {}", layout(value, indent + 2)));
            format!("{{{}}}", indented(lines.collect()))
        }
        Value::Array(items) => {
            let lines = items.iter().map(|item| layout(item, indent + 2));
            format!("[{}]", indented(lines.collect()))
        }
        _ => compact,
    }
}

const INTRODUCTION: &str = "\
This is the real bridge, talking to a built-in stand-in for MaiAgent. The stand-in is scripted: it enforces
MaiAgent's documented limits and rewrites keys as MaiAgent does, but no model runs and nothing leaves this machine.";
