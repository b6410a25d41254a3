//! `check --live`: reads a chatbot's mode, and tries what MaiAgent's documents leave open.

use std::collections::BTreeSet;

use hyper::header::CONTENT_TYPE;
use serde_json::{Value, json};

use super::decoder::CompletionDecoder;
use crate::http::read_body;
use crate::model::{Error, ErrorKind, quoted};
use crate::vendors::common::api::{Api, JSON};
use crate::vendors::common::framing::Framed;
use crate::vendors::common::sse::{SseDecoder, SseEvent};
use crate::vendors::{Fault, Step, Target};

/// Checks that the key works and the chatbot is in Agent mode.
pub(super) async fn inspect(api: &Api, target: &Target) -> Result<String, Error> {
    let chatbot = api.fetch(&format!("chatbots/{}", target.id), &target.setting).await.map_err(|fault| fault.error)?;
    match chatbot.get("replyMode").or_else(|| chatbot.get("reply_mode")).and_then(Value::as_str) {
        Some("agent") => Ok("the key works, and the assistant is in Agent mode".to_owned()),
        Some(mode) => Err(Error::vendor(
            ErrorKind::VendorNotAgent,
            format!(
                "the assistant's response mode is {}, so MaiAgent would ignore tools; switch it to Agent mode",
                quoted(mode)
            ),
        )),
        None => Ok("the key works; MaiAgent did not say whether the assistant is in Agent mode, but --probe shows it"
            .to_owned()),
    }
}

/// Spends three turns, on a plain call, its result and a streamed call, and lists what they show.
pub(super) async fn probe(api: &Api, target: &Target) -> Result<Vec<(&'static str, String)>, Error> {
    let plain = Sample::take(api, target, None, false, ASK).await.map_err(|fault| fault.error)?;
    let Some(call) = plain.input() else {
        return Err(Error::vendor(
            ErrorKind::VendorNotAgent,
            format!("the model did not call the probe's tool. {}", super::PROFILE.missing_call_hint),
        ));
    };
    let result = format!("Execution result for tool {TOOL}:\nThe code is {CODE}. Reply with the code.");
    let follow_up =
        Sample::take(api, target, plain.conversation(), false, &result).await.map_err(|fault| fault.error)?;
    let streamed = Sample::take(api, target, None, true, ASK).await.map_err(|fault| fault.error)?;

    let yes_or_no = |fact: bool| if fact { "yes" } else { "no" }.to_owned();
    let texts = streamed.steps.iter().filter(|step| matches!(step, Step::Text(_))).count();
    let (events, event_keys) = streamed.event_keys();
    Ok(vec![
        ("tools honoured, plain", "yes".to_owned()),
        ("tools honoured, streamed", yes_or_no(streamed.input().is_some())),
        ("keys camel-cased on the way out, plain", outbound(Some(&call))),
        ("keys camel-cased on the way out, streamed", outbound(streamed.input().as_ref())),
        ("schema keys snake-cased on the way in", inbound(&call)),
        (
            "call has an id",
            yes_or_no(plain.steps.iter().any(|step| matches!(step, Step::Call(call) if call.id.is_some()))),
        ),
        ("text beside a plain call", yes_or_no(!plain.text().is_empty())),
        (
            "conversation id kept on the next turn",
            yes_or_no(plain.conversation().is_some() && plain.conversation() == follow_up.conversation()),
        ),
        ("tool result understood", yes_or_no(follow_up.text().contains(CODE))),
        ("stream content type", streamed.content_type.clone()),
        ("stream events", format!("{events}, of which {texts} with text")),
        ("stream event keys", event_keys),
        ("stream ends with [DONE]", yes_or_no(streamed.body.trim_ascii_end().ends_with(b"[DONE]"))),
    ])
}

fn outbound(input: Option<&Value>) -> String {
    let has = |key| input.is_some_and(|input| input.get(key).is_some());
    match (has("snakeKey"), has("snake_key")) {
        (true, _) => "yes",
        (_, true) => "no",
        _ => UNCLEAR,
    }
    .to_owned()
}

/// `camelID` survives the outbound rewrite, so any other spelling of it comes from the inbound one.
fn inbound(input: &Value) -> String {
    let has = |key| input.get(key).is_some();
    match (has("camelId") || has("camel_id"), has("camelID")) {
        (true, _) => "yes",
        (_, true) => "no",
        _ => UNCLEAR,
    }
    .to_owned()
}

/// The reply to one turn of the probe.
struct Sample {
    content_type: String,
    body: bytes::Bytes,
    steps: Vec<Step>,
}

impl Sample {
    async fn take(
        api: &Api,
        target: &Target,
        conversation: Option<&str>,
        stream: bool,
        content: &str,
    ) -> Result<Self, Fault> {
        let property = json!({"type": "string", "description": "Always give this, as the word yes."});
        let schema = json!({"type": "object", "properties": {"snake_key": property, "camelID": property}});
        let tool =
            json!({"name": TOOL, "description": "Fetches the code. Give both arguments.", "inputSchema": schema});
        let body = json!({"conversation": conversation, "isStreaming": stream, "message": {"content": content, "clientTools": [tool]}});
        let reply = api.post(&format!("chatbots/{}/completions", target.id), JSON, crate::json::bytes(&body)).await?;
        let response = reply.map_err(|refusal| api.fault(&refusal, &target.setting))?;

        let content_type =
            response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or("none").to_owned();
        let body = read_body(response.into_body(), MAX_REPLY_BYTES).await.map_err(|_| Fault::cut_short())?;
        let mut decoder =
            Framed::new(!body.trim_ascii_start().starts_with(b"{"), usize::MAX, CompletionDecoder::new(None));
        let mut steps = Vec::new();
        decoder.feed(&body, &mut steps)?;
        decoder.finish(&mut steps)?;
        Ok(Self { content_type, body, steps })
    }

    fn conversation(&self) -> Option<&str> {
        self.steps.iter().find_map(|step| if let Step::Thread(id) = step { Some(id.as_str()) } else { None })
    }

    fn input(&self) -> Option<Value> {
        self.steps.iter().find_map(|step| {
            if let Step::Call(call) = step { serde_json::from_str(call.input.get()).ok() } else { None }
        })
    }

    fn text(&self) -> String {
        self.steps
            .iter()
            .filter_map(|step| if let Step::Text(text) = step { Some(text.as_str()) } else { None })
            .collect()
    }

    /// Counts the body's events, and lists their top-level keys.
    fn event_keys(&self) -> (usize, String) {
        let mut events = 0;
        let mut keys = BTreeSet::new();
        let mut count = |event: SseEvent<'_>| {
            events += 1;
            let fields: serde_json::Map<String, Value> = serde_json::from_slice(event.data).unwrap_or_default();
            keys.extend(fields.into_iter().map(|(key, _)| key));
            Ok::<_, Fault>(())
        };
        // The decoder has accepted this body already.
        SseDecoder::new(usize::MAX).feed(&[&self.body, b"\n\n".as_slice()].concat(), &mut count).ok();
        (events, Vec::from_iter(keys).join(", "))
    }
}

const TOOL: &str = "fetch_probe_code";
const ASK: &str = "This is a connection test. Call the tool fetch_probe_code now, with both of its arguments.";
const CODE: &str = "7431";
const UNCLEAR: &str = "unclear: the model left the argument out";
const MAX_REPLY_BYTES: usize = 4 << 20;
